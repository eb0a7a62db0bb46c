"""The command lines that fit a linear model with each tool, and the readers of their model files."""

import math
import re
import sys
from pathlib import Path

import numpy as np
from pyarrow import csv

from benchmarks import peers
from benchmarks.measure import Command, run
from benchmarks.scoring import Model
from benchmarks.workloads import Workload
from terafit.learner.data.features.hashing import CONSTANT_HASH

TERAFIT = [Path(sys.executable).with_name("terafit")]
VW = [sys.executable, "-m", "vowpalwabbit"]


class Tool:
    """A tool on a workload. Its stopping settings are numbered as levels: 0 is the loosest, and higher is tighter."""

    name: str
    solvers: tuple[str, ...]
    """The solvers to try, starting with the one that is most likely to be fastest."""
    stop_name = "iterations"
    tightest = 40
    """The number of levels that are worth trying."""
    traced = False
    """Whether levels are passes whose objective the log shows, so that one long run finds the level."""
    objective_name = ""
    """The name of the objective, if it is not the workload's logistic loss. The tool must then implement `quality`."""
    fit_only = False
    """Whether the time is that of `fit` alone, which the log gives."""

    def __init__(self, workload: Workload, scratch: Path) -> None:
        self.workload, self.scratch, self.l2 = workload, scratch, workload.spec.l2
        self.output = scratch / f"{type(self).__name__}.npy"

    def inputs(self) -> list[Path]:
        return self.workload.matrix_files() if self.fit_only else [self.workload.libsvm()]

    def stop(self, level: int) -> float:
        """Returns the value of the tool's stopping option at a level."""
        return max(level + 1, math.ceil(1.2**level))

    def steps(self, solver: str, level: int) -> list[Command]:
        raise NotImplementedError

    def trace(self, log: str) -> list[tuple[int, float]]:
        """Returns pairs of a level and the objective that it should reach, from the log of a long run."""
        raise NotImplementedError

    def quality(self, solver: str) -> dict[str, float]:
        raise NotImplementedError

    def shares_slow_loader(self, log: str) -> bool:
        """Whether a stopped run had not reached its solver, so that no other solver would do better."""
        return False

    def model(self, solver: str = "") -> Model:
        table = np.load(self.output)
        return Model(self.workload.matrix().slots, table[1:], table[0])

    def _library(self, function: str, solver: str, level: int, *more: object) -> list[Command]:
        arguments = function, solver, self.stop(level), self.l2, self.output, *self.inputs(), *more
        return [[sys.executable, "-P", peers.__file__, *arguments]]


class Terafit(Tool):
    name, solvers, traced = "terafit", ("auto",), True
    stop_name = "passes"

    def inputs(self) -> list[Path]:
        return [self.workload.text()]

    def stop(self, level: int) -> float:
        return level + 1

    def train(self, *options: object, data: Path | None = None) -> Command:
        loss = ["--loss", "multinomial"] if self.workload.spec.classes > 2 else []
        data = data or self.workload.text()
        return [*TERAFIT, "train", data, "-o", self.output, *self.workload.flags, *loss, *options]

    def predict(self, data: Path, predictions: Path) -> Command:
        return [*TERAFIT, "predict", self.output, data, "-o", predictions]

    def steps(self, solver: str, level: int) -> list[Command]:
        return [self.train("--l2", self.l2, "--solver", solver, "--passes", self.stop(level))]

    def model(self, solver: str = "") -> Model:
        with np.load(self.output) as archive:
            slots, table = archive["slots"], archive["weights"]
        return Model(slots, table[1:], table[0])


