"""The base class of trainers, each of which fits one family's model as a worker's `Task`."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple, Self, cast

import numpy as np

from terafit.learner.data.bad_rows import merge_skipped
from terafit.learner.data.block import LazyBlocks
from terafit.learner.data.encoding import statistics
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.splits import Split
from terafit.learner.dataset.shard import IngestHooks, LoadedSplit, Shard
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import load_model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.settings import SearchSpace
from terafit.learner.models.spec import DriverContext, SettingsT, TrainingSpec
from terafit.learner.runtime import compiled
from terafit.learner.runtime.arrays import Slots
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.runtime.parallel import thread_count
from terafit.learner.task import Context, Json, Outcome, Rounds, State

ReadBlocks = Callable[[], LazyBlocks]

BASE_BYTES = 300 << 20
"""The memory that a worker needs for Python, the compiled kernels and the row buffers."""


class DatasetStats(NamedTuple):
    """Statistics of the rows that all ranks together have ingested."""

    label_stats: LabelStats
    held_out: LabelStats
    bad_rows: int
    origin: Json
    """The value for `Model.origin`."""
    source: Source
    """How the model is to read rows: the spec's source, with the means and date ranges of the training rows."""


class FitResult(NamedTuple):
    """What `Trainer.fit` returns."""

    model: Model
    """The fitted model. If rows were held out, its summary has their loss and metrics under "validation"."""
    curves: Callable[[], Json] = dict
    """Computes the curves that the report plots. All ranks must call it together."""


