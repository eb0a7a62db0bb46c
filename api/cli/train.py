"""`terafit train`."""

import contextlib
import time
from typing import Any

import click

from terafit.cli import flags
from terafit.cli.display import printable, show
from terafit.cli.running import describe_run, run_command
from terafit.cli.table_options import table_options
from terafit.learner.errors import ConvergenceError, TerafitError
from terafit.learner.linear.settings import AVERAGES, LOSSES, SOLVERS
from terafit.verdict import shortfall


def _number_or_word(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return float(text)
    return text


def _class_weights(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    if texts in ((), ("balanced",)):
        return texts[0] if texts else None
    return {name: _number_or_word(weight) for name, _, weight in (text.rpartition("=") for text in texts)}


@click.command()
@flags.data_argument
@click.option("-o", "--output", required=True, metavar="MODEL", help="Where to save the model.")
@click.option("--model", type=click.Choice(["linear"]), help="Default: linear.")
@click.option("--loss", type=click.Choice(LOSSES), help="Default: logistic.")
@click.option("--solver", type=click.Choice(SOLVERS), help="Default: hybrid, an online pass and then L-BFGS.")
@click.option("--l1", type=float, help="The L1 penalty on the summed loss. It gives exact zeros. Default: 0.")
@click.option(
    "--l2",
    type=_number_or_word,
    metavar="FLOAT|auto",
    help="The L2 penalty: scikit-learn's 1/C. Default: auto; online, 0.",
)
@click.option("--passes", type=int, help="Of the online solver (default: 1); for the others, a limit.")
@click.option("--tol", type=float, help="How close to the optimum to come, as a share of it. Default: 1e-4.")
@click.option("--seed", type=int, help="Decides which rows are held out. Default: 0.")
@click.option("--tau", type=float, help="The quantile that quantile loss predicts. Default: 0.5.")
@click.option(
    "--positive", metavar="LABEL", help="The positive class. Default: the greater number, or yes, true, spam."
)
@click.option("--learning-rate", type=float, help="Of the online pass. Default: 0.5.")
@click.option(
    "--average",
    type=click.Choice(AVERAGES),
    help="How workers' online weights are averaged. Default: weighted.",
)
@click.option(
    "--init",
    metavar="MODEL",
    help="Start from this model. It only speeds convergence: the optimum stays the same.",
)
@click.option(
    "--prior",
    metavar="MODEL",
    help="Centre the penalty on this model's weights, and take its feature options.",
)
@flags.repeated(
    "--validation",
    metavar="DATA",
    help="Measure each pass on these rows, choose --l2 by them, and stop early.",
)
@flags.selection_flag
@flags.repeated(
    "--validation-where",
    metavar="CONDITION",
    help="Like --where, for --validation; without that, it selects from DATA.",
)
@click.option("--holdout", type=float, metavar="FRACTION", help="Use this share of the rows as --validation.")
@click.option(
    "--early-stop",
    type=int,
    metavar="N",
    help="Keep the best pass once N in a row are worse; 0 never. Default: 3.",
)
@click.option(
    "--class-weight",
    multiple=True,
    metavar="CLASS=WEIGHT|balanced",
    callback=_class_weights,
    help="Multiply a class's row weights. May be repeated.",
)
@click.option(
    "--negative-rate",
    type=float,
    metavar="R",
    help="The data has only this share of its negatives: correct for that.",
)
@click.option(
    "--sample-negatives",
    type=float,
    metavar="R",
    help="Read only this share of the negatives, and correct for that.",
)
@flags.feature_flags
@flags.format_flag
@table_options
@flags.bad_rows_flag
@flags.where_flags
@flags.switch("--resume", help="Go on from the checkpoint of a run that was lost.")
@click.option(
    "--report", metavar="FILE", help="Write an HTML page of the fit's curves, top features and timings."
)
@flags.config_flag
@flags.json_flag
def train(data: tuple[str, ...], output: str, as_json: bool = False, **options: Any) -> None:
    """Fit a model to DATA."""
    started = time.monotonic()
    summary = run_command("train", data, output, **options)
    show(summary if as_json else _headline(summary), as_json=as_json)
    seconds = time.monotonic() - started
    click.echo(f"saved {printable(output)} in {seconds:.1f} s, {describe_run(summary['run'])}", err=True)
    if complaint := shortfall(summary):
        raise ConvergenceError(complaint)
    if "report_error" in summary:
        raise TerafitError("the model is saved, but no report was written")


def _headline(summary: dict[str, Any]) -> dict[str, Any]:
    hidden = (
        "run",
        "gap",
        "report_error",
        "table_full",
        *(name for name in ("unlabelled_rows", "bad_rows") if not summary[name]),
    )
    return {name: value for name, value in summary.items() if name not in hidden}
