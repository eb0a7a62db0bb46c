"""Reads an object of a cloud's store in byte ranges, several of which are fetched at once."""

import errno
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, TypeVar

from terafit.learner.data.storage.base import FileInfo, RemoteReader

MIN_RANGE = 1 << 18
MAX_RANGE = 1 << 22
READ_AHEAD = 4 * MAX_RANGE
"""The bytes in flight during a scan: several ranges, since one connection is several times slower than the parser."""
RANGE_SECONDS = 300
"""The deadline for one range, retries included. Only a server that trickles reaches it."""

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Starts the work on a daemon thread. Unlike a pool's threads, it does not hold up Ctrl-C if a server is silent."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class _Range(NamedTuple):
    start: int
    end: int
    content: Future[memoryview]


class RangeReader(RemoteReader):
    """Reads one version of an object, in ranges that are fetched ahead of the position.

    The read-ahead grows with the bytes read since the last seek, so a look at a header or a Parquet footer
    costs one small request, and a scan keeps several connections busy.
    """

    def __init__(self, file: FileInfo) -> None:
        super().__init__(file.size, READ_AHEAD)
        self._file, self._scan_start = file, 0
        self._ranges: deque[_Range] = deque()

    def _fetch(self, start: int, end: int) -> memoryview:
        """Returns all of these bytes of the file's version, or raises `OSError`. Several threads call it at once."""
        raise NotImplementedError

    def _read_some(self, limit: int) -> memoryview:
        self._request_ranges(limit)
        start, end, content = self._ranges[0]
        try:
            return content.result(RANGE_SECONDS)[self._position - start :][:limit]
        except TimeoutError:
            cause = f"the server took over {RANGE_SECONDS} s for {end - start} bytes"
            raise OSError(errno.ETIMEDOUT, cause) from None

    def close(self) -> None:
        self._ranges.clear()
        super().close()

    def _request_ranges(self, wanted: int) -> None:
        ranges, position = self._ranges, self._position
        if not (ranges and ranges[0].start <= position <= ranges[-1].end):
            ranges.clear()
            self._scan_start = position
        while ranges and ranges[0].end <= position:
            ranges.popleft()
        ahead = min(max(wanted, position - self._scan_start), READ_AHEAD)
        start = ranges[-1].end if ranges else position
        while start < min(position + ahead, self._file.size):
            end = min(start + min(max(ahead, MIN_RANGE), MAX_RANGE), self._file.size)
            ranges.append(_Range(start, end, in_background(partial(self._fetch, start, end))))
            start = end
