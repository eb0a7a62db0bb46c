"""The `inspect` command, which describes a saved model."""

import json
from typing import TYPE_CHECKING, Any

import click

from terafit.cli.display import show, show_table, show_trials
from terafit.cli.options import common
from terafit.cli.options.table import table_flags
from terafit.learner.errors import OptionError
from terafit.outputs.progress import progress_display
from terafit.outputs.text import printable

if TYPE_CHECKING:
    from terafit.learner.models.model import Model

_TOP = 10


@click.command()
@click.argument("path", metavar="MODEL")
@click.argument("more_data", nargs=-1, metavar="")  # A shell expands `--names day*.vw` to several words.
@common.repeated("--names", metavar="DATA", help="Find the names of hashed features in these rows.")
@common.single("--top", "N", f"List this many features. Default: {_TOP}, or all with -o.", click.IntRange(0))
@click.option("-o", "--output", metavar="FILE", help="Write the features to a .csv, .tsv or .parquet table.")
@common.overwrite_flag
@common.format_flag
@table_flags(roles=False)
@common.json_flag
def inspect(path: str, top: int | None, output: str | None, as_json: bool, **reading: Any) -> None:
    """Show how a model was fitted, and what it learnt: its weights, importances, centres or topics."""
    from terafit.families.description import description_of, hidden_settings
    from terafit.families.feature_names import NameFinder
    from terafit.learner.models.model_file import load_model
    from terafit.outputs.file_kinds import Kind
    from terafit.outputs.guard import Destination, check_outputs

    names, more_data, overwrite = map(reading.pop, ("names", "more_data", "overwrite"))
    if more_data and not names:
        raise OptionError(f"inspect takes one model; to find names in {more_data[0]}, put --names before it")
    data = names + more_data or None
    if output:
        check_outputs([Destination("-o", output, [Kind.WEIGHTS])], [path, data], overwrite=overwrite)
        return _write_table(load_model(path), data, top, output, reading)
    description = description_of(model := load_model(path))
    with progress_display() as listener:
        facts = description.describe(
            model, _TOP if top is None else top, NameFinder(data, reading, listener.note)
        )
    if as_json:
        return click.echo(json.dumps(facts))
    sections, settings = description.text_sections(facts), facts.pop("settings")
    hidden = facts.keys() | hidden_settings(model, sections.shows_hashing)
    listed = {key: value for key, value in facts.items() if key not in ("options", "empty_shares", "tuning")}
    show(listed | {name: value for name, value in settings.items() if value and name not in hidden})
    for table in sections.tables:
        show_table(table)
    for line in sections.lines:
        click.echo(printable(line).replace("\n", "\\n"))
    if "tuning" in facts:
        show_trials(facts)
    if sections.unnamed and not data:
        click.echo("add --names DATA to see the features' names", err=True)


def _write_table(model: "Model", data: Any, top: int | None, output: str, reading: dict[str, Any]) -> None:
    from terafit.families.description import description_of
    from terafit.families.feature_names import NameFinder
    from terafit.outputs.tables import table_writer

    description = description_of(model)
    with progress_display() as listener, table_writer(output) as write:
        table = description.table(model, top, NameFinder(data, reading, listener.note))
        if "slot" in table.column_names and table["slot"].null_count == table.num_rows > 0:
            table = table.drop_columns("slot")
        write(table)
    unnamed = f", {count:,} of them without a name" if (count := table["name"].null_count) else ""
    click.echo(
        f"wrote {table.num_rows:,} {description.TABLE_ROW_NOUN} to {printable(output)}{unnamed}", err=True
    )
