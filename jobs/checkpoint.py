"""Saves a round's replicated state as a checkpoint, an `.npz` that also describes the run. Loads and broadcasts it."""

import errno
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from terafit.learner.data.splits import Split
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Json, State, TaskSpec

VERSION = 1
_ABOUT, _STATE = "about", "state/"
_IGNORED_SETTING = "report"
"""The one setting that may change on resuming, since it has no bearing on the state."""


def describe_run(spec: TaskSpec, splits: Sequence[Split]) -> Json:
    """Returns what must be the same on resuming: the task, its settings and the files, though not their splits."""
    files = sorted({(file.uri, file.size, file.version) for split in splits for file in split.files})
    data = hashlib.sha256(json.dumps(files).encode()).hexdigest()
    settings = {name: value for name, value in spec.settings.items() if name != _IGNORED_SETTING}
    run: Json = json.loads(json.dumps({"task": spec.factory, "settings": settings, "data": data}))
    return run


def write(file: IO[bytes], run: Json, number: int, state: State) -> None:
    about = json.dumps({"version": VERSION, "round": number, "arrays": list(state), **run}).encode()
    arrays: dict[str, Any] = {_STATE + name: array for name, array in state.items()}
    arrays[_ABOUT] = np.frombuffer(about, np.uint8)
    np.savez(file, **arrays)


@contextmanager
def _open(file: IO[bytes], uri: str) -> Iterator[tuple[Json, Any]]:
    try:
        with np.lib.npyio.NpzFile(file) as archive:
            about = json.loads(archive[_ABOUT].tobytes())
            if about["version"] != VERSION:
                raise KeyError("version")
            yield about, archive
    except Exception as error:  # A damaged archive raises errors of many classes.
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno != errno.EINVAL):
            raise
        problem = "is damaged, or is no checkpoint of this version of terafit"
        raise DataError(f"{uri} {problem}: run without --resume") from error


def read(file: IO[bytes], uri: str) -> tuple[int, State]:
    """Returns the round's number and its state."""
    with _open(file, uri) as (about, archive):
        return about["round"], {name: archive[_STATE + name] for name in about["arrays"]}


def read_settings(file: IO[bytes], uri: str) -> Json:
    with _open(file, uri) as (about, _):
        return dict(about["settings"])


def broadcast(communicator: Communicator, number: int, state: State) -> tuple[int, State]:
    """Returns rank 0's round number and state on every rank."""
    is_root = communicator.rank == 0
    layout = [number, [(name, array.dtype.str, array.shape) for name, array in state.items()]]
    header = np.frombuffer(json.dumps(layout).encode() if is_root else b"", np.uint8)
    number, arrays = json.loads(communicator.allgather(header)[0].tobytes())
    if not is_root:
        state = {name: np.empty(shape, dtype) for name, dtype, shape in arrays}
    return number, {name: communicator.broadcast(np.asarray(each, order="C")) for name, each in state.items()}


def require_same_run(file: IO[bytes], uri: str, run: Json) -> int:
    """Returns the number of the checkpoint's round, or raises an error that names how its run differs from this one."""
    with _open(file, uri) as (about, _):
        changes = list(_differences("", about["settings"], run["settings"]))
        changes += [f"the {part} changed" for part in ("task", "data") if about[part] != run[part]]
        number: int = about["round"]
    if listed := "; ".join(changes[:5]):
        raise OptionError(f"cannot resume from {uri}: {listed}. To start afresh, omit --resume")
    return number


def _differences(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _differences(key, before.get(key), now.get(key))
    elif json.dumps(before) != json.dumps(now):
        yield f"{name} was {json.dumps(before):.60} and is now {json.dumps(now):.60}"
