"""Submits a call to EMR, and follows it to its end."""

import json
import math
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from terafit.deploy.emr import checks
from terafit.deploy.emr.cluster import Cluster, aws_errors
from terafit.deploy.emr.folder import CALL, OUTPUT, Call, RunFolder, StepResult
from terafit.deploy.emr.options import EmrOptions
from terafit.deploy.emr.request import SETUP_MINUTES, Installer, build_request
from terafit.learner.data.source import Note
from terafit.learner.data.storage import absolute, aws, find_files
from terafit.learner.errors import ClusterError, OptionError

MAX_POLL_SECONDS = 15
"""The longest time between polls, which slow down as a run goes on because EMR throttles frequent requests."""
STEP_END_SECONDS = 90
"""How long EMR gets, once the result is in, to notice that the step has ended."""


@dataclass(frozen=True)
class Submission:
    """A run that has passed its checks. Nothing has been written or started yet."""

    call: Call
    options: EmrOptions
    folder: RunFolder
    installer: Installer
    request: dict[str, Any]


def prepare(
    call: Call,
    title: str,
    data: Sequence[str],
    files: Sequence[str],
    options: EmrOptions,
    input_bytes: int | None = None,
    extra: str = "",
) -> Submission:
    """Checks a run and builds its request.

    `data` is what the workers read, and `files` all else that is read or written, the output first. `input_bytes` sizes
    the disks, and is by default the size of `data`. `extra` names a pip extra of terafit for the nodes to install.
    """
    checks.check_reachable([*data, *files], options)
    data, files = list(map(absolute, data)), list(map(absolute, files))
    folder = _new_folder(files, options)
    if input_bytes is None:
        input_bytes = sum(file.size for file in find_files(uri for uri in data if uri.startswith("s3://")))
    if options.wheelhouse and not any(file.uri.endswith(".whl") for file in find_files([options.wheelhouse])):
        raise OptionError(f"--wheelhouse {options.wheelhouse} holds no wheels")
    with aws_errors("reach EMR"):
        options = replace(options, region=aws.client("emr", options.region).meta.region_name)
    installer = Installer.of_this_install(options, extra)
    defaults: dict[str, Any] = {}
    if options.cluster_id:
        checks.check_running_cluster(options.cluster_id, options.region)
    else:
        cores = checks.check_new_cluster(options)
        workers = call.options.get("workers", options.instance_count)
        threads = max(1, cores // math.ceil(workers / options.instance_count))
        defaults = {"python": installer.python(options), "workers": workers, "threads": threads}
    name = f"terafit {title} {folder.uri.rpartition('/')[2]}"
    request = build_request(name, folder, installer, options, input_bytes)
    return Submission(replace(call, options=defaults | call.options), options, folder, installer, request)


def _new_folder(files: Sequence[str], options: EmrOptions) -> RunFolder:
    # The underscore hides the folder from anyone who reads its parent as input.
    beside = (f"{uri.rstrip('/').rpartition('/')[0]}/_terafit" for uri in files if uri.startswith("s3://"))
    staging = options.staging or next(beside, None)
    if not staging or staging == "s3://_terafit":
        raise OptionError("give --staging an s3:// folder, where the run can keep its settings and its log")
    started = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return RunFolder(f"{staging.rstrip('/')}/{started}-{secrets.token_hex(3)}")


def run(submission: Submission, note: Note) -> Any:
    """Starts the run, and returns what the call returned on the cluster or raises its error."""
    options = submission.options
    submission.installer.stage(submission.folder)
    submission.folder.write(CALL, json.dumps(asdict(submission.call)).encode())
    monitor = _Monitor(_start(submission, note), submission.folder, options, note)
    try:
        note(f"the run is on cluster {monitor.cluster_id}, and its files are in {submission.folder.uri}")
        result = monitor.wait()
    except KeyboardInterrupt:  # After any other error the run goes on, and the message says so.
        monitor.end()
        raise
    monitor.end()
    return result.unwrap()


def _start(submission: Submission, note: Note) -> str:
    """Sends the request, and returns the cluster's id."""
    options = submission.options
    # These requests carry no token against repeats: a retry after a lost answer would start a second run.
    emr = aws.client("emr", options.region, attempts=1)
    warning = "the run may have started all the same: look at `terafit emr status` before trying again"
    with aws_errors("start the run"):
        try:
            with aws.as_os_errors():
                if not options.cluster_id:
                    return str(emr.run_job_flow(**submission.request)["JobFlowId"])
                emr.add_job_flow_steps(**submission.request)
                return options.cluster_id
        except BlockingIOError as error:
            raise OSError(f"{error.strerror}; {warning}") from error
        except KeyboardInterrupt:
            note(warning)
            raise


class _Monitor:
    """Polls a run's cluster and folder, and shows the user its state and output."""

    def __init__(self, cluster_id: str, folder: RunFolder, options: EmrOptions, note: Note) -> None:
        self.cluster_id, self._folder, self._options, self._note = cluster_id, folder, options, note
        self._status_command = f"terafit emr status {cluster_id} --region {options.region}"
        self._started = time.monotonic()
        self._last_status = ""
        self._bytes_shown = 0
        self._result_time: float | None = None

    def wait(self) -> StepResult:
        """Polls until the run has a result, and returns it. If AWS is out of reach it retries, as the run goes on."""
        # A node's own clock starts only when it is up, and getting the instances can take as long again.
        limit = self._options.deadline + 2 * SETUP_MINUTES * 60
        while True:
            elapsed = time.monotonic() - self._started
            try:
                with aws.as_os_errors():
                    if result := self._poll():
                        return result
            except BlockingIOError as error:
                self._note_change(f"still trying to reach AWS: {error.strerror}")
            except OSError as error:
                advice = f"It goes on: see `{self._status_command}`"
                raise ClusterError(f"cannot follow the run: {error.strerror}. {advice}") from error
            if elapsed > limit:
                return StepResult.failed(f"the run has no result {elapsed / 3600:.1f} hours after its start")
            time.sleep(min(0.5 + elapsed / 20, MAX_POLL_SECONDS))

    def _poll(self) -> StepResult | None:
        # The states are read first: a step that had ended by then has written all that it ever will.
        cluster = Cluster.describe(self.cluster_id, self._options.region)
        step = next((step for step in cluster.steps() if step.folder == self._folder), None)
        if step is None:
            return None
        result = self._folder.result()
        self._show_output(to_the_end=bool(result))
        self._note_change(f"the cluster is {cluster.state} and the step is {step.state}")
        if cluster.has_ended(step):
            # The cluster is described again, since its own end may be what ended the step.
            return result or StepResult.failed(Cluster.describe(cluster.id, cluster.region).cause(step))
        if result:
            self._result_time = self._result_time or time.monotonic()
            if time.monotonic() - self._result_time > STEP_END_SECONDS:
                return result
        return None

    def _show_output(self, to_the_end: bool) -> None:
        new = self._folder.read(OUTPUT)[self._bytes_shown :]
        whole_lines = new if to_the_end else new[: new.rfind(b"\n") + 1]
        self._bytes_shown += len(whole_lines)
        for line in whole_lines.decode(errors="replace").splitlines():
            self._note(line)

    def _note_change(self, status: str) -> None:
        if status != self._last_status:
            self._note(status)
        self._last_status = status

    def end(self) -> None:
        """Terminates a cluster that the run started. On any other cluster it cancels only the run's own step."""
        try:
            with aws_errors("end the run"):
                cluster = Cluster.describe(self.cluster_id, self._options.region)
                if not self._options.cluster_id:
                    cluster.terminate()
                    self._note(f"cluster {self.cluster_id} is shutting down")
                    return
                for step in cluster.steps():
                    if step.folder == self._folder and not cluster.has_ended(step):
                        cluster.cancel(step)
                        self._note(f"step {step.id} is being cancelled; the cluster stays up")
        except ClusterError as error:
            self._note(f"{error}. It ends by itself at its deadline: see `{self._status_command}`")
