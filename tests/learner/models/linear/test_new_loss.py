"""A loss that is only registered, Huber's, is fitted by every solver that its traits allow."""

from dataclasses import fields

import numpy as np
import pytest
from scipy import optimize, special

from terafit.learner.errors import OptionError
from terafit.learner.losses.registry import LOSSES
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.settings import option_of
from tests.learner.losses.huber import Huber
from tests.learner.models.linear.ranks import linear_fit
from tests.learner.models.linear.test_optimum import problem
from tests.running import coefficients, write_matrix

L2 = 0.5


@pytest.fixture(autouse=True)
def _register_huber(monkeypatch):
    monkeypatch.setitem(LOSSES, "huber", "tests.learner.losses.huber:Huber")
    [setting] = (each for each in fields(LinearSettings) if each.name == "loss")
    monkeypatch.setattr(setting, "metadata", {"option": option_of(setting)._replace(choices=tuple(LOSSES))})


def excess_objective(folder, label_scale, **options):
    """Fits heavy-tailed labels, and returns how far the objective is above scipy's minimum, as a share of it."""
    matrix, labels, weights = problem("squared")
    labels = label_scale * (labels / 30 + np.random.default_rng(0).standard_t(2, len(labels)))

    def objective(x):
        errors = matrix @ x[1:] + x[0] - labels
        gradients = weights * errors.clip(-1, 1)
        value = weights @ special.huber(1, errors) + L2 / 2 * x[1:] @ x[1:]
        return value, np.append(gradients.sum(), matrix.T @ gradients + L2 * x[1:])

    best = optimize.minimize(objective, np.zeros(26), jac=True, method="BFGS", tol=1e-9).fun
    path = write_matrix(folder / "rows.vw", matrix, labels, weights)
    model, _ = linear_fit(path, loss="huber", l2=L2, **options)
    coef, intercept = coefficients(model, 25)
    assert model.summary["converged"] is not False
    return objective(np.append(intercept, coef))[0] / best - 1


@pytest.mark.parametrize("label_scale", [1, 1000], ids=["quadratic in part", "linear nearly everywhere"])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "hybrid", "cg", "newton", "cocoa", "cocoa-primal"])
def test_solvers_that_converge_reach_scipys_minimum(tmp_path, solver, label_scale):
    assert abs(excess_objective(tmp_path, label_scale, solver=solver)) < 1e-4


def test_the_online_solver_comes_near_it(tmp_path):
    assert 0 < excess_objective(tmp_path, 1, solver="online", passes=100) < 0.02


@pytest.mark.parametrize("solver", ["cocoa", "cocoa-primal", "sdca"])
def test_dual_solvers_refuse_a_loss_without_a_conjugate(monkeypatch, solver):
    monkeypatch.setattr(Huber, "has_conjugate", False)
    with pytest.raises(
        OptionError, match=f"{solver} cannot fit huber loss; .*: auto, hybrid, lbfgs, cg, newton, admm"
    ):
        LinearSettings(loss="huber", solver=solver)
