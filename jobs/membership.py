"""The driver's records of each registered worker and of the current AllReduce tree."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from terafit.allreduce.channel import Channel
from terafit.allreduce.handshake import Address
from terafit.allreduce.wire import Message
from terafit.jobs.failure_detector import StragglerDetector
from terafit.jobs.listener import Result, WorkerReport
from terafit.jobs.scheduler import WorkerState
from terafit.learner.errors import ClusterError


@dataclass(eq=False, kw_only=True)
class WorkerHandle(WorkerState):
    """A registered worker: the scheduler's state of it, and the connection to it."""

    name: str
    attempt_id: str
    address: Address
    channel: Channel
    ready: bool = False
    """Whether it has built the task, and has left the last tree."""
    last_round: list[int] | None = None
    """The tree generation and round number of the state that it held when it became ready."""

    @property
    def is_idle(self) -> bool:
        return self.ready and not self.reading

    def send(self, kind: str, **fields: Any) -> None:
        self.channel.send({"kind": kind, **fields})


class AllreduceTree:
    """One generation of the AllReduce tree. Rank 0 is the worker with the latest state, which it broadcasts."""

    def __init__(self, generation: int, members: list[WorkerHandle], workers: Iterable[WorkerHandle]) -> None:
        members = sorted(members, key=lambda worker: worker.task)
        with_state = [worker for worker in [*members, *workers] if worker.last_round and worker.is_idle]
        root = max(with_state, key=lambda worker: worker.last_round or [], default=members[0])
        self.generation = generation
        self.has_state = bool(with_state)
        self.ranks = [root, *(worker for worker in members if worker is not root)]
        self.stragglers: StragglerDetector[WorkerHandle] = StragglerDetector(len(self.ranks))
        self.outcomes: dict[WorkerHandle, Message] = {}

    def result(self, recoveries: int) -> Result:
        """Returns the job's result, after checking that all ranks agree on the row count and the model."""
        rows = sum(sum(worker.splits.values()) for worker in self.ranks)
        first, reports = self.outcomes[self.ranks[0]], []
        for worker in self.ranks:
            outcome = self.outcomes[worker]
            if (count := outcome["rows"]) != rows:
                mismatch = f"{rows} rows were read, but {worker.name} counted {count}"
                raise ClusterError(f"{mismatch}: nothing is saved")
            if outcome["checksum"] != first["checksum"]:
                raise ClusterError(f"{worker.name} ended with another model than rank 0: nothing is saved")
            reports.append(WorkerReport(worker.name, worker.input_bytes, **outcome["metrics"]))
        splits = {split: worker.is_local(split) for worker in self.ranks for split in worker.splits}
        local_share = None
        if any(split.hosts for split in splits):
            local_bytes = sum(split.size for split, is_local in splits.items() if is_local)
            local_share = local_bytes / sum(split.size for split in splits)
        return Result(first["summary"], rows, recoveries, local_share, tuple(reports))
