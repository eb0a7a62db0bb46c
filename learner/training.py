"""Fitting a model, as a worker's task. A family supplies what it does with arriving rows, and `fit`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self

import numpy as np

from terafit.learner import compiled
from terafit.learner.collectives import gather_json
from terafit.learner.communicator import Communicator
from terafit.learner.data.bad_rows import settle_skipped
from terafit.learner.data.block import Block, Slots
from terafit.learner.data.labels import Tally
from terafit.learner.data.shard import Intake, Part, Pieces, Record, Shard
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables import statistics
from terafit.learner.model import Model
from terafit.learner.model_file import load_model
from terafit.learner.order import Order, SomeSettings
from terafit.learner.settings import Space
from terafit.learner.task import Context, Json, Outcome, Round, State
from terafit.learner.threads import cores

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

BASE_BYTES = 300 << 20
"""Python, the compiled code and the row buffers."""


class Stock(NamedTuple):
    """What all ranks have taken in."""

    tally: Tally
    held_out: Tally
    bad_rows: int
    origin: Json
    """For the model's record."""
    source: Source
    """How the model is to read rows: the order's source, with what only all the training rows could tell."""


class Fitted(NamedTuple):
    model: Model
    """Where rows were held out, its summary's `validation` has their figures, `model.loss_name` among them."""
    curves: Callable[[], Json] = dict
    """A collective that gives what the report plots."""


