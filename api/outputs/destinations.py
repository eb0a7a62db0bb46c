"""Opens an output for writing: a file that appears only once it is complete, or a standard stream."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from terafit.learner.data.storage import absolute, explained, is_local, local, storage_of

STANDARD_STREAMS = {"-": "stdout", "stdout": "stdout", "/dev/stdout": "stdout", "/dev/stderr": "stderr"}


def is_stream(uri: str) -> bool:
    """Returns whether the name is a standard stream, a pipe or a device, and so cannot be replaced."""
    return uri in STANDARD_STREAMS or (is_local(uri) and local.is_stream(uri))


@contextmanager
def create_file(uri: str) -> Iterator[BinaryIO]:
    """Opens a new file on any storage. It replaces the old one when the block ends without an error."""
    with explained("write", uri), storage_of(absolute(uri)).create(absolute(uri)) as stream:
        yield stream


@contextmanager
def open_output(uri: str) -> Iterator[BinaryIO]:
    """Opens a standard stream if the name is in `STANDARD_STREAMS`, and otherwise a new file."""
    if uri in STANDARD_STREAMS:
        with explained("write", uri):
            yield getattr(sys, STANDARD_STREAMS[uri]).buffer
    else:
        with create_file(uri) as stream:
            yield stream
