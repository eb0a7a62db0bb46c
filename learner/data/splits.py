"""Cuts the input files into splits, the units of work that the scheduler assigns to workers."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, BinaryIO

from terafit.learner.data.storage import FileInfo, explained, storage_of
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.storage.prefetch import map_files
from terafit.learner.errors import DataError

SPLITS_PER_WORKER = 4
"""There are enough splits to even out the load, and to spread a lost worker's share over several others."""
MIN_SPLIT_BYTES = 1 << 16
MAX_SPLIT_BYTES = 1 << 28
"""The limits on a split's size: small ones cost more scheduling, and large ones more rereading after a failure."""
_SMALL_FILE_BYTES = 1 << 20
_MAX_FILES = 1 << 11
"""The most small files in one split. Each kilobyte of a file's Delta or Iceberg metadata counts as another file."""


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
    more: tuple[FileInfo, ...] = field(default=(), hash=False)
    """Further small files, which `cut` adds only with `combine`. Such a split is read through its `parts`."""
    file_index: int = 0
    """The position of `file` in input order."""

    @cached_property
    def size(self) -> int:
        return self.end - self.start + sum(file.size for file in self.more)

    @property
    def files(self) -> tuple[FileInfo, ...]:
        return self.file, *self.more

    def parts(self) -> Iterator["Split"]:
        """Yields a split for each file. If there are several, their content is fetched ahead."""
        if not self.more:
            yield self
            return
        for file_index, file in enumerate(map_files(fetch, self.files), self.file_index):
            yield Split(self.index, file, 0, file.size, held_out=self.held_out, file_index=file_index)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Split":
        """Returns the split that `dataclasses.asdict` turned into these fields."""
        file, *more = map(_file_from_json, (fields["file"], *fields["more"]))
        return replace(cls(**fields), file=file, hosts=tuple(fields["hosts"]), more=tuple(more))

    def open(self) -> AbstractContextManager[BinaryIO]:
        """Opens the whole file, and on leaving raises `DataError` if it has changed since the driver listed it."""
        assert not self.more
        return self._open() if self.file.content is None else io.BytesIO(self.file.content)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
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


def fetch(file: FileInfo) -> FileInfo:
    """Returns the file with its `content`."""
    with Split(0, file, 0, file.size).open() as stream:
        return replace(file, content=stream.read())


def _file_from_json(fields: dict[str, Any]) -> FileInfo:
    return TableFile(**fields) if "columns" in fields else FileInfo(**fields)


def cut(
    files: Sequence[FileInfo], workers: int, splittable: Callable[[FileInfo], bool], *, combine: bool = False
) -> list[Split]:
    """Returns splits that cover every byte once, sized for so many workers.

    A file stays whole unless `splittable(file)` is true. One that is cut is also cut at the edges of its HDFS blocks.
    With `combine`, consecutive small files share a split, as in Hadoop's CombineFileInputFormat.
    """
    share = (
        MAX_SPLIT_BYTES if workers == 1 else sum(file.size for file in files) // (workers * SPLITS_PER_WORKER)
    )
    target = min(max(share, MIN_SPLIT_BYTES), MAX_SPLIT_BYTES)
    splits: list[Split] = []
    file_index = 0
    for file, *more in _runs([file for file in files if file.size], min(share, target) * combine):
        with explained("read", file.uri):
            starts, hosts = zip(*(storage_of(file.uri).block_hosts(file) or [(0, ())]), strict=True)
            edges = [0]
            if file.size > target and splittable(file):
                edges = [at for a, b in pairwise([*starts, file.size]) for at in _even_starts(a, b, target)]
        for start, end in pairwise([*edges, file.size]):
            local = hosts[bisect_right(starts, start) - 1]
            splits.append(
                Split(len(splits), file, start, end, local, more=tuple(more), file_index=file_index)
            )
        file_index += 1 + len(more)
    return splits


def whole_files(files: Sequence[FileInfo]) -> list[Split]:
    """Returns splits for reading these files in this process, with the small ones combined."""
    return [Split(0, file, 0, file.size, more=tuple(more)) for file, *more in _runs(files, MAX_SPLIT_BYTES)]


def _runs(files: Sequence[FileInfo], max_bytes: int) -> list[list[FileInfo]]:
    """Groups consecutive small files, up to so many bytes in a group. Any other file is a group of its own."""
    runs: list[list[FileInfo]] = []
    room = described = 0
    for file in files:
        is_small = file.size <= _SMALL_FILE_BYTES
        if not is_small or file.size > room or described >= _MAX_FILES:
            runs.append([])
            room, described = max_bytes * is_small, 0
        runs[-1].append(file)
        room -= file.size
        described += 1 + (len(file.columns + file.deleted) >> 10 if isinstance(file, TableFile) else 0)
    return runs


def _even_starts(start: int, end: int, target: int) -> list[int]:
    count = max(1, round((end - start) / target))
    return [start + (end - start) * i // count for i in range(count)]
