"""Where predictions go: into one file or standard output, or on a cluster into a folder of part files."""

import os
import secrets
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from terafit.jobs.listener import Result
from terafit.learner.data.storage import absolute, explained, is_local, storage_of
from terafit.learner.errors import OptionError
from terafit.learner.prediction_files import PredictionWriter, form_of
from terafit.learner.scoring import part_name
from terafit.mistakes import require_no_data_at
from terafit.options import Options
from terafit.planning import Job, Note, Place, Places, plan_scoring

Run = Callable[[Job], Result]

_DONE_MARKER = "_SUCCESS"
_OURS_MARKER = "_terafit_predictions"
"""Other jobs' part files look just like ours, and must never be replaced."""


def predict(
    model: Place, data: Places, output: Place | None, given: dict[str, Any], note: Note, run: Run
) -> Result:
    options = Options(given)
    kind, form = options.take("kind", "prediction"), form_of(os.fspath(output) if output else None)
    task, level = "terafit.learner.scoring:Predicting", options.take("interval")
    job, fitted, found = plan_scoring(task, model, data, options, note, kind=kind, form=form, interval=level)
    fitted = fitted if level is None else fitted.with_interval(level)
    writer = PredictionWriter(
        fitted, found.source, kind, form
    )  # It refuses a kind that the model cannot give.
    target = absolute(os.fspath(output)) if output else None
    for uri in job.spec.settings["model"], *(file.uri for file in found.files):
        if target and (uri == target or uri.startswith(f"{target}/")):
            raise OptionError(f"-o {output} is or holds an input, which would be overwritten")
    if output:
        require_no_data_at(output, ("vw", "libsvm"))
    if job.where.runner_name == "hadoop":
        return _into_folder(job, run, target)
    if target is None:
        return _into_stream(job, run, writer, sys.stdout.buffer)
    with explained("write", target), storage_of(target).create(target) as stream:
        return _into_stream(job, run, writer, stream)


def _into_stream(job: Job, run: Run, writer: PredictionWriter, stream: BinaryIO) -> Result:
    with tempfile.TemporaryDirectory(prefix="terafit-predictions-") as folder:
        job.spec.settings["folder"] = folder
        result = run(job)
        writer.join((Path(part_name(folder, split.index)) for split in job.splits), stream)
    return result


def _into_folder(job: Job, run: Run, target: str | None) -> Result:
    if target is None or is_local(target):
        raise OptionError("on a cluster, predictions go to a folder: give -o hdfs://... or -o s3://...")
    storage, staging = storage_of(target), f"{target}/_terafit-{secrets.token_hex(6)}"
    with explained("write", target):
        names = {file.uri.removeprefix(f"{target}/") for file in storage.walk(target)}
        old = {name for name in names if name.startswith("part-") and _OURS_MARKER in names}
        if storage.stat(target) or not all(name.startswith(("_", ".")) for name in names - old):
            raise OptionError(f"{target} holds more than earlier predictions: name a new folder")
        try:
            for marker in _OURS_MARKER, _DONE_MARKER:
                with storage.create(f"{staging}/{marker}"):
                    pass
            job.spec.settings["folder"] = staging
            result = run(job)
            for name in _DONE_MARKER, *old:
                storage.remove(f"{target}/{name}")
            parts = (Path(part_name(staging, split.index)).name for split in job.splits)
            for name in _OURS_MARKER, *parts, _DONE_MARKER:
                storage.rename(f"{staging}/{name}", f"{target}/{name}")
        finally:
            storage.remove(staging)
    return result
