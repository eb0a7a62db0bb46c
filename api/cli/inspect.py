"""`terafit inspect`."""

from functools import partial
from typing import Any

import click

from terafit.cli import flags
from terafit.cli.display import display, printable, show, show_table
from terafit.cli.table_options import table_options
from terafit.learner.errors import OptionError

_TOP = 10
_NAMES_A_LINE = 8


@click.command()
@click.argument("model")
@click.argument("more_data", nargs=-1, metavar="")  # What a shell makes of `--names day*.vw`.
@flags.repeated(
    "--names", metavar="DATA", help="Find the weights' names in these rows. A table's numbers need none."
)
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"How many of the largest weights to list. Default: {_TOP}; with -o, all.",
)
@click.option("-o", "--output", metavar="FILE", help="Write the weights to a .csv, .tsv or .parquet table.")
@flags.format_flag
@partial(table_options, features=False)
@flags.json_flag
def inspect(
    model: str,
    more_data: tuple[str, ...],
    names: tuple[str, ...],
    top: int | None,
    output: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Show how a model was fitted, and its largest weights."""
    from terafit.description import describe
    from terafit.learner.model_file import load_model

    if more_data and not names:
        raise OptionError(f"inspect takes one model; to find names in {more_data[0]}, put --names before it")
    data = names + more_data or None
    if output:
        _export(model, data, top, output, reading)
        return
    with display() as listener:
        facts = describe(load_model(model), _TOP if top is None else top, data, listener.note, **reading)
    if as_json:
        show(facts, as_json=True)
        return
    weights, settings = facts.pop("top_weights"), facts.pop("settings")
    shown = {name: value for name, value in facts.items() if name not in ("options", "empty_shares")}
    show(shown | {name: value for name, value in settings.items() if value and name not in facts})
    show_table([entry | {"slot": str(entry["slot"]), "names": _some(entry["names"])} for entry in weights])
    if not data and not all(entry["names"] for entry in weights):
        click.echo("add --names DATA to see the features' names", err=True)


def _some(names: list[str]) -> list[str]:
    hidden = len(names) - _NAMES_A_LINE
    return names if hidden < 2 else [*names[:_NAMES_A_LINE], f"and {hidden:,} more (see --json or -o)"]


def _export(model: str, data: tuple[str, ...] | None, top: int | None, output: str, reading: Any) -> None:
    from terafit.description import weight_table
    from terafit.learner.data.storage import absolute, find_files
    from terafit.learner.model_file import load_model
    from terafit.weight_files import weight_file

    fitted = load_model(model)
    if absolute(output) in (absolute(model), *(file.uri for file in find_files(data or ()))):
        raise OptionError(f"-o {output} is also an input, and would be overwritten")
    with display() as listener, weight_file(output) as write:
        write(table := weight_table(fitted, data, top, listener.note, **reading))
    nameless = table["name"].null_count
    click.echo(
        f"wrote {table.num_rows:,} weights to {printable(output)}"
        + (f", {nameless:,} of them without a name" if nameless else ""),
        err=True,
    )
