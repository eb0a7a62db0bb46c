"""Evaluates the linear models of all tools with the same code, which is independent of those tools."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyarrow import csv
from scipy import special

from benchmarks.workloads import Matrix, Workload

Quality = dict[str, float]


class Model(NamedTuple):
    slots: np.ndarray
    weights: np.ndarray
    """The weights, shape (slots, outputs). One output scores the label 1 against -1, and k score the labels 1 to k."""
    intercept: np.ndarray
    one_against_all: bool = False


def quality(model: Model, workload: Workload, *, objective: bool) -> Quality:
    losses = _losses(model, workload.matrix("test"))
    found = {"test_loss": float(losses.mean())}
    if objective:
        penalty = workload.spec.l2 / 2 * np.square(model.weights, dtype=np.float64).sum()
        found["objective"] = float(_losses(model, workload.matrix()).sum() + penalty)
    return found


def _losses(model: Model, matrix: Matrix) -> np.ndarray:
    table = np.zeros((max(matrix.slots[-1], model.slots.max()) + 1, model.weights.shape[1]), np.float32)
    table[model.slots] = model.weights
    scores = (matrix.rows @ table[matrix.slots]).astype(np.float64) + model.intercept
    if scores.shape[1] == 1:
        return -special.log_expit(matrix.labels * scores[:, 0])
    if model.one_against_all:
        scores = special.log_expit(scores)
    return -special.log_softmax(scores, axis=1)[np.arange(len(scores)), matrix.labels - 1]


def prediction_loss(predictions: Path, labels: np.ndarray) -> float:
    """Returns the mean log loss of a file of probabilities."""
    probabilities = csv.read_csv(predictions, csv.ReadOptions(column_names=["p"]))["p"].to_numpy()
    return float(-np.log(np.where(labels > 0, probabilities, 1 - probabilities).clip(1e-6)).mean())
