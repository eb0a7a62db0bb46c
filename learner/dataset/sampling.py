"""Random sampling of rows, which gives the same sample whichever worker reads them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.labels import Classes
from terafit.learner.dataset.sparse import take_rows
from terafit.learner.runtime.arrays import Floats, Indices, Mask


def uniform_draws(ids: Indices, seed: int) -> Floats:
    """Returns a pseudo-random number in [0, 1) for each id. It is the SplitMix64 hash of the id and the seed."""
    start = np.uint64((seed * 0xD1342543DE82EF95 + 1) % 2**64)
    bits = (ids.astype(np.uint64) + start) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.array((bits >> np.uint64(11)) / 2.0**53)


def downsample_negatives(
    blocks: Callable[[], LazyBlocks], classes: Classes, rate: float, seed: int
) -> LazyBlocks:
    """Returns the same blocks, with only the fraction `rate` of their negative rows."""

    def downsample(parse: Callable[[], Block]) -> Block:
        block = parse()
        negative = classes.indices(block.rows.labels) == 0
        return filter_block(block, ~negative | (uniform_draws(block.positions, seed) < rate))

    return (partial(downsample, parse) for parse in blocks())


def filter_block(block: Block, kept: Mask) -> Block:
    """Returns a block of the kept rows."""
    block = block.with_cells_of(np.flatnonzero(kept)) if isinstance(block, DenseBlock) else block
    empty = np.rint(block.empty_cells * (kept.sum() / max(len(kept), 1))).astype(np.int64)  # In proportion.
    return replace(
        block, rows=take_rows(block.rows, kept), positions=block.positions[kept], empty_cells=empty
    )
