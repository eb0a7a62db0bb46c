"""The command line's standard output and error, wrapped so that their failure never stops work that ends in a file."""

import io
import os
import sys
from typing import Any


class _TolerantFile(io.FileIO):
    """A file that remembers the first error of a write, and discards all output from then on."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        if not self.error:
            try:
                return os.write(self.fileno(), data)
            except OSError as error:
                self.error = error
        return len(data)


_files: dict[str, _TolerantFile] = {}


def install() -> None:
    """Replaces `sys.stdout` and `sys.stderr` with streams whose writes never raise."""
    # A descriptor that the caller closed would go to the next file that is opened, and with it our text.
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        _files[name] = file = _TolerantFile(descriptor, "w", closefd=False)
        old = getattr(sys, name)
        by_line = not old or old.line_buffering or old.write_through
        buffer, encoding = io.BufferedWriter(file), old and old.encoding
        setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", None, by_line))


def output_is_lost() -> bool:
    """Returns whether standard output has failed or lost its reader, so that printing more is pointless."""
    return "stdout" in _files and _files["stdout"].error is not None


def output_error() -> OSError | None:
    """Flushes standard output and returns its error, if any. A reader that has left, as `head` does, is no error."""
    sys.stdout.flush()
    error = _files["stdout"].error
    return None if isinstance(error, BrokenPipeError) else error
