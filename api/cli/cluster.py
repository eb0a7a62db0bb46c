"""`terafit cluster`."""

from functools import partial
from typing import Any

import click

from terafit.cli.decorators import Grouped
from terafit.cli.flags import feature_flags
from terafit.cli.model_options import model_flags
from terafit.cli.table_options import table_options
from terafit.cli.train import files_flags, rows_flags, run_fit, running_flags
from terafit.learner.models.registry import families_of

_METHODS = families_of("cluster")


@click.command(cls=Grouped)
@files_flags
@click.option("--method", type=click.Choice([each.name for each in _METHODS]), help="Default: kmeans.")
@model_flags(_METHODS, "--method")
@rows_flags
@partial(
    table_options,
    label="A column of known classes. It is no feature, and held-out rows are judged against it. "
    "Default: the one called label.",
)
@feature_flags
@running_flags
def cluster(data: tuple[str, ...], output: str, method: str | None, **options: Any) -> None:
    """Group the rows of DATA into -k clusters. Labels are not needed, and are no feature."""
    run_fit("train", data, output, model=method or _METHODS[0].name, **options)
