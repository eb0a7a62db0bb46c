"""The rows of the kernel SVM."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contest import Bench, Entry, Lines, line
from benchmarks.kernel_inputs import PROBLEMS, files
from benchmarks.measure import DEADLINE, Command
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT
from benchmarks.workloads import REAL_DATA

_PEER = sys.executable, Path(__file__).with_name("kernel_peers.py")
_LEAST_ACCURACY = {"ijcnn1": 0.985, "mnist38": 0.995}
_SLACK = 0.002
"""Of accuracy: solvers that stop at the same tolerance differ on a few rows."""


class _Tool:
    def __init__(self, bench: Bench, problem: str, name: str, *options: str) -> None:
        data, self._test = files(problem, bench.folder, bench.scale)
        model, self._predictions = bench.scratch / f"{name}.model", bench.scratch / f"{name}.txt"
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
        self.predicting = Entry(name.replace("train", "predict"), [predict], self._accuracy)
        self.training = Entry(name, [train], partial(self._tested, bench), " ".join(options))

    def _tested(self, bench: Bench) -> Quality:
        bench.play(self.predicting)
        return self.predicting.quality

    def _accuracy(self) -> Quality:
        labels = [float(row.split(maxsplit=1)[0]) for row in self._test.read_text().splitlines()]
        return {"accuracy": float(np.mean(np.loadtxt(self._predictions) == labels))}


def _as_good(ours: Entry, other: Entry) -> bool:
    return other.stopped or ours.quality["accuracy"] >= other.quality["accuracy"] - _SLACK


def _missing(problem: str) -> bool:
    if missing := PROBLEMS[problem].real and not REAL_DATA.is_dir():
        print(f"  skipped: there is no {REAL_DATA}", file=sys.stderr)
    return missing


def from_files(bench: Bench, problem: str, finished: tuple[str, ...], capped: tuple[str, ...] = ()) -> Lines:
    """Peers take many times longer, so each runs once."""
    if _missing(problem):
        return
    ours = _Tool(bench, problem, "terafit")
    bench.contest(ours.training, ours.predicting)
    for name in finished + capped:
        peer = _Tool(bench, problem, name)
        bench.play(peer.training, bench.cap(ours.training, 0.5) if name in capped else DEADLINE)
        good = _as_good(ours.training, peer.training)
        yield line(f"File to model, {problem}", ours.training, peer.training, 2, holds=good)
        if peer.predicting.runs:
            yield line(f"`predict` to a file, {problem}", ours.predicting, peer.predicting, 2, holds=good)


def solvers(bench: Bench) -> Lines:
    for problem, least in _LEAST_ACCURACY.items():
        for solver in () if _missing(problem) else ("exact", "icf", "packed-sgd"):
            bench.play(ours := _Tool(bench, problem, "terafit", "--solver", solver).training)
            holds = ours.quality["accuracy"] >= least
            yield line(
                f"`--solver {solver}`, {problem}", ours, None, None, target=f"{least:.1%}", holds=holds
            )


def in_memory(bench: Bench, problem: str) -> Lines:
    if _missing(problem):
        return

    def entry(name: str) -> Entry:
        def accuracy() -> Quality:
            return {"accuracy": float(re.findall(r"accuracy (\S+)", made.runs[0].log)[0])}

        arguments = *PROBLEMS[problem][1:3], *files(problem, bench.folder, bench.scale)
        return (made := Entry(name, [[*_PEER, "in_memory", name, *arguments]], accuracy, fit_only=True))

    ours, theirs = entry("terafit"), entry("SVC")
    bench.contest(ours)
    bench.play(theirs)
    yield line(f"`fit` in memory, {problem}", ours, theirs, 2, holds=_as_good(ours, theirs))


ROWS: dict[str, Callable[[Bench], Lines]] = {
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
