"""The decorators of inner loops, and the folder that keeps their machine code between runs.

Kernels allocate nothing, and leave numba's runtime out: its reference counts would sit in the inner loops.
"""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import pickle
import re
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from terafit.learner.data.storage.local import LocalStorage

Function = TypeVar("Function", bound=Callable[..., Any])

FOLDER_VARIABLE = "TERAFIT_KERNELS"
_LONGEST_COMPILATION = 20.0
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

on_compile: Callable[[str], None] | None = None
"""Told before a kernel is compiled, so that the pause can be explained."""


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compiles a function into each kernel that calls it. Python cannot call it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def vectorised(function: Function) -> Function:
    """Like `inline`, and free to reorder sums. Results then differ by processor: never use it on replicated state."""
    loose = {"reassoc", "contract", "arcp", "afn", "nsz"}  # Not "nnan" or "ninf": overflow must stay visible.
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, fastmath=loose, **_OPTIONS)(function)
    )


def subroutine(function: Function) -> Function:
    """Like `inline`, for rare paths that would only bloat the loops that call them."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel_folder() -> Path:
    """A copy of this folder serves any install of the same code, on the same kind of processor."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return Path(os.environ.get(FOLDER_VARIABLE) or caches / "terafit" / "kernels")


class _KernelCache(NullCache):  # type: ignore[misc]
    """Replaces numba's own, which ties code to the install's path, misses changes to the functions that a
    kernel calls, and imports the whole compiler (a third of a second) only to load what is compiled.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._claim = contextlib.ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        file = self._file(signature, context)
        if not file.exists():
            if on_compile:
                on_compile("compiling the inner loops for this processor; later runs skip this")
            self._wait_for_others(file)
        try:
            saved = pickle.loads(file.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        self._claim.close()
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Any, result: Any) -> None:
        file = str(self._file(signature, result.target_context))
        with contextlib.suppress(OSError), LocalStorage().create(file) as stream:  # It may be read-only.
            pickle.dump(result._reduce(), stream)
        self._claim.close()

    def _wait_for_others(self, file: Path) -> None:
        """Of the workers on a host, one compiles a kernel while the rest wait for it, but not for long."""
        deadline = time.monotonic() + _LONGEST_COMPILATION
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            lock = file.with_name(f".{file.name}.lock").open("w")
            self._claim.enter_context(lock)
            self._claim.callback(Path(lock.name).unlink, missing_ok=True)
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.02)

    def _file(self, signature: Any, context: Any) -> Path:
        compiler = (numba.__version__, sys.version_info[:2], numba.config.BOUNDSCHECK)
        key = (_fingerprint(self._function.__module__), signature, context.codegen().magic_tuple(), compiler)
        return (
            kernel_folder()
            / f"{self._function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
        )


@cache
def _fingerprint(module: str) -> str:
    """Of a module's source, and of all that it imports from terafit."""
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    source = Path(spec.origin).read_text(encoding="utf-8")
    imported = re.findall(r"^from (terafit\.[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_fingerprint, imported)]).encode()).hexdigest()
