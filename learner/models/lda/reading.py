"""Reading rows whose slots are word indices instead of hashes, so that no two words are ever merged.

Each format's own reader finds the rows, their faults and their counts. Only its hashes are replaced.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.runtime.arrays import Slots

if TYPE_CHECKING:
    from terafit.learner.data.feature_names.bag_of_words import Numbering

MAX_DOCUMENT_LENGTH = 1 << 24
"""The most words in a document. A float32 counts exactly up to here."""


class Lexicon:
    """Gives each new word the next index. Any thread may call it."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}
        self._lock = threading.Lock()

    def __call__(self, words: list[str]) -> Slots:
        indices = self._indices
        with self._lock:
            return np.array([indices.setdefault(word, len(indices)) for word in words], np.uint32)

    def words(self) -> list[str]:
        return list(self._indices)


def is_index(word: str) -> bool:
    """Returns whether a word is the digits of a 32-bit index."""
    return word.isascii() and word.isdigit() and len(word) <= 10 and int(word) < 2**32


def numbering_of(known: Mapping[str, int], unknown: int) -> "Numbering":
    """Returns the function that looks words up in a fixed vocabulary, and gives all others the index `unknown`."""
    return lambda words: np.array([known.get(word, unknown) for word in words], np.uint32)


def read_word_counts(rows: Any, source: Source, number: "Numbering | None", tags: bool) -> LazyBlocks:
    """Yields the lazy blocks of a `Split` or of rows in memory, with the slots that `number` gives their words.

    Without `number`, LIBSVM's indices stay as they are.
    """
    if number and source.format != "libsvm":
        from terafit.learner.data.feature_names.bag_of_words import word_blocks

        blocks: Any = word_blocks(rows, source, number, tags)
        number = None
    elif isinstance(rows, Split):
        blocks = source.reader(tags=tags).lazy_blocks(rows)
    else:
        blocks = rows.lazy_blocks(source)
    with closing(blocks):
        yield from (partial(_parse_counts, parse, number) for parse in blocks)


def _parse_counts(parse: Callable[[], Block], number: "Numbering | None") -> Block:
    """Parses a block, and looks LIBSVM's indices up as words. Rows with invalid counts are bad, and get weight 0."""
    block = parse()
    if number:
        indices, inverse = np.unique(block.rows.slots, return_inverse=True)
        block.rows = block.rows._replace(slots=number(list(map(str, indices.tolist())))[inverse])
    rows = block.rows
    for row, fault in invalid_counts(rows.starts, rows.values).items():
        block.bad_rows.append((int(block.positions[row]), fault))
        rows.weights[row] = 0
    return block


def invalid_counts(starts: Any, values: Any) -> dict[int, str]:
    """Returns what is wrong with each row whose counts are negative or too large, by row index."""
    if values.min(initial=0) >= 0 and values.sum() <= MAX_DOCUMENT_LENGTH:
        return {}
    entry_rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    lengths, negative = np.bincount(entry_rows, values), values < 0
    return {
        row: f"its counts sum to {lengths[row]:,.0f}, past the limit of {MAX_DOCUMENT_LENGTH:,} words"
        for row in np.flatnonzero(lengths > MAX_DOCUMENT_LENGTH).tolist()
    } | {
        row: f"a word's count is {value:g}, and cannot be negative"
        for row, value in zip(entry_rows[negative].tolist(), values[negative].tolist(), strict=True)
    }