class Vw(Tool):
    name, solvers, traced = "VW", ("online + bfgs",), True
    stop_name = "passes"

    def inputs(self) -> list[Path]:
        return [self.workload.text()]

    def stop(self, level: int) -> float:
        return level + 2

    def online(self, *options: object, data: Path | None = None) -> Command:
        classes = self.workload.spec.classes
        oaa = ["--oaa", classes] if classes > 2 else []
        data = data or self.workload.text()
        return self._train("-d", data, "--quiet", *self.workload.flags, *oaa, *options)

    def hybrid(self, *stopping: object) -> list[Command]:
        cache = "--cache_file", self.scratch / "vw.cache"
        objective = "--l2", self.l2, "--no_bias_regularization", "--holdout_off"
        return [
            self.online(*cache, "-k"),
            self._train(*cache, "-i", self.output, "--bfgs", *objective, *stopping),
        ]

    def predict(self, data: Path, predictions: Path) -> Command:
        return [*VW, "--quiet", "-t", "-i", self.output, "-d", data, "--link", "logistic", "-p", predictions]

    def steps(self, solver: str, level: int) -> list[Command]:
        return self.hybrid("--passes", self.stop(level), "--termination", 0)

    def trace(self, log: str) -> list[tuple[int, float]]:
        """Reads the objectives of `--bfgs`. VW saves the step that follows its last pass, so it may stop a
        pass early.
        """
        rows, lines = len(self.workload.matrix().labels), re.findall(r"(?m)^ ?(\d+) (\d\.\d+) +\t", log)
        return [(max(int(number) - 3, 0), float(mean) * rows) for number, mean in lines]

    def model(self, solver: str = "") -> Model:
        spec, text = self.workload.spec, self.scratch / "vw.txt"
        show = (
            "--quiet",
            "-t",
            "-i",
            self.output,
            "--no_stdin",
            "--predict_only_model",
            "--readable_model",
            text,
        )
        run([[*VW, *show]], self.scratch / "reading.log")
        with text.open("rb") as lines:
            header = next(number for number, line in enumerate(lines, 1) if line.strip() == b":0")
        reading = csv.ReadOptions(column_names=["slot", "weight"], skip_rows=header)
        types = csv.ConvertOptions(column_types={"weight": "float32"})
        slots, weights = csv.read_csv(text, reading, csv.ParseOptions(delimiter=":"), types).columns
        table = np.zeros(1 << spec.bits, np.float32)
        table[slots.to_numpy()] = weights.to_numpy()
        if spec.classes > 2:  # A feature's classes lie side by side, so the table holds fewer features.
            stride = 1 << (spec.classes - 1).bit_length()
            table = table.reshape(-1, stride)[:, : spec.classes]
            used = np.union1d(*(self.workload.matrix(part).slots for part in ("train", "test")))
            return Model(used, table[used % len(table)], table[CONSTANT_HASH % len(table)], True)
        constant, used = CONSTANT_HASH % len(table), np.flatnonzero(table)
        if constant not in self.workload.matrix().slots:
            used = used[used != constant]
        return Model(used, table[used, None], table[[constant]])

    def _train(self, *options: object) -> Command:
        return [*VW, "--loss_function", "logistic", "--predict_only_model", "-f", self.output, *options]


class Liblinear(Tool):
    """LIBLINEAR as a program, which reads files faster, or as the Python library that has the multi-core solver."""

    name, solvers = "LIBLINEAR", ("dual", "primal", "multi-core")
    stop_name = "tolerance"

    def stop(self, level: int) -> float:
        return float(f"{8 * 0.5**level:.2g}")

    def steps(self, solver: str, level: int) -> list[Command]:
        if solver == "multi-core":
            return self._library("liblinear", solver, level)
        settings = "-s", 7 if solver == "dual" else 0, "-c", 1 / self.l2, "-B", 1, "-e", self.stop(level)
        return [["liblinear-train", "-q", *settings, *self.inputs(), self.output]]

    def model(self, solver: str = "") -> Model:
        if solver == "multi-core":
            return super().model()
        header, text = self.output.read_text().split("\nw\n")
        weights = np.array(text.split(), float) * (1 if "label 1 " in header else -1)
        return Model(self.workload.matrix().slots, weights[:-1, None], weights[-1:])


class ScikitLearn(Tool):
    name = "scikit-learn"

    @property
    def solvers(self) -> tuple[str, ...]:
        return "newton-cg", "sag", "lbfgs", *(["liblinear"] if self.workload.spec.classes == 2 else [])

    def steps(self, solver: str, level: int) -> list[Command]:
        return self._library("scikit_learn", solver, level)

    def shares_slow_loader(self, log: str) -> bool:
        return peers.LOADED not in log


class Spark(Tool):
    name, solvers = "Spark MLlib", ("lbfgs",)

    def steps(self, solver: str, level: int) -> list[Command]:
        return self._library("spark", solver, level, *self.workload.matrix().rows.shape, self.scratch)


class SnapMl(Tool):
    name, solvers, fit_only = "Snap ML", ("dual", "primal"), True

    def steps(self, solver: str, level: int) -> list[Command]:
        return self._library("snap_ml", solver, level)


class TerafitFit(Tool):
    name, solvers, traced, fit_only = "terafit", ("auto",), True, True
    stop, stop_name = Terafit.stop, Terafit.stop_name

    def steps(self, solver: str, level: int) -> list[Command]:
        return self._library("terafit_fit", solver, level)
