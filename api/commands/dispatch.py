"""The commands that run a job. The command line and the Python API both call them."""

import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from terafit.commands.inputs import StrPath, StrPaths, path_list
from terafit.commands.piped_input import is_piped, refuse_streams, spooled
from terafit.commands.planning import Job, plan_training, plan_tuning
from terafit.jobs.listener import Listener, Quiet, Result
from terafit.jobs.runners.registry import find_runner
from terafit.learner.data.storage import absolute
from terafit.learner.models.model_file import load_model
from terafit.learner.task import Json
from terafit.outputs.guard import check_fit_outputs


@dataclass(frozen=True)
class Commands:
    """Runs train, tune, evaluate and predict. Their options are the flags, with underscores for dashes."""

    listener: Listener = field(default_factory=Quiet)
    in_child_process: bool = False
    """Whether jobs run in a child process, which leaves the caller's own process as it was."""

    def train(self, data: StrPaths, output: StrPath, **options: Any) -> Result:
        refuse_streams(data := path_list(data), "training may read its input more than once")
        submitted = self._submit("train", options, data=data, output=output)
        return submitted or self._fit(plan_training, data, output, options)

    def tune(self, data: StrPaths, output: StrPath, table: StrPath | None = None, **options: Any) -> Result:
        """Runs a hyperparameter search. This process writes the `table` of trials, wherever the job runs."""
        from terafit.outputs.trials import write_trials

        refuse_streams(data := path_list(data), "training may read its input more than once")
        if find_runner(options.get("runner")).submit:
            check_fit_outputs(data, output, options | {"table": table})
        submitted = self._submit("tune", options, data=data, output=output)
        result = submitted or self._fit(plan_tuning, data, output, options | {"table": table})
        if table:
            write_trials(os.fspath(table), result.summary)
        return result

    def evaluate(self, model: StrPath, data: StrPaths, **options: Any) -> Result:
        from terafit.commands.evaluation import evaluate

        data = _scored_paths(model, data, options)
        if submitted := self._submit("evaluate", options, model=model, data=data):
            return submitted
        with spooled(data, self.listener) as (files, listener):
            return evaluate(model, files, options, listener.note, replace(self, listener=listener)._run)

    def predict(
        self, model: StrPath, data: StrPaths, output: StrPath | None = None, **options: Any
    ) -> Result:
        """Writes predictions to one file or to standard output, or on a cluster to a folder of part files."""
        from terafit.commands.prediction import check_destination, predict

        data = _scored_paths(model, data, options)
        if submitted := self._submit("predict", options, model=model, data=data, output=output):
            return submitted
        if any(map(is_piped, data)):  # Before the pipe is used up.
            check_destination(model, data, output, options)
        with spooled(data, self.listener) as (files, listener):
            return predict(
                model, files, output, options, listener.note, replace(self, listener=listener)._run
            )

    def _submit(self, command: str, options: Json, **paths: Any) -> Result | None:
        """Runs the whole command on a cluster if the runner has a `submit` hook, as EMR's does, or returns None."""
        submit = find_runner(options.get("runner")).submit
        return pkgutil.resolve_name(submit)(command, paths, options, self.listener) if submit else None

    def _fit(self, plan: Callable[..., Job], data: StrPaths, output: StrPath, options: Json) -> Result:
        job, model_uri = plan(data, output, options, self.listener.note), absolute(os.fspath(output))
        if not options.get("report"):
            return self._run(job, model_uri)
        from terafit.report.facts import RoundRecorder, job_facts, write_report

        job.spec.settings["report"], recorder = True, RoundRecorder(self.listener)
        result = replace(self, listener=recorder)._run(job, model_uri)
        facts = partial(job_facts, job, model_uri, result, recorder)
        return write_report(os.fspath(options["report"]), result, facts, recorder.note)

    def _run(self, job: Job, output: str | None = None) -> Result:
        where = job.where
        if pack := where.runner_spec.pack:
            where = pkgutil.resolve_name(pack)(where, self.listener.note)
        if self.in_child_process:
            from terafit.jobs.child import run
        else:
            from terafit.jobs.driver import run
        return run(job.spec, job.splits, where, output=output, listener=self.listener)


def _scored_paths(model: StrPath, data: StrPaths, options: Json) -> list[str]:
    """Returns the paths to score. Reading a pipe may take hours, so with one the runner and model are checked first."""
    paths, runner = path_list(data), find_runner(options.get("runner"))
    if runner.is_remote:
        refuse_streams(paths, f"the workers of --runner {runner.name} are on other machines")
    if any(map(is_piped, paths)):
        load_model(os.fspath(model))
    return paths
