"""Training trees: rows are kept as they arrive, binned once all ranks have theirs, and then grown on."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from terafit.learner.collectives import gather_json, pooled, total
from terafit.learner.communicator import Communicator
from terafit.learner.crew import Crew
from terafit.learner.data.block import Block
from terafit.learner.data.sampling import draws
from terafit.learner.data.shard import Intake, Pieces, Record
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.columns import Role, columns_of, number_slots
from terafit.learner.data.tables.values import PARTS
from terafit.learner.errors import DataError, OptionError
from terafit.learner.model import Model
from terafit.learner.order import Order
from terafit.learner.settings import Range
from terafit.learner.supervised.targets import (
    Targets,
    any_classes,
    with_loss_for,
)
from terafit.learner.supervised.training import (
    SupervisedTraining,
    assume_classes,
    label_intake,
    label_summary,
)
from terafit.learner.task import Context, Json, Round, State
from terafit.learner.training import BASE_BYTES, Fitted, Stock
from terafit.learner.trees.baseline import curves, held_out_warning, shows_signal
from terafit.learner.trees.binning import Binning, Columns
from terafit.learner.trees.bundles import by_row
from terafit.learner.trees.counting import count_values
from terafit.learner.trees.ground import Ground, Tracker
from terafit.learner.trees.model import (
    BoostingModel,
    ForestModel,
    Grown,
    TreeModel,
    TreesModel,
    table_columns,
)
from terafit.learner.trees.pieces import Load, Piece, Reception, require_few_columns
from terafit.learner.trees.quantiles import choose_bins
from terafit.learner.trees.scales import Scales, sampled, typical_weight
from terafit.learner.trees.settings import BoostingSettings, GrowthSettings, TreeSettings
from terafit.learner.trees.table import Space, Table
from terafit.learner.trees.tabulation import row_bytes, tabulate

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


class _TreesTraining(SupervisedTraining[SomeGrowth]):
    MODEL: ClassVar[type[TreesModel]]

    def __init__(
        self, order: Order[SomeGrowth] | Json, context: Context, earlier: Model | None = None
    ) -> None:
        super().__init__(order, context, earlier)
        self._categories = table_columns(self.order.source)[1]
        self._memory = max(self.context.memory - BASE_BYTES, self.context.memory // 3)
        room = max(self.context.row_memory, self._memory // 8)
        self._reception = Reception(self.context.scratch, room, len(self._categories), self.order.name)
        self._loads: dict[int, Load] = {}
        self._binned: _Binned | None = None

    @classmethod
    def prepare(
        cls,
        order: Order[SomeGrowth],
        sample: Block | None,
        given: Mapping[str, Any],
        earlier: Model | None,
        note: Callable[[str], None],
    ) -> Order[SomeGrowth]:
        table = "columns" in order.source.layout
        for column in columns_of(order.source.layout) if table else ():
            if column.role == Role.TEXT:
                raise OptionError(f"trees take no text: use --model linear, or --drop {column.name}")
            if column.role == Role.BUCKET:
                raise OptionError(f"trees choose their own ranges of {column.name}: leave --bucket out")
        if order.validation and table != ("columns" in order.validation.layout):
            raise OptionError("--validation must be a table, as the training rows are")
        if sample:
            require_few_columns(len(set(sample.rows.slots.tolist())), order.name)
            assume_classes(any_classes(order.settings), sample, order.max_bad_rows)
        return order

    @classmethod
    def least_bytes(cls, order: Order[SomeGrowth], slots: float) -> int:
        return 6 * BASE_BYTES

    def intake(self, held_out: bool) -> Intake:
        return label_intake(any_classes(self.order.settings))

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        return self._load(index, rows.pieces(source), held_out, lasting=rows.dense_matrix() is not None)

    def load_pieces(self, index: int, pieces: Callable[[], Pieces], *, held_out: bool = False) -> int:
        return self._load(index, pieces(), held_out, lasting=False)

    def drop(self, split: Split) -> None:
        super().drop(split)
        del self._loads[split.index]

    def fit(
        self, communicator: Communicator, stock: Stock, settings: SomeGrowth, state: State | None
    ) -> Generator[Round, None, Fitted]:
        settings = with_loss_for(stock.tally, settings, self.order.name, self.context.on_note)
        depth = settings.depth or settings.default_depth(len(stock.tally.classes))
        settings = replace(settings, depth=depth)
        targets: Targets[Any] = self.settle_targets(stock, settings)
        memory = int(communicator.allreduce(np.array([self._memory]), "min")[0])
        with Crew(self.context.threads) as crew:
            _, binning, names, table, held_out = self._bin(communicator, crew, stock, targets)
            tables = table.for_one_fit(), held_out and held_out.for_one_fit()
            scales = Scales.of(communicator, crew, table, targets, stock.tally)
            unordered = binning.categorical.copy()
            unordered[binning.categorical] = [not order for order in _orders(stock.source)]
            ground = Ground(
                communicator, crew, binning, unordered, *tables, targets, stock.tally, scales, memory
            )
            ensemble, base, told = yield from self._grow(ground, settings, state)
            summary = label_summary(targets, stock) | {
                "columns": binning.width,
                "trees": ensemble.trees,
                "leaves": len(ensemble.values),
                "deepest": int(ensemble.entries[:, -1].max()),
            }
            if not summary["deepest"]:
                summary["warning"] = _NO_SPLIT
            model = self.MODEL(
                source=stock.source,
                targets=Targets(settings, targets.classes),
                slots=np.concatenate([binning.columns.slots, binning.hashes[binning.hashes > 0]]),
                summary=summary | told,
                origin=stock.origin,
                binning=binning,
                names=names,
                ensemble=ensemble,
                base=base,
            )
            if ground.held_out:
                judge = Tracker(ground, ground.held_out, np.zeros(model.sums_a_row))
                metrics = model.summary["validation"] = judge.measure(
                    ensemble, model.scores_of, final=True
                ).metrics()
                model.summary["rows"] -= metrics["rows"] if settings.holdout else 0
        if summary["deepest"] and not self.on_trial:
            warning = None
            if ground.held_out:
                warning = held_out_warning(ground, model, ground.held_out)
            elif not shows_signal(ground, model):
                warning = yield from self.warning_from_holdout(communicator, stock, settings)
            if warning:
                model.summary["warning"] = warning
        return Fitted(model, partial(curves, ground, model))

    def search_space(self, communicator: Communicator, stock: Stock, settings: SomeGrowth) -> dict[str, Any]:
        space, weight = dict(settings.search_space()), 1.0
        if stock.tally.weight != stock.tally.labelled:
            parts = (
                piece.read()[1][sampled(np.arange(first, first + piece.rows), stock.tally.labelled)]
                for first, piece in self._placed(False)
            )
            weight = typical_weight(pooled(communicator, (weights[weights > 0] for weights in parts)))
        for name in space.keys() & {"min_leaf", "l2"}:
            low, high, log = space[name]
            space[name] = Range(low * weight, high * weight, bool(log))
        return space

    @abstractmethod
    def _grow(
        self, ground: Ground, settings: SomeGrowth, state: State | None
    ) -> Generator[Round, None, Grown]: ...

    def _load(self, index: int, pieces: Pieces, held_out: bool, *, lasting: bool) -> int:
        load = Load()
        intake = self._reception.intake(self.intake(held_out), load, held_out=held_out, lasting=lasting)
        part = self.shard.load(index, pieces, intake)
        part.records.append(Record(part.tally.rows, 0))  # It learns where its rows are in the whole input.
        self._loads[index] = load
        if held_out:
            self.held_out.add(index)
        return part.tally.rows

    def _placed(self, held_out: bool, kept: list[int] | None = None) -> Iterator[tuple[int, Piece]]:
        for index, part in sorted(self.shard.parts.items()):
            first = part.records[0].first_row
            for piece in self._loads[index].pieces if (index in self.held_out) == held_out else ():
                whole = kept is None or len(kept) == piece.dense[1]
                yield first, piece if whole else replace(piece, kept=kept)
                first += piece.rows

    def _bin(
        self, communicator: Communicator, crew: Crew, stock: Stock, targets: Targets[SomeGrowth]
    ) -> _Binned:
        """Bins depend on the rows alone, so after a lost worker they come out as before."""
        settings, binned = targets.settings, self._binned
        drawn = settings.holdout and (settings.holdout, settings.seed)
        # Rows were read with every part of every date, and only all of them told which parts are of use.
        used = {column.name for column in table_columns(stock.source)[1]}
        kept = [place for place, column in enumerate(self._categories) if column.name in used]
        key = settings.bins, drawn, kept, stock.tally.rows, sorted(self.shard.parts)
        if not total(communicator, binned is None or binned.key != key)[0]:
            assert binned
            return binned
        self._binned = binned = None
        pieces, columns = list(self._placed(False, kept)), self._columns(communicator, len(kept))
        values = count_values(communicator, crew, pieces, columns, len(kept), stock.tally.rows, settings.bins)
        binning = choose_bins(crew, values, columns, _orders(stock.source), settings.bins)
        del values
        rows = sum(part.tally.rows for part in self.shard.parts.values())
        held_rows = rows * settings.holdout + sum(part.tally.rows for part in self.parts(True))
        scored = targets.outputs if isinstance(settings, BoostingSettings) else 1
        needed = rows * row_bytes(binning, scored, crew.size) + 8 * held_rows * (targets.outputs - scored)
        resident = needed <= self._memory // 2
        tabulated = partial(
            tabulate, binning=binning, crew=crew, space=Space(self.context.scratch, resident=resident)
        )
        held_out: Table | None
        if settings.holdout:
            table = tabulated(pieces, lambda numbers: draws(numbers, settings.seed) < 1 - settings.holdout)
            held_out = tabulated(
                pieces, lambda numbers: draws(numbers, settings.seed) >= 1 - settings.holdout
            )
            assert held_out
            sides = (int(np.count_nonzero(side.weights)) for side in (table, held_out))
            if not all(counts := total(communicator, *sides)):
                raise DataError(
                    f"--holdout {settings.holdout:g} holds out {'none' if counts[0] else 'all'} "
                    f"of the {stock.tally.labelled:,} rows"
                )
        else:
            table = tabulated(pieces, None)
            held_out = tabulated(list(self._placed(True, kept)), None) if self.order.validation else None
        table.binned = by_row(table, binning.starts, crew)
        self._binned = binned = _Binned(
            key, binning, self._names(communicator, binning, kept), table, held_out
        )
        return binned

    def _columns(self, communicator: Communicator, categories: int) -> Columns:
        known, named = self.shard.vocabulary.slots, list(number_slots(self.order.source).values())
        own: set[int] = set()
        for load in (self._loads[index] for index in self.shard.parts.keys() - self.held_out):
            used = np.flatnonzero(load.used)
            own.update(known[used - 1].tolist())
            own.update(range(load.pieces[0].dense[0] if load.pieces and not named else 0))  # A matrix's.
        sparse = set().union(*gather_json(communicator, list(own))).difference(named)
        if not (count := len(named) + len(sparse) + categories):
            raise DataError(f"{self.order.name}: no row has a feature")
        require_few_columns(count, self.order.name)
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
            for hashed, *names in zip(hashes, *gather_json(communicator, own), strict=True)
        ]


class TreeTraining(_TreesTraining[TreeSettings]):
    MODEL: ClassVar[type[TreesModel]] = TreeModel

    def _grow(
        self, ground: Ground, settings: TreeSettings, state: State | None
    ) -> Generator[Round, None, Grown]:
        from terafit.learner.trees.forest import grow_forest

        return grow_forest(ground, settings, state)


class ForestTraining(TreeTraining):
    MODEL = ForestModel


class BoostingTraining(_TreesTraining[BoostingSettings]):
    MODEL = BoostingModel

    def _grow(
        self, ground: Ground, settings: BoostingSettings, state: State | None
    ) -> Generator[Round, None, Grown]:
        from terafit.learner.trees.boosting import boost

        return boost(ground, settings, state, report=self.order.report)


def _orders(source: Source) -> list[list[int]]:
    """For each column of categories, their hashes in calendar order if it is a part of a date.

    Such columns are split at thresholds, since arbitrary sets of hours would fit noise.
    """
    return [
        [column.hash_of(name, source.features) for name in PARTS.get(column.part, ())]
        for column in table_columns(source)[1]
    ]
