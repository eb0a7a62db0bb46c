"""The `demo` command, which trains on a generated click log."""

from contextlib import chdir
from pathlib import Path

import click

from terafit.cli.fitting import train
from terafit.cli.options.common import overwrite_flag, single
from terafit.cli.scoring import evaluate


@click.command()
@click.option("--rows", type=click.IntRange(100), default=200_000, help="The log's rows. Default: 200,000.")
@click.option("--workers", type=int, default=2, help="The number of workers. Default: 2.")
@single("--keep", "FOLDER", "Leave the data and the model in this folder.", click.Path(file_okay=False))
@overwrite_flag
def demo(rows: int, workers: int, keep: str | None, overwrite: bool) -> None:
    """Generate a click log, train on it and print test metrics."""
    from terafit.clicks import is_generated, write_clicks
    from terafit.learner.data.storage import explained
    from terafit.learner.data.storage.temporary import run_folder
    from terafit.outputs.destinations import create_file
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
                with create_file(name) as stream:
                    write_clicks(stream, count, seed)
            for command, line in (
                (train, f"train.vw -o clicks.model --workers {workers}{' --overwrite' * bool(overwrite)}"),
                (evaluate, "clicks.model test.vw"),
            ):
                click.echo(f"\n$ terafit {command.name} {line}", err=True)
                command.main(line.split(), standalone_mode=False)
    if not keep:
        click.echo("\nthe files are gone again; --keep FOLDER leaves them there", err=True)
