"""The commands that score rows with a saved model: `predict` and `evaluate`."""

import json
from typing import Any

import click

from terafit.cli.display import show, show_table
from terafit.cli.options import common
from terafit.cli.options.decorators import Decorator, GroupedCommand, together
from terafit.cli.options.runner import runner_flags
from terafit.cli.options.table import table_flags
from terafit.cli.running import describe_run, run_command
from terafit.outputs.text import printable

_input_flags = together(common.selection_flags, common.format_flag, table_flags(roles=False))
_scoring_flags = together(_input_flags, runner_flags, common.config_flag)


def _kind_flag(kind: str, help: str) -> Decorator:
    return click.option(f"--{kind}", "kind", flag_value=kind, default=None, help=help)


@click.command(cls=GroupedCommand)
@click.argument("model")
@common.data_argument
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write plain lines to this file, or a table if its name ends in .csv, .tsv or .parquet. "
    "On a cluster, it is a folder of part files. Default: standard output.",
)
@_kind_flag("probabilities", "Print the class, then each class's probability, if the loss gives them.")
@_kind_flag("scores", "Print raw scores: for clusters the cluster and its distance, for topics the shares.")
@common.single("--interval", "LEVEL", "Add an interval at a level such as 0.9. It needs --bootstrap.", float)
@common.overwrite_flag
@_scoring_flags
def predict(model: str, data: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Print a line for each row of DATA, in input order: the prediction, then any tag.

    The prediction is the positive class's probability under logistic loss, the class under other
    classification losses, and otherwise the number. A clustering gives the row's cluster, from 0. A topic
    model gives the leading topic, then the share of each.

    A DATA of - is standard input.
    """
    summary = run_command("predict", model, data, output, **options)
    if output:
        run = describe_run(summary["run"])
        click.echo(f"wrote {summary['rows']:,} predictions to {printable(output)}, {run}", err=True)


@click.command(cls=GroupedCommand)
@click.argument("model")
@common.data_argument
@common.single("--negative-rate", "R", "DATA has kept only this share of its negatives.", float)
@common.repeated(
    "--require",
    metavar="RULE",
    help="Exit with code 8 unless this holds, as in 'auc>=0.7' or 'log_loss<constant_log_loss'. May be repeated.",
)
@common.single("--baseline", "MODEL", "Exit with code 8 if this model has a lower loss on DATA.")
@common.bad_rows_flag
@_scoring_flags
@common.json_flag
def evaluate(model: str, data: tuple[str, ...], as_json: bool = False, **options: Any) -> None:
    """Measure a model on the rows of DATA.

    Classifiers and regressors need labels. Clusters are measured by inertia, and against any labels by
    NMI and purity. Topics are measured by perplexity.

    A DATA of - is standard input.
    """
    from terafit.commands.gates import require_passed

    metrics = run_command("evaluate", model, data, **options)
    del metrics["run"]
    if as_json:
        click.echo(json.dumps(metrics))
    else:
        show({name: value for name, value in metrics.items() if not isinstance(value, dict | list)})
        for title, key in ("class", "classes"), ("column", "columns"):
            show_table([{title: name} | values for name, values in metrics.get(key, {}).items()])
        show_table(metrics.get("gates", []))
    require_passed(metrics)
