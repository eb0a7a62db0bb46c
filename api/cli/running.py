"""Runs a command that starts a job, and prints how it went."""

import inspect
import json
import time
from typing import Any

import click

from terafit.cli.display import show, show_trials
from terafit.commands.convergence import convergence_warning
from terafit.jobs.runners.registry import find_runner
from terafit.learner.errors import ConvergenceError, TerafitError
from terafit.learner.models.registry import family_named
from terafit.outputs.progress import progress_display
from terafit.outputs.text import printable

_JSON_ONLY = ("run", "report_error", "tuning", "trial_seconds", "trials_at_once")


def run_command(name: str, *arguments: Any, **options: Any) -> dict[str, Any]:
    """Calls a method of `Commands`. Returns the job's summary, with facts about its workers under "run"."""
    from terafit.commands.dispatch import Commands

    with progress_display() as listener:
        command = getattr(Commands(listener), name)
        if options.get("dry_run") and find_runner(options["runner"]).submit:
            from terafit.commands.emr import prepare_submission

            paths = inspect.signature(command).bind(*arguments).arguments
            submission = prepare_submission(name, paths, options | {"dry_run": None}, listener)
            click.echo(json.dumps(submission.request, indent=2))
            raise click.exceptions.Exit
        result = command(*arguments, **options)
    facts = {"workers": result.workers, "recoveries": result.recoveries, "read_locally": result.local_share}
    return {**result.summary, "run": facts}


def run_fit(command: str, data: tuple[str, ...], output: str, as_json: bool = False, **options: Any) -> None:
    """Runs `train` or `tune` and prints its summary. It raises if the fit did not converge, after saving it."""
    started = time.monotonic()
    summary = run_command(command, data, output, **options)
    if as_json:
        click.echo(json.dumps(summary))
    else:
        zeros = [name for name in ("unlabelled_rows", "bad_rows") if not summary.get(name)]
        hidden = *_JSON_ONLY, *family_named(options["model"]).settings.JSON_ONLY, *zeros
        show({name: value for name, value in summary.items() if name not in hidden})
        if "tuning" in summary:
            show_trials(summary)
    seconds = time.monotonic() - started
    click.echo(f"saved {printable(output)} in {seconds:.1f} s, {describe_run(summary['run'])}", err=True)
    if warning := convergence_warning(options["model"], summary):
        raise ConvergenceError(warning)
    if "report_error" in summary:
        raise TerafitError("the model is saved, but no report was written")


def describe_run(facts: dict[str, Any]) -> str:
    """Returns words such as "on 4 workers, after 1 recovery"."""
    workers, recoveries, share = facts["workers"], facts["recoveries"], facts["read_locally"]
    return (
        f"on {workers} worker{'s' * (workers != 1)}"
        + (f", {share:.0%} of the bytes read locally" if share is not None else "")
        + (f", after {recoveries} recover{'ies' if recoveries > 1 else 'y'}" if recoveries else "")
    )
