"""Choosing rows at random, in a way that does not depend on which worker reads them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block, Floats, Positions, Rows
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.labels import Classes

Parse = Callable[[], Block]


def draws(places: Positions, seed: int) -> Floats:
    """A number from 0 to 1 for each place, by SplitMix64."""
    start = np.uint64((seed * 0xD1342543DE82EF95 + 1) % 2**64)
    bits = (places.astype(np.uint64) + start) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.array((bits >> np.uint64(11)) / 2.0**53)


def thinned(
    pieces: Callable[[], Iterable[Parse]], classes: Classes, rate: float, seed: int
) -> Iterable[Parse]:
    """The same pieces, with only this share of the negative rows."""

    def thin(parse: Parse) -> Block:
        block = parse()
        negative = classes.indices(block.rows.labels) == 0
        return rows_chosen(block, ~negative | (draws(block.positions, seed) < rate))

    return (partial(thin, parse) for parse in pieces())


def rows_chosen(block: Block, kept: NDArray[np.bool_]) -> Block:
    block = block.with_cells_of(np.flatnonzero(kept)) if isinstance(block, DenseBlock) else block
    empty = np.rint(block.empty_cells * (kept.sum() / max(len(kept), 1))).astype(np.int64)  # In proportion.
    return replace(block, rows=selected(block.rows, kept), positions=block.positions[kept], empty_cells=empty)


def selected(rows: Rows, kept: NDArray[np.bool_]) -> Rows:
    lengths = np.diff(rows.starts)
    features = np.repeat(kept, lengths)
    header = rows.labels[kept], rows.weights[kept], rows.offsets[kept], np.append(0, np.cumsum(lengths[kept]))
    groups = rows.groups[features] if len(rows.groups) else rows.groups
    return Rows(*header, rows.slots[features], rows.values[features], groups)
