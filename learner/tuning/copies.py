"""The `Training` that a step needs. Beside the worker's own, others take the parsed rows in again:

- for a lane, which so shares nothing with other threads;
- for a setting that decides how rows are taken in;
- for a rung whose budget is a share of the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.collectives import gather_json
from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Block
from terafit.learner.data.sampling import draws, rows_chosen
from terafit.learner.data.shard import Pieces
from terafit.learner.settings import Settings
from terafit.learner.task import Context
from terafit.learner.threads import cores
from terafit.learner.training import Stock, Training

_MOST_KEPT = 4
_HELD_OUT = 1 << 40
"""Added to the index of a split, for the rows that `--holdout` takes from it."""


class Portion(NamedTuple):
    """A split, or rows in memory."""

    number: int
    held_out: bool
    pieces: Callable[[], Pieces]
    load: Callable[[Training[Any]], object] | None = None
    """A quicker way than by its pieces."""


class Bench(NamedTuple):
    """All that `fit` needs."""

    training: Training[Any]
    stock: Stock
    settings: Settings


class Copies:
    def __init__(
        self, own: Training[Any], stock: Stock, portions: Sequence[Portion], context: Context | None = None
    ) -> None:
        """With a lane's `context`, the worker's `own` is only a pattern."""
        self._own, self._stock, self._portions = own, stock, portions
        self._context = replace(context or own.context, on_read=lambda _: None, on_note=own.context.on_note)
        self._shared = context is None
        self._kept: dict[object, tuple[Training[Any], Stock]] = {}

    def bench(self, communicator: Communicator, settings: Settings, share: float = 1.0) -> Bench:
        """A collective."""
        order = self._own.order
        intake = {name: getattr(settings, name) for name in settings.AT_INTAKE}
        if self._shared and share == 1 and intake == {name: getattr(order.settings, name) for name in intake}:
            return Bench(self._own, self._stock, settings)
        if share < 1:
            settings = replace(settings, holdout=0.0)
        key = repr((intake, share))
        if key not in self._kept and len(self._kept) == _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = (
            self._kept.pop(key) if key in self._kept else self._copy(communicator, settings, share)
        )
        cores.set(self._context.threads)
        return Bench(*self._kept[key], settings)

    def forget(self) -> None:
        self._kept.clear()

    def _copy(
        self, communicator: Communicator, settings: Settings, share: float
    ) -> tuple[Training[Any], Stock]:
        own = self._own
        validation = own.order.validation or (own.order.source if share < 1 else None)
        order = replace(own.order, settings=settings, validation=validation)
        training = own.sibling(order, self._context)
        for portion in self._portions if share == 1 else self._thinned(communicator, share):
            if portion.load:
                portion.load(training)
            else:
                training.load_pieces(portion.number, portion.pieces, held_out=portion.held_out)
        stock = training.take_stock(communicator)
        return training, self._stock if share == 1 else stock

    def _thinned(self, communicator: Communicator, share: float) -> list[Portion]:
        """That share of the rows to learn from, and all of those that judge."""
        settings = self._own.order.settings
        sizes = {each.number: [len(parse().positions) for parse in each.pieces()] for each in self._portions}
        totals = sorted(
            pair
            for rank in gather_json(communicator, [(i, sum(n)) for i, n in sizes.items()])
            for pair in rank
        )
        firsts = dict(
            zip((index for index, _ in totals), accumulate((n for _, n in totals), initial=0), strict=False)
        )

        def thin(parse: Callable[[], Block], first: int, judging: bool) -> Block:
            block = parse()
            lots = draws(first + np.arange(len(block.positions)), settings.seed)
            if judging:
                return rows_chosen(block, lots >= 1 - settings.holdout)
            chosen = lots < share * (1 - settings.holdout)
            if self._stock.tally.classes:  # A rare class must not go missing.
                chosen[np.unique(block.rows.labels, return_index=True)[1]] = True
            return rows_chosen(block, chosen)

        def pieces(portion: Portion, judging: bool) -> Pieces:
            starts = accumulate(sizes[portion.number], initial=firsts[portion.number])
            return (partial(thin, *each, judging) for each in zip(portion.pieces(), starts, strict=False))

        found = [portion for portion in self._portions if portion.held_out]
        for portion in (portion for portion in self._portions if not portion.held_out):
            found.append(Portion(portion.number, False, partial(pieces, portion, False)))
            if settings.holdout:
                found.append(Portion(portion.number + _HELD_OUT, True, partial(pieces, portion, True)))
        return found
