"""Training trees: rows are kept as they arrive, binned once all ranks have theirs, and then grown on."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.columns import Role, columns_of, number_slots
from terafit.learner.data.tables.values import PARTS
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.dataset.store import Chunk
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.model import Model
from terafit.learner.models.settings import Range
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.targets import (
    Targets,
    as_multiclass,
    infer_loss,
)
from terafit.learner.models.supervised.training import (
    SupervisedTrainer,
    assume_classes,
    label_hooks,
    label_summary,
)
from terafit.learner.models.training import BASE_BYTES, DatasetStats, FitResult
from terafit.learner.models.trees.baseline import curves, held_out_warning, shows_signal
from terafit.learner.models.trees.binning import Binning, Columns
from terafit.learner.models.trees.bundles import by_row
from terafit.learner.models.trees.counting import count_values
from terafit.learner.models.trees.ground import Ground, Tracker
from terafit.learner.models.trees.model import (
    BoostingModel,
    ForestModel,
    Grown,
    TreeModel,
    TreesModel,
    table_columns,
)
from terafit.learner.models.trees.pieces import Load, Piece, Reception, require_few_columns
from terafit.learner.models.trees.quantiles import choose_bins
from terafit.learner.models.trees.scales import Scales, sampled, typical_weight
from terafit.learner.models.trees.settings import BoostingSettings, GrowthSettings, TreeSettings
from terafit.learner.models.trees.table import Space, Table
from terafit.learner.models.trees.tabulation import row_bytes, tabulate
from terafit.learner.runtime.collectives import allgather_json, allgather_sorted, allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool
from terafit.learner.task import Context, Json, Round, State

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

SomeGrowth = TypeVar("SomeGrowth", bound=GrowthSettings)

_NO_SPLIT = "no tree found a split, so the model is a constant: check the columns, --min-leaf and --min-gain"


class _Binned(NamedTuple):
    """What fits with the same `key` can share."""

    key: tuple[Any, ...]
    binning: Binning
    names: list[str]
    table: Table
    held_out: Table | None


class _TreesTrainer(SupervisedTrainer[SomeGrowth]):
    MODEL: ClassVar[type[TreesModel]]

    def __init__(
        self, spec: TrainingSpec[SomeGrowth] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        self._categories = table_columns(self.spec.source)[1]
        self._memory = max(self.context.memory - BASE_BYTES, self.context.memory // 3)
        room = max(self.context.row_memory, self._memory // 8)
        self._reception = Reception(self.context.scratch, room, len(self._categories), self.spec.name)
        self._loads: dict[int, Load] = {}
        self._binned: _Binned | None = None

    @classmethod
    def prepare(
        cls,
        spec: TrainingSpec[SomeGrowth],
        sample: Block | None,
        given: Mapping[str, Any],
        initial_model: Model | None,
        note: Callable[[str], None],
    ) -> TrainingSpec[SomeGrowth]:
        table = "columns" in spec.source.layout
        for column in columns_of(spec.source.layout) if table else ():
            if column.role == Role.TEXT:
                raise OptionError(f"trees take no text: use --model linear, or --drop {column.name}")
            if column.role == Role.BUCKET:
                raise OptionError(f"trees choose their own ranges of {column.name}: leave --bucket out")
        if spec.validation and table != ("columns" in spec.validation.layout):
            raise OptionError("--validation must be a table, as the training rows are")
        if sample:
            require_few_columns(len(set(sample.rows.slots.tolist())), spec.name)
            assume_classes(as_multiclass(spec.settings), sample, spec.max_bad_rows)
        return spec

    @classmethod
    def min_memory(cls, spec: TrainingSpec[SomeGrowth], slots: float) -> int:
        return 6 * BASE_BYTES

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return label_hooks(as_multiclass(self.spec.settings))

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        return self._load(index, rows.lazy_blocks(source), held_out, lasting=rows.dense_matrix() is not None)

    def load_blocks(self, index: int, pieces: Callable[[], LazyBlocks], *, held_out: bool = False) -> int:
        return self._load(index, pieces(), held_out, lasting=False)

    def drop(self, split: Split) -> None:
        super().drop(split)
        del self._loads[split.index]

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: SomeGrowth, state: State | None
    ) -> Generator[Round, None, FitResult]:
        settings = infer_loss(stats.label_stats, settings, self.spec.name, self.context.on_note)
        depth = settings.depth or settings.default_depth(len(stats.label_stats.classes))
        settings = replace(settings, depth=depth)
        targets: Targets[Any] = self.infer_targets(stats, settings)
        memory = int(communicator.allreduce(np.array([self._memory]), "min")[0])
        with ThreadPool(self.context.threads) as pool:
            _, binning, names, table, held_out = self._bin(communicator, pool, stats, targets)
            tables = table.for_one_fit(), held_out and held_out.for_one_fit()
            scales = Scales.of(communicator, pool, table, targets, stats.label_stats)
            unordered = binning.categorical.copy()
            unordered[binning.categorical] = [not spec for spec in _orders(stats.source)]
            ground = Ground(
                communicator, pool, binning, unordered, *tables, targets, stats.label_stats, scales, memory
            )
            ensemble, base, told = yield from self._grow(ground, settings, state)
            summary = label_summary(targets, stats) | {
                "columns": binning.width,
                "trees": ensemble.trees,
                "leaves": len(ensemble.values),
                "deepest": int(ensemble.entries[:, -1].max()),
            }
            if not summary["deepest"]:
                summary["warning"] = _NO_SPLIT
            model = self.MODEL(
                source=stats.source,
                targets=Targets(settings, targets.classes),
                slots=np.concatenate([binning.columns.slots, binning.hashes[binning.hashes > 0]]),
                summary=summary | told,
                origin=stats.origin,
                binning=binning,
                names=names,
                ensemble=ensemble,
                base=base,
            )
            if ground.held_out:
                evaluator = Tracker(ground, ground.held_out, np.zeros(model.sums_a_row))
                metrics = model.summary["validation"] = evaluator.measure(
                    ensemble, model.scores_of, final=True
                ).metrics()
                model.summary["rows"] -= metrics["rows"] if settings.holdout else 0
        if summary["deepest"] and not self.is_trial:
            warning = None
            if ground.held_out:
                warning = held_out_warning(ground, model, ground.held_out)
            elif not shows_signal(ground, model):
                warning = yield from self.warning_from_holdout(communicator, stats, settings)
            if warning:
                model.summary["warning"] = warning
        return FitResult(model, partial(curves, ground, model))

    def search_space(
        self, communicator: Communicator, stats: DatasetStats, settings: SomeGrowth
    ) -> dict[str, Any]:
        space, weight = dict(settings.search_space()), 1.0
        if stats.label_stats.weight != stats.label_stats.labelled:
            parts = (
                piece.read()[1][sampled(np.arange(first, first + piece.rows), stats.label_stats.labelled)]
                for first, piece in self._placed(False)
            )
            weight = typical_weight(
                allgather_sorted(communicator, (weights[weights > 0] for weights in parts))
            )
        for name in space.keys() & {"min_leaf", "l2"}:
            low, high, log = space[name]
            space[name] = Range(low * weight, high * weight, bool(log))
        return space

    @abstractmethod
    def _grow(
        self, ground: Ground, settings: SomeGrowth, state: State | None
    ) -> Generator[Round, None, Grown]: ...

    def _load(self, index: int, pieces: LazyBlocks, held_out: bool, *, lasting: bool) -> int:
        load = Load()
        ingest_hooks = self._reception.ingest_hooks(
            self.ingest_hooks(held_out), load, held_out=held_out, lasting=lasting
        )
        part = self.shard.load(index, pieces, ingest_hooks, held_out=held_out)
        part.chunks.append(
            Chunk(part.label_stats.rows, 0)
        )  # It learns where its rows are in the whole input.
        self._loads[index] = load
        return part.label_stats.rows

    def _placed(self, held_out: bool, kept: list[int] | None = None) -> Iterator[tuple[int, Piece]]:
        for index, part in sorted(self.shard.splits.items()):
            first = part.chunks[0].first_row
            for piece in self._loads[index].pieces if part.held_out == held_out else ():
                whole = kept is None or len(kept) == piece.dense[1]
                yield first, piece if whole else replace(piece, kept=kept)
                first += piece.rows

    def _bin(
        self, communicator: Communicator, pool: ThreadPool, stats: DatasetStats, targets: Targets[SomeGrowth]
    ) -> _Binned:
        """Bins depend on the rows alone, so after a lost worker they come out as before."""
        settings, binned = targets.settings, self._binned
        drawn = settings.holdout and (settings.holdout, settings.seed)
        # Rows were read with every part of every date, and only all of them told which parts are of use.
        used = {column.name for column in table_columns(stats.source)[1]}
        kept = [place for place, column in enumerate(self._categories) if column.name in used]
        key = settings.bins, drawn, kept, stats.label_stats.rows, sorted(self.shard.splits)
        if not allreduce_scalars(communicator, binned is None or binned.key != key)[0]:
            assert binned
            return binned
        self._binned = binned = None
        pieces, columns = list(self._placed(False, kept)), self._columns(communicator, len(kept))
        values = count_values(
            communicator, pool, pieces, columns, len(kept), stats.label_stats.rows, settings.bins
        )
        binning = choose_bins(pool, values, columns, _orders(stats.source), settings.bins)
        del values
        rows = sum(part.label_stats.rows for part in self.shard.splits.values())
        held_rows = rows * settings.holdout + sum(part.label_stats.rows for part in self.shard.loaded(True))
        scored = targets.outputs if isinstance(settings, BoostingSettings) else 1
        needed = rows * row_bytes(binning, scored, pool.size) + 8 * held_rows * (targets.outputs - scored)
        resident = needed <= self._memory // 2
        tabulated = partial(
            tabulate, binning=binning, pool=pool, space=Space(self.context.scratch, resident=resident)
        )
        held_out: Table | None
        if settings.holdout:
            table = tabulated(
                pieces, lambda numbers: uniform_draws(numbers, settings.seed) < 1 - settings.holdout
            )
            held_out = tabulated(
                pieces, lambda numbers: uniform_draws(numbers, settings.seed) >= 1 - settings.holdout
            )
            assert held_out
            sides = (int(np.count_nonzero(side.weights)) for side in (table, held_out))
            if not all(counts := allreduce_scalars(communicator, *sides)):
                raise DataError(
                    f"--holdout {settings.holdout:g} holds out {'none' if counts[0] else 'all'} "
                    f"of the {stats.label_stats.labelled:,} rows"
                )
        else:
            table = tabulated(pieces, None)
            held_out = tabulated(list(self._placed(True, kept)), None) if self.spec.validation else None
        table.binned = by_row(table, binning.starts, pool)
        self._binned = binned = _Binned(
            key, binning, self._names(communicator, binning, kept), table, held_out
        )
        return binned

    def _columns(self, communicator: Communicator, categories: int) -> Columns:
        known, named = self.shard.vocabulary.slots, list(number_slots(self.spec.source).values())
        own: set[int] = set()
        for load in (
            self._loads[index] for index in self.shard.splits if not self.shard.splits[index].held_out
        ):
            used = np.flatnonzero(load.used)
            own.update(known[used - 1].tolist())
            own.update(range(load.pieces[0].dense[0] if load.pieces and not named else 0))  # A matrix's.
        sparse = set().union(*allgather_json(communicator, list(own))).difference(named)
        if not (count := len(named) + len(sparse) + categories):
            raise DataError(f"{self.spec.name}: no row has a feature")
        require_few_columns(count, self.spec.name)
        return Columns(np.array([*named, *sorted(sparse)], np.uint32), len(named))

    def _names(self, communicator: Communicator, binning: Binning, kept: list[int]) -> list[str]:
        """Each from the first rank that has met the category."""
        widths = np.diff(binning.starts)[binning.categorical]
        owners, hashes = np.array(kept, int).repeat(widths).tolist(), binning.hashes.tolist()
        own = [
            self._reception.names[owner].by_hash.get(hashed)
            for owner, hashed in zip(owners, hashes, strict=True)
        ]
        return [
            next(filter(None, names), f"#{hashed:08x}" if hashed else "")
            for hashed, *names in zip(hashes, *allgather_json(communicator, own), strict=True)
        ]


class TreeTrainer(_TreesTrainer[TreeSettings]):
    MODEL: ClassVar[type[TreesModel]] = TreeModel

    def _grow(
        self, ground: Ground, settings: TreeSettings, state: State | None
    ) -> Generator[Round, None, Grown]:
        from terafit.learner.models.trees.forest import grow_forest

        return grow_forest(ground, settings, state)


class ForestTrainer(TreeTrainer):
    MODEL = ForestModel


class BoostingTrainer(_TreesTrainer[BoostingSettings]):
    MODEL = BoostingModel

    def _grow(
        self, ground: Ground, settings: BoostingSettings, state: State | None
    ) -> Generator[Round, None, Grown]:
        from terafit.learner.models.trees.boosting import boost

        return boost(ground, settings, state, report=self.spec.report)


def _orders(source: Source) -> list[list[int]]:
    """For each column of categories, their hashes in calendar order if it is a part of a date.

    Such columns are split at thresholds, since arbitrary sets of hours would fit noise.
    """
    return [
        [column.hash_of(name, source.features) for name in PARTS.get(column.part, ())]
        for column in table_columns(source)[1]
    ]
