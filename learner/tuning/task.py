"""A search, as a worker's task: the trials, and then the fit that is saved.

Its replicated state is the *ledger* of results, and the state of any fit that all ranks are making together.
"""

import json
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import ConvergenceError, ResourceError
from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.training import BASE_BYTES, DatasetStats, FitResult, Trainer
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, Json, Outcome, Round, State
from terafit.learner.tuning import record
from terafit.learner.tuning.copies import Copies, Portion
from terafit.learner.tuning.lanes import Lanes
from terafit.learner.tuning.schedule import Result, Schedule, Step
from terafit.learner.tuning.search import STAGE, Search, space_from_json, space_to_json
from terafit.learner.tuning.spool import Spool
from terafit.learner.tuning.states import States
from terafit.learner.tuning.trial import run_step

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

MOST_LANE_BYTES = 256 << 20
_LEDGER, _FIT = "ledger", "fit/"
_FINAL = Step(-1, 0)
Value = TypeVar("Value")


class TuningTask:
    def __init__(self, settings: Json, context: Context) -> None:
        self._search = search = Search.from_json(settings["search"])
        spec = TrainingSpec.from_json({name: value for name, value in settings.items() if name != "search"})
        self._context, self._in_trial = context, False
        self._training: Trainer[Any] = FAMILIES[spec.family].training(
            spec, replace(context, on_note=self._note)
        )
        self.model: Model | None = None
        self._states = States(context)
        self._lanes: Lanes | None = None
        self._in_memory: list[Portion] = []
        self._is_shared = context.input_bytes < search.input_bytes
        self._may_fit = search.parallel == "trials" or (
            search.parallel == "auto" and search.input_bytes <= context.memory
        )
        copied = search.by_rows or search.space.keys() & set(spec.settings.INGEST_SETTINGS)
        side_by_side = self._may_fit and (self._is_shared or self._lane_count(search.input_bytes) > 1)
        self._spool = Spool(context) if copied or side_by_side else None
        if self._spool:
            self._training.tap = self._spool.recording

    def load(self, split: Split) -> int:
        try:
            return self._training.load(split)
        except BaseException:
            if self._spool:
                self._spool.drop(split.index)
            raise

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        def load(training: Trainer[Any]) -> int:
            return training.load_memory(index, rows, source, held_out=held_out)

        self._in_memory.append(
            Portion(index, held_out, self._training.memory_blocks(rows, source, held_out), load)
        )
        return load(self._training)

    def drop(self, split: Split) -> None:
        self._training.drop(split)
        if self._spool:
            self._spool.drop(split.index)

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        self._in_trial = False
        stats = self._training.gather_stats(communicator)
        self._in_trial = True
        ledger = json.loads(state[_LEDGER].tobytes()) if state else {}
        fit = {name.removeprefix(_FIT): array for name, array in (state or {}).items() if name != _LEDGER}
        under_way = {Step(*ledger["step"]): fit} if fit else {}
        del state, fit
        copies = Copies(self._training, stats, self._portions(self._spool))
        at_once = 1 if _FINAL in under_way else self._open_lanes(communicator, stats)
        schedule = self._schedule(communicator, stats, ledger, at_once)
        if self._lanes and at_once > 1:
            try:
                for _ in self._lanes.run(communicator, schedule):
                    yield Round(_progress(schedule), _state(schedule))
            finally:
                if not (self._is_shared and schedule.ready()):
                    self._close_lanes()
        else:
            self._close_lanes()
            yield from self._in_turn(communicator, copies, schedule, under_way)
        fitted = yield from self._final_fit(communicator, copies, schedule, under_way.pop(_FINAL, None))
        self.model, outcome = fitted.model, self._training.outcome(stats, fitted)
        timings = {"trial_seconds": record.seconds(schedule), "trials_at_once": schedule.paths}
        return replace(outcome, summary=outcome.summary | timings)

    def _note(self, text: str) -> None:
        """What a trial has to say concerns no model that is saved. That loops are compiling explains a wait."""
        if not self._in_trial or text.startswith("compiling"):
            self._context.on_note(text)

    def _portions(self, spool: Spool | None) -> list[Portion]:
        return self._in_memory + (spool.portions() if spool else [])

    def _lane_count(self, size: int, workers: int = 1) -> int:
        """Each has a copy of the rows. One fit on all cores is quicker past a size, and along a path."""
        search, context = self._search, self._context
        if search.parallel == "auto" and (size > MOST_LANE_BYTES or search.along_paths):
            return 1
        useful = search.trials // workers
        return max(min(context.threads, useful, context.memory // (BASE_BYTES + 4 * size)), 1)

    def _open_lanes(self, communicator: Communicator, stats: DatasetStats) -> int:
        """Returns how many trials are to run at once, over all workers."""
        search, context = self._search, self._context
        own = self._spool.size if self._spool and self._may_fit else None, context.memory, bool(self._lanes)
        sizes, memories, opened = zip(*allgather_json(communicator, own), strict=True)
        if None in sizes:
            return 1
        if search.parallel == "auto" and (
            sum(sizes) > min(memories) // 2 or search.most_at_once < communicator.size
        ):
            return 1
        count = (
            self._lanes.count
            if self._lanes
            else self._lane_count(max(sum(sizes), search.input_bytes), communicator.size)
        )
        if (at_once := sum(allgather_json(communicator, count))) == 1:
            return 1
        assert self._spool
        if not all(opened):
            portions = self._portions(self._spool.gathered(communicator, self._training))
            shares = {name: getattr(context, name) // count for name in ("threads", "memory", "row_memory")}
            lane = replace(context, input_bytes=search.input_bytes, **shares)
            lanes = [Copies(self._training, stats, portions, lane) for _ in range(count)]
            self._lanes = self._lanes or Lanes(lanes, self._states)
        return at_once

    def _close_lanes(self) -> None:
        if self._lanes:
            self._lanes.stop()
        self._lanes = None

    def _schedule(
        self, communicator: Communicator, stats: DatasetStats, ledger: Json, at_once: int
    ) -> Schedule:
        space, settings = self._search.space, self._training.spec.settings
        if ledger:
            space = space_from_json(ledger["space"])
        elif self._search.default_space:
            suited = self._training.search_space(communicator, stats, settings)
            own = space_to_json({name: suited[name] for name in space})
            space = space_from_json(allgather_json(communicator, own)[0])
        schedule = Schedule(
            self._search, space, settings, ledger.get("paths", at_once), stats.label_stats.rows
        )
        for result in ledger.get("results", []):
            schedule.add(Result(*result))
        return schedule

    def _in_turn(
        self, communicator: Communicator, copies: Copies, schedule: Schedule, under_way: dict[Step, State]
    ) -> Iterator[Round]:
        """One step after another, each on all workers."""
        while ready := schedule.ready():
            step = min(ready, key=lambda step: step not in under_way)
            begun = step in under_way
            state = under_way.pop(step) if begun else self._states.fetch(communicator, schedule.origin(step))
            rounds = run_step(copies, communicator, schedule, step, state, under_way=begun)
            del state
            result, state = yield from _within(schedule, step, rounds, _progress(schedule))
            schedule.add(result)
            if state:
                self._states.put(step, state)
            self._states.keep_only(schedule.needed())
            yield Round(_progress(schedule), _state(schedule))

    def _final_fit(
        self, communicator: Communicator, copies: Copies, schedule: Schedule, state: State | None
    ) -> Generator[Round, None, FitResult]:
        """Makes the best trial's model on all workers: from all rows, or else from where the trial ended."""
        best, refit = record.winner(schedule), self._search.refit
        tried, settings = schedule.settings(best.step), replace(schedule.base, **schedule.options(best.step))
        if refit:
            settings = replace(settings, holdout=0.0, **record.pinned(schedule, best))
        training, stats, _ = copies.bench(communicator, settings)
        copies.forget()
        if state is None:
            state = self._states.fetch(communicator, best.step)
            if state and settings != tried:
                state = training.warm_start(state, tried, settings)
        self._in_trial = training.is_trial = False
        for note in record.edge_notes(schedule, best):
            self._note(note)
        rounds = training.fit(communicator, stats, settings, state)
        del state
        try:
            model, curves = yield from _within(schedule, _FINAL, rounds)
        except (ConvergenceError, ResourceError) as error:
            raise type(error)(
                f"the search chose {record.pins(record.pinned(schedule, best))}, but the last fit failed: {error}"
            ) from error
        tuning = record.record(schedule, best, refitted=refit)
        return FitResult(replace(model, summary=model.summary | {"tuning": tuning}), curves)


def _state(schedule: Schedule, step: Step | None = None) -> State:
    ledger = {
        "space": space_to_json(schedule.space),
        "paths": schedule.paths,
        "results": list(schedule.results.values()),
        "step": step,
    }
    return {_LEDGER: np.frombuffer(bytearray(json.dumps(ledger).encode()), np.uint8)}


def _progress(schedule: Schedule) -> Json:
    progress = {"stage": STAGE, "fits": len(schedule.results), "of": schedule.steps}
    return progress | {f"best_{best.metric}": best.validation[best.metric] for best in schedule.ranking()[:1]}


def _within(
    schedule: Schedule, step: Step, rounds: Generator[Round, None, Value], progress: Json | None = None
) -> Generator[Round, None, Value]:
    """A fit's rounds as the search's."""
    ledger = _state(schedule, step)
    with closing(rounds):
        while True:
            try:
                done = next(rounds)
            except StopIteration as end:
                value: Value = end.value
                return value
            state = {_FIT + name: array for name, array in done.state.items()}
            yield Round(progress or done.progress, state and state | ledger, done.even)
