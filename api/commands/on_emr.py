"""`runner="emr"`: a command is rehearsed here, then made on a cluster with the hadoop runner."""

import json
import os
from dataclasses import fields
from typing import Any, NoReturn

from terafit.commands.base import Commands
from terafit.commands.options import Options, setting_files
from terafit.commands.planning import Job, place_names
from terafit.commands.tuning import Request
from terafit.deploy.emr import submit
from terafit.deploy.emr.checks import check_reachable
from terafit.deploy.emr.folder import Call
from terafit.deploy.emr.options import EmrOptions
from terafit.jobs.listener import Listener, Result, WorkerReport
from terafit.learner.data.storage import absolute, is_local
from terafit.learner.errors import OptionError
from terafit.outputs.guard import RETURNED, check_fit_outputs
from terafit.report import deliver


def run_on_emr(command: str, places: dict[str, Any], given: dict[str, Any], listener: Listener) -> Result:
    result = submit.run(prepare(command, places, given, listener), listener.note)
    done = Result(**result | {"reports": tuple(WorkerReport(**report) for report in result["reports"])})
    if page := _local_report(given):
        return deliver(done, page, lambda: done.summary.get("report"), listener.note)
    return done


def _local_report(given: dict[str, Any]) -> str | None:
    """Such a report is drawn here, from what the cluster returns."""
    page = os.fspath(given.get("report") or "")
    return page if page and is_local(absolute(page)) else None


def prepare(
    command: str, places: dict[str, Any], given: dict[str, Any], listener: Listener
) -> submit.Submission:
    """`places` holds the command's `data`, `model` and `output`, as far as it has them."""
    cluster = EmrOptions(**Options(given).take_all(field.name for field in fields(EmrOptions)))
    options = {
        name: value
        for name, value in given.items()
        if value is not None and value != () and not hasattr(cluster, name)
    } | {"runner": "hadoop"}
    if command == "predict" and not places["output"]:
        raise OptionError("on EMR, predictions go to a folder: give -o s3://...")
    data = place_names(places["data"])
    named = [places.get("output"), places.get("model"), *map(given.get, ("init", "prior", "baseline"))]
    if page := _local_report(given):
        check_fit_outputs((), None, {"report": page, "overwrite": given.get("overwrite")})
        options["report"] = RETURNED
    else:
        named.append(given.get("report"))
    named += setting_files(given)
    named += place_names(given["validation"]) if given.get("validation") else []
    files = [os.fspath(place) for place in named if place]
    check_reachable([*data, *files], cluster)
    try:
        # Through JSON first, so that the rehearsal gets exactly what the cluster will.
        options = json.loads(json.dumps(options | places | {"data": data}, default=os.fspath))
    except TypeError as error:
        raise OptionError(f"on EMR, options must be plain numbers, text and lists: {error}") from None
    input_bytes = None
    if all(uri.startswith("s3://") for uri in (*data, *files)):
        try:
            getattr(_Rehearsal(listener), command)(**options)
        except _Ready as ready:
            input_bytes = sum(split.size for split in ready.job.splits)
    else:  # The cluster's HDFS cannot be seen from here.
        Options(options).where()
        if command == "train":
            Options(options).settings(Options(options).family())
        elif command == "tune":
            Request.read(options)
    return submit.prepare(
        Call("terafit.cli.emr:on_cluster", [command], options), command, data, files, cluster, input_bytes
    )


class _Ready(Exception):
    def __init__(self, job: Job) -> None:
        self.job = job


class _Rehearsal(Commands):
    """Makes every check of a command, and stops where its job would start."""

    def _run(self, job: Job, output: str | None = None) -> NoReturn:
        raise _Ready(job)
