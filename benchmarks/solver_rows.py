"""The rows of the linear solvers: beside each other, and for hinge loss and lasso beside their peers."""

import sys
from collections.abc import Callable
from functools import partial

from benchmarks.calibration import GAP, reached, to_gap
from benchmarks.contest import Bench, Entry, Lines, line
from benchmarks.measure import Run
from benchmarks.solver_race import Mark, race
from benchmarks.solver_tools import Default, DefaultFit, Lasso, LassoFit, LiblinearSvm, Objective
from benchmarks.tools import Tool
from benchmarks.workloads import REAL, REAL_DATA, Workload
from terafit.learner.models.linear.catalogue import SOLVERS

_SHARES = {"text": 0.25, "clicks": 0.25}
"""Of the rows of the largest inputs, so that the peers can finish."""
_RACE_SHARES = {"text": 0.04, "dense": 0.25}
_WORKERS = 4
_STREAMED_PASSES, _MOST_PASSES, _REPLICATES = 10, 400, 5


def _workload(bench: Bench, name: str, share: float) -> Workload:
    return Workload(
        name, bench.scale * share, bench.folder if share == 1 else bench.folder / f"share-{share:g}"
    )


def beside(bench: Bench, name: str, loss: str, work: str, ours: type[Tool], peer: type[Tool]) -> Lines:
    if name in REAL and not REAL_DATA.is_dir():
        print(f"  skipped: there is no {REAL_DATA}", file=sys.stderr)
        return
    objective = Objective(bench, _workload(bench, name, _SHARES.get(name, 1)), loss)
    mine = to_gap(bench, ours(objective))
    other = to_gap(bench, peer(objective), bench.cap(mine, 0.5))
    bench.contest(mine, *[other] * (reached(other) and other.seconds < 4))
    note = "" if other.stopped or reached(other) else f"{other.name} ends short of the gap"
    yield line(f"{work} to within 1e-3, {name}", mine, other, 2, holds=reached(mine), note=note)


def solvers(bench: Bench, name: str) -> Lines:
    workload = _workload(bench, name, _RACE_SHARES[name])
    objective = Objective(bench, workload, "logistic")
    runs = {
        solver: {"solver": solver, "passes": _STREAMED_PASSES if kind.streams else _MOST_PASSES}
        for solver, kind in SOLVERS.items()
        if solver != "auto"
    }
    runs["cocoa --aggregation average"] = runs["cocoa"] | {"aggregation": "average"}
    runs[f"online --bootstrap {_REPLICATES}"] = {"solver": "online", "passes": 1, "bootstrap": _REPLICATES}
    shared = {"bits": workload.recipe.bits, "tol": GAP}
    options = [
        run | shared | {"l2": workload.recipe.l2 * (solver != "feature-shard")}
        for solver, run in runs.items()
    ]
    raced = race(workload.text(), bench.scratch, _WORKERS, options)
    entries = {
        solver: _first_within_gap(objective, solver, marks) for solver, marks in zip(runs, raced, strict=True)
    }
    for solver, entry in entries.items():
        other, note = (
            None if solver == "hybrid" else entries["hybrid"],
            "" if reached(entry) else "at its nearest",
        )
        yield line(f"`{solver}` on {_WORKERS} workers, {name}", entry, other, None, note=note)


def _first_within_gap(objective: Objective, solver: str, marks: list[Mark]) -> Entry:
    """Or else the nearest."""
    gaps = [objective.quality(mark.model)["gap"] for mark in marks]
    gap, mark = min(zip(gaps, marks, strict=True), key=lambda pair: max(pair[0], GAP))
    quality = {"gap": gap, "rounds": mark.collectives, "MB sent": round(mark.bytes_sent / 1e6, 2)}
    return Entry("terafit", setting=solver, runs=[Run(mark.seconds, 0, "")], quality=quality)


_INPUTS = *REAL, "dense", "wide", *_SHARES
_CONTESTS = {
    "hinge": {"loss": "hinge", "work": "Hinge loss", "ours": Default, "peer": LiblinearSvm},
    "lasso": {"loss": "squared", "work": "Lasso", "ours": Default, "peer": Lasso},
    "lassofit": {"loss": "squared", "work": "Lasso, `fit` in memory", "ours": DefaultFit, "peer": LassoFit},
}
ROWS: dict[str, Callable[[Bench], Lines]] = {
    **{f"solvers-{name}": partial(solvers, name=name) for name in _RACE_SHARES},
    **{
        f"{row}-{name}": partial(beside, name=name, **contest)
        for row, contest in _CONTESTS.items()
        for name in _INPUTS
    },
}
