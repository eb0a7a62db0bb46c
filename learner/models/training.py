"""Fitting a model, as a worker's task. A family supplies what it does with arriving rows, and `fit`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self

import numpy as np

from terafit.learner.data.bad_rows import merge_skipped
from terafit.learner.data.block import Block, LazyBlocks, Slots
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables import statistics
from terafit.learner.dataset.shard import IngestHooks, LoadedSplit, Shard
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import load_model
from terafit.learner.models.settings import Space
from terafit.learner.models.spec import SettingsT, TrainingSpec
from terafit.learner.runtime import compiled
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import thread_count
from terafit.learner.task import Context, Json, Outcome, Round, State

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

BASE_BYTES = 300 << 20
"""Python, the compiled code and the row buffers."""


class DatasetStats(NamedTuple):
    """What all ranks have taken in."""

    label_stats: LabelStats
    held_out: LabelStats
    bad_rows: int
    origin: Json
    """For the model's record."""
    source: Source
    """How the model is to read rows: the order's source, with what only all the training rows could tell."""


class FitResult(NamedTuple):
    model: Model
    """Where rows were held out, its summary's `validation` has their figures, `model.loss_name` among them."""
    curves: Callable[[], Json] = dict
    """A collective that gives what the report plots."""


class Trainer(ABC, Generic[SettingsT]):
    def __init__(
        self, spec: TrainingSpec[SettingsT] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        compiled.on_compile = context.on_note
        self.spec: TrainingSpec[SettingsT] = (
            spec if isinstance(spec, TrainingSpec) else TrainingSpec.from_json(spec)
        )
        spec = self.spec
        if any(source and ROW_FILTER in source.layout for source in (spec.source, spec.validation)):
            context = replace(context, input_bytes=0)  # The first rows do not tell how many will match.
        self.context = context
        self.initial_model = initial_model or (load_model(spec.initial_model) if spec.initial_model else None)
        self.shard = Shard(spec.source, context, exact=self.exact, max_bad_rows=spec.max_bad_rows)
        self.model: Model | None = None
        self.is_trial = False
        """Whether the model of the fit under way will only be judged, and so needs no finishing touches."""
        self.tap: Callable[[Split, Callable[[], LazyBlocks]], Callable[[], LazyBlocks]] = lambda _, pieces: (
            pieces
        )
        """Sees the pieces of each split that is loaded."""

    @classmethod
    def prepare(
        cls,
        spec: TrainingSpec[SettingsT],
        sample: Block | None,
        given: Mapping[str, Any],
        initial_model: Model | None,
        note: Callable[[str], None],
    ) -> TrainingSpec[SettingsT]:
        """On the driver, before any job starts: refuses or completes the order, given the first rows."""
        return spec

    @classmethod
    def min_memory(cls, spec: TrainingSpec[SettingsT], slots: float) -> int:
        """Of a cluster's container, where about this many slots will be in use."""
        return 4 * BASE_BYTES

    @property
    def exact(self) -> bool:
        """Whether the cache must keep every digit of a value."""
        return False

    @abstractmethod
    def ingest_hooks(self, held_out: bool) -> IngestHooks: ...

    @abstractmethod
    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: SettingsT, state: State | None
    ) -> Generator[Round, None, FitResult]:
        """As `Task.rounds`. A search calls it again and again, on the same rows, with settings of its own."""

    def search_space(self, communicator: Communicator, stats: DatasetStats, settings: SettingsT) -> Space:
        """That of the settings, with its ranges moved to suit these rows. The names stay the same."""
        return settings.search_space()

    def warm_start(self, state: State, before: SettingsT, settings: SettingsT) -> State | None:
        """From the last state of a fit with other settings: one that reaches the same model sooner, if any does."""
        return None

    def sibling(self, spec: TrainingSpec[SettingsT], context: Context) -> Self:
        """Another, with no rows yet, that can take in the blocks that this one has parsed."""
        return type(self)(spec, context, self.initial_model)

    def slot_maps(self, communicator: Communicator) -> list[Slots] | None:
        """A collective. Where workers give out slots as they parse: each rank's slots, as this one has them."""
        return None

    def load(self, split: Split) -> int:
        return self.load_blocks(
            split.index, self.tap(split, self.split_blocks(split)), held_out=split.held_out
        )

    def split_blocks(self, split: Split) -> Callable[[], LazyBlocks]:
        source = self.spec.validation if split.held_out and self.spec.validation else self.spec.source
        return partial(source.reader().lazy_blocks, split)

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        return self.load_blocks(index, self.memory_blocks(rows, source, held_out), held_out=held_out)

    def memory_blocks(self, rows: "InMemory", source: Source, held_out: bool) -> Callable[[], LazyBlocks]:
        return partial(rows.lazy_blocks, source)

    def load_blocks(self, index: int, pieces: Callable[[], LazyBlocks], *, held_out: bool = False) -> int:
        """Takes in rows from anywhere. It may ask for them again."""
        split = self.shard.load(index, pieces(), self.ingest_hooks(held_out), held_out=held_out)
        return split.label_stats.rows

    def drop(self, split: Split) -> None:
        del self.shard.splits[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        stats = self.gather_stats(communicator)
        fitting = self.fit(communicator, stats, self.spec.settings, state)
        del state  # It may be large, and the fit soon has a newer one.
        fitted = yield from fitting
        self.model = fitted.model
        return self.outcome(stats, fitted)

    def outcome(self, stats: DatasetStats, fitted: FitResult) -> Outcome:
        contents, summary = fitted.model.contents(), fitted.model.summary
        if self.spec.report:
            summary = summary | {"curves": fitted.curves()}
        return Outcome(
            stats.label_stats.rows + stats.held_out.rows, summary, contents.checksum(), contents.write
        )

    def gather_stats(self, communicator: Communicator) -> DatasetStats:
        """The first collectives, after which rows know their place in the whole input."""
        spec, skipped = self.spec, [part.skipped for part in self.shard.splits.values()]
        thread_count.set(self.context.threads)
        bad_rows = merge_skipped(communicator, skipped, spec.max_bad_rows, self.context.on_note)
        label_stats, held_out = (
            _merged_tally(communicator, self.shard.loaded(held)) for held in (False, True)
        )
        self.shard.assign_row_ids(communicator)
        origin = spec.origin | self._empty_shares(communicator, label_stats.rows)
        return DatasetStats(label_stats, held_out, bad_rows, origin, self._fit_source(communicator))

    def _fit_source(self, communicator: Communicator) -> Source:
        """Learns a table's means and dates, and brings the cached rows into line with them."""
        before, features = self.spec.source.unfiltered(), self.spec.source.features
        if not (features.columns and (features.impute or features.calendar)):
            return before
        own = [found for part in self.shard.loaded(False) for found in part.statistics]
        after = statistics.fitted(communicator, before, own, afresh=not self.initial_model)
        if not features.dense:
            repair = statistics.Repair(
                before, after, None if features.interactions else self.shard.vocabulary
            )
            for held_out in False, True:
                self.shard.rewrite(self.shard.chunks(held_out), partial(repair, held_out=held_out))
        return after

    def _empty_shares(self, communicator: Communicator, rows: int) -> Json:
        if not (columns := self.spec.source.features.columns):
            return {}
        counts = sum((part.empty_cells for part in self.shard.loaded(False)), np.zeros(len(columns)))
        shares = communicator.allreduce(np.asarray(counts)) / max(rows, 1)
        return {"empty_shares": dict(zip(columns, shares.tolist(), strict=True))}


def _merged_tally(communicator: Communicator, parts: list[LoadedSplit]) -> LabelStats:
    own = LabelStats.merged(part.label_stats for part in parts)
    return LabelStats.merged(map(LabelStats.from_json, allgather_json(communicator, own.to_json())))
