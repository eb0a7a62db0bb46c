"""A logistic regression for the real learner, and a check of the saved model that shares no code with it."""

from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from terafit.commands.dispatch import Commands
from terafit.learner.models.model_file import load_model

L2 = 1.0
TOLERANCE = 1e-4


class Problem:
    def __init__(self, folder, rows=40_000, columns=10_000):
        random = np.random.default_rng(0)
        indices = (columns ** random.random((rows, 20))).astype(np.int32)
        starts = np.arange(0, indices.size + 1, 20, dtype=np.int32)
        self.features = sparse.csr_array((np.ones(indices.size), indices.ravel(), starts), (rows, columns))
        self.features.sum_duplicates()
        scores = self.features @ random.normal(0, 0.4, columns)
        self.labels = np.where(scores - scores.mean() + random.logistic(size=rows) > 0, 1, -1)
        self.path = str(Path(folder, "rows.libsvm"))
        dump_svmlight_file(self.features, self.labels, self.path)
        clean = Path(folder, "clean")
        Commands().train(self.path, clean, l2=L2)
        self.optimum = self.objective(clean)

    def train(self, model, listener, **options):
        return Commands(listener).train(self.path, model, l2=L2, **options)

    def objective(self, path):
        model = load_model(str(path))
        weights = np.zeros(self.features.shape[1])
        weights[model.slots] = model.weights[1:, 0]
        margins = self.labels * (self.features @ weights + model.weights[0, 0])
        return np.logaddexp(0, -margins).sum() + L2 / 2 * weights @ weights

    def check(self, model, result):
        """Returns how far the model is from the clean run's objective, as a share of it."""
        assert result.rows == result.summary["rows"] == len(self.labels)
        assert result.summary["converged"]
        objective = self.objective(model)
        # A row that was missed or counted twice would show here.
        assert abs(result.summary["objective"] / objective - 1) < 1e-7
        distance = abs(objective / self.optimum - 1)
        assert distance < TOLERANCE
        return distance
