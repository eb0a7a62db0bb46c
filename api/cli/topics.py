"""`terafit topics`."""

from functools import partial
from typing import Any, cast

import click

from terafit.cli import flags
from terafit.cli.decorators import Grouped, group
from terafit.cli.display import show_table
from terafit.cli.model_options import model_flags
from terafit.cli.table_options import table_options
from terafit.cli.train import files_flags, rows_flags, run_fit, running_flags
from terafit.learner.models.registry import families_of


@click.command(cls=Grouped)
@files_flags
@model_flags(families_of("topics"))
@rows_flags
@partial(
    table_options, label="A column to leave out, as topics need no labels. Default: the one called label."
)
@group(
    "Namespaces of VW text",
    flags.repeated("--ignore", metavar="AB...", help="Leave the words of these out."),
    flags.repeated("--keep", metavar="AB...", help="Take the words of these alone."),
)
@running_flags
def topics(data: tuple[str, ...], output: str, **options: Any) -> None:
    """Find the topics of documents: text, or counts of words."""
    from terafit.families.description import Preview, description_of
    from terafit.learner.data.storage import absolute, is_local
    from terafit.learner.models.model_file import load_model

    run_fit("train", data, output, model=families_of("topics")[0].name, **options)
    if not options["as_json"] and is_local(absolute(output)):  # A cluster's HDFS may be out of reach.
        model = load_model(output)
        if glance := getattr(description_of(model), "glance", None):  # Until the family's hook lands.
            return show_table(glance(output))
        show_table(cast(Preview, description_of(model)).preview(model))
