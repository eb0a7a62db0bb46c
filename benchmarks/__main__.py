"""The command line of `make bench`."""

import signal
import sys
import time
from fnmatch import filter as matching
from pathlib import Path

import click

from benchmarks import render
from benchmarks.harness import Harness, JsonFile
from benchmarks.measure import ToolError
from benchmarks.suites import CASES, PAGES
from benchmarks.workloads import ROOT


def _select_cases(patterns: str) -> list[str]:
    found = {
        pattern: matching(CASES, pattern) + matching(CASES, f"{pattern}-*") for pattern in patterns.split(",")
    }
    if unknown := [pattern for pattern, names in found.items() if not names]:
        raise click.BadParameter(f"there is no case {unknown[0]!r}", param_hint="--only")
    return list(dict.fromkeys(name for names in found.values() for name in names))


@click.command(epilog=f"Cases: {', '.join(CASES)}.")
@click.option("--only", default="*", metavar="CASE,...", help="Run these cases: names, prefixes or patterns.")
@click.option(
    "--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies the input sizes."
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option(
    "--cap", type=click.FloatRange(1), default=5.3, help="Stop a peer at this times our time. Default: 5.3."
)
@click.option("--calibrate", is_flag=True, help="Try every solver of the peers; keep no times.")
@click.option(
    "--render",
    "docs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Measure nothing, and update the benchmark pages in this folder.",
)
@click.option(
    "--folder", type=click.Path(path_type=Path), help="Where the inputs are kept. Default: build/bench."
)
def main(
    only: str, scale: float, repeats: int, cap: float, calibrate: bool, docs: Path | None, folder: Path | None
) -> None:
    """Time terafit beside its peers. Results accumulate, so a case can be run again alone."""
    inputs = (folder or ROOT / "build/bench").resolve() / f"{scale:g}"
    records = Path(__file__).parent if scale == 1 and not folder else inputs
    results, failed = JsonFile(records / "results.json"), []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the tools are stopped too.
    for name in [] if docs else _select_cases(only):
        started, settings = time.monotonic(), JsonFile(records / "settings.json")
        click.echo(name, err=True)
        try:
            with Harness(inputs, scale, 1 if calibrate else repeats, cap, settings, calibrate) as harness:
                comparisons = list(CASES[name](harness))
        except (ToolError, OSError) as error:
            click.echo(f"  failed: {error}", err=True)
            failed.append(name)
            continue
        if not calibrate:
            results[name] = comparisons
        click.echo(
            f"{render.table_with_targets(comparisons)}\n{name} took {time.monotonic() - started:.0f} s\n",
            err=True,
        )
    for page, cases in PAGES.items():
        comparisons = [found for name in cases for found in results.get(name, [])]
        if comparisons and docs:
            render.publish(comparisons, docs / page)
        elif comparisons and not calibrate:
            click.echo(f"{render.table_with_targets(comparisons)}\n")
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
