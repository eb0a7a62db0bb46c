"""Measures the passes to the optimum and the traffic as workers are added. Ranks are threads with real sockets."""

import secrets
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import Json
from benchmarks.scoring import Model, quality
from benchmarks.workloads import Workload
from terafit.allreduce import Coordinator, join
from terafit.commands.planning import plan_training
from terafit.jobs.scheduler import balance
from terafit.learner.task import Context, Round

WORKERS = (1, 2, 4, 8, 16, 32, 64)
SOLVERS = ("online", "lbfgs", "hybrid")
GAPS = (1e-3, 1e-4)
ONLINE_PASSES = 20


def measure(workload: Workload) -> Iterator[Json]:
    best = _fit(workload, "hybrid", 1, goal=0)[0][-1]["objective"]
    for workers in WORKERS:
        for solver in SOLVERS:
            ranks = _fit(workload, solver, workers, goal=best * (1 + GAPS[-1]))
            gaps = [(step["passes"], step["objective"] / best - 1) for step in ranks[0]]
            found = {
                "workers": workers,
                "solver": solver,
                "rows": workload.rows(),
                "slots": len(workload.matrix().slots),
                "passes_to": [next((passes for passes, gap in gaps if gap <= limit), None) for limit in GAPS],
                "passes": gaps[-1][0],
                "least_gap": min(gap for _, gap in gaps),
                "bytes_sent": [steps[-1]["bytes_sent"] for steps in ranks],
            }
            print(found | {"bytes_sent": max(found["bytes_sent"])}, file=sys.stderr)
            yield found


def _fit(workload: Workload, solver: str, workers: int, goal: float) -> list[list[Json]]:
    """Returns each rank's rounds, until the objective reaches `goal` or the solver ends."""
    options = {"solver": solver, "l2": workload.spec.l2, "tol": 1e-6, "workers": workers}
    options |= {"passes": ONLINE_PASSES} if solver == "online" else {}
    job, secret = plan_training(workload.text(), "unused", options, print), secrets.token_hex()
    shares = balance(job.splits, workers)
    workload.matrix("test"), workload.matrix()

    def objective(done: Round) -> float:
        model = Model(done.state["slots"], done.state["weights"][1:], done.state["weights"][0])
        return quality(model, workload, objective=True)["objective"]

    def work(rank: int) -> list[Json]:
        steps = []
        with (
            tempfile.TemporaryDirectory() as scratch,
            join(coordinator.address, secret, workers, rank) as tree,
        ):
            task = job.spec.build(Context(Path(scratch), 1, 4 << 30, lambda _: None, lambda _: None))
            for split in shares[rank]:
                task.load(split)
            for done in (done for done in task.rounds(tree, None) if done.state):
                sent = tree.bytes_sent
                value = tree.broadcast(np.array([0.0 if rank else objective(done)]))[0]
                steps.append({"passes": done.progress["passes"], "objective": value, "bytes_sent": sent})
                if value <= goal:
                    break
        return steps

    with Coordinator(secret) as coordinator, ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, range(workers)))
