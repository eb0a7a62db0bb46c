"""`terafit topics`."""

from functools import partial
from typing import Any

import click

from terafit.cli import flags
from terafit.cli.decorators import Grouped, group
from terafit.cli.display import show_table
from terafit.cli.model_options import families_of, model_flags
from terafit.cli.table_options import table_options
from terafit.cli.train import files_flags, rows_flags, run_fit, running_flags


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
    from terafit.families.lda.description import glance
    from terafit.learner.data.storage import absolute, is_local

    run_fit("train", data, output, model="lda", **options)
    if not options["as_json"] and is_local(absolute(output)):  # A cluster's HDFS may be out of reach.
        show_table(glance(output))
