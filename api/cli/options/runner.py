"""The flags that say where a job runs: those of all runners, and those that each runner declares."""

from typing import Any

import click

from terafit.cli.options.common import single, switch
from terafit.cli.options.decorators import Decorator, group, together
from terafit.jobs.runners.registry import RUNNERS, RunnerOption


def _declared_flag(option: RunnerOption) -> Decorator:
    def convert(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        try:
            return option.convert(value) if option.convert and value not in (None, ()) else value
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    if option.type is bool:
        return switch(option.flag, option.name, help=option.help)
    parsing: dict[str, Any] = {"type": option.type, "multiple": option.multiple, "callback": convert}
    return click.option(option.flag, option.name, metavar=option.metavar, help=option.help, **parsing)


runner_flags = together(
    group(
        "Running",
        single("--runner", "|".join(RUNNERS), "Where workers run. Default: inline for one, local for more."),
        single("--workers", None, "The number of workers. Default: 1.", int),
        single("--threads", None, "The threads of each worker. Default: its share of the cores.", int),
        single("--spares", None, "Start extra workers, to replace lost ones and to race slow ones.", int),
        single("--deadline", "SECONDS", "Fail if the run takes longer than this.", float),
        single("--timeout", "SECONDS", "A worker that is silent for this long is lost. Default: 60.", float),
    ),
    *(group(f"With --runner {name}", *map(_declared_flag, spec.options)) for name, spec in RUNNERS.items()),
)
resume_flag = group("Running", switch("--resume", help="Continue from an interrupted run's checkpoint."))
