"""The trainers of trees: rows are buffered as they arrive, binned once all ranks have theirs, and then fitted."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from terafit.learner.data.memory import InMemory
from terafit.learner.data.schema.columns import Role
from terafit.learner.data.source import Source
from terafit.learner.data.tables.values import PARTS
from terafit.learner.dataset.holdout import Fold, holdout_folds
from terafit.learner.dataset.paged import PagedArrays
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.model import Model
from terafit.learner.models.settings import Range
from terafit.learner.models.spec import DriverContext, TrainingSpec
from terafit.learner.models.supervised.targets import Targets, as_multiclass, infer_loss
from terafit.learner.models.supervised.training import (
    SupervisedTrainer,
    assume_classes,
    label_hooks,
    label_summary,
)
from terafit.learner.models.training import BASE_BYTES, DatasetStats, FitResult, ReadBlocks
from terafit.learner.models.trees.binning.bin_boundaries import find_bins
from terafit.learner.models.trees.binning.bin_mapper import BinMapper
from terafit.learner.models.trees.binning.bundling import BinMatrix, bundle_columns
from terafit.learner.models.trees.binning.dataset import BinnedDataset, bin_chunks, row_bytes
from terafit.learner.models.trees.binning.ingest import IngestBuffer, require_few_columns
from terafit.learner.models.trees.binning.value_counts import count_values
from terafit.learner.models.trees.context import GrownEnsemble, TrainingContext
from terafit.learner.models.trees.evaluation import ScoreUpdater, curves, held_out_warning
from terafit.learner.models.trees.model import BoostingModel, ForestModel, TreeModel, TreesModel
from terafit.learner.models.trees.scales import in_sample, measure_scales, typical_weight
from terafit.learner.models.trees.settings import BoostingSettings, GrowthSettings, TreeSettings
from terafit.learner.models.trees.signal_test import shows_signal
from terafit.learner.runtime.communicator import Communicator, allgather_sorted, allreduce_scalars
from terafit.learner.runtime.thread_pool import ThreadPool
from terafit.learner.task import Context, Json, Rounds, State

GrowthT = TypeVar("GrowthT", bound=GrowthSettings)

_NO_SPLIT = "no tree found a split, so the model is a constant: check the columns, --min-leaf and --min-gain"


class _BinnedRows(NamedTuple):
    """The result of binning, which a search's fits share for as long as their `key` is the same."""

    key: tuple[Any, ...]
    mapper: BinMapper
    category_names: list[str]
    train: BinnedDataset
    matrix: BinMatrix
    held_out: BinnedDataset | None


