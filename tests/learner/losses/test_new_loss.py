"""A loss that is added as one module and one line trains linear models and boosted trees."""

import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from scipy.special import huber

from tests.conftest import ROOT

SCRIPT = """
import json, sys
from terafit.learner.losses.registry import LOSSES

LOSSES["huber"] = "tests.learner.losses.huber:Huber"

import numpy as np, terafit

X, y = np.load(sys.argv[1]).values()
fits = {
    "auto": {"l2": 2, "tol": 1e-9},
    "cocoa": {"l2": 2, "tol": 1e-7, "solver": "cocoa"},
    "online": {"solver": "online", "passes": 20},
    "boosting": {"model": "boosting", "trees": 200, "learning_rate": 0.3},
}
models = {name: terafit.train(X, y, loss="huber", **options) for name, options in fits.items()}
print(json.dumps({name: [m.predict(X).tolist(), m.evaluate(X, y)] for name, m in models.items()}))
"""

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 2, (2000, 3)).astype(float)
Y = X @ [2, -1, 0.5] + RANDOM.normal(0, 0.7, 2000) + 20 * (RANDOM.random(2000) < 0.1)
"""The outliers lie on one side, so squared loss would predict 2 more than the truth, and Huber loss 0.1 more."""


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    np.savez(path := tmp_path_factory.mktemp("huber") / "rows.npz", X, Y)
    done = subprocess.run([sys.executable, "-c", SCRIPT, path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def best_constant(labels):
    return minimize_scalar(lambda constant: huber(1, labels - constant).mean())


def best_linear_predictions(l2):
    def objective(w):
        return huber(1, X @ w[1:] + w[0] - Y).sum() + l2 / 2 * w[1:] @ w[1:]

    w = minimize(objective, np.zeros(4), tol=1e-10).x
    return X @ w[1:] + w[0]


@pytest.mark.parametrize(("solver", "tolerance"), [("auto", 1e-3), ("cocoa", 5e-3)])
def test_a_linear_model_reaches_the_minimum_that_scipy_finds(fits, solver, tolerance):
    assert_allclose(fits[solver][0], best_linear_predictions(l2=2), atol=tolerance)


def test_the_online_solver_comes_close_to_that_minimum(fits):
    """Its last iterate still carries the noise of the last rows, so it is compared by its loss."""
    assert huber(1, Y - fits["online"][0]).sum() < 1.005 * huber(1, Y - best_linear_predictions(l2=0)).sum()


def test_boosting_reaches_the_best_constant_of_each_cell(fits):
    cells = (X @ [1, 2, 4]).astype(int)
    best = np.array([best_constant(Y[cells == cell]).x for cell in range(8)])
    assert_allclose(fits["boosting"][0], best[cells], atol=0.01)


def test_evaluation_reports_the_loss_and_its_baseline(fits):
    predictions, metrics = fits["auto"]
    assert metrics["huber_loss"] == pytest.approx(huber(1, Y - predictions).mean())
    assert metrics["constant_huber_loss"] == pytest.approx(best_constant(Y).fun, rel=1e-4)
