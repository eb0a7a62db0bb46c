"""`terafit inspect`."""

from functools import partial
from typing import Any

import click

from terafit.cli import flags
from terafit.cli.display import display, printable, show, show_table, show_trials
from terafit.cli.table_options import table_options
from terafit.learner.errors import OptionError
from terafit.learner.models.registry import FAMILIES

_TOP = 10
_ROWS = {
    "linear": "weights",
    "svm": "support vectors",
    "trees": "importances",
    "cluster": "features of the centres",
    "lda": "words of topics",
}
"""Until the families' hooks land."""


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
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write the weights, or their like, to a .csv, .tsv or .parquet table.",
)
@flags.overwrite_flag
@flags.format_flag
@partial(table_options, features=False)
@flags.json_flag
def inspect(
    model: str,
    more_data: tuple[str, ...],
    names: tuple[str, ...],
    top: int | None,
    output: str | None,
    overwrite: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Show how a model was fitted, and what it learnt: its largest weights, or their like."""
    from terafit.families.description import description_of, hidden_settings
    from terafit.learner.models.model_file import load_model
    from terafit.outputs.file_kinds import Kind
    from terafit.outputs.guard import Destination, check_outputs

    if more_data and not names:
        raise OptionError(f"inspect takes one model; to find names in {more_data[0]}, put --names before it")
    data = names + more_data or None
    if output:
        check_outputs([Destination("-o", output, [Kind.WEIGHTS])], [model, data], overwrite=overwrite)
        _export(model, data, top, output, reading)
        return
    description = description_of(fitted := load_model(model))
    with display() as listener:
        facts = description.describe(fitted, _TOP if top is None else top, data, listener.note, **reading)
    if as_json:
        show(facts, as_json=True)
        return
    own, settings = description.shown(facts), facts.pop("settings")
    shown = {
        name: value for name, value in facts.items() if name not in ("options", "empty_shares", "tuning")
    }
    hidden = facts.keys() | hidden_settings(fitted, own.shows_hashing)
    show(shown | {name: value for name, value in settings.items() if value and name not in hidden})
    for table in own.tables:
        show_table(table)
    for line in own.lines:
        click.echo(printable(line).replace("\n", "\\n"))
    if "tuning" in facts:
        show_trials(facts)
    if own.unnamed and not data:
        click.echo("add --names DATA to see the features' names", err=True)


def _export(model: str, data: tuple[str, ...] | None, top: int | None, output: str, reading: Any) -> None:
    from terafit.families.description import description_of
    from terafit.learner.models.model_file import load_model
    from terafit.outputs.weight_files import weight_file

    fitted = load_model(model)
    with display() as listener, weight_file(output) as write:
        table = description_of(fitted).table(fitted, data, top, listener.note, **reading)
        if "slot" in table.column_names and table["slot"].null_count == table.num_rows > 0:
            table = table.drop_columns("slot")
        write(table)
    nameless = table["name"].null_count
    click.echo(
        f"wrote {table.num_rows:,} {_ROWS[FAMILIES[fitted.FAMILY].folder]} to {printable(output)}"
        + (f", {nameless:,} of them without a name" if nameless else ""),
        err=True,
    )
