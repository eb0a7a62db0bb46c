"""Choosing rows at random, in a way that does not depend on which worker reads them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.labels import Classes
from terafit.learner.dataset.sparse import take_rows
from terafit.learner.runtime.arrays import Floats, Indices, Mask

Parse = Callable[[], Block]


def uniform_draws(places: Indices, seed: int) -> Floats:
    """A number from 0 to 1 for each place, by SplitMix64."""
    start = np.uint64((seed * 0xD1342543DE82EF95 + 1) % 2**64)
    bits = (places.astype(np.uint64) + start) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.array((bits >> np.uint64(11)) / 2.0**53)


def downsample_negatives(
    pieces: Callable[[], Iterable[Parse]], classes: Classes, rate: float, seed: int
) -> Iterable[Parse]:
    """The same pieces, with only this share of the negative rows."""

    def thin(parse: Parse) -> Block:
        block = parse()
        negative = classes.indices(block.rows.labels) == 0
        return filter_block(block, ~negative | (uniform_draws(block.positions, seed) < rate))

    return (partial(thin, parse) for parse in pieces())


def filter_block(block: Block, kept: Mask) -> Block:
    block = block.with_cells_of(np.flatnonzero(kept)) if isinstance(block, DenseBlock) else block
    empty = np.rint(block.empty_cells * (kept.sum() / max(len(kept), 1))).astype(np.int64)  # In proportion.
    return replace(
        block, rows=take_rows(block.rows, kept), positions=block.positions[kept], empty_cells=empty
    )
