"""The commands that fit a model: `train`, `tune`, `cluster` and `topics`."""

from typing import Any, cast

import click

from terafit.cli.display import show_table
from terafit.cli.options.common import feature_flags, file_flags, repeated, rows_flags, single
from terafit.cli.options.decorators import GroupedCommand, group, together
from terafit.cli.options.model import family_flag, model_flags
from terafit.cli.options.runner import resume_flag, runner_flags
from terafit.cli.options.table import table_flags
from terafit.cli.running import run_fit
from terafit.learner.models.registry import FAMILIES, families_of
from terafit.learner.tuning.search import METRICS, PARALLEL, STRATEGIES

_input_and_runner_flags = together(rows_flags, table_flags(), feature_flags, runner_flags, resume_flag)


@click.command(cls=GroupedCommand)
@file_flags
@family_flag(families_of("train"))
@model_flags(families_of("train"))
@_input_and_runner_flags
def train(data: tuple[str, ...], output: str, **options: Any) -> None:
    """Fit a model to the labels of DATA."""
    run_fit("train", data, output, **options)


@click.command(cls=GroupedCommand)
@file_flags
@family_flag(list(FAMILIES.values()))
@group(
    "The search",
    click.option(
        "--search",
        type=click.Choice(STRATEGIES),
        help="The search strategy. Default: hyperband, or random for short lists and linear models that converge.",
    ),
    click.option(
        "--trials",
        type=int,
        metavar="N",
        help="The number of trials. Default: one full cycle of the search; for random, 20 or all of a list.",
    ),
    click.option(
        "--budget",
        metavar="[NAME=]LEAST:MOST",
        help="The work that a trial gets, in trees, passes or percent of the rows. The default depends on the model.",
    ),
    single("--factor", "N", "Promote one trial in N to the next rung. Default: 3.", int),
    click.option(
        "--metric",
        type=click.Choice(METRICS),
        help="The metric that ranks trials. Default: loss, but accuracy for one tree and silhouette for clusters.",
    ),
    click.option(
        "--refit/--no-refit",
        default=None,
        help="Fit the best settings again, on the rows of --holdout too. Default: --refit.",
    ),
    click.option(
        "--parallel",
        type=click.Choice(PARALLEL),
        help="Run trials side by side, or split each trial's rows among workers. Default: trials, if the rows fit.",
    ),
    single("--table", "FILE", "Write the trials to a .csv, .tsv or .parquet table."),
)
@model_flags(list(FAMILIES.values()), searchable=True)
@_input_and_runner_flags
def tune(data: tuple[str, ...], output: str, **options: Any) -> None:
    """Search for the settings that do best on held-out rows, and save their model.

    Give any setting as a list, --l2 0.1,1,10, or as a range, --l2 0.1:1000. With none, the model's usual ranges
    are searched. Without --validation, a fifth of the rows is held out.
    """
    run_fit("tune", data, output, **options)


@click.command(cls=GroupedCommand)
@file_flags
@family_flag(families_of("cluster"), "--method")
@model_flags(families_of("cluster"), "--method")
@rows_flags
@table_flags("A column of known classes, which is used only to evaluate the clusters on held-out rows.")
@feature_flags
@runner_flags
@resume_flag
def cluster(data: tuple[str, ...], output: str, method: str | None, **options: Any) -> None:
    """Group the rows of DATA into -k clusters. Labels are not needed, and are never a feature."""
    run_fit("train", data, output, model=method or families_of("cluster")[0].name, **options)


@click.command(cls=GroupedCommand)
@file_flags
@model_flags(families_of("topics"))
@rows_flags
@table_flags("A column to leave out, since topic models need no labels.")
@group(
    "Namespaces of VW text",
    repeated("--ignore", metavar="AB...", help="Leave the words of these namespaces out."),
    repeated("--keep", metavar="AB...", help="Use only the words of these namespaces."),
)
@runner_flags
@resume_flag
def topics(data: tuple[str, ...], output: str, **options: Any) -> None:
    """Find the topics of the documents in DATA, which holds text or word counts."""
    from terafit.families.description import Preview, description_of
    from terafit.learner.data.storage import absolute, is_local
    from terafit.learner.models.model_file import load_model

    run_fit("train", data, output, model=families_of("topics")[0].name, **options)
    if not options["as_json"] and is_local(absolute(output)):  # A cluster's HDFS may be out of reach.
        model = load_model(output)
        show_table(cast(Preview, description_of(model)).preview(model))
