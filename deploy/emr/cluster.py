"""The state, logs and failure causes of a cluster and its steps, as EMR and the run folder report them."""

import gzip
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from terafit.deploy.emr.folder import BOOTSTRAP_FAILURE, OUTPUT, RunFolder
from terafit.deploy.emr.request import FOLDER_PROPERTY, TERAFIT_TAG
from terafit.learner.data.storage import aws
from terafit.learner.errors import ClusterError

LIVE_STATES = ("STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING")
_ENDED_STEP_STATES = ("COMPLETED", "CANCELLED", "FAILED", "INTERRUPTED")
_CAUSE_LINES = 20


@contextmanager
def aws_errors(action: str) -> Iterator[None]:
    """Raises an AWS failure in the block as a `ClusterError` that says "cannot `action`", with the cause."""
    try:
        with aws.as_os_errors():
            yield
    except OSError as error:
        raise ClusterError(f"cannot {action}: {error.strerror or error}") from error


def list_all(operation: Callable[..., Any], key: str, **arguments: Any) -> list[Any]:
    """Returns the items under `key` on every page of an EMR listing. botocore has no paginator for some."""
    page = operation(**arguments)
    next_page = {name: page[name] for name in ("Marker", "NextToken") if page.get(name)}
    return [*page.get(key, ()), *(list_all(operation, key, **arguments | next_page) if next_page else ())]


@dataclass(frozen=True)
class Step:
    """A step that terafit submitted."""

    id: str
    status: dict[str, Any]
    folder: RunFolder

    @property
    def state(self) -> str:
        return str(self.status["State"])


@dataclass(frozen=True)
class Cluster:
    """A cluster as it was when it was described. `fields` is EMR's answer."""

    id: str
    region: str | None
    fields: dict[str, Any]

    @classmethod
    def describe(cls, cluster_id: str, region: str | None) -> "Cluster":
        answer = aws.client("emr", region).describe_cluster(ClusterId=cluster_id)
        return cls(cluster_id, region, answer["Cluster"])

    @property
    def state(self) -> str:
        return str(self.fields["Status"]["State"])

    @property
    def is_ours(self) -> bool:
        return any(tag["Key"] == TERAFIT_TAG for tag in self.fields.get("Tags", ()))

    def steps(self) -> list[Step]:
        """Returns the steps that terafit submitted, newest first."""
        return [
            Step(step["Id"], step["Status"], RunFolder(folder))
            for step in list_all(aws.client("emr", self.region).list_steps, "Steps", ClusterId=self.id)
            if (folder := step["Config"].get("Properties", {}).get(FOLDER_PROPERTY))
        ]

    def has_ended(self, step: Step) -> bool:
        return step.state in _ENDED_STEP_STATES or self.state not in LIVE_STATES

    def cause(self, step: Step) -> str:
        """Returns why a step ended without a result, with the last lines of its log."""
        details = step.status.get("FailureDetails", {})
        reasons = [_reason(step.status), details.get("Reason"), details.get("Message")]
        if self.state not in LIVE_STATES:
            reasons.insert(0, _reason(self.fields["Status"]))
        stated = "; ".join(dict.fromkeys(filter(None, reasons))) or "EMR gives no reason"
        last_lines = ""
        with suppress(OSError):
            last_lines = "".join(f"\n  {line}" for line in self.log(step).splitlines()[-_CAUSE_LINES:])
        return f"the step is {step.state} and cluster {self.id} is {self.state}: {stated}{last_lines}"

    def log(self, step: Step) -> str:
        """Returns the run's own output, or if it never got that far, the logs that EMR has kept."""
        content = step.folder.read(OUTPUT) or step.folder.read(BOOTSTRAP_FAILURE) or self._emr_log(step)
        return content.decode(errors="replace")

    def _emr_log(self, step: Step) -> bytes:
        if not self.fields.get("LogUri"):
            return b""
        # EMR reports the location with Hadoop's old scheme.
        logs = RunFolder(f"{self.fields['LogUri'].rstrip('/')}/{self.id}")
        content = logs.read(f"steps/{step.id}/stderr.gz")
        if not content and "bootstrap" in _reason(self.fields["Status"]).lower():
            # The reason names the instance that failed.
            for node in re.findall(r"\bi-[0-9a-f]+", _reason(self.fields["Status"])):
                content = logs.read(f"node/{node}/bootstrap-actions/1/stderr.gz")
        return gzip.decompress(content)

    def cancel(self, step: Step) -> None:
        aws.client("emr", self.region).cancel_steps(ClusterId=self.id, StepIds=[step.id])

    def terminate(self) -> None:
        aws.client("emr", self.region).terminate_job_flows(JobFlowIds=[self.id])


def live_clusters(region: str | None) -> list[Cluster]:
    """Returns the clusters that terafit started and that are still billed."""
    found = list_all(aws.client("emr", region).list_clusters, "Clusters", ClusterStates=LIVE_STATES)
    clusters = (Cluster.describe(cluster["Id"], region) for cluster in found)
    return [cluster for cluster in clusters if cluster.is_ours]


def _reason(status: dict[str, Any]) -> str:
    return str(status.get("StateChangeReason", {}).get("Message") or "")
