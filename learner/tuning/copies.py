"""The `Trainer` that a step needs. Beside the worker's own, others take the parsed rows in again:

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

from terafit.learner.data.block import Block, LazyBlocks
from terafit.learner.dataset.sampling import filter_block, uniform_draws
from terafit.learner.models.settings import Settings
from terafit.learner.models.training import DatasetStats, Trainer
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import thread_count
from terafit.learner.task import Context

_MOST_KEPT = 4
_HELD_OUT = 1 << 40
"""Added to the index of a split, for the rows that `--holdout` takes from it."""


class Portion(NamedTuple):
    """A split, or rows in memory."""

    number: int
    held_out: bool
    lazy_blocks: Callable[[], LazyBlocks]
    load: Callable[[Trainer[Any]], object] | None = None
    """A quicker way than by its pieces."""


class Bench(NamedTuple):
    """All that `fit` needs."""

    training: Trainer[Any]
    stats: DatasetStats
    settings: Settings


class Copies:
    def __init__(
        self,
        own: Trainer[Any],
        stats: DatasetStats,
        portions: Sequence[Portion],
        context: Context | None = None,
    ) -> None:
        """With a lane's `context`, the worker's `own` is only a pattern."""
        self._own, self._stock, self._portions = own, stats, portions
        self._context = replace(context or own.context, on_read=lambda _: None, on_note=own.context.on_note)
        self._shared = context is None
        self._kept: dict[object, tuple[Trainer[Any], DatasetStats]] = {}

    def bench(self, communicator: Communicator, settings: Settings, share: float = 1.0) -> Bench:
        """A collective."""
        order = self._own.spec
        ingest_hooks = {name: getattr(settings, name) for name in settings.INGEST_SETTINGS}
        if (
            self._shared
            and share == 1
            and ingest_hooks == {name: getattr(order.settings, name) for name in ingest_hooks}
        ):
            return Bench(self._own, self._stock, settings)
        if share < 1:
            settings = replace(settings, holdout=0.0)
        key = repr((ingest_hooks, share))
        if key not in self._kept and len(self._kept) == _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = (
            self._kept.pop(key) if key in self._kept else self._copy(communicator, settings, share)
        )
        thread_count.set(self._context.threads)
        return Bench(*self._kept[key], settings)

    def forget(self) -> None:
        self._kept.clear()

    def _copy(
        self, communicator: Communicator, settings: Settings, share: float
    ) -> tuple[Trainer[Any], DatasetStats]:
        own = self._own
        validation = own.spec.validation or (own.spec.source if share < 1 else None)
        order = replace(own.spec, settings=settings, validation=validation)
        training = own.sibling(order, self._context)
        for portion in self._portions if share == 1 else self._thinned(communicator, share):
            if portion.load:
                portion.load(training)
            else:
                training.load_blocks(portion.number, portion.lazy_blocks, held_out=portion.held_out)
        stats = training.gather_stats(communicator)
        return training, self._stock if share == 1 else stats

    def _thinned(self, communicator: Communicator, share: float) -> list[Portion]:
        """That share of the rows to learn from, and all of those that judge."""
        settings = self._own.spec.settings
        sizes = {
            each.number: [len(parse().positions) for parse in each.lazy_blocks()] for each in self._portions
        }
        totals = sorted(
            pair
            for rank in allgather_json(communicator, [(i, sum(n)) for i, n in sizes.items()])
            for pair in rank
        )
        firsts = dict(
            zip((index for index, _ in totals), accumulate((n for _, n in totals), initial=0), strict=False)
        )

        def thin(parse: Callable[[], Block], first: int, judging: bool) -> Block:
            block = parse()
            lots = uniform_draws(first + np.arange(len(block.positions)), settings.seed)
            if judging:
                return filter_block(block, lots >= 1 - settings.holdout)
            chosen = lots < share * (1 - settings.holdout)
            if self._stock.label_stats.classes:  # A rare class must not go missing.
                chosen[np.unique(block.rows.labels, return_index=True)[1]] = True
            return filter_block(block, chosen)

        def lazy_blocks(portion: Portion, judging: bool) -> LazyBlocks:
            starts = accumulate(sizes[portion.number], initial=firsts[portion.number])
            return (
                partial(thin, *each, judging) for each in zip(portion.lazy_blocks(), starts, strict=False)
            )

        found = [portion for portion in self._portions if portion.held_out]
        for portion in (portion for portion in self._portions if not portion.held_out):
            found.append(Portion(portion.number, False, partial(lazy_blocks, portion, False)))
            if settings.holdout:
                found.append(Portion(portion.number + _HELD_OUT, True, partial(lazy_blocks, portion, True)))
        return found
