"""The decorators of inner loops, and the folder that keeps their machine code between runs.

Kernels allocate nothing, and leave numba's runtime out: its reference counts would sit in the inner loops.

An argument whose class is a subclass of a NamedTuple, as a loss's is, brings its methods and its numeric class
attributes along. The kernel is compiled once for each such class, with the methods inlined.
"""

import contextlib
import fcntl
import hashlib
import importlib.util
import inspect
import os
import pickle
import re
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import mmh3
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr, overload_method

Function = TypeVar("Function", bound=Callable[..., Any])

F32: Any = np.float32
I32: Any = np.int32
I64: Any = np.int64
U32: Any = np.uint32
U64: Any = np.uint64
"""Kernels index with this unsigned type, which spares numba's test for a negative index."""

FOLDER_VARIABLE = "TERAFIT_KERNELS"
_MAX_WAIT_SECONDS = 20.0
_CHECKSUM_BYTES = 16
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INLINED = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}

on_compile: Callable[[str], None] | None = None
"""A callback that gets a message before a kernel is compiled, so that the pause can be explained to the user."""


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compiles a function into each kernel that calls it. Python cannot call it."""
    return cast(Function, numba.njit(**_INLINED)(function))


def vectorised(function: Function) -> Function:
    """Inlines a function and reorders its sums. Results differ by processor, so never use it on replicated state."""
    loose = {"reassoc", "contract", "arcp", "afn", "nsz"}  # Not "nnan" or "ninf": overflow must stay visible.
    return cast(Function, numba.njit(fastmath=loose, **_INLINED)(function))


def subroutine(function: Function) -> Function:
    """Compiles a function that kernels call without inlining, for rare paths that would bloat their loops."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel_folder() -> Path:
    """Returns the kernel cache. A copy of it serves any install of the same code on the same kind of processor."""
    if named := os.environ.get(FOLDER_VARIABLE):
        return Path(named)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    # For a user without a home, a relative path would load code from the working folder.
    return (caches if caches.is_absolute() else Path(os.devnull)) / "terafit" / "kernels"


def kernel_folders(*, create: bool = False) -> Iterator[Path]:
    """Yields `kernel_folder()`, and then a fallback in the temporary folder for when the first is read-only.

    Cached files are run as code, so the fallback is used only if it is this user's own and closed to all others.
    """
    yield kernel_folder()
    with contextlib.suppress(OSError):
        spare = Path(tempfile.gettempdir(), f"terafit-kernels-{os.getuid()}")
        if create:
            spare.mkdir(mode=0o700, exist_ok=True)
        status = spare.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield spare


def _checksum(name: str, content: bytes) -> bytes:
    return mmh3.hash_bytes(name.encode() + content)


def _read_kernel(name: str) -> Any:
    """Returns a cached kernel, or None unless its file is whole: damaged machine code would crash the process."""
    for folder in kernel_folders():
        with contextlib.suppress(OSError):
            saved = (folder / name).read_bytes()
            if saved[:_CHECKSUM_BYTES] == _checksum(name, saved[_CHECKSUM_BYTES:]):
                return pickle.loads(saved[_CHECKSUM_BYTES:])
    return None


