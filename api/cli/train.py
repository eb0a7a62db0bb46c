"""`terafit train`."""

import time
from typing import Any

import click

from terafit.cli import flags
from terafit.cli.decorators import Grouped, group, together
from terafit.cli.display import printable, show, show_trials
from terafit.cli.model_options import model_flags
from terafit.cli.running import describe_run, run_command
from terafit.cli.table_options import table_options
from terafit.commands.convergence import convergence_warning
from terafit.learner.errors import ConvergenceError, TerafitError
from terafit.learner.models.registry import families_of, family_named

files_flags = together(
    flags.data_argument,
    click.option("-o", "--output", required=True, metavar="MODEL", help="Where to save the model."),
    click.option(
        "--report", metavar="FILE", help="Write an HTML page of the fit's curves, findings and timings."
    ),
    flags.overwrite_flag,
    flags.config_flag,
    flags.json_flag,
)
rows_flags = group(
    "Choosing rows",
    flags.format_flag,
    flags.selection_flag,
    flags.bad_rows_flag,
    flags.repeated(
        "--validation",
        metavar="DATA",
        help="Measure the fit on these rows. Most models also choose by them, and stop early.",
    ),
    flags.repeated(
        "--validation-where",
        metavar="CONDITION",
        help="Like --where, for --validation; without that, it selects from DATA.",
    ),
)
running_flags = together(
    flags.where_flags,
    group(flags.RUNNING, flags.switch("--resume", help="Go on from the checkpoint of a run that was lost.")),
)
fitting_flags = together(rows_flags, table_options, flags.feature_flags, running_flags)


@click.command(cls=Grouped)
@files_flags
@click.option(
    "--model", type=click.Choice([each.name for each in families_of("train")]), help="Default: linear."
)
@model_flags(families_of("train"))
@fitting_flags
def train(data: tuple[str, ...], output: str, **options: Any) -> None:
    """Fit a model to the labels of DATA."""
    run_fit("train", data, output, **options)


def run_fit(command: str, data: tuple[str, ...], output: str, as_json: bool = False, **options: Any) -> None:
    """Runs one of `Commands` that saves a model, and tells how it went."""
    started = time.monotonic()
    summary = run_command(command, data, output, **options)
    show(summary if as_json else _headline(summary, options["model"]), as_json=as_json)
    if "tuning" in summary and not as_json:
        show_trials(summary)
    seconds = time.monotonic() - started
    click.echo(f"saved {printable(output)} in {seconds:.1f} s, {describe_run(summary['run'])}", err=True)
    if complaint := convergence_warning(options["model"], summary):
        raise ConvergenceError(complaint)
    if "report_error" in summary:
        raise TerafitError("the model is saved, but no report was written")


def _headline(summary: dict[str, Any], family: str | None) -> dict[str, Any]:
    nothing_to_say = (name for name in ("unlabelled_rows", "bad_rows") if not summary.get(name))
    hidden = (
        "run",
        "gap",
        "report_error",
        "table_full",
        "tuning",
        "trial_seconds",
        "trials_at_once",
        *nothing_to_say,
        *family_named(family).settings.JSON_ONLY,
    )
    return {name: value for name, value in summary.items() if name not in hidden}
