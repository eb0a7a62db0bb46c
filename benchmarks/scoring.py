"""The one judge of every tool's model. It uses none of their arithmetic."""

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
    """A row for each slot. One column scores the label 1 against -1; k columns score the labels 1 to k."""
    intercept: np.ndarray
    one_against_all: bool = False


def quality(model: Model, workload: Workload, *, objective: bool) -> Quality:
    losses = _losses(model, workload.matrix("test"))
    found = {"test_loss": float(losses.mean())}
    if objective:
        penalty = workload.recipe.l2 / 2 * np.square(model.weights, dtype=np.float64).sum()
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
    """The mean log loss of a file of probabilities."""
    chances = csv.read_csv(predictions, csv.ReadOptions(column_names=["p"]))["p"].to_numpy()
    return float(-np.log(np.where(labels > 0, chances, 1 - chances).clip(1e-6)).mean())
