"""Rows that cannot be read: an error, unless the user allows some to be skipped."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Mask
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator

SHOWN = 5


@dataclass
class SkippedRows:
    """The bad rows of one split."""

    allowed: int
    before: int = 0
    """How many this worker has skipped in other splits."""
    count: int = 0
    shown: list[str] = field(default_factory=list)

    def take(self, block: Block) -> None:
        for position, cause in sorted(block.bad_rows):
            self.count += 1
            if self.before + self.count > self.allowed:
                past = f" (more bad rows than --max-bad-rows {self.allowed})" if self.allowed else ""
                raise DataError(f"{block.locate(position)}: {cause}{past}")
            if self.before + self.count <= SHOWN:
                self.shown.append(f"{block.locate(position)}: {cause}")


def reject(block: Block, rows: Mask, cause: Callable[[float], str]) -> None:
    """Makes bad rows of those whose labels will not do. They stay in the block, unlabelled."""
    labels = block.rows.labels
    block.bad_rows += [(int(block.positions[row]), cause(labels[row])) for row in np.flatnonzero(rows)]
    labels[rows] = np.nan


def merge_skipped(
    communicator: Communicator, own: list[SkippedRows], allowed: int, note: Callable[[str], None]
) -> int:
    """Counts all ranks' bad rows, shows the first few, and refuses too many."""
    mine = [sum(split.count for split in own), [text for split in own for text in split.shown]]
    ranks = allgather_json(communicator, mine)
    count = sum(count for count, _ in ranks)
    shown = "".join(f"\n  {text}" for text in [text for _, texts in ranks for text in texts][:SHOWN])
    if count > allowed:
        raise DataError(f"{count:,} bad rows, more than --max-bad-rows {allowed}; among them:{shown}")
    if count:
        note(f"skipped {count:,} bad row{'s, among them' if count > 1 else ''}:{shown}")
    return count
