"""The `predict` command. It writes one file or standard output, or on a cluster a folder of part files."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from terafit.commands.inputs import StrPath, StrPaths, path_list
from terafit.commands.options import Options
from terafit.commands.planning import Job, plan_scoring
from terafit.jobs.listener import Result
from terafit.jobs.runners.registry import find_runner
from terafit.learner.data.schema.columns import Role
from terafit.learner.data.source import Note
from terafit.learner.data.storage import REMOTE_SCHEMES, absolute, explained, is_local, storage_of
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import OptionError
from terafit.learner.inference.prediction import part_name
from terafit.learner.inference.prediction_files import LINES, PredictionWriter, form_of
from terafit.learner.models.model_file import load_model
from terafit.outputs.destinations import open_output
from terafit.outputs.file_kinds import Kind, are_predictions_of
from terafit.outputs.guard import Destination, check_outputs

Run = Callable[[Job], Result]

_STAGING = "_terafit-"
_DONE_MARKER = "_SUCCESS"
_TERAFIT_MARKER = "_terafit_predictions"
"""The file that marks a folder as terafit's. Other jobs' part files look the same, and must never be replaced."""


def predict(
    path: StrPath, data: StrPaths, output: StrPath | None, given: dict[str, Any], note: Note, run: Run
) -> Result:
    options, data = Options(given), path_list(data)
    check_destination(path, data, output, given)
    kind, form = options.take("kind", "prediction"), form_of(os.fspath(output) if output else None)
    is_folder = find_runner(given.get("runner")).is_remote
    task, level = "terafit.learner.inference.prediction:PredictionTask", options.take("interval")
    job, model, rows = plan_scoring(task, path, data, options, note, kind=kind, form=form, interval=level)
    model = model if level is None else model.with_interval(level)
    writer = PredictionWriter(model, rows.source, kind, form)  # It refuses a kind that the model lacks.
    if isinstance(rows.files[-1], TableFile) and all(c.role != Role.ID for c in rows.source.schema.columns):
        note("a table's rows have no fixed order: to match predictions with their rows, add --id COLUMN")
    target = absolute(os.fspath(output)) if output else None
    result = _write_folder(job, run, target) if is_folder else _write_file(job, run, writer, target)
    for warning in result.summary.get("warnings", ()):
        note(f"warning: {warning}")
    return result


def check_destination(model: StrPath, data: list[str], output: StrPath | None, given: dict[str, Any]) -> None:
    """Refuses an output that would replace anything but earlier predictions."""

    def has_its_classes(head: bytes) -> bool:
        classes = load_model(os.fspath(model)).classes
        return bool(classes and are_predictions_of(classes.names, head))

    is_folder = find_runner(given.get("runner")).is_remote
    if form_of(os.fspath(output) if output else None) == LINES:
        destination = Destination("-o", output, [Kind.PREDICTION_LINES], has_its_classes, is_folder)
    else:
        destination = Destination("-o", output, [Kind.PREDICTION_TABLE], is_folder=is_folder)
    inputs = ["/dev/stdin" if path == "-" else path for path in data]  # It may be redirected from the output.
    check_outputs([destination], [model, inputs], overwrite=given.get("overwrite"))


def _write_file(job: Job, run: Run, writer: PredictionWriter, target: str | None) -> Result:
    """Runs the job with a temporary folder for its part files, and joins them in input order."""
    with run_folder() as folder:
        job.spec.settings["folder"] = str(folder)
        result = run(job)
        with open_output(target or "-") as stream:
            writer.join((Path(part_name(str(folder), split.index)) for split in job.splits), stream)
    return result


def _write_folder(job: Job, run: Run, target: str | None) -> Result:
    """Runs the job with a hidden staging folder, and replaces the old part files only once it has succeeded."""
    if target is None or is_local(target):
        raise OptionError(f"on a cluster, predictions go to a folder: give -o one on {REMOTE_SCHEMES}")
    storage, staging = storage_of(target), f"{target}/{_STAGING}{secrets.token_hex(6)}"
    with explained("write", target):
        names = {file.uri.removeprefix(f"{target}/") for file in storage.walk(target)}
        replaceable = _TERAFIT_MARKER in names or job.where.overwrite
        old = {name for name in names if name.startswith("part-") and replaceable}
        abandoned = {name.partition("/")[0] for name in names if name.startswith(_STAGING)}
        if storage.stat(target) or not all(name.startswith(("_", ".")) for name in names - old):
            only_parts = names and all(name.startswith(("_", ".", "part-")) for name in names)
            remedy = ", or add --overwrite" if only_parts else ""
            raise OptionError(f"{target} holds more than earlier predictions: name a new folder{remedy}")
        try:
            for marker in _TERAFIT_MARKER, _DONE_MARKER:
                with storage.create(f"{staging}/{marker}"):
                    pass
            job.spec.settings["folder"] = staging
            result = run(job)
            for name in _DONE_MARKER, *old, *abandoned:
                storage.remove(f"{target}/{name}")
            parts = (Path(part_name(staging, split.index)).name for split in job.splits)
            for name in _TERAFIT_MARKER, *parts, _DONE_MARKER:
                storage.rename(f"{staging}/{name}", f"{target}/{name}")
        finally:
            storage.remove(staging)
    return result
