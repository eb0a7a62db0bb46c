"""Runs tools on the same task, alternating between them, and records their times, memory and model quality."""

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
Comparisons = Iterator[Json]
COMPILING = "compiling the inner loops"
"""What terafit prints when it compiles kernels. Such a run is repeated, unless compiling is what is measured."""
_MIN_CAP_SECONDS = 10.0


class JsonFile(dict[str, Any]):
    """A JSON file that is written as it grows, so that an interrupted run loses nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__(json.loads(path.read_text()) if path.exists() else {})
        self.path = path

    def __setitem__(self, key: str, value: Any) -> None:
        self.update(JsonFile(self.path), **{key: value})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(self, indent=1) + "\n")


@dataclass
class Measurement:
    """The runs of one tool's commands. `evaluate` measures the quality of its model after the first run."""

    name: str
    steps: Sequence[Command] = ()
    evaluate: Callable[[], Quality] = dict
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
class Harness:
    """The options and scratch folder of one benchmark case, and the methods that time a tool."""

    folder: Path
    scale: float
    repeats: int
    cap_factor: float
    settings: JsonFile
    calibrating: bool = False

    @property
    def scratch(self) -> Path:
        return self.folder / f"scratch-{os.getpid()}"

    def __enter__(self) -> "Harness":
        self.scratch.mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch)

    def workload(self, name: str) -> Workload:
        return Workload(name, self.scale, self.folder)

    def cap(self, ours: Measurement, share: float = 1) -> float:
        """Returns the seconds after which a peer is stopped, given terafit's time on the same task."""
        return max(share * self.cap_factor * ours.seconds, _MIN_CAP_SECONDS)

    def run_once(
        self,
        measurement: Measurement,
        cap: float = DEADLINE,
        enough: Callable[[str], object] = lambda _: False,
    ) -> None:
        """Adds one run, which is stopped after `cap` seconds or once `enough` is true of its output."""
        read_through(*(word for word in measurement.steps[0] if isinstance(word, Path) and word.is_file()))
        done = self._run(measurement, cap, enough)
        if COMPILING in done.log and measurement.setting != COMPILING:
            done = self._run(measurement, cap, enough)
        if done.stopped and cap == DEADLINE:
            raise ToolError(f"{measurement.name} did not end in {DEADLINE:.0f} s")
        measurement.runs.append(done)
        if len(measurement.runs) == 1 and not done.stopped:
            measurement.quality = measurement.evaluate()
        metrics = ", ".join(f"{name} {value:.6g}" for name, value in measurement.quality.items())
        outcome = f"{'stopped at ' * done.stopped}{done.seconds:.2f} s, {done.peak >> 20} MiB"
        print(
            f"  {measurement.name} {measurement.setting}: {outcome}; {metrics}", file=sys.stderr, flush=True
        )

    def run_repeats(self, *measurements: Measurement) -> None:
        """Runs the tools in turn until each has `repeats` runs. A tool that was stopped is not run again."""
        for repeat in range(1, self.repeats + 1):
            for measurement in measurements:
                if len(measurement.runs) < repeat and not measurement.stopped:
                    self.run_once(measurement)

    def _run(self, measurement: Measurement, cap: float, enough: Callable[[str], object]) -> Run:
        log = self.scratch / "run.log"
        if not measurement.fit_only:
            return run(measurement.steps, log, cap, enough)

        def fitting_time(text: str) -> float:
            began = re.search(rf"{LOADED} at (\S+)\n", text)
            return time.time() - float(began[1]) if began and "fitted in" not in text else 0

        done = run(measurement.steps, log, enough=lambda text: fitting_time(text) > cap)
        fitted = re.search(r"fitted in (\S+)", done.log)
        return done._replace(seconds=float(fitted[1]) if fitted and not done.stopped else cap)


def comparison(
    work: str,
    ours: Measurement,
    other: Measurement | None,
    min_ratio: float | None,
    *,
    target: str = "",
    quality_ok: bool = True,
    ratio: float | None = None,
    note: str = "",
) -> Json:
    """Returns a record for the results file.

    `ratio` defaults to the other tool's time over terafit's. The target is met if `quality_ok` is true and the ratio is
    at least `min_ratio`.
    """
    if other and ratio is None:
        ratio = other.seconds / ours.seconds
    return {
        "work": work,
        "ours": ours.record(),
        "other": other and other.record(),
        "ratio": ratio,
        "least": min_ratio,
        "target": target or (f"{min_ratio:g}x" if min_ratio else ""),
        "met": bool(quality_ok and (min_ratio is None or ratio >= min_ratio)),
        "note": note,
    }
