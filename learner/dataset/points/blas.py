"""Keeping BLAS to one thread while our own threads call it."""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from os import environ
from typing import Any


class _BlasLimit:
    """Limits BLAS to one thread. The limit is process-wide, so the first thread sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
                # Until a `with` block ends, threadpoolctl lets no other thread change a limit that this one set.
                with _thread_pools().limit():
                    pass
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                with self._limit:  # Its end restores the earlier limit.
                    pass


_BLAS_LIMIT = _BlasLimit()


def serial_blas() -> AbstractContextManager[Any]:
    """Returns a context in which BLAS starts no threads. The command line sets `OPENBLAS_NUM_THREADS` instead."""
    return nullcontext() if environ.get("OPENBLAS_NUM_THREADS") == "1" else _BLAS_LIMIT


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
