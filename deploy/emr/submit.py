"""Submitting a call to EMR, and following it to its end."""

import json
import math
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from terafit.deploy.emr import checks
from terafit.deploy.emr.cluster import Cluster, asking
from terafit.deploy.emr.folder import CALL, OUTPUT, Call, Result, RunFolder
from terafit.deploy.emr.options import EmrOptions
from terafit.deploy.emr.request import SETUP_MINUTES, Installer, build_request
from terafit.learner.data.storage import aws, find_files
from terafit.learner.errors import ClusterError, OptionError

LONGEST_POLL_SECONDS = 15
"""EMR throttles an account that asks often."""
SETTLE_SECONDS = 90
"""How long EMR gets, once the result is in, to notice that the step has ended."""

Say = Callable[[str], None]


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
) -> Submission:
    """`data` is what the workers read; `files` is all else that is read or written, the output first.

    `input_bytes` sizes the disks. By default it is all of `data`.
    """
    checks.check_reachable([*data, *files], options)
    folder = _new_folder(files, options)
    if input_bytes is None:
        input_bytes = sum(file.size for file in find_files(uri for uri in data if uri.startswith("s3://")))
    checks.check_wheelhouse(options)
    options = replace(options, region=checks.region_of(options))
    installer = Installer.of_this_install(options)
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


def run(submission: Submission, say: Say) -> Any:
    """Returns what the call returned on the cluster, or raises its error."""
    options = submission.options
    submission.installer.stage(submission.folder)
    submission.folder.write(CALL, json.dumps(asdict(submission.call)).encode())
    follower = _Follower(_start(submission, say), submission.folder, options, say)
    try:
        say(f"the run is on cluster {follower.cluster_id}, and its files are in {submission.folder.uri}")
        result = follower.wait()
    except KeyboardInterrupt:
        follower.end()
        raise
    follower.end()
    return result.unwrap()


def _start(submission: Submission, say: Say) -> str:
    options = submission.options
    # These requests carry no token against repeats: a retry after a lost answer would start a second run.
    emr = aws.client("emr", options.region, attempts=1)
    doubt = "the run may have started all the same: look at `terafit emr status` before trying again"
    with asking("start the run"):
        try:
            with aws.as_os_errors():
                if not options.cluster_id:
                    return str(emr.run_job_flow(**submission.request)["JobFlowId"])
                emr.add_job_flow_steps(**submission.request)
                return options.cluster_id
        except BlockingIOError as error:
            raise OSError(f"{error.strerror}; {doubt}") from error
        except KeyboardInterrupt:
            say(doubt)
            raise


class _Follower:
    def __init__(self, cluster_id: str, folder: RunFolder, options: EmrOptions, say: Say) -> None:
        self.cluster_id = cluster_id
        self._folder = folder
        self._options = options
        self._say = say
        self._status_command = f"terafit emr status {cluster_id} --region {options.region}"
        self._started = time.monotonic()
        self._last_news = ""
        self._bytes_shown = 0
        self._result_time: float | None = None

    def wait(self) -> Result:
        """Outlasts a lost connection, since the run goes on without this machine."""
        # A node's own clock starts only when it is up, and getting the instances can take as long again.
        limit = self._options.deadline + 2 * SETUP_MINUTES * 60
        while True:
            elapsed = time.monotonic() - self._started
            try:
                with aws.as_os_errors():
                    if result := self._poll():
                        return result
            except BlockingIOError as error:
                self._tell(f"still trying to reach AWS: {error.strerror}")
            except OSError as error:
                raise ClusterError(
                    f"cannot follow the run: {error.strerror}. It goes on: see `{self._status_command}`"
                ) from error
            if elapsed > limit:
                return Result.of(
                    ClusterError(f"the run has no result {elapsed / 3600:.1f} hours after its start")
                )
            time.sleep(min(0.5 + elapsed / 20, LONGEST_POLL_SECONDS))

    def _poll(self) -> Result | None:
        # The states are read first: a step that had ended by then has written all that it ever will.
        cluster = Cluster.describe(self.cluster_id, self._options.region)
        step = next((step for step in cluster.steps() if step.folder == self._folder), None)
        if step is None:
            return None
        result = self._folder.result()
        self._show_output(to_the_end=bool(result))
        self._tell(f"the cluster is {cluster.state} and the step is {step.state}")
        if cluster.has_ended(step):
            # The cluster is described again, since its own end may be what ended the step.
            return result or Result.of(ClusterError(Cluster.describe(cluster.id, cluster.region).cause(step)))
        if result:
            self._result_time = self._result_time or time.monotonic()
            if time.monotonic() - self._result_time > SETTLE_SECONDS:
                return result
        return None

    def _show_output(self, to_the_end: bool) -> None:
        new = self._folder.read(OUTPUT)[self._bytes_shown :]
        whole_lines = new if to_the_end else new[: new.rfind(b"\n") + 1]
        self._bytes_shown += len(whole_lines)
        for line in whole_lines.decode(errors="replace").splitlines():
            self._say(line)

    def _tell(self, news: str) -> None:
        if news != self._last_news:
            self._say(news)
        self._last_news = news

    def end(self) -> None:
        """Ends a cluster that the run started; on anyone else's, only the run's own step."""
        try:
            with asking("end the run"):
                cluster = Cluster.describe(self.cluster_id, self._options.region)
                if not self._options.cluster_id:
                    cluster.terminate()
                    self._say(f"cluster {self.cluster_id} is shutting down")
                    return
                for step in cluster.steps():
                    if step.folder == self._folder and not cluster.has_ended(step):
                        cluster.cancel(step)
                        self._say(f"step {step.id} is being cancelled; the cluster stays up")
        except ClusterError as error:
            self._say(f"{error}. It ends by itself at its deadline: see `{self._status_command}`")
