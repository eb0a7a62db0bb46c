"""A hyperparameter search as a worker's task: the trials, and then the final fit that is saved.

Its replicated state is the history of results, and the state of any fit that all ranks are making together.
"""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import ConvergenceError, ResourceError
from terafit.learner.models.model import Model
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.training import BASE_BYTES, DatasetStats, FitResult, Trainer, trainer_class
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.task import Context, Json, Outcome, Round, Rounds, State
from terafit.learner.tuning import record
from terafit.learner.tuning.block_store import BlockStore
from terafit.learner.tuning.pool import TrialPool
from terafit.learner.tuning.schedule import Result, Schedule, Step
from terafit.learner.tuning.search import STAGE, Search, space_from_json, space_to_json
from terafit.learner.tuning.state_cache import StateCache
from terafit.learner.tuning.trainers import ParsedSplit, TrainerCache
from terafit.learner.tuning.trial import run_step

_MAX_PARALLEL_BYTES = 256 << 20
"""Above this input size, one fit on all cores is quicker than a trial on each core with its own copy of the rows."""
_HISTORY, _FIT = "history", "fit/"
_FINAL = Step(-1, 0)  # It stands for the final fit in a checkpoint.
Value = TypeVar("Value")


class TuningTask:
    """The task of `tune`. Its settings are a `TrainingSpec`, and a `Search` under the key "search"."""

    def __init__(self, settings: Json, context: Context) -> None:
        self._search = search = Search.from_json(settings["search"])
        spec = TrainingSpec.from_json({name: value for name, value in settings.items() if name != "search"})
        self._context, self._in_trial = context, False
        self._trainer: Trainer[Any] = trainer_class(spec.family)(spec, replace(context, on_note=self._note))
        self.model: Model | None = None
        self._states = StateCache(context)
        self._pool: TrialPool | None = None
        self._in_memory: list[ParsedSplit] = []
        self._has_peers = context.input_bytes < search.input_bytes
        fits_memory = search.input_bytes <= context.memory
        self._may_replicate = search.parallel == "trials" or (search.parallel == "auto" and fits_memory)
        copied = search.by_rows or search.space.keys() & set(spec.settings.INGEST_SETTINGS)
        in_parallel = self._may_replicate and (self._has_peers or self._thread_count(search.input_bytes) > 1)
        self._blocks = BlockStore(self._trainer) if copied or in_parallel else None
        if self._blocks:
            self._trainer.wrap_blocks = self._blocks.record

    def load(self, split: Split) -> int:
        try:
            return self._trainer.load(split)
        except BaseException:
            if self._blocks:
                self._blocks.drop(split.index)
            raise

    def load_memory(self, index: int, rows: InMemory, source: Source, *, held_out: bool = False) -> int:
        def load(trainer: Trainer[Any]) -> int:
            return trainer.load_memory(index, rows, source, held_out=held_out)

        blocks = self._trainer.memory_blocks(rows, source, held_out)
        self._in_memory.append(ParsedSplit(index, held_out, blocks, load))
        return load(self._trainer)

    def drop(self, split: Split) -> None:
        self._trainer.drop(split)
        if self._blocks:
            self._blocks.drop(split.index)

    def rounds(self, communicator: Communicator, state: State | None) -> Rounds[Outcome]:
        self._in_trial = False
        stats = self._trainer.gather_stats(communicator)
        self._in_trial = True
        history = json.loads(state[_HISTORY].tobytes()) if state else {}
        fit = {name.removeprefix(_FIT): array for name, array in (state or {}).items() if name != _HISTORY}
        in_progress = {Step(*history["step"]): fit} if fit else {}
        del state, fit
        trainers = TrainerCache(self._trainer, stats, self._splits(self._blocks))
        at_once = 1 if _FINAL in in_progress else self._open_pool(communicator, stats)
        schedule = self._schedule(communicator, stats, history, at_once)
        if self._pool and at_once > 1:
            try:
                for _ in self._pool.run(communicator, schedule):
                    yield Round(_progress(schedule), _state(schedule))
            finally:
                if not (self._has_peers and schedule.ready()):
                    self._close_pool()
        else:
            self._close_pool()
            yield from self._run_sequentially(communicator, trainers, schedule, in_progress)
        fitted = yield from self._final_fit(communicator, trainers, schedule, in_progress.pop(_FINAL, None))
        self.model, outcome = fitted.model, self._trainer.outcome(stats, fitted)
        timings = {"trial_seconds": record.trial_seconds(schedule), "trials_at_once": schedule.paths}
        return replace(outcome, summary=outcome.summary | timings)

    def _note(self, text: str) -> None:
        """Drops a trial's notes, which do not concern the saved model, unless they explain a wait for compiling."""
        if not self._in_trial or text.startswith("compiling"):
            self._context.on_note(text)

    def _splits(self, blocks: BlockStore | None) -> list[ParsedSplit]:
        return self._in_memory + (blocks.splits() if blocks else [])

    def _thread_count(self, size: int, workers: int = 1) -> int:
        """Returns how many trials one worker should run at once, each with its own copy of `size` bytes of rows."""
        search, context = self._search, self._context
        if search.parallel == "auto" and (size > _MAX_PARALLEL_BYTES or search.along_paths):
            return 1
        useful = search.trials // workers
        return max(min(context.threads, useful, context.memory // (BASE_BYTES + 4 * size)), 1)

    def _open_pool(self, communicator: Communicator, stats: DatasetStats) -> int:
        """Sets up parallel trials where they pay, and returns how many are to run at once over all workers."""
        search, context = self._search, self._context
        size = self._blocks.size if self._blocks and self._may_replicate else None
        statuses = allgather_json(communicator, (size, context.memory, bool(self._pool)))
        sizes, memories, opened = zip(*statuses, strict=True)
        if None in sizes:
            return 1
        too_large, too_few = sum(sizes) > min(memories) // 2, search.max_parallel < communicator.size
        if search.parallel == "auto" and (too_large or too_few):
            return 1
        wanted = self._thread_count(max(sum(sizes), search.input_bytes), communicator.size)
        count = self._pool.count if self._pool else wanted
        if (at_once := sum(allgather_json(communicator, count))) == 1:
            return 1
        assert self._blocks
        if not all(opened):
            splits = self._splits(self._blocks.replicate(communicator))
            shares = {name: getattr(context, name) // count for name in ("threads", "memory", "row_memory")}
            of_thread = replace(context, input_bytes=search.input_bytes, **shares)
            caches = [TrainerCache(self._trainer, stats, splits, of_thread) for _ in range(count)]
            self._pool = self._pool or TrialPool(caches, self._states)
        return at_once

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.stop()
        self._pool = None

    def _schedule(
        self, communicator: Communicator, stats: DatasetStats, history: Json, at_once: int
    ) -> Schedule:
        """Returns the schedule, with the results of any checkpoint's history."""
        space, settings = self._search.space, self._trainer.spec.settings
        if history:
            space = space_from_json(history["space"])
        elif self._search.default_space:
            suited = self._trainer.search_space(communicator, stats, settings)
            local = space_to_json({name: suited[name] for name in space})
            space = space_from_json(allgather_json(communicator, local)[0])
        paths = history.get("paths", at_once)
        schedule = Schedule(self._search, space, settings, paths, stats.label_stats.rows)
        for result in history.get("results", []):
            schedule.add(Result(*result))
        return schedule

    def _run_sequentially(
        self,
        communicator: Communicator,
        trainers: TrainerCache,
        schedule: Schedule,
        in_progress: dict[Step, State],
    ) -> Iterator[Round]:
        """Runs one step after another, each on all workers."""
        while ready := schedule.ready():
            step = min(ready, key=lambda step: step not in in_progress)
            begun = step in in_progress
            state = in_progress.pop(step, None) or self._states.fetch(communicator, schedule.origin(step))
            rounds = run_step(trainers, communicator, schedule, step, state, begun)
            del state
            result, state = yield from _wrap_rounds(schedule, step, rounds, _progress(schedule))
            schedule.add(result)
            if state:
                self._states.put(step, state)
            self._states.keep_only(schedule.needed())
            yield Round(_progress(schedule), _state(schedule))

    def _final_fit(
        self, communicator: Communicator, trainers: TrainerCache, schedule: Schedule, state: State | None
    ) -> Rounds[FitResult]:
        """Fits the best settings on all workers: on all rows for a refit, or else from where the trial ended."""
        best, refit = record.best_result(schedule), self._search.refit
        tried, settings = schedule.settings(best.step), replace(schedule.base, **schedule.options(best.step))
        if refit:
            settings = replace(settings, holdout=0.0, **record.best_options(schedule, best))
        trainer, stats, _ = trainers.get(communicator, settings)
        trainers.clear()
        if state is None:
            state = self._states.fetch(communicator, best.step)
            if state and settings != tried:
                state = trainer.warm_start(state, tried, settings)
        self._in_trial = trainer.is_trial = False
        for note in record.edge_notes(schedule, best):
            self._note(note)
        rounds = trainer.fit(communicator, stats, settings, state)
        del state
        try:
            model, curves = yield from _wrap_rounds(schedule, _FINAL, rounds)
        except (ConvergenceError, ResourceError) as error:
            flags = record.as_flags(record.best_options(schedule, best))
            raise type(error)(f"the search chose {flags}, but the last fit failed: {error}") from error
        tuning = record.summarise(schedule, best, refitted=refit)
        return FitResult(replace(model, summary=model.summary | {"tuning": tuning}), curves)


def _state(schedule: Schedule, step: Step | None = None) -> State:
    history: Json = {"space": space_to_json(schedule.space), "paths": schedule.paths, "step": step}
    history["results"] = list(schedule.results.values())
    return {_HISTORY: np.frombuffer(bytearray(json.dumps(history).encode()), np.uint8)}


def _progress(schedule: Schedule) -> Json:
    progress = {"stage": STAGE, "fits": len(schedule.results), "of": schedule.steps}
    return progress | {f"best_{best.metric}": best.validation[best.metric] for best in schedule.ranking()[:1]}


def _wrap_rounds(
    schedule: Schedule, step: Step, rounds: Rounds[Value], progress: Json | None = None
) -> Rounds[Value]:
    """Yields a fit's rounds as the search's, with the history added to their state."""
    history = _state(schedule, step)
    with closing(rounds):
        while True:
            try:
                done = next(rounds)
            except StopIteration as end:
                value: Value = end.value
                return value
            state = {_FIT + name: array for name, array in done.state.items()}
            yield Round(progress or done.progress, state and state | history, done.even)