class _TreesTrainer(SupervisedTrainer[GrowthT]):
    """The base trainer, which bins the rows and builds the model. Subclasses grow the trees."""

    MODEL: ClassVar[type[TreesModel]]

    def __init__(
        self, spec: TrainingSpec[GrowthT] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        self._categorical = self.spec.source.schema.categories
        # The fractions leave some memory for rows even where the fixed needs would take it all.
        self._memory = max(self.context.memory - BASE_BYTES, self.context.memory // 3)
        limit = max(self.context.row_memory, self._memory // 8)
        self._buffer = IngestBuffer(self.shard, limit, len(self._categorical), self.spec.name)
        self._binned: _BinnedRows | None = None

    @classmethod
    def prepare(cls, spec: TrainingSpec[GrowthT], driver: DriverContext) -> TrainingSpec[GrowthT]:
        for column in spec.source.schema.columns:
            if column.role == Role.TEXT:
                raise OptionError(f"trees take no text: use --model linear, or --drop {column.name}")
            if column.role == Role.BUCKET:
                raise OptionError(f"trees choose their own ranges of {column.name}: leave --bucket out")
        if spec.validation and spec.source.is_table != spec.validation.is_table:
            raise OptionError("--validation must be a table, as the training rows are")
        if driver.sample:
            require_few_columns(len(set(driver.sample.rows.slots.tolist())), spec.name)
            assume_classes(as_multiclass(spec.settings), driver.sample, spec.max_bad_rows)
        return spec

    @classmethod
    def min_memory(cls, spec: TrainingSpec[GrowthT], slots: float) -> int:
        return 6 * BASE_BYTES

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return label_hooks(as_multiclass(self.spec.settings))

    def load_memory(self, index: int, rows: InMemory, source: Source, *, held_out: bool = False) -> int:
        blocks, borrow = rows.lazy_blocks(source), rows.dense_matrix() is not None
        return self._buffer.load(index, blocks, self.ingest_hooks(held_out), held_out, borrow=borrow)

    def load_blocks(self, index: int, blocks: ReadBlocks, /, *, held_out: bool = False) -> int:
        return self._buffer.load(index, blocks(), self.ingest_hooks(held_out), held_out, borrow=False)

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: GrowthT, state: State | None
    ) -> Rounds[FitResult]:
        label_stats = stats.label_stats
        settings = infer_loss(label_stats, settings, self.spec.name, self.context.on_note)
        settings = replace(settings, depth=settings.depth or settings.default_depth(len(label_stats.classes)))
        targets: Targets[Any] = self.infer_targets(stats, settings)
        memory = int(communicator.allreduce(np.array([self._memory]), "min")[0])
        with ThreadPool(self.context.threads) as pool:
            _, mapper, names, train, matrix, held_out = self._bin_rows(communicator, pool, stats, targets)
            scales = measure_scales(communicator, pool, train, targets, label_stats)
            categorical = mapper.categorical.copy()
            categorical[mapper.categorical] = [not order for order in _category_orders(stats.source)]
            rows = train.for_one_fit(), matrix, held_out and held_out.for_one_fit()
            labels = targets, label_stats, scales
            context = TrainingContext(communicator, pool, mapper, categorical, *rows, *labels, memory)
            ensemble, base, details = yield from self._grow(context, settings, state)
            depth = int(ensemble.entries[:, -1].max())
            summary = label_summary(targets, stats) | {"columns": mapper.n_columns, "trees": ensemble.n_trees}
            summary |= {"leaves": len(ensemble.values), "deepest": depth}
            if not depth:
                summary["warning"] = _NO_SPLIT
            model = self.MODEL(
                source=stats.source,
                targets=Targets(settings, targets.classes),
                slots=np.concatenate([mapper.columns.slots, mapper.hashes[mapper.hashes > 0]]),
                summary=summary | details,
                origin=stats.origin,
                binning=mapper,
                names=names,
                ensemble=ensemble,
                base=base,
            )
            if context.held_out:
                scores = ScoreUpdater(context, context.held_out, np.zeros(model.sum_count))
                model.summary["validation"] = scores.evaluate(ensemble, model.scores_of, final=True).metrics()
                model.summary["rows"] -= model.summary["validation"]["rows"] if settings.holdout else 0
        if depth and not self.is_trial:
            warning = None
            if context.held_out:
                warning = held_out_warning(context, model, context.held_out)
            elif not shows_signal(context, model.importances):
                warning = yield from self.warning_from_holdout(communicator, stats, settings)
            if warning:
                model.summary["warning"] = warning
        return FitResult(model, partial(curves, context, model))

    def search_space(
        self, communicator: Communicator, stats: DatasetStats, settings: GrowthT
    ) -> dict[str, Any]:
        """Returns the settings' search space, with the ranges of weights multiplied by a typical row's."""
        space, weight, rows = dict(settings.search_space()), 1.0, stats.label_stats.labelled
        if stats.label_stats.weight != rows:
            chunks = self.shard.chunks(False)
            parts = (self._buffer.read(chunk).weights[in_sample(chunk.row_ids, rows)] for chunk in chunks)
            weight = typical_weight(allgather_sorted(communicator, (part[part > 0] for part in parts)))
        for name in space.keys() & {"min_leaf", "l2"}:
            low, high, log = space[name]
            space[name] = Range(low * weight, high * weight, bool(log))
        return space

    @abstractmethod
    def _grow(
        self, context: TrainingContext, settings: GrowthT, state: State | None
    ) -> Rounds[GrownEnsemble]:
        """Grows the trees. Each subclass imports its algorithm here, so that a run loads only one."""

    def _bin_rows(
        self, communicator: Communicator, pool: ThreadPool, stats: DatasetStats, targets: Targets[GrowthT]
    ) -> _BinnedRows:
        """Bins the rows, or reuses the last fit's bins. Bins depend on the rows alone, so recovery keeps them."""
        settings, buffer, total_rows = targets.settings, self._buffer, stats.label_stats.rows
        # Rows were read with every part of every date, since only all rows show which parts are of use.
        used = {column.name for column in stats.source.schema.categories}
        buffer.kept_categorical = [i for i, column in enumerate(self._categorical) if column.name in used]
        holdout = settings.holdout and (settings.holdout, settings.seed)
        key = settings.bins, holdout, buffer.kept_categorical, total_rows, sorted(self.shard.splits)
        stale = allreduce_scalars(communicator, not self._binned or self._binned.key != key)[0]
        if self._binned and not stale:
            return self._binned
        self._binned = None  # Its memory is freed before the new bins take theirs.
        columns = buffer.numeric_columns(communicator, list(self.spec.source.number_slots().values()))
        counts = count_values(communicator, pool, buffer, columns, total_rows, settings.bins)
        mapper = find_bins(pool, counts, columns, _category_orders(stats.source), settings.bins)
        del counts
        arrays = PagedArrays(self.context.scratch, resident=self._fits_in_memory(mapper, targets, pool.size))
        bin_fold, chunks = partial(bin_chunks, buffer, mapper, pool, arrays), self.shard.chunks(False)
        held_out: BinnedDataset | None
        if settings.holdout:
            train_fold, held_out_fold = holdout_folds(settings.holdout, settings.seed)
            train, held_out = bin_fold(chunks, train_fold), bin_fold(chunks, held_out_fold)
            sizes = (int(np.count_nonzero(side.weights)) for side in (train, held_out))
            if not all(totals := allreduce_scalars(communicator, *sizes)):
                raise DataError(
                    f"--holdout {settings.holdout:g} holds out {'none' if totals[0] else 'all'} "
                    f"of the {stats.label_stats.labelled:,} rows"
                )
        else:
            train = bin_fold(chunks, Fold())
            held_out = bin_fold(self.shard.chunks(True), Fold()) if self.spec.validation else None
        names = buffer.category_names(communicator, mapper)
        matrix = bundle_columns(train, mapper.starts, pool)
        self._binned = _BinnedRows(key, mapper, names, train, matrix, held_out)
        return self._binned

    def _fits_in_memory(self, mapper: BinMapper, targets: Targets[GrowthT], threads: int) -> bool:
        """Returns whether this rank's binned rows, with a fit's arrays for them, take at most half its memory."""
        training, validation = (sum(c.rows for c in self.shard.chunks(held)) for held in (False, True))
        rows, settings = training + validation, targets.settings
        outputs = targets.outputs if isinstance(settings, BoostingSettings) else 1
        held_out_sums = 8 * (rows * settings.holdout + validation) * (targets.outputs - outputs)
        return rows * row_bytes(mapper, outputs, threads) + held_out_sums <= self._memory // 2


class TreeTrainer(_TreesTrainer[TreeSettings]):
    """Trains a single decision tree."""

    MODEL: ClassVar[type[TreesModel]] = TreeModel

    def _grow(
        self, context: TrainingContext, settings: TreeSettings, state: State | None
    ) -> Rounds[GrownEnsemble]:
        from terafit.learner.models.trees.forest import grow_forest

        return grow_forest(context, settings, state)


class ForestTrainer(TreeTrainer):
    """Trains a random forest."""

    MODEL = ForestModel


class BoostingTrainer(_TreesTrainer[BoostingSettings]):
    """Trains gradient-boosted trees."""

    MODEL = BoostingModel

    def _grow(
        self, context: TrainingContext, settings: BoostingSettings, state: State | None
    ) -> Rounds[GrownEnsemble]:
        from terafit.learner.models.trees.boosting.booster import boost

        return boost(context, settings, state, report=self.spec.report)


def _category_orders(source: Source) -> list[list[int]]:
    """Returns for each categorical column its hashes in calendar order if it is a part of a date, and else nothing.

    Such columns are split at thresholds, since arbitrary sets of hours would fit noise.
    """
    columns = source.schema.categories
    return [[c.hash_of(name, source.features) for name in PARTS.get(c.part, ())] for c in columns]
