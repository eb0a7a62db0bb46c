"""Generates a click log whose labels come from a known logistic model, for the demo and the benchmarks.

Rows follow the Criteo log's shape: 13 counts, and 26 categories drawn from power laws.
"""

import re
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

COUNTS = 13
CARDINALITIES = np.geomspace(4, 10_000_000, 26).astype(np.int64)
_BATCH = 100_000


def _hash(values: NDArray[np.int64], salt: int) -> NDArray[np.uint32]:
    """Returns a fixed pseudo-random number for each value, which saves a table of millions of random draws."""
    mixed = (values.astype(np.uint64) + np.uint64(salt << 40)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.array(mixed >> np.uint64(32), np.uint32)


def click_table(rows: int, random: np.random.Generator) -> pa.Table:
    """Generates rows of the log as a table.

    Parameters
    ----------
    rows : int
        The number of rows.
    random : numpy.random.Generator
        The source of the random draws.

    Returns
    -------
    pyarrow.Table
        The columns `click` (±1), `i1` to `i13` (counts) and `c1` to `c26` (hexadecimal text).

    Examples
    --------
    >>> click_table(100, np.random.default_rng(0)).shape
    (100, 40)
    """
    columns = {}
    score = np.full(rows, -1.5)
    for index in range(COUNTS):
        counts = np.ceil(random.lognormal(index % 4, 1.0, rows))
        score += (-1) ** index * 0.25 * (np.minimum(counts / np.exp(index % 4), 8) - 1.7)
        columns[f"i{index + 1}"] = pa.array(counts.astype(np.int64))
    for index, cardinality in enumerate(CARDINALITIES):
        ranks = np.exp(random.random(rows) ** 1.25 * np.log(cardinality + 1)).astype(np.int64)
        score += _hash(ranks, 2 * index) / 2**32 - 0.5
        digits = np.frombuffer(_hash(ranks, 2 * index + 1).tobytes().hex().encode(), "S8")
        columns[f"c{index + 1}"] = pa.array(digits).cast(pa.string())
    clicked = random.random(rows) < 1 / (1 + np.exp(-score))
    return pa.table({"click": np.where(clicked, 1, -1), **columns})


def write_clicks(stream: BinaryIO, rows: int, seed: int) -> None:
    """Writes `rows` lines of VW text to a binary stream. Every `seed` draws from the same model."""
    random = np.random.default_rng(seed)
    for done in range(0, rows, _BATCH):
        table = click_table(min(_BATCH, rows - done), random)
        cells = [column.cast(pa.string()).combine_chunks() for column in table.columns]
        parts = [cells[0], " |i"]
        for index, cell in enumerate(cells[1:], 1):
            parts += [f" {index}:" if index <= COUNTS else " |c " if index == COUNTS + 1 else " ", cell]
        lines = pc.binary_join_element_wise(*parts, "\n", "")
        stream.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def is_generated(head: bytes) -> bool:
    """Returns whether a file is one of the demo's logs, by its first counts, which are the same at any length."""
    counts = [int(count) for count in re.findall(rb"(?m)^-?1 \|i 1:(\d+) ", head)[:100]]
    return any(counts == click_table(100, np.random.default_rng(seed))["i1"].to_pylist() for seed in (0, 1))
