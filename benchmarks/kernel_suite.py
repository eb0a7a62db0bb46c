"""Benchmark cases for the kernel SVM."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Comparisons, Harness, Measurement, comparison
from benchmarks.kernel_inputs import PROBLEMS, files
from benchmarks.measure import DEADLINE, Command
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT
from benchmarks.workloads import REAL_DATA

_PEER = sys.executable, Path(__file__).with_name("kernel_peers.py")
_MIN_ACCURACY = {"ijcnn1": 0.985, "mnist38": 0.995}
_ACCURACY_MARGIN = 0.002
"""The allowed difference in accuracy. Solvers that stop at the same tolerance still differ on a few rows."""


class _Tool:
    def __init__(self, harness: Harness, problem: str, name: str, *options: str) -> None:
        data, self._test = files(problem, harness.folder, harness.scale)
        model, self._predictions = harness.scratch / f"{name}.model", harness.scratch / f"{name}.txt"
        cost, gamma = PROBLEMS[problem][1:3]
        ours = "--model", "kernel-svm", "-C", cost, "--gamma", gamma, *options
        train: Command
        predict: Command
        if name == "terafit":
            train = [*TERAFIT, "train", data, "-o", model, *ours]
            predict = [*TERAFIT, "predict", model, self._test, "-o", self._predictions]
        elif name == "svm-train":
            train = [name, "-q", "-c", cost, "-g", gamma, data, model]
            predict = ["svm-predict", self._test, model, self._predictions]
        else:
            train = [*_PEER, "train", name, cost, gamma, data, model]
            predict = [*_PEER, "predict", name, model, self._test, self._predictions]
        self.predicting = Measurement(name.replace("train", "predict"), [predict], self._accuracy)
        self.training = Measurement(name, [train], partial(self._test_evaluator, harness), " ".join(options))

    def _test_evaluator(self, harness: Harness) -> Quality:
        harness.run_once(self.predicting)
        return self.predicting.quality

    def _accuracy(self) -> Quality:
        labels = [float(row.split(maxsplit=1)[0]) for row in self._test.read_text().splitlines()]
        return {"accuracy": float(np.mean(np.loadtxt(self._predictions) == labels))}


def _as_good(ours: Measurement, other: Measurement) -> bool:
    return other.stopped or ours.quality["accuracy"] >= other.quality["accuracy"] - _ACCURACY_MARGIN


def _missing(problem: str) -> bool:
    if missing := PROBLEMS[problem].real and not REAL_DATA.is_dir():
        print(f"  skipped: there is no {REAL_DATA}", file=sys.stderr)
    return missing


def from_files(
    harness: Harness, problem: str, finished: tuple[str, ...], capped: tuple[str, ...] = ()
) -> Comparisons:
    """Compares training and prediction from files. The peers take many times longer, so each runs only once."""
    if _missing(problem):
        return
    ours = _Tool(harness, problem, "terafit")
    harness.run_repeats(ours.training, ours.predicting)
    for name in finished + capped:
        peer = _Tool(harness, problem, name)
        harness.run_once(peer.training, harness.cap(ours.training, 0.5) if name in capped else DEADLINE)
        good = _as_good(ours.training, peer.training)
        yield comparison(f"File to model, {problem}", ours.training, peer.training, 2, quality_ok=good)
        if peer.predicting.runs:
            yield comparison(
                f"`predict` to a file, {problem}", ours.predicting, peer.predicting, 2, quality_ok=good
            )


def solvers(harness: Harness) -> Comparisons:
    for problem, min_ratio in _MIN_ACCURACY.items():
        for solver in () if _missing(problem) else ("exact", "icf", "packed-sgd"):
            harness.run_once(ours := _Tool(harness, problem, "terafit", "--solver", solver).training)
            quality_ok = ours.quality["accuracy"] >= min_ratio
            yield comparison(
                f"`--solver {solver}`, {problem}",
                ours,
                None,
                None,
                target=f"{min_ratio:.1%}",
                quality_ok=quality_ok,
            )


def in_memory(harness: Harness, problem: str) -> Comparisons:
    if _missing(problem):
        return

    def measurement(name: str) -> Measurement:
        def accuracy() -> Quality:
            return {"accuracy": float(re.findall(r"accuracy (\S+)", made.runs[0].log)[0])}

        arguments = *PROBLEMS[problem][1:3], *files(problem, harness.folder, harness.scale)
        return (made := Measurement(name, [[*_PEER, "in_memory", name, *arguments]], accuracy, fit_only=True))

    ours, theirs = measurement("terafit"), measurement("SVC")
    harness.run_repeats(ours)
    harness.run_once(theirs)
    yield comparison(f"`fit` in memory, {problem}", ours, theirs, 2, quality_ok=_as_good(ours, theirs))


CASES: dict[str, Callable[[Harness], Comparisons]] = {
    "kernel-ijcnn1": partial(from_files, problem="ijcnn1", finished=("LIBSVM", "SVC")),
    "kernel-mnist38": partial(from_files, problem="mnist38", finished=("LIBSVM", "SVC")),
    "kernel-covtype": partial(from_files, problem="covtype", finished=("LIBSVM",), capped=("SVC",)),
    "kernel-small": partial(from_files, problem="a9a-2000", finished=("svm-train",)),
    "kernel-solvers": solvers,
    **{
        f"kernel-fit-{name}": partial(in_memory, problem=name)
        for name in ("a9a-2000", "headlines", "26-classes")
    },
}
