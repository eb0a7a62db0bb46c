"""Train, tune, predict and evaluate, as both the command line and Python run them."""

import os
from dataclasses import dataclass, field
from typing import Any

from terafit.commands.planning import Job, Place, Places, Plan, place_names, plan_training, plan_tuning
from terafit.jobs.listener import Listener, Quiet, Result
from terafit.learner.data.storage import absolute
from terafit.outputs.guard import check_fit_outputs


@dataclass(frozen=True)
class Commands:
    listener: Listener = field(default_factory=Quiet)
    apart: bool = False
    """Whether jobs run in a child process, which leaves the caller's own process as it was."""

    def train(self, data: Places, output: Place, **options: Any) -> Result:
        if options.get("runner") == "emr":
            return self._on_emr("train", options, data=data, output=output)
        return self._fit(plan_training, data, output, options)

    def tune(self, data: Places, output: Place, table: Place | None = None, **options: Any) -> Result:
        """The table of trials is written from here, wherever the job runs."""
        from terafit.outputs.trials import write_trials

        if options.get("runner") == "emr":
            check_fit_outputs(data := place_names(data), output, options | {"table": table})
            result = self._on_emr("tune", options, data=data, output=output)
        else:
            result = self._fit(plan_tuning, data, output, options | {"table": table})
        if table:
            write_trials(os.fspath(table), result.summary)
        return result

    def evaluate(self, model: Place, data: Places, **given: Any) -> Result:
        if given.get("runner") == "emr":
            return self._on_emr("evaluate", given, model=model, data=data)
        from terafit.commands.evaluation import evaluator

        return evaluator(model, data, given, self.listener.note, self._run)

    def predict(self, model: Place, data: Places, output: Place | None = None, **given: Any) -> Result:
        """Writes one file, or standard output; on a cluster, a folder of part files."""
        if given.get("runner") == "emr":
            return self._on_emr("predict", given, model=model, data=data, output=output)
        from terafit.commands.prediction import predict

        return predict(model, data, output, given, self.listener.note, self._run)

    def _fit(self, plan: Plan, data: Places, output: Place, options: dict[str, Any]) -> Result:
        if options.get("report"):
            from terafit.report import fit_with_report

            return fit_with_report(self, plan, data, output, options)
        return self._run(plan(data, output, options, self.listener.note), absolute(os.fspath(output)))

    def _on_emr(self, command: str, given: dict[str, Any], **places: Any) -> Result:
        from terafit.commands.on_emr import run_on_emr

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
