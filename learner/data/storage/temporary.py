"""Private temporary folders. Those of a process that was killed are removed when the next is made."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from terafit.learner.data.storage import explained

_PREFIX = "terafit-run-"
_LOCK = "in-use"


@contextmanager
def run_folder() -> Iterator[Path]:
    """Yields a private temporary folder, which is locked while it is in use and removed afterwards."""
    with explained("write", "a temporary folder"):
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with explained("write", str(folder)):
            lock = (folder / "lock").open("w")
        with lock:
            with suppress(OSError):  # Without locks, the folder is just never swept.
                fcntl.flock(lock, fcntl.LOCK_EX)
                (folder / "lock").rename(folder / _LOCK)
            remove_orphaned_folders(folder.parent)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_orphaned_folders(parent: Path) -> None:
    """Removes the folders of this user's processes that were killed outright: nobody holds their locks."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
