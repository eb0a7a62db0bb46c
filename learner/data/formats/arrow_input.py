"""Opens a file of any storage for Arrow's readers, which read it at random and from several threads."""

import weakref
from typing import Any, BinaryIO

import pyarrow as pa

from terafit.learner.data.formats.compression import ExplainedFile
from terafit.learner.data.storage import FileInfo, explained, is_local, storage_of

WHOLE_FILE_BYTES = 1 << 18
"""A file up to this size is read in one request, since finding its footer would take as long."""


def arrow_input(file: FileInfo, raw: BinaryIO) -> Any:
    """Returns an Arrow file with the content of `raw`. It stays open after `raw`, for as long as it is in use."""
    with explained("read", file.uri):
        if file.size <= WHOLE_FILE_BYTES:
            return pa.BufferReader(raw.read())
        return pa.OSFile(file.uri) if is_local(file.uri) else pa.PythonFile(_RemoteFile(file.uri), "r")


class _RemoteFile(ExplainedFile):
    def __init__(self, uri: str) -> None:
        super().__init__(raw := storage_of(uri).open(uri), uri)
        self.seek, self.tell = raw.seek, raw.tell
        weakref.finalize(self, raw.close)
