"""Where output goes: a file that appears only when whole, or a stream that is there already."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from terafit.learner.data.storage import absolute, explained, is_local, storage_of

_STANDARD = {"-": "stdout", "stdout": "stdout", "/dev/stdout": "stdout", "/dev/stderr": "stderr"}


class _OnlyTesting(Exception):
    pass


def is_stream(uri: str) -> bool:
    if uri in _STANDARD or uri.startswith("/dev/fd/"):
        return True
    return is_local(uri) and (Path(uri).is_fifo() or Path(uri).is_char_device())


@contextmanager
def created(uri: str) -> Iterator[BinaryIO]:
    with explained("write", uri):
        if uri in _STANDARD:
            yield getattr(sys, _STANDARD[uri]).buffer
        elif is_local(uri) and (
            is_stream(uri) or Path(uri).is_dir()
        ):  # Opening a folder fails, as it should.
            with Path(uri).open("wb") as stream:
                yield stream
        else:
            with storage_of(absolute(uri)).create(absolute(uri)) as stream:
                yield stream


def require_writable(uri: str) -> None:
    if not is_stream(uri):
        with suppress(_OnlyTesting), created(uri):
            raise _OnlyTesting
