"""Runs a command that starts a job."""

from typing import Any

from terafit.cli.display import display
from terafit.cli.emr_options import act_on_emr_flags


def run_command(name: str, *arguments: Any, **options: Any) -> dict[str, Any]:
    """The job's summary, and under `run`, how the workers fared."""
    from terafit.commands.base import Commands

    with display() as listener:
        act_on_emr_flags(name, arguments, options, listener)
        result = getattr(Commands(listener), name)(*arguments, **options)
    facts = {"workers": result.workers, "recoveries": result.recoveries, "read_locally": result.local_share}
    return {**result.summary, "run": facts}


def describe_run(facts: dict[str, Any]) -> str:
    workers, recoveries, share = facts["workers"], facts["recoveries"], facts["read_locally"]
    return (
        f"on {workers} worker{'s' * (workers != 1)}"
        + (f", {share:.0%} of the bytes read locally" if share is not None else "")
        + (f", after {recoveries} recover{'ies' if recoveries > 1 else 'y'}" if recoveries else "")
    )
