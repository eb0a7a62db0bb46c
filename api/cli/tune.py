"""`terafit tune`."""

from typing import Any

import click

from terafit.cli.decorators import Grouped, group
from terafit.cli.model_options import model_flags
from terafit.cli.train import files_flags, fitting_flags, run_fit
from terafit.learner.models.registry import FAMILIES
from terafit.learner.tuning.search import METRICS, PARALLEL, STRATEGIES


@click.command(cls=Grouped)
@files_flags
@click.option("--model", type=click.Choice(list(FAMILIES)), help="Default: linear.")
@group(
    "The search",
    click.option(
        "--search",
        type=click.Choice(STRATEGIES),
        help="Default: hyperband; random for short lists, and for linear models that converge.",
    ),
    click.option(
        "--trials",
        type=int,
        metavar="N",
        help="How many settings to try. Default: one turn of the search; for random, 20 or all of a list.",
    ),
    click.option(
        "--budget",
        metavar="[NAME=]LEAST:MOST",
        help="The work that a trial gets, in trees, passes, or percent of the rows. Default: the model's.",
    ),
    click.option("--factor", type=int, metavar="N", help="One trial in N moves up a rung. Default: 3."),
    click.option(
        "--metric",
        type=click.Choice(METRICS),
        help="What ranks the trials. Default: loss; of one tree, accuracy; of clusters, silhouette.",
    ),
    click.option(
        "--refit/--no-refit",
        default=None,
        help="Whether to fit the best again with the rows of --holdout too. Default: yes.",
    ),
    click.option(
        "--parallel",
        type=click.Choice(PARALLEL),
        help="Run trials side by side, or share each one's rows out. Default: the first if the rows fit.",
    ),
    click.option("--table", metavar="FILE", help="Write the trials to a .csv, .tsv or .parquet table."),
)
@model_flags(list(FAMILIES.values()), spans=True)
@fitting_flags
def tune(data: tuple[str, ...], output: str, **options: Any) -> None:
    """Search for the settings that do best on held-out rows, and save their model.

    Give any setting as a list, --l2 0.1,1,10, or as a range, --l2 0.1:1000. With none, the model's usual ranges
    are searched. Without --validation, a fifth of the rows is held out.
    """
    run_fit("tune", data, output, **options)
