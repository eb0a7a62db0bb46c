"""The settings that say where a job runs and with what resources. This module is quick to import."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from terafit.jobs.runners.registry import RUNNERS, RunnerSpec, find_runner
from terafit.learner.errors import OptionError

MAX_WORKERS = 10_000


@dataclass(frozen=True)
class Where:
    """Where a job runs: its runner, its numbers of workers and threads, and its time limits.

    Parameters
    ----------
    runner : str, optional
        A registered runner's name, or `module:Class`. By default `inline` for one worker and `local` for more.
    workers : int, default 1
        The number of workers in the AllReduce tree.
    threads : int, optional
        The number of threads of each worker. By default, its share of the cores.
    spares : int, default 0
        The number of extra workers, which replace lost workers and run speculative copies of slow reads.
    resume : bool, default False
        Whether to continue from the checkpoint beside the output.
    overwrite : bool, default False
        Whether an output may replace any file, even an input.
    deadline : float, optional
        The seconds after which the whole run fails.
    timeout : float, default 60
        The seconds of silence after which a worker, a link or the driver counts as lost.
    queue, memory, jobconf, python, driver_host : optional
        As the hadoop runner's flags of these names. `memory` is in megabytes, and `jobconf` a list of `name=value`.
    task_bytes : int, default 0
        The memory that the task expects to need on each worker.
    code_archive, python_archive : str, optional
        The archives of terafit and of Python that are shipped to the nodes. The runner's `pack` hook sets them.
    runner_options : mapping
        The values of any options that the runner declares and that are not among the fields above.

    Examples
    --------
    >>> Where(workers=4, spares=1).runner_spec.name
    'local'
    """

    runner: str | None = None
    workers: int = 1
    threads: int | None = None
    spares: int = 0
    resume: bool = False
    overwrite: bool = False
    deadline: float | None = None
    timeout: float = 60.0
    queue: str | None = None
    memory: int | None = None
    jobconf: Sequence[str] = ()
    python: str | None = None
    driver_host: str | None = None
    task_bytes: int = 0
    code_archive: str | None = None
    python_archive: str | None = None
    runner_options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        _require_count("workers", self.workers, 1)
        _require_count("spares", self.spares, 0)
        if self.threads is not None:
            _require_count("threads", self.threads, 1)
        if self.deadline is not None and not 0 < self.deadline < math.inf:
            raise OptionError(f"--deadline is a number of seconds above 0, not {self.deadline}")
        if not 1 <= self.timeout <= 86_400:
            raise OptionError(f"--timeout is a number of seconds from 1 to 86,400, not {self.timeout}")
        if (runner := self.runner_spec).in_process and self.tasks > 1:
            remedy = "use --runner local, or --threads"
            raise OptionError(f"the {runner.name} runner has one worker and no spares: {remedy}")
        if not runner.submit:  # A submitted command's options are checked with the runner that executes it.
            self._refuse_options_of_other_runners()
        if self.memory is not None and (not isinstance(self.memory, int) or self.memory < 1):
            raise OptionError(f"--memory is a whole number of megabytes, not {self.memory!r}")
        for setting in self.jobconf:
            if setting.find("=") < 1:
                raise OptionError(f"--jobconf takes NAME=VALUE, not {setting!r}")

    def _refuse_options_of_other_runners(self) -> None:
        allowed = {option.name for option in self.runner_spec.options}
        given = {name for name, value in vars(self).items() if value} | self.runner_options.keys()
        for runner in RUNNERS.values():
            for option in runner.options:
                if option.name in given - allowed:
                    raise OptionError(f"{option.flag} needs --runner {runner.name}")

    @classmethod
    def option_names(cls) -> list[str]:
        """Returns the names that `from_options` takes: the fields, and the options of every runner."""
        declared = [option.name for runner in RUNNERS.values() for option in runner.options]
        return [field.name for field in fields(cls) if field.name != "runner_options"] + declared

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Where":
        """Builds the settings from flat options, of which those that are not fields go to `runner_options`."""
        known = {field.name: options[field.name] for field in fields(cls) if field.name in options}
        return cls(**known, runner_options={name: options[name] for name in options.keys() - known})

    @property
    def tasks(self) -> int:
        """The number of tasks that the runner starts: the workers and the spares."""
        return self.workers + self.spares

    @property
    def runner_spec(self) -> RunnerSpec:
        return find_runner(self.runner, self.tasks)


def _require_count(name: str, count: int, minimum: int) -> None:
    if not isinstance(count, int) or not minimum <= count <= MAX_WORKERS:
        raise OptionError(f"--{name} is a whole number from {minimum} to {MAX_WORKERS:,}, not {count!r}")