class Training(ABC, Generic[SomeSettings]):
    def __init__(
        self, order: Order[SomeSettings] | Json, context: Context, earlier: Model | None = None
    ) -> None:
        compiled.on_compile = context.on_note
        self.order: Order[SomeSettings] = order if isinstance(order, Order) else Order.from_json(order)
        order = self.order
        if any(source and ROW_FILTER in source.layout for source in (order.source, order.validation)):
            context = replace(context, input_bytes=0)  # The first rows do not tell how many will match.
        self.context = context
        self.earlier = earlier or (load_model(order.earlier) if order.earlier else None)
        self.shard = Shard(order.source, context, exact=self.exact, max_bad_rows=order.max_bad_rows)
        self.held_out: set[int] = set()
        """Of the shard's parts."""
        self.model: Model | None = None
        self.on_trial = False
        """Whether the model of the fit under way will only be judged, and so needs no finishing touches."""
        self.tap: Callable[[Split, Callable[[], Pieces]], Callable[[], Pieces]] = lambda _, pieces: pieces
        """Sees the pieces of each split that is loaded."""

    @classmethod
    def prepare(
        cls,
        order: Order[SomeSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        earlier: Model | None,
        note: Callable[[str], None],
    ) -> Order[SomeSettings]:
        """On the driver, before any job starts: refuses or completes the order, given the first rows."""
        return order

    @classmethod
    def least_bytes(cls, order: Order[SomeSettings], slots: float) -> int:
        """Of a cluster's container, where about this many slots will be in use."""
        return 4 * BASE_BYTES

    @property
    def exact(self) -> bool:
        """Whether the cache must keep every digit of a value."""
        return False

    @abstractmethod
    def intake(self, held_out: bool) -> Intake: ...

    @abstractmethod
    def fit(
        self, communicator: Communicator, stock: Stock, settings: SomeSettings, state: State | None
    ) -> Generator[Round, None, Fitted]:
        """As `Task.rounds`. A search calls it again and again, on the same rows, with settings of its own."""

    def search_space(self, communicator: Communicator, stock: Stock, settings: SomeSettings) -> Space:
        """That of the settings, with its ranges moved to suit these rows. The names stay the same."""
        return settings.search_space()

    def warm_start(self, state: State, before: SomeSettings, settings: SomeSettings) -> State | None:
        """From the last state of a fit with other settings: one that reaches the same model sooner, if any does."""
        return None

    def sibling(self, order: Order[SomeSettings], context: Context) -> Self:
        """Another, with no rows yet, that can take in the blocks that this one has parsed."""
        return type(self)(order, context, self.earlier)

    def renumberings(self, communicator: Communicator) -> list[Slots] | None:
        """A collective. Where workers give out slots as they parse: each rank's slots, as this one has them."""
        return None

    def load(self, split: Split) -> int:
        return self.load_pieces(split.index, self.tap(split, self.pieces_of(split)), held_out=split.held_out)

    def pieces_of(self, split: Split) -> Callable[[], Pieces]:
        source = self.order.validation if split.held_out and self.order.validation else self.order.source
        return partial(source.reader().pieces, split)

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        return self.load_pieces(index, self.pieces_in(rows, source, held_out), held_out=held_out)

    def pieces_in(self, rows: "InMemory", source: Source, held_out: bool) -> Callable[[], Pieces]:
        return partial(rows.pieces, source)

    def load_pieces(self, index: int, pieces: Callable[[], Pieces], *, held_out: bool = False) -> int:
        """Takes in rows from anywhere. It may ask for them again."""
        rows = self.shard.load(index, pieces(), self.intake(held_out)).tally.rows
        if held_out:
            self.held_out.add(index)
        return rows

    def drop(self, split: Split) -> None:
        del self.shard.parts[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        stock = self.take_stock(communicator)
        fitting = self.fit(communicator, stock, self.order.settings, state)
        del state  # It may be large, and the fit soon has a newer one.
        fitted = yield from fitting
        self.model = fitted.model
        return self.outcome(stock, fitted)

    def outcome(self, stock: Stock, fitted: Fitted) -> Outcome:
        contents, summary = fitted.model.contents(), fitted.model.summary
        if self.order.report:
            summary = summary | {"curves": fitted.curves()}
        return Outcome(stock.tally.rows + stock.held_out.rows, summary, contents.checksum(), contents.write)

    def take_stock(self, communicator: Communicator) -> Stock:
        """The first collectives, after which rows know their place in the whole input."""
        order, skipped = self.order, [part.skipped for part in self.shard.parts.values()]
        cores.set(self.context.threads)
        bad_rows = settle_skipped(communicator, skipped, order.max_bad_rows, self.context.on_note)
        tally, held_out = (_merged_tally(communicator, self.parts(held)) for held in (False, True))
        self.shard.number_rows(communicator)
        origin = order.origin | self._empty_shares(communicator, tally.rows)
        return Stock(tally, held_out, bad_rows, origin, self._fit_source(communicator))

    def _fit_source(self, communicator: Communicator) -> Source:
        """Learns a table's means and dates, and brings the cached rows into line with them."""
        before, features = self.order.source.unfiltered(), self.order.source.features
        if not (features.columns and (features.impute or features.calendar)):
            return before
        own = [found for part in self.parts(False) for found in part.statistics]
        after = statistics.fitted(communicator, before, own, afresh=not self.earlier)
        if not features.dense:
            repair = statistics.Repair(
                before, after, None if features.interactions else self.shard.vocabulary
            )
            for held_out in False, True:
                self.shard.rewrite(self.records(held_out), partial(repair, held_out=held_out))
        return after

    def parts(self, held_out: bool) -> list[Part]:
        return [
            part for index, part in sorted(self.shard.parts.items()) if (index in self.held_out) == held_out
        ]

    def records(self, held_out: bool) -> list[Record]:
        return [record for part in self.parts(held_out) for record in part.records]

    def _empty_shares(self, communicator: Communicator, rows: int) -> Json:
        if not (columns := self.order.source.features.columns):
            return {}
        counts = sum((part.empty_cells for part in self.parts(False)), np.zeros(len(columns)))
        shares = communicator.allreduce(np.asarray(counts)) / max(rows, 1)
        return {"empty_shares": dict(zip(columns, shares.tolist(), strict=True))}


def _merged_tally(communicator: Communicator, parts: list[Part]) -> Tally:
    own = Tally.merged(part.tally for part in parts)
    return Tally.merged(map(Tally.from_json, gather_json(communicator, own.to_json())))