class _KernelCache(NullCache):  # type: ignore[misc]
    """A disk cache of one kernel's machine code.

    numba's own cache ties code to the install's path, misses changes to the functions that a kernel calls, and imports
    the whole compiler (a third of a second) only to load what is compiled.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._claim = contextlib.ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context)
        if not (saved := _read_kernel(name)):
            if on_compile:
                on_compile("compiling the inner loops for this processor; later runs skip this")
            self._wait_for_others(name)
            if not (saved := _read_kernel(name)):
                # numba's own lookup of tuples' fields must be loaded first, or a method would hide a field.
                context.typing_context.refresh()
                for argument in _subclassed_tuples(signature):
                    _expose_class(argument)
                return None
        self._claim.close()
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Any, result: Any) -> None:
        name, content = self._file_name(signature, result.target_context), pickle.dumps(result._reduce())
        for folder in kernel_folders(create=True):
            with contextlib.suppress(OSError):
                # The write need not be atomic, since readers ignore a file whose checksum is wrong.
                (folder / name).write_bytes(_checksum(name, content) + content)
                break
        self._claim.close()

    def _wait_for_others(self, name: str) -> None:
        """Takes the kernel's lock, or gives up after a while, so that one of a host's workers compiles it for all."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        for folder in kernel_folders(create=True):
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                lock = (folder / f".{name}.lock").open("w")
                self._claim.enter_context(lock)
                self._claim.callback(Path(lock.name).unlink, missing_ok=True)
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    time.sleep(0.02)
                return None

    def _file_name(self, signature: Any, context: Any) -> str:
        compiler = (numba.__version__, sys.version_info[:2], numba.config.BOUNDSCHECK)
        classes = [argument.instance_class for argument in _subclassed_tuples(signature)]
        sources = [_fingerprint(code.__module__) for code in (self._function, *classes)]
        key = (sources, signature, context.codegen().magic_tuple(), compiler)
        return f"{self._function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"


def _subclassed_tuples(arguments: Any) -> Iterator[Any]:
    """Yields those numba types, at any depth of tuples, whose Python class is a subclass of a NamedTuple."""
    for argument in arguments:
        if isinstance(argument, numba.types.BaseTuple):
            yield from _subclassed_tuples(argument)
        if isinstance(argument, numba.types.BaseNamedTuple) and argument.instance_class.__base__ is not tuple:
            yield argument


@cache
def _expose_class(argument: Any) -> None:
    """Lets compiled code call the methods of this numba type's Python class, and read its numeric attributes."""
    for name, member in inspect.getmembers(argument.instance_class):
        if inspect.isfunction(member) and not name.startswith("__"):
            _expose_method(name, tuple(inspect.signature(member).parameters))
        elif isinstance(member, int | float):
            _expose_constant(argument, name, member)


@cache
def _expose_method(name: str, parameters: tuple[str, ...]) -> None:
    def find_method(instance: Any, *arguments: Any) -> Any:
        return getattr(instance.instance_class, name, None)

    # numba matches a call's arguments against this function's signature, and not against the method's.
    positional = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in parameters]
    find_method.__signature__ = inspect.Signature(positional)  # type: ignore[attr-defined]
    overload_method(numba.types.BaseNamedTuple, name, jit_options=_INLINED, strict=False)(find_method)


def _expose_constant(owner: Any, name: str, value: float) -> None:
    """Lets compiled code read a numeric class attribute of the numba type `owner` as a constant.

    It avoids numba's `overload_attribute`, which would also take over any field of this name in other named tuples.
    """
    kind = numba.typeof(value)

    class Template(AttributeTemplate):  # type: ignore[misc]
        key = numba.types.BaseNamedTuple

        def generic_resolve(self, instance: Any, attribute: str) -> Any:
            return kind if (instance, attribute) == (owner, name) else None

    infer_getattr(Template)
    lower_getattr(owner, name)(lambda context, *_: context.get_constant(kind, value))


@cache
def _fingerprint(module: str) -> str:
    """Returns a hash of a module's source and of all the terafit modules that it imports."""
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    source = Path(spec.origin).read_text(encoding="utf-8")
    imported = []
    for parent, names in re.findall(r"^from (terafit\.[\w.]+) import (.*)", source, re.MULTILINE):
        imported.append(parent)
        if hasattr(sys.modules[parent], "__path__"):  # The names may be modules of a package.
            imported += filter(sys.modules.__contains__, (f"{parent}.{name}" for name in names.split(", ")))
    return hashlib.sha256("".join([source, *map(_fingerprint, imported)]).encode()).hexdigest()
