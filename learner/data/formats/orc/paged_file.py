"""Reads a remote ORC file in large pages.

The ORC library reads all the columns of a stripe side by side, some 100 KB at a time, and each read would be a request.
"""

import os
import tempfile
import weakref
from typing import Any

from terafit.learner.data.storage import explained
from terafit.learner.errors import TerafitError

_PAGE_BYTES = 1 << 21


class PagedFile:
    """A view of a remote file that fetches each page once, and caches it on disk to keep memory use flat.

    It is for `pyarrow.PythonFile`, which lets one thread at a time seek and read.
    """

    closed = False

    def __init__(self, source: Any, size: int) -> None:
        self._source, self._size, self._position = source, size, 0
        self._pages: set[int] = set()
        self._copy: Any = None
        self.paged_bytes = 0
        """Reads that start past this are passed through, so that a look at the footer stays one small request."""
        self.error: TerafitError | None = None
        """The storage's last failure, of which the ORC library keeps only the text."""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (0, self._position, self._size)[whence]

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        start, end = self._position, min(self._position + size, self._size)
        try:
            data: bytes = (
                self._read_pages(start, end)
                if start < self.paged_bytes
                else self._source.read_at(size, start)
            )
        except TerafitError as error:
            self.error = error
            raise
        self._position += len(data)
        return data

    def _read_pages(self, start: int, end: int) -> bytes:
        with explained("write", "a temporary file"):
            if not self._copy:
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._copy.close)
            for page in range(start - start % _PAGE_BYTES, end, _PAGE_BYTES):
                if page not in self._pages:
                    self._copy.seek(page)
                    self._copy.write(self._source.read_at(min(_PAGE_BYTES, self._size - page), page))
                    self._pages.add(page)
            self._copy.seek(start)
            return bytes(self._copy.read(end - start))

    def close(self) -> None:
        """Does nothing, since batches may be decoded later."""
