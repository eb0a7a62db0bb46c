"""What the terminal shows: a progress bar where someone is watching, and plain lines elsewhere."""

import json
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

_BAR_AFTER = 0.5
"""Seconds. Shorter runs are spared the bar, and the time to import it."""
_LINE_EVERY = 5.0
_TRIALS_SHOWN = 20


def printable(text: str) -> str:
    """Users' text may hold control codes, which a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda code: ascii(code[0])[1:-1], text)


def spelt(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.8g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(spelt, value))
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def show(facts: Mapping[str, Any], *, as_json: bool = False, err: bool = False) -> None:
    if as_json:
        click.echo(json.dumps(facts))
        return
    facts = dict(_flattened(facts))
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if value not in (None, [], ()):
            click.echo(f"{printable(name):{width}}  {spelt(value)}", err=err)


def show_table(rows: list[dict[str, Any]]) -> None:
    """After a blank line, with the keys as its header."""
    if rows:
        lines = [
            list(rows[0]),
            *(["" if cell is None else spelt(cell) for cell in row.values()] for row in rows),
        ]
        lines = [[printable(cell).replace("\n", "\\n") for cell in line] for line in lines]
        widths = [min(max(map(len, column)), 60) for column in zip(*lines, strict=True)]
        click.echo("".join("\n" + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def show_trials(summary: dict[str, Any]) -> None:
    """The best few of a search, and the options that repeat the best."""
    from terafit.learner.tuning.record import pins
    from terafit.outputs.trials import trial_rows

    rows = trial_rows(summary)
    show_table(rows[:_TRIALS_SHOWN])
    if rest := rows[_TRIALS_SHOWN:]:
        failed = sum(row["status"] == "failed" for row in rest)
        click.echo(
            f"and {len(rest):,} more{f', of which {failed:,} failed' if failed else ''}: see --table or --json"
        )
    click.echo(f"\nto pin the best: {printable(pins(summary['tuning']['best']))}")


def _flattened(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        yield from (
            _flattened(value, f"{prefix}{name} ") if isinstance(value, dict) else [(prefix + name, value)]
        )


class Display:
    """A listener that writes to standard error."""

    def __init__(self) -> None:
        self._watched = sys.stderr.isatty()
        self._started = self._last_line = time.monotonic()
        self._stage = ""
        self._noted: set[str] = set()
        self._bar: Any = None

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        share = done_bytes / max(total_bytes, 1)
        self._update("reading", f"{share:.0%} of {total_bytes / 1e6:,.1f} MB", share, announce=False)

    def round(self, progress: dict[str, Any]) -> None:
        figures = {name.replace("_", " "): value for name, value in progress.items() if name != "stage"}
        text = ", ".join(
            f"{name} {f'{value:.1e}' if name == 'gap' else spelt(value)}" for name, value in figures.items()
        )
        self._update(str(progress.get("stage", "round")), text, None, announce=True)

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            print(printable(text), file=sys.stderr, flush=True)  # The bar keeps below what is printed.

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _update(self, stage: str, text: str, share: float | None, *, announce: bool) -> None:
        now, new = time.monotonic(), stage != self._stage
        self._stage = stage
        if not self._watched:
            if (new and announce) or now - self._last_line >= _LINE_EVERY:
                self._last_line = now
                click.echo(f"{stage}: {text}", err=True)
        elif now - self._started >= _BAR_AFTER:
            self._bar = self._bar or _start_bar()
            task = self._bar.tasks[0]
            task.total = None if share is None else 1.0
            self._bar.update(task.id, description=stage, completed=min(share or 0, 0.999), text=text)


def _start_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}"),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[text]}", markup=False),
    )
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=5
    )
    bar.add_task("", text="")
    bar.start()
    return bar


@contextmanager
def display() -> Iterator[Display]:
    shown = Display()
    try:
        yield shown
    finally:
        shown.close()
