"""What EMR and the run folder say about a cluster and its steps."""

import gzip
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from terafit.deploy.emr.folder import BOOTSTRAP_FAILURE, OUTPUT, RunFolder
from terafit.deploy.emr.request import FOLDER_PROPERTY, OWN_TAG
from terafit.learner.data.storage import aws
from terafit.learner.errors import ClusterError

LIVE_STATES = ("STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING")
_ENDED_STEP_STATES = ("COMPLETED", "CANCELLED", "FAILED", "INTERRUPTED")
_CAUSE_LINES = 20


@contextmanager
def asking(action: str) -> Iterator[None]:
    try:
        with aws.as_os_errors():
            yield
    except OSError as error:
        raise ClusterError(f"cannot {action}: {error.strerror or error}") from error


def listed(operation: Callable[..., Any], key: str, **arguments: Any) -> list[Any]:
    """Every page of an EMR listing. botocore has no paginator for some."""
    page = operation(**arguments)
    onward = {name: page[name] for name in ("Marker", "NextToken") if page.get(name)}
    return [*page.get(key, ()), *(listed(operation, key, **arguments | onward) if onward else ())]


@dataclass(frozen=True)
class Step:
    id: str
    status: dict[str, Any]
    folder: RunFolder

    @property
    def state(self) -> str:
        return str(self.status["State"])


@dataclass(frozen=True)
class Cluster:
    """A cluster as it was when described."""

    id: str
    region: str | None
    fields: dict[str, Any]

    @classmethod
    def describe(cls, cluster_id: str, region: str | None) -> "Cluster":
        return cls(
            cluster_id, region, aws.client("emr", region).describe_cluster(ClusterId=cluster_id)["Cluster"]
        )

    @property
    def state(self) -> str:
        return str(self.fields["Status"]["State"])

    @property
    def is_ours(self) -> bool:
        return any(tag["Key"] == OWN_TAG for tag in self.fields.get("Tags", ()))

    def steps(self) -> list[Step]:
        """Those that terafit submitted, newest first."""
        return [
            Step(step["Id"], step["Status"], RunFolder(folder))
            for step in listed(aws.client("emr", self.region).list_steps, "Steps", ClusterId=self.id)
            if (folder := step["Config"].get("Properties", {}).get(FOLDER_PROPERTY))
        ]

    def has_ended(self, step: Step) -> bool:
        return step.state in _ENDED_STEP_STATES or self.state not in LIVE_STATES

    def cause(self, step: Step) -> str:
        """Why a step ended without a result."""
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
        """The run's own output, or if it never got that far, what EMR has kept."""
        content = step.folder.read(OUTPUT) or step.folder.read(BOOTSTRAP_FAILURE) or self._emr_log(step)
        return content.decode(errors="replace")

    def _emr_log(self, step: Step) -> bytes:
        if not self.fields.get("LogUri"):
            return b""
        # EMR reports the location with Hadoop's old scheme.
        logs = RunFolder(re.sub("^s3[na]:", "s3:", self.fields["LogUri"]).rstrip("/") + f"/{self.id}")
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
    """Those that terafit started and that are still billed."""
    found = listed(aws.client("emr", region).list_clusters, "Clusters", ClusterStates=LIVE_STATES)
    clusters = (Cluster.describe(cluster["Id"], region) for cluster in found)
    return [cluster for cluster in clusters if cluster.is_ours]


def _reason(status: dict[str, Any]) -> str:
    return str(status.get("StateChangeReason", {}).get("Message") or "")
