"""Cuts the input files into splits, the units of work that the scheduler assigns to workers."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, BinaryIO

from terafit.learner.data.storage import FileInfo, explained, storage_of
from terafit.learner.data.storage.base import TableFile
from terafit.learner.errors import DataError

SPLITS_PER_WORKER = 4
"""There are enough splits to even out the load, and to spread a lost worker's share over several others."""
MIN_SPLIT_BYTES = 1 << 16
MAX_SPLIT_BYTES = 1 << 28
"""The limits on a split's size: small ones cost more scheduling, and large ones more rereading after a failure."""


@dataclass(frozen=True)
class Split:
    """The rows of a file that start within a range of its bytes."""

    index: int
    """Its position in input order."""
    file: FileInfo
    start: int
    end: int
    hosts: tuple[str, ...] = ()
    """The hosts that have these bytes on a local disk."""
    held_out: bool = False
    """Whether the rows are for evaluating a fit, and not for training."""

    @property
    def size(self) -> int:
        return self.end - self.start

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Split":
        """Returns the split that `dataclasses.asdict` turned into these fields."""
        return cls(**{**fields, "file": _file_from_json(fields["file"]), "hosts": tuple(fields["hosts"])})

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Opens the whole file, and on leaving raises `DataError` if it has changed since the driver listed it."""
        uri = self.file.uri
        with explained("read", uri):
            try:
                with storage_of(uri).open(uri) as stream:
                    yield stream
            except (OSError, DataError):
                self._require_unchanged()
                raise
            self._require_unchanged()

    def _require_unchanged(self) -> None:
        now = storage_of(self.file.uri).stat(self.file.uri)
        if isinstance(self.file, TableFile):
            if not now or now.size != self.file.size:
                cause = "has another size" if now else "is gone, as after VACUUM or expire_snapshots"
                raise DataError(f"{self.file.uri} belongs to the table's snapshot, and {cause}")
        elif now != self.file:
            raise DataError(f"{self.file.uri} {'changed' if now else 'vanished'} during the run")


def _file_from_json(fields: dict[str, Any]) -> FileInfo:
    return TableFile(**fields) if "columns" in fields else FileInfo(**fields)


def cut(files: Sequence[FileInfo], workers: int, splittable: Callable[[FileInfo], bool]) -> list[Split]:
    """Returns splits that cover every byte once, sized for so many workers.

    A file stays whole unless `splittable(file)` is true. One that is cut is also cut at the edges of its HDFS blocks.
    """
    share = sum(file.size for file in files) // (workers * SPLITS_PER_WORKER)
    target = MAX_SPLIT_BYTES if workers == 1 else min(max(share, MIN_SPLIT_BYTES), MAX_SPLIT_BYTES)
    splits: list[Split] = []
    for file in files:
        if not file.size:
            continue
        with explained("read", file.uri):
            starts, hosts = zip(*(storage_of(file.uri).block_hosts(file) or [(0, ())]), strict=True)
            edges = [0]
            if file.size > target and splittable(file):
                edges = [at for a, b in pairwise([*starts, file.size]) for at in _even_starts(a, b, target)]
        for start, end in pairwise([*edges, file.size]):
            splits.append(Split(len(splits), file, start, end, hosts[bisect_right(starts, start) - 1]))
    return splits


def _even_starts(start: int, end: int, target: int) -> list[int]:
    count = max(1, round((end - start) / target))
    return [start + (end - start) * i // count for i in range(count)]
