"""The trainers that trials run on. Besides the worker's main one, copies ingest the parsed rows again:

- for each thread that runs trials in parallel, so that it shares nothing with the others;
- for a value of a setting that decides how rows are ingested;
- for a rung whose budget is a fraction of the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks
from terafit.learner.dataset.holdout import Fold, holdout_folds
from terafit.learner.dataset.sampling import filter_block
from terafit.learner.models.settings import Settings
from terafit.learner.models.training import DatasetStats, ReadBlocks, Trainer
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.runtime.parallel import thread_count
from terafit.learner.task import Context

_MAX_COPIES = 4
"""Each copy holds rows. The default budget of rows has four rungs, whose copies should not evict each other."""
_HELD_OUT = 1 << 40
"""This is added to a split's index to number the rows that `--holdout` takes from it."""


class ParsedSplit(NamedTuple):
    """A split, or rows in memory, that can be ingested again without parsing."""

    split_index: int
    held_out: bool
    blocks: ReadBlocks
    load: Callable[[Trainer[Any]], object] | None = None
    """A way to load all its rows into a trainer that is quicker than by `blocks`."""


class TrainerCache:
    """Makes copies of the main trainer as they are needed, and keeps the most recently used ones.

    Given the `context` of a thread that runs trials, it never hands out the main trainer itself.
    """

    def __init__(
        self,
        main: Trainer[Any],
        stats: DatasetStats,
        splits: Sequence[ParsedSplit],
        context: Context | None = None,
    ) -> None:
        self._main, self._stats, self._splits, self._may_use_main = main, stats, splits, context is None
        self._context = replace(context or main.context, on_read=lambda _: None, on_note=main.context.on_note)
        self._copies: dict[str, tuple[Trainer[Any], DatasetStats]] = {}

    def get(
        self, communicator: Communicator, settings: Settings, share: float = 1.0
    ) -> tuple[Trainer[Any], DatasetStats, Settings]:
        """Returns a trainer with this share of the rows, its statistics, and the settings to fit it with.

        All ranks must call it together.
        """
        ingest = {name: getattr(settings, name) for name in settings.INGEST_SETTINGS}
        ingested_alike = all(getattr(self._main.spec.settings, name) == ingest[name] for name in ingest)
        if self._may_use_main and share == 1 and ingested_alike:
            return self._main, self._stats, settings
        if share < 1:
            settings = replace(settings, holdout=0.0)
        key = repr((ingest, share))
        if key not in self._copies and len(self._copies) == _MAX_COPIES:
            del self._copies[next(iter(self._copies))]
        copy = self._copies.pop(key) if key in self._copies else self._copy(communicator, settings, share)
        self._copies[key] = copy
        thread_count.set(self._context.threads)
        return *copy, settings

    def clear(self) -> None:
        self._copies.clear()

    def _copy(
        self, communicator: Communicator, settings: Settings, share: float
    ) -> tuple[Trainer[Any], DatasetStats]:
        spec = self._main.spec
        validation = spec.validation or (spec.source if share < 1 else None)
        trainer = self._main.empty_copy(
            replace(spec, settings=settings, validation=validation), self._context
        )
        for split in self._splits if share == 1 else self._subsample(communicator, share):
            if split.load:
                split.load(trainer)
            else:
                trainer.load_blocks(split.split_index, split.blocks, held_out=split.held_out)
        stats = trainer.gather_stats(communicator)
        return trainer, self._stats if share == 1 else stats

    def _subsample(self, communicator: Communicator, share: float) -> list[ParsedSplit]:
        """Returns splits with this share of the training rows, and with all of the held-out rows."""
        seed, holdout = self._main.spec.settings.seed, self._main.spec.settings.holdout
        folds = Fold(seed, ((0, share * (1 - holdout)),)), holdout_folds(holdout, seed)[1]
        sizes = {
            index: [len(parse().positions) for parse in blocks()] for index, _, blocks, _ in self._splits
        }
        ranks = allgather_json(communicator, [(index, sum(rows)) for index, rows in sizes.items()])
        totals = dict(sorted(pair for rank in ranks for pair in rank))
        first_rows = dict(zip(totals, accumulate(totals.values(), initial=0), strict=False))

        def sample(held_out: bool, parse: Callable[[], Block], first_row: int) -> Block:
            block = parse()
            kept = folds[held_out].mask(first_row + np.arange(len(block.positions)))
            if self._stats.label_stats.classes and not held_out:  # A rare class must not go missing.
                kept[np.unique(block.rows.labels, return_index=True)[1]] = True
            return filter_block(block, kept)

        def blocks(split: ParsedSplit, held_out: bool) -> LazyBlocks:
            starts = accumulate(sizes[split.split_index], initial=first_rows[split.split_index])
            return (partial(sample, held_out, *each) for each in zip(split.blocks(), starts, strict=False))

        return [split for split in self._splits if split.held_out] + [
            ParsedSplit(split.split_index + _HELD_OUT * held_out, held_out, partial(blocks, split, held_out))
            for split in self._splits
            if not split.held_out
            for held_out in ((False, True) if holdout else (False,))
        ]
