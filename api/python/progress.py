"""The progress of a call from Python, which is recorded for the model and shown only with `verbose=True`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from terafit.jobs.listener import Listener, Quiet
from terafit.learner.runtime import compiled
from terafit.outputs.progress import progress_display


class Recorder:
    """A listener that keeps the notes and each round's metrics, and passes every event on to another."""

    def __init__(self, shown: Listener) -> None:
        self._shown = shown
        self.notes: list[str] = []
        self.rounds: list[dict[str, Any]] = []

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        self._shown.reading(done_bytes, total_bytes)

    def round(self, progress: dict[str, Any]) -> None:
        self.rounds.append(progress)
        self._shown.round(progress)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
        self._shown.note(text)


@contextmanager
def recording(options: dict[str, Any]) -> Iterator[Recorder]:
    """Gives a `Recorder`, and removes `verbose` from the options. If that was true, progress is also shown."""
    try:
        with progress_display() if options.pop("verbose", False) else nullcontext(Quiet()) as shown:
            yield Recorder(shown)
    finally:
        compiled.on_compile = None
