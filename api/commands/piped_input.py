"""Input from standard input and other pipes. Readers seek and read twice, so a pipe is first copied to a file."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terafit.jobs.listener import Listener
from terafit.learner.data.formats.lines import BLOCK_BYTES
from terafit.learner.data.storage import explained, is_local
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import DataError, OptionError, TerafitError
from terafit.outputs.destinations import open_output

STANDARD_INPUT = "standard input"
_STANDARD_NAMES = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


def is_piped(path: str) -> bool:
    """Returns whether the path names standard input, a pipe or a device."""
    if path in _STANDARD_NAMES:
        return True
    with explained("read", path):
        return is_local(path) and (Path(path).is_fifo() or Path(path).is_char_device())


def open_stream(path: str) -> io.BufferedReader | None:
    """Opens standard input, a pipe or a device. Returns None if the path names none of these."""
    if not is_piped(path):
        return None
    with explained("read", _name(path)):
        raw = io.FileIO(0, closefd=False) if path in _STANDARD_NAMES else io.FileIO(path)
    return io.BufferedReader(raw, BLOCK_BYTES)


def spool(stream: io.BufferedReader, uri: str) -> None:
    """Copies the rest of the stream to a file."""
    with open_output(uri) as copy:
        shutil.copyfileobj(stream, copy, BLOCK_BYTES)


def refuse_streams(paths: list[str], reason: str) -> None:
    for path in filter(is_piped, paths):
        raise OptionError(f"cannot read {_name(path)}, since {reason}: save the rows in a file first")


@contextmanager
def spooled(paths: list[str], listener: Listener) -> Iterator[tuple[list[str], Listener]]:
    """Yields the paths with a private, temporary file in place of each pipe, and the listener to use with them.

    Its notes, and errors that leave the block, call each such file by its pipe's name.
    """
    pipes = dict.fromkeys(filter(is_piped, paths))
    if not pipes:
        yield paths, listener
        return
    with run_folder() as folder:
        # A named pipe keeps its name, whose extension may tell the format.
        files = {pipe: str(folder / str(i) / f"pipe-{Path(pipe).name}") for i, pipe in enumerate(pipes)}
        for pipe, file in files.items():
            _spool_rows(pipe, file)
        renaming = _Renaming(listener, {file: _name(pipe) for pipe, file in files.items()})
        try:
            yield [files.get(path, path) for path in paths], renaming
        except TerafitError as error:
            error.args = (renaming.renamed(str(error)),)
            raise


def _spool_rows(path: str, file: str) -> None:
    stream = open_stream(path)
    assert stream
    with stream, explained("read", _name(path)):
        if stream.isatty():
            raise OptionError(f"{_name(path)} is a terminal: pipe the rows in, or name a file")
        if not stream.peek(1):
            raise DataError(f"{_name(path)} is empty: there are no rows")
        spool(stream, file)


def _name(path: str) -> str:
    return STANDARD_INPUT if path in _STANDARD_NAMES else path


@dataclass(frozen=True)
class _Renaming:
    """A listener that passes everything on, with the names of files replaced in its notes."""

    listener: Listener
    names: dict[str, str]

    def renamed(self, text: str) -> str:
        for file, name in self.names.items():
            text = text.replace(file, name)
        return text

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        self.listener.reading(done_bytes, total_bytes)

    def round(self, progress: dict[str, Any]) -> None:
        self.listener.round(progress)

    def note(self, text: str) -> None:
        self.listener.note(self.renamed(text))
