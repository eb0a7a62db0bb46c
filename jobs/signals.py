"""Cleans up on SIGTERM and SIGHUP. This module is quick to import."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP unwind the run as Ctrl-C does, unless the program handles them itself."""

    def unwind(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, unwind))
        yield
