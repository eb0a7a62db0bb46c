"""Where output goes: a file that appears only when whole, or a stream that is there already."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from terafit.learner.data.storage import absolute, explained, is_local, local, storage_of

STANDARD_STREAMS = {"-": "stdout", "stdout": "stdout", "/dev/stdout": "stdout", "/dev/stderr": "stderr"}


def is_stream(uri: str) -> bool:
    return uri in STANDARD_STREAMS or (is_local(uri) and local.is_stream(uri))


@contextmanager
def created(uri: str) -> Iterator[BinaryIO]:
    with explained("write", uri):
        if uri in STANDARD_STREAMS:
            yield getattr(sys, STANDARD_STREAMS[uri]).buffer
        else:
            with storage_of(absolute(uri)).create(absolute(uri)) as stream:
                yield stream
