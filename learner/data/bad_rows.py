"""Bad rows: a row that cannot be read is an error, unless `--max-bad-rows` allows it to be skipped."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.source import Note
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Mask
from terafit.learner.runtime.communicator import Communicator, allgather_json

MAX_EXAMPLES = 5
"""The number of bad rows that a message quotes."""


@dataclass
class SkippedRows:
    """Counts the bad rows of one split, and raises `DataError` at the first one past the `allowed` count."""

    allowed: int
    before: int = 0
    """The number of rows that this worker has skipped in other splits."""
    count: int = 0
    shown: list[str] = field(default_factory=list)

    def take(self, block: Block) -> None:
        for position, cause in sorted(block.bad_rows):
            self.count += 1
            if self.before + self.count > self.allowed:
                past = f" (more bad rows than --max-bad-rows {self.allowed})" if self.allowed else ""
                raise DataError(f"{block.locate(position)}: {cause}{past}")
            if self.before + self.count <= MAX_EXAMPLES:
                self.shown.append(f"{block.locate(position)}: {cause}")


def reject(block: Block, rows: Mask, cause: Callable[[float], str]) -> None:
    """Records the masked rows as bad because of their labels. They stay in the block, with a NaN label."""
    labels = block.rows.labels
    block.bad_rows += [(int(block.positions[row]), cause(labels[row])) for row in np.flatnonzero(rows)]
    labels[rows] = np.nan


def merge_skipped(communicator: Communicator, splits: list[SkippedRows], allowed: int, note: Note) -> int:
    """Returns the count of bad rows on all ranks, and reports the first few. Every rank must call it."""
    local = [sum(split.count for split in splits), [text for split in splits for text in split.shown]]
    ranks = allgather_json(communicator, local)
    count = sum(count for count, _ in ranks)
    shown = "".join(f"\n  {text}" for text in [text for _, texts in ranks for text in texts][:MAX_EXAMPLES])
    if count > allowed:
        raise DataError(f"{count:,} bad rows, more than --max-bad-rows {allowed}; among them:{shown}")
    if count:
        note(f"skipped {count:,} bad row{'s, among them' if count > 1 else ''}:{shown}")
    return count
