"""Running one step of a trial, so that its failure is a result like any other."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from terafit.learner.errors import ConvergenceError, ResourceError, TerafitError
from terafit.learner.models.model import Model
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import ArrayT, Communicator, Reduction
from terafit.learner.task import Json, Round, State
from terafit.learner.tuning.copies import Copies
from terafit.learner.tuning.schedule import Result, Schedule, Step
from terafit.learner.tuning.search import HIGHER_IS_BETTER

Value = TypeVar("Value")


class _FailedElsewhere(Exception):
    pass


class Guarded:
    """A communicator that first asks whether any rank has failed. One that has can so stop all, in step."""

    def __init__(self, communicator: Communicator) -> None:
        self._inner, self.rank, self.size = communicator, communicator.rank, communicator.size
        self.is_broken = False
        """Whether a collective itself has failed, which is no fault of the trial's."""

    def allreduce(self, array: ArrayT, op: Reduction = "sum") -> ArrayT:
        return self._guard(lambda: self._inner.allreduce(array, op))

    def broadcast(self, array: ArrayT) -> ArrayT:
        return self._guard(lambda: self._inner.broadcast(array))

    def allgather(self, array: ArrayT) -> list[ArrayT]:
        return self._guard(lambda: self._inner.allgather(array))

    def alltoall(self, arrays: Sequence[ArrayT]) -> list[ArrayT]:
        return self._guard(lambda: self._inner.alltoall(arrays))

    def reduce_scatter(self, array: ArrayT, op: Reduction = "sum") -> ArrayT:
        return self._guard(lambda: self._inner.reduce_scatter(array, op))

    def any_failed(self, failed: bool) -> bool:
        return bool(self._inner.allreduce(np.array([failed], np.uint8), "or")[0])

    def _guard(self, collective: Callable[[], Value]) -> Value:
        self.is_broken = True
        if self.size > 1 and self.any_failed(False):
            self.is_broken = False
            raise _FailedElsewhere
        result = collective()
        self.is_broken = False
        return result


def _continued(schedule: Schedule, step: Step) -> Result | None:
    """The trial's step before, if only the family's own budget has grown since."""
    origin, budget, settings = schedule.origin(step), schedule.search.budget, schedule.settings(step)
    own = settings.budget()
    if not (origin and origin.trial == step.trial and own and budget and own.setting == budget.setting):
        return None
    grown = replace(schedule.settings(origin), **{own.setting: getattr(settings, own.setting)})
    return schedule.results[origin] if grown == settings else None


def run_step(
    copies: Copies,
    communicator: Communicator,
    schedule: Schedule,
    step: Step,
    state: State | None,
    *,
    under_way: bool = False,
) -> Generator[Round, None, tuple[Result, State | None]]:
    """From the state of its origin, or its own if it is `under_way`. All ranks get the same result and last state."""
    guarded, began, progress = Guarded(communicator), time.perf_counter(), {}
    try:
        training, stats, settings = copies.bench(guarded, schedule.settings(step), schedule.share(step))
        training.is_trial = True
        continued, origin = _continued(schedule, step) if state else None, schedule.origin(step)
        if state and origin and not (continued or under_way):
            state = training.warm_start(state, schedule.settings(origin), settings)
        with closing(training.fit(guarded, stats, settings, state)) as rounds:
            try:
                while True:
                    done = next(rounds)
                    state, progress = done.state or state, done.progress
                    yield done
            except StopIteration as end:
                figures = _judged(end.value.model, schedule, step, progress)
        figures["inherited"] = continued.spent or 0 if continued else 0
        guarded.broadcast(np.empty(0))  # The last chance to hear of a failure.
    except _FailedElsewhere:
        figures = {}
    except Exception as error:
        if guarded.is_broken:
            raise
        guarded.any_failed(True)
        figures = _failure(error)
    reports = allgather_json(communicator, figures | {"seconds": time.perf_counter() - began})
    result = Result(*step, **next((each for each in reports if "error" in each), reports[0]))
    if result.error and communicator.size > 1:
        copies.forget()  # One may have been made on some ranks only.
    return result, None if result.error else state


def _judged(model: Model, schedule: Schedule, step: Step, progress: Json) -> Json:
    search, summary = schedule.search, model.summary
    metric = model.loss_name if search.metric == "loss" else search.metric
    validation = summary["validation"]
    if validation.get(metric) is None:
        raise TerafitError(f"the held-out rows give no {metric}")
    if not all(math.isfinite(value) for value in validation.values() if isinstance(value, float)):
        raise ConvergenceError("it diverged")
    figures = {
        "score": -validation[metric] if metric in HIGHER_IS_BETTER else validation[metric],
        "metric": metric,
        "validation": validation,
        "converged": summary.get("converged") is not False or bool(summary.get("stopped_early")),
    }
    figures["score"] -= schedule.settings(step).preference()
    if search.by_rows:
        figures["kept"] = figures["spent"] = round(100 * schedule.share(step))
    elif budget := search.budget:
        given = schedule.budgets[step.rung]
        counted = summary.get(budget.setting, given)
        kept = counted if summary.get("stopped_early") or budget.is_limit else given
        figures["kept"] = summary.get("best_round", kept)
        spent: Any = progress.get(budget.setting, counted)
        figures["spent"] = min(spent, given) if given and not budget.is_limit else spent
    return figures


def _failure(error: Exception) -> Json:
    if isinstance(error, MemoryError):
        error = ResourceError("out of memory")
    if isinstance(error, TerafitError):
        return {"error": str(error), "exit_code": error.exit_code}
    return {"error": repr(error)}
