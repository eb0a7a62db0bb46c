"""The driver, which runs a task under any runner, from its splits to its published model."""

import json
import pkgutil
import re
import secrets
from collections.abc import Sequence
from contextlib import ExitStack

from terafit.allreduce.coordinator import allow_many_connections
from terafit.allreduce.handshake import AuthenticatingServer
from terafit.jobs.listener import Listener, Result
from terafit.jobs.output import Output
from terafit.jobs.protocol import JobToken
from terafit.jobs.runners.base import Runner
from terafit.jobs.signals import ending_on_signals
from terafit.jobs.startup import import_mrjob
from terafit.jobs.supervisor import Supervisor
from terafit.jobs.task_files import pack_task
from terafit.jobs.where import Where
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import explained, require_writable, storage_of
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import ClusterError, OptionError, TerafitError
from terafit.learner.task import Json, TaskSpec


def run(
    spec: TaskSpec, splits: Sequence[Split], where: Where, *, output: str | None = None, listener: Listener
) -> Result:
    """Runs the task over the splits, and publishes its model, if it makes one, at the path or URI `output`.

    Ctrl-C raises `KeyboardInterrupt`, and SIGTERM `SystemExit`, after removing all but the checkpoint.
    """
    task = pack_task(spec)
    destination = None if output is None else Output(output, spec, splits)
    if destination:
        if not where.overwrite:
            destination.require_not_an_input(splits)
        require_writable(destination.uri)
        if where.resume:
            listener.note(destination.resume())
    elif where.resume:
        raise OptionError("--resume needs an output: the checkpoint lies beside it")
    runner = _create_runner(where)
    try:
        with ending_on_signals():
            environment = _worker_environment(task, splits) if runner.is_remote else {}
            result = _supervise(Supervisor(task, splits, runner, destination, listener), runner, environment)
    except BaseException:
        if destination and destination.has_checkpoint:
            listener.note(f"the checkpoint {destination.checkpoint_uri} is kept: --resume goes on from it")
        raise
    if destination:
        destination.remove_checkpoint()
    return result


def _create_runner(where: Where) -> Runner:
    name, factory = where.runner_spec.name, where.runner_spec.factory
    if factory is None:
        raise OptionError(f"this cannot use --runner {name}: start it on the cluster with --runner hadoop")
    import_mrjob()
    try:
        runner_class: type[Runner] = pkgutil.resolve_name(factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise OptionError(f"cannot import the runner {name}: {error}") from error
    return runner_class(where)


def _supervise(supervisor: Supervisor, runner: Runner, environment: dict[str, str]) -> Result:
    allow_many_connections()
    secret, result = secrets.token_hex(32), None
    with run_folder() as folder, ExitStack() as cleanup:
        try:
            server = AuthenticatingServer((runner.host, 0), secret, supervisor.accept)
        except OSError as error:
            raise ClusterError(f"cannot listen for workers on {runner.host}: {error}") from error
        cleanup.callback(supervisor.close)
        cleanup.callback(lambda: _stop(runner, supervisor, succeeded=result is not None))
        cleanup.callback(server.close)
        with explained("write", str(folder)):
            JobToken(*server.address, secret, runner.where.timeout, environment).write(folder / "token.json")
        runner.start(folder / "token.json", supervisor)
        result = supervisor.run()
    return result


def _stop(runner: Runner, supervisor: Supervisor, *, succeeded: bool) -> None:
    """Ends the job. A failed one on a cluster is killed first, or its workers' clean exits would count as success."""
    with ExitStack() as afterwards:
        if succeeded or not runner.is_remote:
            supervisor.stop_workers()
        else:
            afterwards.callback(supervisor.stop_workers)
        runner.stop(succeeded)


def _worker_environment(task: Json, splits: Sequence[Split]) -> dict[str, str]:
    """Returns the variables that remote workers need to reach the storages that the input and the task name."""
    root = r'[a-z][a-z0-9]*://[^/"]*'
    environment: dict[str, str] = {}
    inputs = {found[0] for split in splits for file in split.files if (found := re.match(root, file.uri))}
    for uri in sorted(inputs.union(re.findall(f'"({root})', json.dumps(task)))):
        try:
            with explained("reach", uri):
                environment |= storage_of(uri).worker_environment(uri)
        except TerafitError:
            if uri in inputs:  # A task's text that only looks like a file's name must not stop the job.
                raise
    return environment
