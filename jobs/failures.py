"""Turns failures into errors for the user, and carries them between processes with their class and message."""

import errno
import pkgutil
import signal
import traceback
from contextlib import suppress
from pathlib import Path

from terafit.allreduce.wire import Message
from terafit.jobs.resources import oom_kills
from terafit.learner.errors import ResourceError, StorageError, TerafitError

MEMORY_REMEDY = (
    "Make the model smaller (a lower -b or fewer interactions; for trees, a lower --depth or --bins), "
    "or give each worker more memory (on one machine, fewer --workers and more --threads)"
)
DISK_REMEDY = "Free some space, point TMPDIR at a larger disk, or spread the data over more machines"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TaskError(TerafitError):
    """An unexpected exception in a task. The message holds its traceback."""


def diagnose(error: BaseException, worker: str, scratch: Path) -> TerafitError:
    """Returns the error to show to the user, with a remedy if `worker` ran out of memory or disk space."""
    # A cache is written while its input is open, so its failure may have been put down to the input.
    cause = error.__cause__ if isinstance(error, StorageError) and "cannot read" in str(error) else error
    if isinstance(cause, OSError) and cause.errno in _DISK_FULL:
        problem = f"{worker} has no room for its cache in {scratch}: {cause.strerror}"
        return ResourceError(f"{problem}. {DISK_REMEDY}")
    if isinstance(cause, MemoryError) or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM):
        detail = f" ({cause})" if str(cause) else ""
        return ResourceError(f"{worker} ran out of memory{detail}. {MEMORY_REMEDY}")
    if isinstance(error, TerafitError):
        return error
    return TaskError(f"{worker} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")


def pack(error: TerafitError) -> Message:
    classes = [f"{kind.__module__}:{kind.__qualname__}" for kind in type(error).__mro__]
    return {"classes": classes, "text": str(error)}


def unpack(packed: Message) -> TerafitError:
    """Returns an error of the class that was packed, or of its nearest base class that can be imported here."""
    for name in packed["classes"]:
        with suppress(ImportError, AttributeError, ValueError):
            if issubclass(kind := pkgutil.resolve_name(name), TerafitError):
                error: TerafitError = kind.__new__(kind, packed["text"])
                return error
    return TerafitError(packed["text"])


def describe_exit(status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"


def oom_error(process: str, status: int, kills_before: int) -> ResourceError | None:
    """Returns the error to raise if the kernel's OOM killer ended a child process with this status."""
    if status == -signal.SIGKILL and oom_kills() > kills_before:
        return ResourceError(f"the system killed {process} for using too much memory. {MEMORY_REMEDY}")
    return None
