"""Rows whose slots number their words. A word is known by its spelling, so no two are ever merged.

Each format's own reader finds the rows, their faults and their counts. Only its hashes are replaced.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks, Slots
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split

if TYPE_CHECKING:
    from terafit.learner.data.names.words import Numbering

LONGEST_DOCUMENT = 1 << 24
"""In words. Up to here, a float32 counts exactly."""


class Lexicon:
    """Numbers words as they come, from any thread."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._lock = threading.Lock()

    def __call__(self, words: list[str]) -> Slots:
        numbers = self._numbers
        with self._lock:
            return np.array([numbers.setdefault(word, len(numbers)) for word in words], np.uint32)

    def words(self) -> list[str]:
        return list(self._numbers)

    def spelt(self, numbers: Slots) -> list[str]:
        words = self.words()
        return [words[number] for number in numbers.tolist()]


def numbering_of(known: Mapping[str, int], unknown: int) -> "Numbering":
    return lambda words: np.array([known.get(word, unknown) for word in words], np.uint32)


def counted_pieces(
    rows: Split | InMemory, source: Source, number: "Numbering | None", tags: bool
) -> LazyBlocks:
    """Without `number`, the format must be LIBSVM, whose indices then stay as they are."""
    return (partial(_checked, parse) for parse in _pieces(rows, source, number, tags))


def _pieces(
    rows: Any, source: Source, number: "Numbering | None", tags: bool
) -> Iterator[Callable[[], Block]]:
    if number and source.format != "libsvm":
        from terafit.learner.data.names.words import worded_pieces

        yield from worded_pieces(rows, source, number, tags)
        return
    in_file = isinstance(rows, Split)
    with closing(
        source.reader(tags=tags).lazy_blocks(rows) if in_file else rows.lazy_blocks(source)
    ) as pieces:
        yield from (partial(_indices_as_words, parse, number) if number else parse for parse in pieces)


def _indices_as_words(parse: Callable[[], Block], number: "Numbering") -> Block:
    block = parse()
    indices, places = np.unique(block.rows.slots, return_inverse=True)
    block.rows = block.rows._replace(slots=number(list(map(str, indices.tolist())))[places])
    return block


def _checked(parse: Callable[[], Block]) -> Block:
    """A row whose values are no counts is a bad row. It stays in the block, with weight 0."""
    block = parse()
    rows = block.rows
    for row, fault in count_faults(rows.starts, rows.values).items():
        block.bad_rows.append((int(block.positions[row]), fault))
        rows.weights[row] = 0
    return block


def count_faults(starts: Any, values: Any) -> dict[int, str]:
    if values.min(initial=0) >= 0 and values.sum() <= LONGEST_DOCUMENT:
        return {}
    owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    lengths, negative = np.bincount(owners, values), values < 0
    return {
        row: f"its counts sum to {lengths[row]:,.0f}, past the limit of {LONGEST_DOCUMENT:,} words"
        for row in np.flatnonzero(lengths > LONGEST_DOCUMENT).tolist()
    } | {
        row: f"a word's count is {value:g}, and cannot be negative"
        for row, value in zip(owners[negative].tolist(), values[negative].tolist(), strict=True)
    }
