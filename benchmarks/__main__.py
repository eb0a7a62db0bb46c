"""The command line of `make bench`."""

import signal
import sys
import time
from fnmatch import filter as matching
from pathlib import Path

import click

from benchmarks import render
from benchmarks.contest import Bench, Store
from benchmarks.measure import ToolError
from benchmarks.rows import PAGES, ROWS
from benchmarks.workloads import ROOT


def _chosen(patterns: str) -> list[str]:
    found = {
        pattern: matching(ROWS, pattern) + matching(ROWS, f"{pattern}-*") for pattern in patterns.split(",")
    }
    if unknown := [pattern for pattern, names in found.items() if not names]:
        raise click.BadParameter(f"there is no row {unknown[0]!r}", param_hint="--only")
    return list(dict.fromkeys(name for names in found.values() for name in names))


@click.command(epilog=f"Rows: {', '.join(ROWS)}.")
@click.option(
    "--only", default="*", metavar="ROW,...", help="Names, their first words, or patterns, in order."
)
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Of the inputs' rows.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option(
    "--cap", type=click.FloatRange(1), default=5.3, help="Stop a peer at this times our time. Default: 5.3."
)
@click.option("--calibrate", is_flag=True, help="Try every solver of the peers; keep no times.")
@click.option(
    "--render",
    "docs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Only fill in this folder's pages.",
)
@click.option("--folder", type=click.Path(path_type=Path), help="For the inputs. Default: build/bench.")
def main(
    only: str, scale: float, repeats: int, cap: float, calibrate: bool, docs: Path | None, folder: Path | None
) -> None:
    """Time terafit beside its peers. Results accumulate, so a row can be run again alone."""
    inputs = (folder or ROOT / "build/bench").resolve() / f"{scale:g}"
    records = Path(__file__).parent if scale == 1 and not folder else inputs
    results, failed = Store(records / "results.json"), []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the tools are stopped too.
    for name in [] if docs else _chosen(only):
        started, settings = time.monotonic(), Store(records / "settings.json")
        click.echo(name, err=True)
        try:
            with Bench(inputs, scale, 1 if calibrate else repeats, cap, settings, calibrate) as bench:
                lines = list(ROWS[name](bench))
        except (ToolError, OSError) as error:
            click.echo(f"  failed: {error}", err=True)
            failed.append(name)
            continue
        if not calibrate:
            results[name] = lines
        click.echo(f"{render.table(lines)}\n{name} took {time.monotonic() - started:.0f} s\n", err=True)
    for page, rows in PAGES.items():
        lines = [line for name in rows for line in results.get(name, [])]
        if lines and docs:
            render.publish(lines, docs / page)
        elif lines and not calibrate:
            click.echo(f"{render.table(lines)}\n")
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
