"""Running one step of a trial, so that its failure becomes a result and does not end the search."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from terafit.learner.errors import ConvergenceError, ResourceError, TerafitError
from terafit.learner.models.model import Model
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.task import Json, Round, State
from terafit.learner.tuning.schedule import Result, Schedule, Step
from terafit.learner.tuning.search import HIGHER_IS_BETTER
from terafit.learner.tuning.trainers import TrainerCache


class _FailedElsewhere(Exception):
    """The step has failed on another rank."""


class _GuardedCommunicator:
    """A communicator that asks before each collective whether any rank has failed, so that all stop at the same one."""

    def __init__(self, communicator: Communicator) -> None:
        self._inner, self.rank, self.size = communicator, communicator.rank, communicator.size
        self.is_broken = False
        """Whether a collective itself has failed, which is no fault of the trial's."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Returns the inner communicator's collective of this name, guarded."""
        return partial(self._guard, getattr(self._inner, name))

    def any_failed(self, failed: bool) -> bool:
        return bool(self._inner.allreduce(np.array([failed], np.uint8), "or")[0])

    def _guard(self, collective: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self.is_broken = True
        if self.size > 1 and self.any_failed(False):
            self.is_broken = False
            raise _FailedElsewhere
        result = collective(*arguments, **options)
        self.is_broken = False
        return result


def _continued(schedule: Schedule, step: Step) -> Result | None:
    """Returns the result of the trial's previous step, if only the family's budget setting has grown since."""
    origin, budget, settings = schedule.origin(step), schedule.search.budget, schedule.settings(step)
    if not (origin and origin.trial == step.trial and budget and schedule.is_native_budget(settings)):
        return None
    grown = replace(schedule.settings(origin), **{budget.setting: getattr(settings, budget.setting)})
    return schedule.results[origin] if grown == settings else None


def run_step(
    trainers: TrainerCache,
    communicator: Communicator,
    schedule: Schedule,
    step: Step,
    state: State | None,
    in_progress: bool = False,
) -> Generator[Round, None, tuple[Result, State | None]]:
    """Fits a step, and returns its result and final state, which are the same on all ranks.

    `state` is that of the step's origin, or the step's own checkpoint if it is `in_progress`.
    """
    guarded, began, progress = _GuardedCommunicator(communicator), time.perf_counter(), {}
    try:
        trainer, stats, settings = trainers.get(guarded, schedule.settings(step), schedule.share(step))
        trainer.is_trial = True
        continued, origin = _continued(schedule, step) if state else None, schedule.origin(step)
        if state and origin and not (continued or in_progress):
            state = trainer.warm_start(state, schedule.settings(origin), settings)
        with closing(trainer.fit(guarded, stats, settings, state)) as rounds:
            try:
                while True:
                    done = next(rounds)
                    state, progress = done.state or state, done.progress
                    yield done
            except StopIteration as end:
                report = _evaluate(end.value.model, schedule, step, progress)
        report["inherited"] = continued.spent or 0 if continued else 0
        guarded.broadcast(np.empty(0))  # The last chance to hear of a failure.
    except _FailedElsewhere:
        report = {}
    except Exception as error:
        if guarded.is_broken:
            raise
        guarded.any_failed(True)
        report = _failure(error)
    reports = allgather_json(communicator, report | {"seconds": time.perf_counter() - began})
    result = Result(*step, **next((each for each in reports if "error" in each), reports[0]))
    if result.error and communicator.size > 1:
        trainers.clear()  # One may have been made on some ranks only.
    return result, None if result.error else state


def _evaluate(model: Model, schedule: Schedule, step: Step, progress: Json) -> Json:
    """Returns the fields of the step's `Result`: its score, and the budget that it used."""
    search, summary = schedule.search, model.summary
    metric = model.loss_metric if search.metric == "loss" else search.metric
    validation = summary["validation"]
    if validation.get(metric) is None:
        raise TerafitError(f"the held-out rows give no {metric}")
    if not all(math.isfinite(value) for value in validation.values() if isinstance(value, float)):
        raise ConvergenceError("it diverged")
    report = {
        "score": -validation[metric] if metric in HIGHER_IS_BETTER else validation[metric],
        "metric": metric,
        "validation": validation,
        "converged": summary.get("converged") is not False or bool(summary.get("stopped_early")),
    }
    report["score"] -= schedule.settings(step).tie_break()
    if search.by_rows:
        report["kept"] = report["spent"] = round(100 * schedule.share(step))
    elif budget := search.budget:
        given = schedule.budgets[step.rung]
        counted = summary.get(budget.setting, given)
        kept = counted if summary.get("stopped_early") or budget.is_limit else given
        report["kept"] = summary.get("best_round", kept)
        spent: Any = progress.get(budget.setting, counted)
        report["spent"] = min(spent, given) if given and not budget.is_limit else spent
    return report


def _failure(error: Exception) -> Json:
    if isinstance(error, MemoryError):
        error = ResourceError("out of memory")
    if isinstance(error, TerafitError):
        return {"error": str(error), "exit_code": error.exit_code}
    return {"error": repr(error)}
