"""Reads many files ahead of their use, since a remote file costs several round trips whatever its size."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from terafit.learner.data.storage import FileInfo, is_local
from terafit.learner.data.storage.ranges import in_background

Result = TypeVar("Result")

_FILES_IN_FLIGHT = 32
"""Enough to hide a latency of 30 ms a request behind a few milliseconds of work a file."""


def map_files(read: Callable[[FileInfo], Result], files: Iterable[FileInfo]) -> Iterator[Result]:
    """Yields `read(file)` for each file, in order. Remote files are read on threads of their own."""
    pending: deque[Future[Result]] = deque()
    for file in files:
        if is_local(file.uri) and not pending:
            yield read(file)
            continue
        pending.append(in_background(partial(read, file)))
        if len(pending) >= _FILES_IN_FLIGHT:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
