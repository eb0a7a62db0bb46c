"""Finds each tool's fastest way to get within `GAP` of the best objective: a solver and a stopping setting.

For each solver, settings.json keeps the level (see `Tool`) below which it is known to miss the gap. That holds on
any machine. The fastest solver depends on the machine, so `--calibrate` searches for it again.
"""

import os
from typing import Any

from benchmarks.harness import Harness, Measurement
from benchmarks.measure import DEADLINE
from benchmarks.scoring import Quality, quality
from benchmarks.tools import Terafit, Tool
from benchmarks.workloads import Workload
from terafit.commands.dispatch import Commands
from terafit.jobs.listener import Quiet

GAP = 1e-3
_UNREACHABLE_LEVEL = 5000
_STRIDE = 4


class Trace(Quiet):
    """A listener that records the objective after each number of passes."""

    def __init__(self) -> None:
        self.objectives: list[tuple[int, float]] = []

    def round(self, progress: dict[str, Any]) -> None:
        if "objective" in progress:
            self.objectives.append((progress["passes"], progress["objective"]))


def reference(harness: Harness, workload: Workload) -> dict[str, Any]:
    """Returns the objective of a fit with a tight tolerance, and the passes that it needed to get within the gap."""
    key = f"{workload.name}/best"
    if key not in harness.settings:
        tool, trace, spec = Terafit(workload, harness.scratch), Trace(), workload.spec
        options = {"bits": spec.bits, "quadratic": spec.pairs, "l2": spec.l2, "tol": 1e-5}
        loss = "multinomial" if spec.classes > 2 else "logistic"
        Commands(trace, in_child_process=True).train(
            workload.text(), os.fspath(tool.output), loss=loss, **options
        )
        best = quality(tool.model(), workload, objective=True)["objective"]
        passes = next(passes for passes, value in trace.objectives if value <= best * (1 + GAP))
        harness.settings[key] = {"objective": best, "passes": passes}
    return harness.settings[key]


def evaluate_tool(harness: Harness, tool: Tool, solver: str = "") -> Quality:
    """Returns the quality of the model that a tool last saved, including its relative gap to the optimum."""
    if tool.objective_name:
        return tool.quality(solver)
    found = quality(tool.model(solver), tool.workload, objective=True)
    return found | {"gap": found["objective"] / reference(harness, tool.workload)["objective"] - 1}


def reached_gap(measurement: Measurement) -> bool:
    return not measurement.stopped and measurement.quality["gap"] <= GAP


def run_to_gap(harness: Harness, tool: Tool, cap: float = DEADLINE) -> Measurement:
    """Returns a measurement with one run, which reached the gap, was stopped, or missed at its tightest setting."""
    if tool.name == Terafit.name and not tool.objective_name:
        best = reference(harness, tool.workload)
        return _search_levels(harness, tool, tool.solvers[0], best["passes"] - 1, cap)[0]
    key = "/".join(filter(None, [tool.workload.name, tool.name, tool.objective_name]))
    known = harness.settings.get(key, {})
    levels, tried = known.get("levels", {}), {}
    for solver in [known["solver"]] if "solver" in known and not harness.calibrating else tool.solvers:
        start = levels.get(solver, None if tool.traced else 0)
        measurement, levels[solver] = _search_levels(harness, tool, solver, start, cap)
        tried[solver], harness.settings[key] = measurement, known | {"levels": levels}
        if reached_gap(measurement):
            cap = measurement.seconds
        elif measurement.stopped and tool.shares_slow_loader(measurement.runs[0].log):
            measurement.setting = "still loading"
            break
    solver = min(tried, key=lambda solver: _rank(tried[solver]))
    harness.settings[key] = {"levels": levels, "solver": solver}
    return tried[solver]


def _rank(measurement: Measurement) -> tuple[int, float]:
    return (0, measurement.seconds) if reached_gap(measurement) else (1 if measurement.stopped else 2, 0)


def _measurement(harness: Harness, tool: Tool, solver: str, level: int) -> Measurement:
    setting = f"{solver}, {tool.stop_name} {tool.stop(level):g}"
    return Measurement(
        tool.name,
        tool.steps(solver, level),
        lambda: evaluate_tool(harness, tool, solver),
        setting,
        tool.fit_only,
    )


def _search_levels(
    harness: Harness, tool: Tool, solver: str, start: int | None, cap: float
) -> tuple[Measurement, int | None]:
    """Finds the loosest level from `start` on that does not miss the gap, and returns its measurement and the level.

    If `start` is None, it is read from the log of one long run.
    """
    if start is None:
        goal = reference(harness, tool.workload)["objective"] * (1 + GAP)

        def levels(log: str) -> list[int]:
            return [level for level, objective in tool.trace(log) if objective <= goal]

        measurement = _measurement(harness, tool, solver, _UNREACHABLE_LEVEL)
        harness.run_once(measurement, min(cap, DEADLINE - 1), levels)
        if not (found := levels(measurement.runs[0].log)):
            measurement.setting = f"{solver}, {len(tool.trace(measurement.runs[0].log))} iterations so far"
            return measurement, None
        start = found[0]

    measurements: dict[int, Measurement] = {}

    def misses(level: int) -> bool:
        measurements[level] = measurement = _measurement(harness, tool, solver, level)
        harness.run_once(measurement, cap)
        return not (measurement.stopped or reached_gap(measurement))

    low = high = start
    while misses(high):
        if high >= (start if tool.traced else 0) + tool.tightest:
            return measurements[high], high
        near = tool.traced or measurements[high].quality["gap"] < 3 * GAP
        low, high = high + 1, high + (1 if near else _STRIDE)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if misses(middle) else (low, middle)
    return measurements[high], high