class Trainer(ABC, Generic[SettingsT]):
    """Loads a worker's splits and fits a model to them, together with the other ranks.

    A family supplies `ingest_hooks`, which sees the rows as they arrive, and `fit`.
    """

    def __init__(
        self, spec: TrainingSpec[SettingsT] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        compiled.on_compile = context.on_note
        spec = spec if isinstance(spec, TrainingSpec) else TrainingSpec.from_json(spec)
        self.spec: TrainingSpec[SettingsT] = spec
        if any(source and ROW_FILTER in source.layout for source in (spec.source, spec.validation)):
            context = replace(context, input_bytes=0)  # The first rows do not tell how many will match.
        self.context = context
        self.initial_model = initial_model or (load_model(spec.initial_model) if spec.initial_model else None)
        self.shard = Shard(
            spec.source, context, exact=self.needs_exact_values, max_bad_rows=spec.max_bad_rows
        )
        self.model: Model | None = None
        self.is_trial = False
        """Whether the current fit is a trial, whose model is only evaluated and so may skip the finishing steps."""
        self.wrap_blocks: Callable[[Split, ReadBlocks], ReadBlocks] = lambda _, blocks: blocks
        """Wraps the blocks of each split that is loaded. A search sets it to keep a copy of them."""

    @classmethod
    def prepare(cls, spec: TrainingSpec[SettingsT], driver: DriverContext) -> TrainingSpec[SettingsT]:
        """Checks and completes the spec on the driver, before any job starts."""
        return spec

    @classmethod
    def min_memory(cls, spec: TrainingSpec[SettingsT], slots: float) -> int:
        """Returns the least memory, in bytes, that a worker's container needs if the rows use about this many slots."""
        return 4 * BASE_BYTES

    @property
    def needs_exact_values(self) -> bool:
        """Whether the cache must keep feature values at full precision."""
        return False

    @abstractmethod
    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        """Returns the functions that count and check each block of a training or held-out split."""

    @abstractmethod
    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: SettingsT, state: State | None
    ) -> Rounds[FitResult]:
        """Fits a model, yielding rounds as `Task.rounds` does. A search calls it once for each trial."""

    def search_space(
        self, communicator: Communicator, stats: DatasetStats, settings: SettingsT
    ) -> SearchSpace:
        """Returns the settings' search space with its ranges adapted to these rows. It must keep the same names."""
        return settings.search_space()

    def warm_start(self, state: State, before: SettingsT, settings: SettingsT) -> State | None:
        """Converts the final state of a fit with the settings `before` into a starting state for `settings`.

        The fit must reach the same model from it as from scratch. Returns None if no such state would save time.
        """
        return None

    def empty_copy(self, spec: TrainingSpec[SettingsT], context: Context) -> Self:
        """Returns a trainer without rows that can ingest the blocks which this one has parsed."""
        return type(self)(spec, context, self.initial_model)

    def slot_maps(self, communicator: Communicator) -> list[Slots] | None:
        """Returns, for each rank, the map from its slots to this rank's. All ranks must call it together.

        Returns None unless workers assign slots as they parse, since hashed slots agree everywhere.
        """
        return None

    def load(self, split: Split) -> int:
        blocks = self.wrap_blocks(split, self.split_blocks(split))
        return self.load_blocks(split.index, blocks, held_out=split.held_out)

    def split_blocks(self, split: Split) -> ReadBlocks:
        """Returns a function that reads the split's blocks afresh on each call."""
        source = self.spec.validation if split.held_out and self.spec.validation else self.spec.source
        return partial(source.reader().lazy_blocks, split)

    def load_memory(self, index: int, rows: InMemory, source: Source, *, held_out: bool = False) -> int:
        """Ingests in-memory rows as the split `index`, and returns their count."""
        return self.load_blocks(index, self.memory_blocks(rows, source, held_out), held_out=held_out)

    def memory_blocks(self, rows: InMemory, source: Source, held_out: bool) -> ReadBlocks:
        """Returns a function that makes the blocks of in-memory rows afresh on each call."""
        return partial(rows.lazy_blocks, source)

    def load_blocks(self, index: int, blocks: ReadBlocks, /, *, held_out: bool = False) -> int:
        """Ingests blocks as the split `index`, and returns the row count. A family may call `blocks` more than once."""
        split = self.shard.load(index, blocks(), self.ingest_hooks(held_out), held_out=held_out)
        return split.label_stats.rows

    def drop(self, split: Split) -> None:
        del self.shard.splits[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Rounds[Outcome]:
        stats = self.gather_stats(communicator)
        fitting = self.fit(communicator, stats, self.spec.settings, state)
        del state  # It may be large, and the fit soon has a newer one.
        fitted = yield from fitting
        self.model = fitted.model
        return self.outcome(stats, fitted)

    def outcome(self, stats: DatasetStats, fitted: FitResult) -> Outcome:
        archive, summary = fitted.model.to_archive(), fitted.model.summary
        if self.spec.report:
            summary = summary | {"curves": fitted.curves()}
        rows = stats.label_stats.rows + stats.held_out.rows
        return Outcome(rows, summary, archive.checksum(), archive.write)

    def gather_stats(self, communicator: Communicator) -> DatasetStats:
        """Merges all ranks' statistics and assigns the row ids. All ranks must call it together, before `fit`."""
        spec, skipped = self.spec, [split.skipped for split in self.shard.splits.values()]
        thread_count.set(self.context.threads)
        bad_rows = merge_skipped(communicator, skipped, spec.max_bad_rows, self.context.on_note)
        label_stats = _merge_label_stats(communicator, self.shard.loaded(False))
        held_out = _merge_label_stats(communicator, self.shard.loaded(True))
        self.shard.assign_row_ids(communicator)
        origin = spec.origin | self._empty_shares(communicator, label_stats.rows)
        return DatasetStats(label_stats, held_out, bad_rows, origin, self._fit_source(communicator))

    def _fit_source(self, communicator: Communicator) -> Source:
        """Returns the source with a table's means and date ranges, and updates the cached rows to match."""
        before, features = self.spec.source.unfiltered(), self.spec.source.features
        if not (features.columns and (features.impute or features.calendar)):
            return before
        local = [each for split in self.shard.loaded(False) for each in split.statistics]
        after = statistics.fit_source(communicator, before, local, afresh=not self.initial_model)
        if not features.dense:
            vocabulary = None if features.interactions else self.shard.vocabulary
            transform = statistics.FittedTransform(before, after, vocabulary)
            for held_out in False, True:
                self.shard.rewrite(self.shard.chunks(held_out), partial(transform, held_out=held_out))
        return after

    def _empty_shares(self, communicator: Communicator, rows: int) -> Json:
        """Returns the share of empty cells in each of a table's columns, as an entry of `Model.origin`."""
        if not (columns := self.spec.source.features.columns):
            return {}
        counts = sum((split.empty_cells for split in self.shard.loaded(False)), np.zeros(len(columns)))
        shares = communicator.allreduce(np.asarray(counts)) / max(rows, 1)
        return {"empty_shares": dict(zip(columns, shares.tolist(), strict=True))}


def trainer_class(family: str) -> type[Trainer[Any]]:
    """Imports the trainer of the family with this name."""
    return cast("type[Trainer[Any]]", pkgutil.resolve_name(FAMILIES[family].trainer_path))


def _merge_label_stats(communicator: Communicator, splits: list[LoadedSplit]) -> LabelStats:
    local = LabelStats.merged(split.label_stats for split in splits)
    return LabelStats.merged(map(LabelStats.from_json, allgather_json(communicator, local.to_json())))
