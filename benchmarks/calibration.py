"""Each tool's quickest way to within `GAP` of the best objective: its solver and its loosest stopping setting.

The settings keep, for each solver, the level below which it is known to miss the gap. That holds on any machine.
Which solver is quickest does not, and is found again by `--calibrate`.
"""

import os
from typing import Any

from benchmarks.contest import Bench, Entry
from benchmarks.measure import DEADLINE
from benchmarks.scoring import Quality, quality
from benchmarks.tools import Terafit, Tool
from benchmarks.workloads import Workload
from terafit.commands.base import Commands
from terafit.jobs.listener import Quiet

GAP = 1e-3
_ENDLESS = 5000
_STRIDE = 4


class Trace(Quiet):
    """The objective after each count of passes."""

    def __init__(self) -> None:
        self.objectives: list[tuple[int, float]] = []

    def round(self, progress: dict[str, Any]) -> None:
        if "objective" in progress:
            self.objectives.append((progress["passes"], progress["objective"]))


def reference(bench: Bench, workload: Workload) -> dict[str, Any]:
    """The objective of a tight fit, and the passes after which that fit was within the gap."""
    key = f"{workload.name}/best"
    if key not in bench.settings:
        tool, trace, recipe = Terafit(workload, bench.scratch), Trace(), workload.recipe
        options = {"bits": recipe.bits, "quadratic": recipe.pairs, "l2": recipe.l2, "tol": 1e-5}
        loss = "multinomial" if recipe.classes > 2 else "logistic"
        Commands(trace, apart=True).train(workload.text(), os.fspath(tool.output), loss=loss, **options)
        best = quality(tool.model(), workload, objective=True)["objective"]
        passes = next(passes for passes, value in trace.objectives if value <= best * (1 + GAP))
        bench.settings[key] = {"objective": best, "passes": passes}
    return bench.settings[key]


def judged(bench: Bench, tool: Tool, solver: str = "") -> Quality:
    if tool.aim:
        return tool.quality(solver)
    found = quality(tool.model(solver), tool.workload, objective=True)
    return found | {"gap": found["objective"] / reference(bench, tool.workload)["objective"] - 1}


def reached(entry: Entry) -> bool:
    return not entry.stopped and entry.quality["gap"] <= GAP


def to_gap(bench: Bench, tool: Tool, cap: float = DEADLINE) -> Entry:
    """An entry with its first run. It has reached the gap, met the cap, or missed at its tightest setting."""
    if tool.name == Terafit.name and not tool.aim:
        best = reference(bench, tool.workload)
        return _climb(bench, tool, tool.solvers[0], best["passes"] - 1, cap)[0]
    key = "/".join(filter(None, [tool.workload.name, tool.name, tool.aim]))
    known = bench.settings.get(key, {})
    levels, tried = known.get("levels", {}), {}
    for solver in [known["solver"]] if "solver" in known and not bench.calibrating else tool.solvers:
        start = levels.get(solver, None if tool.traced else 0)
        entry, levels[solver] = _climb(bench, tool, solver, start, cap)
        tried[solver], bench.settings[key] = entry, known | {"levels": levels}
        if reached(entry):
            cap = entry.seconds
        elif entry.stopped and tool.shares_slow_loader(entry.runs[0].log):
            entry.setting = "still loading"
            break
    solver = min(tried, key=lambda solver: _rank(tried[solver]))
    bench.settings[key] = {"levels": levels, "solver": solver}
    return tried[solver]


def _rank(entry: Entry) -> tuple[int, float]:
    return (0, entry.seconds) if reached(entry) else (1 if entry.stopped else 2, 0)


def _entry(bench: Bench, tool: Tool, solver: str, level: int) -> Entry:
    setting = f"{solver}, {tool.stop_name} {tool.stop(level):g}"
    return Entry(
        tool.name, tool.steps(solver, level), lambda: judged(bench, tool, solver), setting, tool.fit_only
    )


def _climb(bench: Bench, tool: Tool, solver: str, start: int | None, cap: float) -> tuple[Entry, int | None]:
    """The loosest level from `start` on that does not miss the gap. With no start, a long run's log gives it."""
    if start is None:
        goal = reference(bench, tool.workload)["objective"] * (1 + GAP)

        def levels(log: str) -> list[int]:
            return [level for level, objective in tool.trace(log) if objective <= goal]

        entry = _entry(bench, tool, solver, _ENDLESS)
        bench.play(entry, min(cap, DEADLINE - 1), levels)
        if not (found := levels(entry.runs[0].log)):
            entry.setting = f"{solver}, {len(tool.trace(entry.runs[0].log))} iterations so far"
            return entry, None
        start = found[0]

    entries: dict[int, Entry] = {}

    def misses(level: int) -> bool:
        entries[level] = entry = _entry(bench, tool, solver, level)
        bench.play(entry, cap)
        return not (entry.stopped or reached(entry))

    low = high = start
    while misses(high):
        if high >= (start if tool.traced else 0) + tool.tightest:
            return entries[high], high
        near = tool.traced or entries[high].quality["gap"] < 3 * GAP
        low, high = high + 1, high + (1 if near else _STRIDE)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if misses(middle) else (low, middle)
    return entries[high], high
