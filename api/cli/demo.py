"""`terafit demo`."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from terafit.cli.score import evaluate
from terafit.cli.train import train


@click.command()
@click.option("--rows", type=click.IntRange(100), default=200_000, help="Of the click log. Default: 200,000.")
@click.option("--workers", type=int, default=2, help="Default: 2.")
@click.option(
    "--keep", type=click.Path(file_okay=False), metavar="FOLDER", help="Leave the data and the model here."
)
def demo(rows: int, workers: int, keep: str | None) -> None:
    """Generate a click log, train on it and print test metrics."""
    from terafit.clicks import write_clicks
    from terafit.learner.data.storage import explained, storage_of

    with nullcontext(keep) if keep else tempfile.TemporaryDirectory(prefix="terafit-demo-") as name:
        training, test, model = (str(Path(name, file)) for file in ("train.vw", "test.vw", "clicks.model"))
        click.echo(f"generating {rows:,} rows of clicks, and {rows // 4:,} more to test on", err=True)
        for seed, (path, count) in enumerate([(training, rows), (test, rows // 4)]):
            with explained("write", path), storage_of(path).create(path) as stream:
                write_clicks(stream, count, seed)
        click.echo(f"\n$ terafit train train.vw -o clicks.model --workers {workers}", err=True)
        train.main([training, "-o", model, "--workers", str(workers)], standalone_mode=False)
        click.echo("\n$ terafit evaluate clicks.model test.vw", err=True)
        evaluate.main([model, test], standalone_mode=False)
