"""The objectives of hinge loss and lasso, and the tools that minimise them."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks import peers
from benchmarks.harness import Harness
from benchmarks.measure import Command
from benchmarks.scoring import Model, Quality
from benchmarks.tools import Liblinear, Terafit, Tool
from benchmarks.workloads import Workload
from terafit.commands.dispatch import Commands

_LOSSES = {
    "hinge": lambda labels, scores: np.maximum(1 - labels * scores, 0),
    "squared": lambda labels, scores: (labels - scores) ** 2 / 2,
    "logistic": lambda labels, scores: np.logaddexp(0, -labels * scores),
}
_L1_SHARE = 0.01
"""The lasso's penalty, as a fraction of the smallest one that makes every weight 0."""
_MAX_GRAM_COLUMNS = 2000


@dataclass(frozen=True)
class Objective:
    """A loss and a penalty on a workload. Squared loss is a lasso on the labels ±1, and the others use the workload's
    L2.
    """

    harness: Harness
    workload: Workload
    loss: str

    @cached_property
    def options(self) -> dict[str, object]:
        if self.loss != "squared":
            return {"loss": self.loss, "l1": 0, "l2": self.workload.spec.l2}
        rows, labels, _ = self.workload.matrix()
        largest = np.abs((labels - labels.mean()).astype(np.float32) @ rows).max()
        return {"loss": self.loss, "l1": float(f"{_L1_SHARE * largest:.2g}"), "l2": 0}

    def value(self, model: Model) -> float:
        (rows, labels, slots), weights = self.workload.matrix(), model.weights[:, 0].astype(np.float64)
        table = np.zeros(max(slots[-1], model.slots.max(initial=0)) + 1, np.float32)
        table[model.slots] = weights
        losses = _LOSSES[self.loss](labels, (rows @ table[slots]).astype(np.float64) + model.intercept[0])
        return float(
            losses.sum()
            + self.options["l1"] * np.abs(weights).sum()
            + self.options["l2"] / 2 * weights @ weights
        )

    def best(self) -> float:
        key, settings = (
            f"{self.workload.name}/best/{self.loss}/{self.workload.scale:g}",
            self.harness.settings,
        )
        if key not in settings:
            tool, options = Terafit(self.workload, self.harness.scratch), self.options | {"tol": 2e-5}
            Commands(in_child_process=True).train(
                self.workload.text(), os.fspath(tool.output), bits=self.workload.spec.bits, **options
            )
            settings[key] = self.value(tool.model())
        return settings[key]

    def quality(self, model: Model) -> Quality:
        value = self.value(model)
        return {"objective": value, "gap": value / self.best() - 1}


class _OtherObjectiveTool(Tool):
    stop_name, traced = "tolerance", False

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective.workload, objective.harness.scratch)
        self.objective, self.objective_name = objective, objective.loss + " fit" * self.fit_only
        self.l2 = objective.options["l1"] or self.l2  # The one penalty that peers.py is given.

    def stop(self, level: int) -> float:
        return float(f"{0.5 ** (level + 1):.2g}")

    def quality(self, solver: str) -> Quality:
        return self.objective.quality(self.model(solver))


class Default(_OtherObjectiveTool, Terafit):
    """terafit's command line with its default solver."""

    solvers = ("auto",)

    def steps(self, solver: str, level: int) -> list[Command]:
        options = self.objective.options | {"tol": self.stop(level)}
        return [self.train(*(word for name, value in options.items() for word in (f"--{name}", value)))]


class DefaultFit(_OtherObjectiveTool):
    name, solvers, fit_only = Terafit.name, ("auto",), True

    def steps(self, solver: str, level: int) -> list[Command]:
        return self._library("terafit_lasso_fit", solver, level)


class LiblinearSvm(_OtherObjectiveTool, Liblinear):
    """LIBLINEAR under hinge loss, for which it has only a dual solver."""

    solvers, stop = ("dual",), Liblinear.stop
    tightest = 12  # It gives up after 300 passes, so tighter ones change nothing.

    def steps(self, solver: str, level: int) -> list[Command]:
        settings = "-s", 3, "-c", 1 / self.l2, "-B", 1, "-e", self.stop(level)
        return [["liblinear-train", "-q", *settings, *self.inputs(), self.output]]


class Lasso(_OtherObjectiveTool):
    name = "scikit-learn"

    @property
    def solvers(self) -> tuple[str, ...]:
        return *(["gram"] if len(self.workload.matrix().slots) <= _MAX_GRAM_COLUMNS else []), "sparse"

    def steps(self, solver: str, level: int) -> list[Command]:
        return self._library("lasso_fit" if self.fit_only else "lasso", solver, level)

    def shares_slow_loader(self, log: str) -> bool:
        return peers.LOADED not in log


class LassoFit(Lasso):
    fit_only = True
