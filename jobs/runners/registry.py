"""The table of runners, with all that other code may know of each. Importing it imports no runner."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from terafit.learner.errors import OptionError


@dataclass(frozen=True)
class RunnerOption:
    """An option that only one runner takes, as a keyword in Python and as a flag on the command line."""

    name: str
    metavar: str | None
    help: str
    type: type = str
    """The type of the flag's value. `bool` makes a switch."""
    multiple: bool = False
    convert: Callable[[Any], Any] | None = None
    """Turns a given flag's value into the keyword's, or raises `ValueError` with the reason."""
    alias: str | None = None
    """The flag, where it is not the name with dashes."""

    @property
    def flag(self) -> str:
        return self.alias or "--" + self.name.replace("_", "-")


@dataclass(frozen=True)
class RunnerSpec:
    """A runner's traits, and its parts as `module:name`, which are imported when they are first needed."""

    name: str
    factory: str | None = None
    """The subclass of `Runner`. A runner has either this or `submit`."""
    is_remote: bool = False
    """Whether workers run on other machines, and so share no local files with the caller."""
    in_process: bool = False
    """Whether the only worker is a thread of the driver."""
    declared_options: str | None = None
    """A sequence of `RunnerOption`, in a module that is quick to import."""
    pack: str | None = None
    """A function `(where, note) -> Where` that adds the archives of code which the workers need."""
    submit: str | None = None
    """A function `(command, paths, options, listener) -> Result` that runs a whole command on a cluster.

    The driver then runs there too, like Spark's in cluster mode, and the caller cannot see the cluster's HDFS.
    """

    @property
    def options(self) -> Sequence[RunnerOption]:
        return pkgutil.resolve_name(self.declared_options) if self.declared_options else ()


RUNNERS = {
    spec.name: spec
    for spec in (
        RunnerSpec("inline", "terafit.jobs.runners.inline:InlineRunner", in_process=True),
        RunnerSpec("local", "terafit.jobs.runners.local:LocalRunner"),
        RunnerSpec(
            "hadoop",
            "terafit.jobs.runners.hadoop.runner:HadoopRunner",
            is_remote=True,
            declared_options="terafit.jobs.runners.hadoop.options:OPTIONS",
            pack="terafit.deploy.packing:pack_environment",
        ),
        RunnerSpec(
            "emr",
            is_remote=True,
            declared_options="terafit.deploy.emr.options:OPTIONS",
            submit="terafit.commands.emr:run_on_emr",
        ),
    )
}


def find_runner(name: str | None, tasks: int = 1) -> RunnerSpec:
    """Returns the runner of this name, or without a name the simplest that can run so many tasks.

    `module:Class` names a subclass of `Runner` that is not in the table, and whose workers are local.
    """
    if name is None:
        name = "inline" if tasks == 1 else "local"
    if name not in RUNNERS and ":" not in name:
        raise OptionError(f"--runner is one of {', '.join(RUNNERS)}, not {name!r}")
    return RUNNERS.get(name) or RunnerSpec(name, name)
