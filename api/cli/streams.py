"""The command line's standard output and error. Their failure never stops work that ends in a file."""

import io
import os
import sys
from typing import Any


class _TolerantFile(io.FileIO):
    """Keeps the first error of a write, and discards all output from then on."""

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
    """Replaces `sys.stdout` and `sys.stderr`."""
    # A descriptor that the caller closed would go to the next file that is opened, and with it our text.
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        _files[name] = file = _TolerantFile(descriptor, "w", closefd=False)
        old = getattr(sys, name)
        by_line = not old or old.line_buffering or old.write_through
        text = io.TextIOWrapper(
            io.BufferedWriter(file), old and old.encoding, "backslashreplace", None, by_line
        )
        setattr(sys, name, text)


def output_is_lost() -> bool:
    """Whether standard output has failed or lost its reader, so that printing more is pointless."""
    return "stdout" in _files and _files["stdout"].error is not None


def output_error() -> OSError | None:
    """Flushes standard output, and tells why it failed. A reader that has left, as `head` does, is no failure."""
    sys.stdout.flush()
    error = _files["stdout"].error
    return None if isinstance(error, BrokenPipeError) else error
