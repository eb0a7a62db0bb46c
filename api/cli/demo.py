"""`terafit demo`."""

from contextlib import chdir
from pathlib import Path

import click

from terafit.cli.flags import overwrite_flag
from terafit.cli.score import evaluate
from terafit.cli.train import train


@click.command()
@click.option("--rows", type=click.IntRange(100), default=200_000, help="Of the click log. Default: 200,000.")
@click.option("--workers", type=int, default=2, help="Default: 2.")
@click.option(
    "--keep", type=click.Path(file_okay=False), metavar="FOLDER", help="Leave the data and the model here."
)
@overwrite_flag
def demo(rows: int, workers: int, keep: str | None, overwrite: bool) -> None:
    """Generate a click log, train on it and print test metrics."""
    from terafit.clicks import is_generated, write_clicks
    from terafit.learner.data.storage import explained, storage_of
    from terafit.learner.data.storage.temporary import run_folder
    from terafit.outputs.file_kinds import Kind
    from terafit.outputs.guard import Destination, check_outputs

    with run_folder() as temporary:
        with explained("write", str(keep or temporary)):
            Path(keep or temporary).mkdir(parents=True, exist_ok=True)
        with chdir(keep or temporary):
            logs = [Destination("the demo's", name, [], is_generated) for name in ("train.vw", "test.vw")]
            model = Destination("the demo's", "clicks.model", [Kind.MODEL])
            check_outputs([*logs, model], overwrite=overwrite)
            click.echo(f"generating {rows:,} rows of clicks, and {rows // 4:,} more to test on", err=True)
            for seed, (name, count) in enumerate([("train.vw", rows), ("test.vw", rows // 4)]):
                with explained("write", name), storage_of(name).create(name) as stream:
                    write_clicks(stream, count, seed)
            for command, line in (
                (train, f"train.vw -o clicks.model --workers {workers}{' --overwrite' * bool(overwrite)}"),
                (evaluate, "clicks.model test.vw"),
            ):
                click.echo(f"\n$ terafit {command.name} {line}", err=True)
                command.main(line.split(), standalone_mode=False)
    if not keep:
        click.echo("\nthe files are gone again; --keep FOLDER leaves them there", err=True)
