"""Where a run takes place, and on how much. Imports nothing heavy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from terafit.learner.errors import OptionError

RUNNERS = ("inline", "local", "hadoop", "emr")
MOST_WORKERS = 10_000


@dataclass(frozen=True)
class Where:
    runner: str | None = None
    """One of `RUNNERS`, or `module:Class` for one's own. By default, the simplest that has room."""
    workers: int = 1
    threads: int | None = None
    """Of each worker. By default, its share of the cores."""
    spares: int = 0
    resume: bool = False
    overwrite: bool = False
    """Whether an output may replace any file, even an input."""
    deadline: float | None = None
    """The seconds after which the whole run is given up."""
    timeout: float = 60.0
    """The seconds of silence after which a worker, a link or the driver counts as lost."""
    queue: str | None = None
    """This field and those below are the hadoop runner's."""
    memory: int | None = None
    """The megabytes of each container. By default, enough for `task_bytes`."""
    jobconf: Sequence[str] = ()
    """Hadoop settings, each as `name=value`."""
    python: str | None = None
    """A Python that the nodes have, with terafit's dependencies."""
    driver_host: str | None = None
    task_bytes: int = 0
    """What the task expects to need on each worker. The caller sets this and the two below, not the user."""
    code_archive: str | None = None
    python_archive: str | None = None

    def __post_init__(self) -> None:
        if self.runner is not None and self.runner not in RUNNERS and ":" not in self.runner:
            raise OptionError(f"--runner is one of {', '.join(RUNNERS)}, not {self.runner!r}")
        _require_count("workers", self.workers, 1)
        _require_count("spares", self.spares, 0)
        if self.threads is not None:
            _require_count("threads", self.threads, 1)
        if self.deadline is not None and not 0 < self.deadline < math.inf:
            raise OptionError(f"--deadline is a number of seconds above 0, not {self.deadline}")
        if not 1 <= self.timeout <= 86_400:
            raise OptionError(f"--timeout is a number of seconds from 1 to 86,400, not {self.timeout}")
        if self.runner == "inline" and self.tasks > 1:
            raise OptionError(
                "the inline runner has one worker and no spares: use --runner local, or --threads"
            )
        self._check_hadoop_options()

    def _check_hadoop_options(self) -> None:
        for name in ("queue", "memory", "jobconf", "python", "driver_host"):
            if getattr(self, name) and self.runner_name in ("inline", "local"):
                raise OptionError(f"--{name.replace('_', '-')} needs --runner hadoop")
        if self.memory is not None and (not isinstance(self.memory, int) or self.memory < 1):
            raise OptionError(f"--memory is a whole number of megabytes, not {self.memory!r}")
        for setting in self.jobconf:
            if setting.find("=") < 1:
                raise OptionError(f"--jobconf takes NAME=VALUE, not {setting!r}")

    @property
    def tasks(self) -> int:
        return self.workers + self.spares

    @property
    def runner_name(self) -> str:
        return self.runner or ("inline" if self.tasks == 1 else "local")


def _require_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, int) or not least <= count <= MOST_WORKERS:
        raise OptionError(f"--{name} is a whole number from {least} to {MOST_WORKERS:,}, not {count!r}")
