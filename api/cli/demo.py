"""`terafit demo`."""

import tempfile
from pathlib import Path

import click

from terafit.cli.score import evaluate
from terafit.cli.train import train


@click.command()
@click.option("--rows", type=click.IntRange(100), default=200_000, help="Of the click log. Default: 200,000.")
@click.option("--workers", type=int, default=2, help="Default: 2.")
@click.pass_context
def demo(context: click.Context, rows: int, workers: int) -> None:
    """Generate a click log, train on it and print test metrics."""
    from terafit.clicks import write_clicks

    with tempfile.TemporaryDirectory(prefix="terafit-demo-") as name:
        training, test, model = (str(Path(name, file)) for file in ("train.vw", "test.vw", "clicks.model"))
        click.echo(f"generating {rows:,} rows of clicks, and {rows // 4:,} more to test on", err=True)
        for seed, (path, count) in enumerate([(training, rows), (test, rows // 4)]):
            with Path(path).open("wb") as stream:
                write_clicks(stream, count, seed)
        click.echo(f"\n$ terafit train train.vw -o clicks.model --workers {workers}", err=True)
        context.invoke(train, data=(training,), output=model, workers=workers)
        click.echo("\n$ terafit evaluate clicks.model test.vw", err=True)
        context.invoke(evaluate, model=model, data=(test,))
