"""Runs a command on EMR. It is checked on this machine first, and then run on the cluster with the hadoop runner."""

import json
import os
from importlib.util import find_spec
from typing import Any, NoReturn

from terafit.commands.dispatch import Commands
from terafit.commands.inputs import path_list
from terafit.commands.options import Options
from terafit.commands.planning import Job
from terafit.commands.tuning import TuningRequest
from terafit.deploy.emr import submit
from terafit.deploy.emr.checks import check_reachable
from terafit.deploy.emr.folder import Call
from terafit.deploy.emr.options import EmrOptions
from terafit.jobs.listener import Listener, Result, WorkerReport
from terafit.learner.data.lakes.detection import CATALOG_SCHEME
from terafit.learner.data.storage import absolute, is_local
from terafit.learner.data.storage.base import TableFile
from terafit.learner.errors import OptionError
from terafit.outputs.guard import RETURNED, check_fit_outputs, setting_files
from terafit.report.facts import write_report


def run_on_emr(command: str, paths: dict[str, Any], given: dict[str, Any], listener: Listener) -> Result:
    """Submits the command and waits for it. `paths` has its `data`, `model` and `output`, and `given` its options."""
    returned = submit.run(prepare_submission(command, paths, given, listener), listener.note)
    result = Result(**returned | {"reports": tuple(WorkerReport(**each) for each in returned["reports"])})
    if page := _local_report(given):
        return write_report(page, result, lambda: result.summary.get("report"), listener.note)
    return result


def _local_report(given: dict[str, Any]) -> str | None:
    """Returns the path of `--report` if it is local, or else None. A local report is drawn here, not on the cluster."""
    page = os.fspath(given.get("report") or "")
    return page if page and is_local(absolute(page)) else None


def prepare_submission(
    command: str, paths: dict[str, Any], given: dict[str, Any], listener: Listener
) -> submit.Submission:
    """Makes every check that is possible without a cluster, and returns the request. Nothing is billed yet."""
    cluster = EmrOptions(**Options(given).take_fields(EmrOptions))
    options = Options(given).take_all(name for name in given if not hasattr(cluster, name))
    options["runner"] = "hadoop"
    if command == "predict" and not paths["output"]:
        raise OptionError("on EMR, predictions go to a folder: give -o s3://...")
    data = path_list(paths["data"])
    named = [paths.get("output"), paths.get("model"), *map(given.get, ("init", "prior", "baseline"))]
    if page := _local_report(given):
        check_fit_outputs((), None, {"report": page, "overwrite": given.get("overwrite")})
        options["report"] = RETURNED
    else:
        named.append(given.get("report"))
    named += [path for path in setting_files(given) if isinstance(path, str | os.PathLike)]
    named += path_list(given["validation"]) if given.get("validation") else []
    files = [os.fspath(path) for path in named if path]
    check_reachable([*data, *files], cluster)
    try:  # The options go through JSON first, so that the checks see exactly what the cluster will.
        options = json.loads(json.dumps(options | paths | {"data": data}, default=os.fspath))
    except TypeError as error:
        raise OptionError(f"on EMR, options must be plain numbers, text and lists: {error}") from None
    input_bytes, has_tables = None, bool(find_spec("deltalake"))  # Unlisted input may be a lake table.
    if all(absolute(uri).startswith(("s3://", CATALOG_SCHEME)) for uri in (*data, *files)):
        try:
            getattr(_DryRun(listener), command)(**options)
        except _Planned as planned:
            input_bytes = sum(split.size for split in planned.job.splits)
            has_tables = any(
                isinstance(file, TableFile) for split in planned.job.splits for file in split.files
            )
    else:  # The cluster's HDFS cannot be seen from here, so only the options are checked.
        Options(options).where()
        if command == "train":
            Options(options).settings(Options(options).family().name)
        elif command == "tune":
            TuningRequest.read(options)
    call = Call("terafit.cli.emr:on_cluster", [command], options)
    return submit.prepare(call, command, data, files, cluster, input_bytes, "lakes" * has_tables)


class _Planned(Exception):
    """Ends a dry run, and carries the job that would have started."""

    def __init__(self, job: Job) -> None:
        self.job = job


class _DryRun(Commands):
    """Makes every check of a command, and stops where its job would start."""

    def _run(self, job: Job, output: str | None = None) -> NoReturn:
        raise _Planned(job)
