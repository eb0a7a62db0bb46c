"""One run of a task, from its splits to its published model, under any runner."""

import json
import pkgutil
import secrets
from collections.abc import Sequence
from contextlib import ExitStack

from terafit.allreduce.coordinator import allow_many_connections
from terafit.allreduce.handshake import Gate
from terafit.jobs.listener import Listener, Result
from terafit.jobs.output import Output
from terafit.jobs.runners.base import Launch, Runner
from terafit.jobs.signals import ending_on_signals
from terafit.jobs.startup import import_mrjob
from terafit.jobs.supervisor import Supervisor
from terafit.jobs.task_files import pack_task
from terafit.jobs.ticket import Ticket
from terafit.jobs.where import Where
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import explained, require_writable
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import ClusterError, OptionError
from terafit.learner.task import Json, TaskSpec

__all__ = ["Result", "run"]


def run(
    spec: TaskSpec, splits: Sequence[Split], where: Where, *, output: str | None = None, listener: Listener
) -> Result:
    """Runs the task over the splits, and publishes its model at `output`.

    Ctrl-C raises `KeyboardInterrupt`, and SIGTERM `SystemExit`, once all but the checkpoint is cleared away.
    """
    task = pack_task(spec)
    destination = None if output is None else Output(output, spec, splits)
    if destination:
        if not where.overwrite:
            destination.require_no_input(splits)
        require_writable(destination.uri)
        if where.resume:
            listener.note(destination.resume())
    elif where.resume:
        raise OptionError("--resume needs an output: the checkpoint lies beside it")
    runner = _runner(where)
    try:
        with ending_on_signals():
            result = _supervise(task, splits, runner, destination, listener)
    except BaseException:
        if destination and destination.has_checkpoint:
            listener.note(f"the checkpoint {destination.checkpoint_uri} is kept: --resume goes on from it")
        raise
    if destination:
        destination.remove_checkpoint()
    return result


def _runner(where: Where) -> Runner:
    spec = where.runner_spec
    if spec.factory is None:
        raise OptionError(
            f"this cannot run with --runner {spec.name}: start it on the cluster with --runner hadoop"
        )
    import_mrjob()
    try:
        kind = pkgutil.resolve_name(spec.factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise OptionError(f"cannot import the runner {spec.name}: {error}") from error
    runner: Runner = kind(where)
    return runner


def _supervise(
    task: Json, splits: Sequence[Split], runner: Runner, output: Output | None, listener: Listener
) -> Result:
    allow_many_connections()
    supervisor = Supervisor(task, splits, runner, output, listener)
    secret = secrets.token_hex(32)
    environment = _storage_environment(task, splits) if runner.is_remote else {}
    result = None
    with run_folder() as folder, ExitStack() as ending:
        try:
            gate = Gate((runner.host, 0), secret, supervisor.admit)
        except OSError as error:
            raise ClusterError(f"cannot listen for workers on {runner.host}: {error}") from error
        ending.callback(supervisor.hang_up)
        ending.callback(lambda: _stop(runner, supervisor, succeeded=result is not None))
        ending.callback(gate.close)
        with explained("write", str(folder)):
            Ticket(*gate.address, secret, runner.where.timeout, environment).write(folder / "ticket.json")
        runner.start(Launch(folder, folder / "ticket.json", supervisor))
        result = supervisor.run()
    return result


def _stop(runner: Runner, supervisor: Supervisor, *, succeeded: bool) -> None:
    """A cluster's failed job is killed first: with its tasks gone quietly, it might be recorded as a success."""
    if succeeded or not runner.is_remote:
        supervisor.dismiss()
        runner.stop(succeeded)
        return
    try:
        runner.stop(succeeded)
    finally:
        supervisor.dismiss()


def _storage_environment(task: Json, splits: Sequence[Split]) -> dict[str, str]:
    if not any(split.file.uri.startswith("s3://") for split in splits) and '"s3://' not in json.dumps(task):
        return {}
    from terafit.learner.data.storage.aws import worker_environment

    with explained("reach", "S3"):
        return worker_environment()
