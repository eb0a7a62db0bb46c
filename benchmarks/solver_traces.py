"""Runs every linear solver on the same workers, and records the time, collectives and bytes after each round."""

import multiprocessing
import secrets
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.scoring import Model
from terafit.allreduce import Coordinator, join
from terafit.commands.planning import plan_training
from terafit.learner.task import Context

_MEMORY = 4 << 30
_SNAPSHOT_SPACING = 1.05
"""A snapshot is kept only if it has this many times the collectives of the previous one, which bounds their number."""


class Snapshot(NamedTuple):
    """The model after one round, and the totals up to that round."""

    seconds: float
    collectives: int
    bytes_sent: float
    """The mean over the workers."""
    model: Model


class _Counting:
    """A communicator that counts its collective calls."""

    def __init__(self, tree: Any) -> None:
        self._tree, self.rank, self.size, self.calls = tree, tree.rank, tree.size, 0

    def __getattr__(self, verb: str) -> Any:
        self.calls += 1
        return getattr(self._tree, verb)


def trace_solvers(
    data: Path, scratch: Path, workers: int, runs: list[dict[str, Any]]
) -> list[list[Snapshot]]:
    """Returns the snapshots of each run. Times count from the start of reading, after a warm-up has compiled the
    kernels.
    """
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:

        def run(options: dict[str, Any]) -> list[Snapshot]:
            with Coordinator(secret := secrets.token_hex(16)) as coordinator:
                shared = data, scratch, options, coordinator.address, secret, workers
                ranks = [pool.submit(_rank, *shared, rank) for rank in range(workers)]
                snapshots = zip(*(rank.result() for rank in ranks), strict=True)
                return [
                    same[0]._replace(bytes_sent=sum(snapshot.bytes_sent for snapshot in same) / workers)
                    for same in snapshots
                ]

        for options in runs:
            run(options | {"passes": 6 if options["passes"] > 100 else 1})
        return list(map(run, runs))


def _rank(
    data: Path, scratch: Path, options: dict[str, Any], address: Any, secret: str, size: int, rank: int
) -> list[Snapshot]:
    job = plan_training(data, scratch / "unused", options | {"workers": size}, lambda _: None)
    splits, snapshots = job.splits[rank::size], []
    context = Context(
        scratch, 1, _MEMORY, lambda _: None, lambda _: None, sum(split.size for split in splits)
    )
    with join(address, secret, size, rank) as tree:
        tree.barrier()
        started, task, counting = time.perf_counter(), job.spec.build(context), _Counting(tree)
        for split in splits:
            task.load(split)
        for state in (done.state for done in task.rounds(counting, None) if done.state):
            model = None if rank else Model(state["slots"], state["weights"][1:], state["weights"][0])
            if (
                len(snapshots) > 1
                and snapshots[-1].collectives < _SNAPSHOT_SPACING * snapshots[-2].collectives
            ):
                snapshots.pop()
            snapshots.append(Snapshot(time.perf_counter() - started, counting.calls, tree.bytes_sent, model))
    return snapshots
