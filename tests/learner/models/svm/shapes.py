"""Made-up rows that no line separates, and an objective that shares no code with the solvers."""

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel


def rings(rows=900, classes=2, seed=0):
    """Returns rows whose classes go by distance from the origin, with some overlap."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4)).round(3)
    radius = np.linalg.norm(X[:, :3], axis=1) + random.normal(0, 0.15, rows)
    return X, np.digitize(radius, np.quantile(radius, np.arange(1, classes) / classes))


def objective(model, X, y):
    """Returns the primal objective of a two-class RBF model whose columns are as given."""
    settings, coefficients = model.settings, model.coefficients[:, 0]
    scores = rbf_kernel(X, X[model.rows], gamma=settings.gamma) @ coefficients
    margins = (2 * y - 1) * (scores + model.intercepts[0])
    return coefficients @ scores[model.rows] / 2 + settings.C * np.maximum(1 - margins, 0).sum()


def optimum(svc, X, y):
    """Returns the optimal primal objective, from the dual one of an SVC."""
    coefficients = svc.dual_coef_[0]
    return (
        np.abs(coefficients).sum()
        - coefficients @ rbf_kernel(X[svc.support_], gamma=svc.gamma) @ coefficients / 2
    )
