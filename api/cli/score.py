"""`terafit predict` and `terafit evaluate`."""

from functools import partial
from typing import Any

import click

from terafit.cli import flags
from terafit.cli.decorators import Grouped, together
from terafit.cli.display import printable, show, show_table
from terafit.cli.running import describe_run, run_command
from terafit.cli.table_options import table_options

_scoring_flags = together(
    flags.selection_flag,
    flags.format_flag,
    partial(table_options, features=False, label="The column of labels. Default: the model's."),
    flags.where_flags,
    flags.config_flag,
)


@click.command(cls=Grouped)
@click.argument("model")
@flags.data_argument
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Plain lines, or a table if it ends in .csv, .tsv or .parquet. Default: standard output. "
    "On a cluster, a folder of part files.",
)
@click.option(
    "--probabilities",
    "kind",
    flag_value="probabilities",
    default=None,
    help="Print the class, then each class's probability. Not for clusters or hinge losses.",
)
@click.option(
    "--scores",
    "kind",
    flag_value="scores",
    default=None,
    help="Print the raw scores; for clusters, the cluster and its distance; for topics, the shares alone.",
)
@click.option(
    "--interval", type=float, metavar="LEVEL", help="Add bounds, such as at 0.9. For a model of --bootstrap."
)
@flags.overwrite_flag
@_scoring_flags
def predict(model: str, data: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Print a line for each row of DATA, in input order: the prediction, then any tag.

    The prediction is the positive class's probability under logistic loss, the class under other
    classification losses, and otherwise the number. A clustering gives the row's cluster, from 0. A topic
    model gives the leading topic, then the share of each.
    """
    summary = run_command("predict", model, data, output, **options)
    if output:
        click.echo(
            f"wrote {summary['rows']:,} predictions to {printable(output)}, {describe_run(summary['run'])}",
            err=True,
        )


@click.command(cls=Grouped)
@click.argument("model")
@flags.data_argument
@click.option("--negative-rate", type=float, metavar="R", help="DATA has only this share of its negatives.")
@flags.repeated(
    "--require",
    metavar="RULE",
    help="Exit with code 8 unless this holds, as in 'auc>=0.7' or 'log_loss<constant_log_loss'. May be repeated.",
)
@click.option("--baseline", metavar="MODEL", help="Exit with code 8 if this model has a lower loss on DATA.")
@flags.bad_rows_flag
@_scoring_flags
@flags.json_flag
def evaluate(model: str, data: tuple[str, ...], as_json: bool = False, **options: Any) -> None:
    """Measure a model on the rows of DATA.

    Classifiers and regressors need labels. Clusters are measured by inertia, and against any labels by
    NMI and purity. Topics are measured by perplexity.
    """
    from terafit.commands.gates import require_passed

    metrics = run_command("evaluate", model, data, **options)
    del metrics["run"]
    if as_json:
        show(metrics, as_json=True)
    else:
        show({name: value for name, value in metrics.items() if not isinstance(value, dict | list)})
        for title, key in ("class", "classes"), ("column", "columns"):
            show_table([{title: name} | figures for name, figures in metrics.get(key, {}).items()])
        show_table(metrics.get("gates", []))
    require_passed(metrics)
