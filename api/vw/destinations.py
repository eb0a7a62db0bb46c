"""Where output goes: a file that appears only when whole, or a stream that is there already."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from terafit.learner.data.storage import absolute, explained, is_local, local, storage_of

_STANDARD = {"-": "stdout", "stdout": "stdout", "/dev/stdout": "stdout", "/dev/stderr": "stderr"}


class _OnlyTesting(Exception):
    pass


def is_stream(uri: str) -> bool:
    return uri in _STANDARD or (is_local(uri) and local.is_stream(uri))


@contextmanager
def created(uri: str) -> Iterator[BinaryIO]:
    with explained("write", uri):
        if uri in _STANDARD:
            yield getattr(sys, _STANDARD[uri]).buffer
        else:
            with storage_of(absolute(uri)).create(absolute(uri)) as stream:
                yield stream


def require_writable(uri: str) -> None:
    if not is_stream(uri):
        with suppress(_OnlyTesting), created(uri):
            raise _OnlyTesting
