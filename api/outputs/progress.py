"""Shows a job's progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from contextlib import closing
from typing import Any

import click

from terafit.outputs.text import format_value, printable

_BAR_DELAY_SECONDS = 0.5
"""Shorter runs get no bar, and so do not pay for importing it."""
_LINE_INTERVAL_SECONDS = 5.0


class ProgressDisplay:
    """A `Listener` that writes to standard error, and shows each distinct note once."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._started = self._last_line = time.monotonic()
        self._stage = ""
        self._noted: set[str] = set()
        self._bar: Any = None

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        share = done_bytes / max(total_bytes, 1)
        self._update("reading", f"{share:.0%} of {total_bytes / 1e6:,.1f} MB", share, announce=False)

    def round(self, progress: dict[str, Any]) -> None:
        text = ", ".join(
            f"{name.replace('_', ' ')} {f'{value:.1e}' if name == 'gap' else format_value(value)}"
            for name, value in progress.items()
            if name != "stage"
        )
        self._update(str(progress.get("stage", "round")), text, None, announce=True)

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            print(printable(text), file=sys.stderr, flush=True)  # The bar stays below what `print` writes.

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _update(self, stage: str, text: str, share: float | None, *, announce: bool) -> None:
        """Shows the current state. With `announce`, a new stage gets a plain line at once."""
        now, new = time.monotonic(), stage != self._stage
        self._stage = stage
        if not self._is_terminal:
            if (new and announce) or now - self._last_line >= _LINE_INTERVAL_SECONDS:
                self._last_line = now
                click.echo(f"{stage}: {text}", err=True)
        elif now - self._started >= _BAR_DELAY_SECONDS:
            self._bar = self._bar or _start_bar()
            task = self._bar.tasks[0]
            task.total = None if share is None else 1.0
            self._bar.update(task.id, description=stage, completed=min(share or 0, 0.999), text=text)


def _start_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    details, console = TextColumn("{task.fields[text]}", markup=False), Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(20), TimeElapsedColumn(), details
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=5)
    bar.add_task("", text="")
    bar.start()
    return bar


def progress_display() -> "closing[ProgressDisplay]":
    """Returns a context manager that gives a `ProgressDisplay`, and removes its bar at the end."""
    return closing(ProgressDisplay())
