"""Tools take turns at the same work."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.measure import DEADLINE, Command, Run, ToolError, read_through, run
from benchmarks.peers import LOADED
from benchmarks.scoring import Quality
from benchmarks.workloads import Workload

Json = dict[str, Any]
Lines = Iterator[Json]
COMPILING = "compiling the inner loops"
_SHORTEST_CAP = 10.0


class Store(dict[str, Any]):
    """A JSON file that is written as it grows, so that an interrupted run loses nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__(json.loads(path.read_text()) if path.exists() else {})
        self.path = path

    def __setitem__(self, key: str, value: Any) -> None:
        self.update(Store(self.path), **{key: value})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(self, indent=1) + "\n")


@dataclass
class Entry:
    """One tool's runs. Its model is judged after the first."""

    name: str
    steps: Sequence[Command] = ()
    judge: Callable[[], Quality] = dict
    setting: str = ""
    fit_only: bool = False
    runs: list[Run] = field(default_factory=list)
    quality: Quality = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def peak(self) -> float:
        return median(run.peak for run in self.runs)

    @property
    def stopped(self) -> bool:
        return any(run.stopped for run in self.runs)

    def record(self) -> Json:
        shown = "name", "setting", "seconds", "peak", "stopped", "quality"
        return {name: getattr(self, name) for name in shown} | {"runs": [run.seconds for run in self.runs]}


@dataclass
class Bench:
    folder: Path
    scale: float
    repeats: int
    cap_factor: float
    settings: Store
    calibrating: bool = False

    @property
    def scratch(self) -> Path:
        return self.folder / f"scratch-{os.getpid()}"

    def __enter__(self) -> "Bench":
        self.scratch.mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch)

    def workload(self, name: str) -> Workload:
        return Workload(name, self.scale, self.folder)

    def cap(self, ours: Entry, share: float = 1) -> float:
        return max(share * self.cap_factor * ours.seconds, _SHORTEST_CAP)

    def play(
        self, entry: Entry, cap: float = DEADLINE, enough: Callable[[str], object] = lambda _: False
    ) -> None:
        read_through(*(word for word in entry.steps[0] if isinstance(word, Path) and word.is_file()))
        done = self._run(entry, cap, enough)
        if COMPILING in done.log and entry.setting != COMPILING:
            done = self._run(entry, cap, enough)
        if done.stopped and cap == DEADLINE:
            raise ToolError(f"{entry.name} did not end in {DEADLINE:.0f} s")
        entry.runs.append(done)
        if len(entry.runs) == 1 and not done.stopped:
            entry.quality = entry.judge()
        figures = ", ".join(f"{name} {value:.6g}" for name, value in entry.quality.items())
        outcome = f"{'stopped at ' * done.stopped}{done.seconds:.2f} s, {done.peak >> 20} MiB"
        print(f"  {entry.name} {entry.setting}: {outcome}; {figures}", file=sys.stderr, flush=True)

    def contest(self, *entries: Entry) -> None:
        """Brings each entry up to the number of repeats. One that met its cap is not run again."""
        for repeat in range(1, self.repeats + 1):
            for entry in entries:
                if len(entry.runs) < repeat and not entry.stopped:
                    self.play(entry)

    def _run(self, entry: Entry, cap: float, enough: Callable[[str], object]) -> Run:
        log = self.scratch / "run.log"
        if not entry.fit_only:
            return run(entry.steps, log, cap, enough)

        def fitting_time(text: str) -> float:
            began = re.search(rf"{LOADED} at (\S+)\n", text)
            return time.time() - float(began[1]) if began and "fitted in" not in text else 0

        done = run(entry.steps, log, enough=lambda text: fitting_time(text) > cap)
        fitted = re.search(r"fitted in (\S+)", done.log)
        return done._replace(seconds=float(fitted[1]) if fitted and not done.stopped else cap)


def line(
    work: str,
    ours: Entry,
    other: Entry | None,
    least: float | None,
    *,
    target: str = "",
    holds: bool = True,
    ratio: float | None = None,
    note: str = "",
) -> Json:
    """The target is a ratio of at least `least`, by default the other's time over ours, and whatever `holds` says."""
    if other and ratio is None:
        ratio = other.seconds / ours.seconds
    return {
        "work": work,
        "ours": ours.record(),
        "other": other and other.record(),
        "ratio": ratio,
        "least": least,
        "target": target or (f"{least:g}x" if least else ""),
        "met": bool(holds and (least is None or ratio >= least)),
        "note": note,
    }
