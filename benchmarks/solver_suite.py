"""Benchmark cases for the linear solvers against each other, and for hinge loss and lasso against peers."""

import sys
from collections.abc import Callable
from functools import partial

from benchmarks.calibration import GAP, reached_gap, run_to_gap
from benchmarks.harness import Comparisons, Harness, Measurement, comparison
from benchmarks.measure import Run
from benchmarks.solver_tools import Default, DefaultFit, Lasso, LassoFit, LiblinearSvm, Objective
from benchmarks.solver_traces import Snapshot, trace_solvers
from benchmarks.tools import Tool
from benchmarks.workloads import REAL, REAL_DATA, Workload
from terafit.learner.models.linear.solvers.registry import SOLVERS

_SHARES = {"text": 0.25, "clicks": 0.25}
"""The fraction of the rows of the largest inputs that is used, so that the peers can finish."""
_TRACE_SHARES = {"text": 0.04, "dense": 0.25}
_WORKERS = 4
_STREAMED_PASSES, _MAX_PASSES, _REPLICATES = 10, 400, 5


def _workload(harness: Harness, name: str, share: float) -> Workload:
    return Workload(
        name, harness.scale * share, harness.folder if share == 1 else harness.folder / f"share-{share:g}"
    )


def compare(
    harness: Harness, name: str, loss: str, work: str, ours: type[Tool], peer: type[Tool]
) -> Comparisons:
    if name in REAL and not REAL_DATA.is_dir():
        print(f"  skipped: there is no {REAL_DATA}", file=sys.stderr)
        return
    objective = Objective(harness, _workload(harness, name, _SHARES.get(name, 1)), loss)
    terafit = run_to_gap(harness, ours(objective))
    other = run_to_gap(harness, peer(objective), harness.cap(terafit, 0.5))
    harness.run_repeats(terafit, *[other] * (reached_gap(other) and other.seconds < 4))
    note = "" if other.stopped or reached_gap(other) else f"{other.name} ends short of the gap"
    yield comparison(
        f"{work} to within 1e-3, {name}", terafit, other, 2, quality_ok=reached_gap(terafit), note=note
    )


def solvers(harness: Harness, name: str) -> Comparisons:
    workload = _workload(harness, name, _TRACE_SHARES[name])
    objective = Objective(harness, workload, "logistic")
    runs = {
        solver: {"solver": solver, "passes": _STREAMED_PASSES if kind.streams else _MAX_PASSES}
        for solver, kind in SOLVERS.items()
        if solver != "auto"
    }
    runs["cocoa --aggregation average"] = runs["cocoa"] | {"aggregation": "average"}
    runs[f"online --bootstrap {_REPLICATES}"] = {"solver": "online", "passes": 1, "bootstrap": _REPLICATES}
    shared = {"bits": workload.spec.bits, "tol": GAP}
    options = [
        run | shared | {"l2": workload.spec.l2 * (solver != "feature-shard")} for solver, run in runs.items()
    ]
    traces = trace_solvers(workload.text(), harness.scratch, _WORKERS, options)
    measurements = {
        solver: _first_within_gap(objective, solver, snapshots)
        for solver, snapshots in zip(runs, traces, strict=True)
    }
    for solver, measurement in measurements.items():
        other, note = (
            None if solver == "hybrid" else measurements["hybrid"],
            "" if reached_gap(measurement) else "at its nearest",
        )
        yield comparison(f"`{solver}` on {_WORKERS} workers, {name}", measurement, other, None, note=note)


def _first_within_gap(objective: Objective, solver: str, snapshots: list[Snapshot]) -> Measurement:
    """Returns the first snapshot that is within the gap as a measurement, or the closest one if none is."""
    gaps = [objective.quality(snapshot.model)["gap"] for snapshot in snapshots]
    gap, snapshot = min(zip(gaps, snapshots, strict=True), key=lambda pair: max(pair[0], GAP))
    quality = {"gap": gap, "rounds": snapshot.collectives, "MB sent": round(snapshot.bytes_sent / 1e6, 2)}
    return Measurement("terafit", setting=solver, runs=[Run(snapshot.seconds, 0, "")], quality=quality)


_INPUTS = *REAL, "dense", "wide", *_SHARES
_PEER_CASES = {
    "hinge": {"loss": "hinge", "work": "Hinge loss", "ours": Default, "peer": LiblinearSvm},
    "lasso": {"loss": "squared", "work": "Lasso", "ours": Default, "peer": Lasso},
    "lassofit": {"loss": "squared", "work": "Lasso, `fit` in memory", "ours": DefaultFit, "peer": LassoFit},
}
CASES: dict[str, Callable[[Harness], Comparisons]] = {
    **{f"solvers-{name}": partial(solvers, name=name) for name in _TRACE_SHARES},
    **{
        f"{prefix}-{name}": partial(compare, name=name, **case)
        for prefix, case in _PEER_CASES.items()
        for name in _INPUTS
    },
}
