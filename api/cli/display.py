"""Prints a command's results to standard output."""

from collections.abc import Mapping
from typing import Any

import click

from terafit.outputs.text import flatten, format_value, printable

_MAX_TRIALS_SHOWN = 20
_MAX_COLUMN_WIDTH = 60


def show(facts: Mapping[str, Any]) -> None:
    """Prints each value that is not empty on a line of its own, after its name."""
    facts = flatten(facts, " ")
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if value not in (None, [], ()):
            click.echo(f"{printable(name):{width}}  {format_value(value)}")


def show_table(rows: list[dict[str, Any]]) -> None:
    """Prints a blank line and then the rows in aligned columns, with their keys as the header."""
    if rows:
        cells = [["" if cell is None else format_value(cell) for cell in row.values()] for row in rows]
        lines = [[printable(cell).replace("\n", "\\n") for cell in line] for line in (list(rows[0]), *cells)]
        widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in zip(*lines, strict=True)]
        click.echo("".join("\n" + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def show_trials(summary: dict[str, Any]) -> None:
    """Prints the best trials of a search, and the flags that reproduce the best one."""
    from terafit.learner.tuning.record import as_flags
    from terafit.outputs.trials import trial_rows

    rows = trial_rows(summary)
    show_table(rows[:_MAX_TRIALS_SHOWN])
    if rest := rows[_MAX_TRIALS_SHOWN:]:
        failed = sum(row["status"] == "failed" for row in rest)
        failures = f", of which {failed:,} failed" if failed else ""
        click.echo(f"and {len(rest):,} more{failures}: see --table or --json")
    click.echo(f"\nto pin the best: {printable(as_flags(summary['tuning']['best']))}")
