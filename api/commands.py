"""Train, predict and evaluate, as both the command line and Python run them."""

import os
import secrets
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from terafit.jobs.listener import Listener, Quiet, Result
from terafit.learner.data.storage import absolute, explained, is_local, storage_of
from terafit.learner.errors import OptionError
from terafit.learner.prediction_files import PredictionWriter, form_of
from terafit.learner.scoring import part_name
from terafit.options import Options
from terafit.planning import Job, Place, Places, plan_scoring, plan_training

PREDICTION_KINDS = ("prediction", "probabilities", "scores")
_DONE_MARKER = "_SUCCESS"


@dataclass(frozen=True)
class Commands:
    listener: Listener = field(default_factory=Quiet)
    apart: bool = False
    """Whether jobs run in a child process, which leaves the caller's own process as it was."""

    def train(self, data: Places, output: Place, **options: Any) -> Result:
        if options.get("runner") == "emr":
            return self._on_emr("train", options, data=data, output=output)
        if options.get("report"):
            from terafit.report import train_with_report

            return train_with_report(self, data, output, options)
        job = plan_training(data, output, options, self.listener.note)
        return self._run(job, absolute(os.fspath(output)))

    def evaluate(self, model: Place, data: Places, **given: Any) -> Result:
        if given.get("runner") == "emr":
            return self._on_emr("evaluate", given, model=model, data=data)
        from terafit.judging import judge

        return judge(model, data, given, self.listener.note, self._run)

    def predict(self, model: Place, data: Places, output: Place | None = None, **given: Any) -> Result:
        """Writes one file, or standard output; on a cluster, a folder of part files."""
        if given.get("runner") == "emr":
            return self._on_emr("predict", given, model=model, data=data, output=output)
        options = Options(given)
        kind, form = options.take("kind", "prediction"), form_of(os.fspath(output) if output else None)
        job, fitted, found = plan_scoring(
            "terafit.learner.scoring:Predicting",
            model,
            data,
            options,
            self.listener.note,
            kind=kind,
            form=form,
        )
        if kind == "probabilities" and fitted.targets.settings.loss not in ("logistic", "multinomial"):
            raise OptionError(f"{fitted.targets.settings.loss} loss gives no probabilities")
        target = absolute(os.fspath(output)) if output else None
        if target in (job.spec.settings["model"], *(file.uri for file in found.files)):
            raise OptionError(f"-o {output} is also an input, and would be overwritten")
        if job.where.runner_name == "hadoop":
            return self._predict_parts(job, target)
        writer = PredictionWriter(fitted, found.source, kind, form)
        if target is None:
            return self._predict_stream(job, writer, sys.stdout.buffer)
        with explained("write", target), storage_of(target).create(target) as stream:
            return self._predict_stream(job, writer, stream)

    def _predict_stream(self, job: Job, writer: PredictionWriter, stream: BinaryIO) -> Result:
        with tempfile.TemporaryDirectory(prefix="terafit-predictions-") as folder:
            job.spec.settings["folder"] = folder
            result = self._run(job)
            writer.join((Path(part_name(folder, split.index)) for split in job.splits), stream)
        return result

    def _predict_parts(self, job: Job, target: str | None) -> Result:
        if target is None or is_local(target):
            raise OptionError("on a cluster, predictions go to a folder: give -o hdfs://... or -o s3://...")
        storage, staging = storage_of(target), f"{target}/_terafit-{secrets.token_hex(6)}"
        with explained("write", target):
            old = [file.uri for file in storage.walk(target)]
            names = (uri.removeprefix(f"{target}/") for uri in old)
            if storage.stat(target) or not all(name.startswith(("part-", "_", ".")) for name in names):
                raise OptionError(f"{target} holds more than earlier predictions: name a new folder")
            try:
                with storage.create(f"{staging}/{_DONE_MARKER}"):
                    job.spec.settings["folder"] = staging
                result = self._run(job)
                for uri in sorted(old, key=lambda uri: not uri.endswith(_DONE_MARKER)):
                    storage.remove(uri)
                for split in job.splits:
                    storage.rename(part_name(staging, split.index), part_name(target, split.index))
                storage.rename(f"{staging}/{_DONE_MARKER}", f"{target}/{_DONE_MARKER}")
            finally:
                storage.remove(staging)
        return result

    def _on_emr(self, command: str, given: dict[str, Any], **places: Any) -> Result:
        from terafit.on_emr import run_on_emr

        return run_on_emr(command, places, given, self.listener)

    def _run(self, job: Job, output: str | None = None) -> Result:
        where = job.where
        if where.runner_name == "hadoop":
            from terafit.deploy.packing import with_environment

            where = with_environment(where, self.listener.note)
        if self.apart:
            from terafit.jobs.child import run
        else:
            from terafit.jobs.driver import run
        return run(job.spec, job.splits, where, output=output, listener=self.listener)
