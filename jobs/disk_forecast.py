"""Saying early that the caches will not fit, rather than when the disk is full."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from terafit.jobs.dealing import Reader
from terafit.jobs.failures import DISK_REMEDY
from terafit.learner.data.splits import Split
from terafit.learner.errors import ResourceError

SMALLEST_SAMPLE = 1 << 24
MARGIN = 1.5
"""A forecast must pass the free space by this factor: a wrong refusal is worse than a late one."""


class DiskForecast:
    def __init__(self, splits: Sequence[Split], disks: int) -> None:
        self._disks = disks
        # One format or compression says nothing of how much cache another needs.
        self._alike = len({PurePosixPath(split.file.uri).suffix for split in splits}) == 1
        self._measured: dict[Reader, int] = {}

    def is_due(self, reader: Reader) -> bool:
        """True each time that the reader's input has doubled."""
        if due := self._alike and reader.held_bytes >= max(
            SMALLEST_SAMPLE, 2 * self._measured.get(reader, 0)
        ):
            self._measured[reader] = reader.held_bytes
        return due

    def require_room(self, worker: str, unread: int, folder: str, used: int, read: int, free: int) -> None:
        needed = used / max(read, 1) * unread / self._disks
        if needed > MARGIN * free:
            raise ResourceError(
                f"the cache of {worker} needs about {needed / 1e6:,.0f} MB more in {folder}, "
                f"which has {free / 1e6:,.0f} MB free. {DISK_REMEDY}"
            )
