"""The three solvers, against LIBSVM as scikit-learn has it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.svm import SVC

import terafit
from terafit.learner.models.svm.solvers import small_pairs
from tests.learner.models.svm.shapes import objective, optimum, rings
from tests.running import evaluate, train

X, y = rings(2500)
NEW = rings(300, seed=1)[0]


def fit(rows, labels, **options):
    return terafit.train(rows, labels, model="kernel-svm", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"C": 10, "gamma": 0.5},
        {"C": 0.05, "gamma": 0.3},
        {"C": 300, "gamma": 2},
        {"C": 1, "gamma": 0.3, "kernel": "poly", "degree": 3, "coef0": 1},
        {"C": 1, "gamma": 0.3, "kernel": "poly", "degree": 2, "coef0": 0},
    ],
    ids=str,
)
def test_the_exact_solver_gives_libsvms_model(options):
    ours, theirs = fit(X, y, tol=1e-5, **options), SVC(tol=1e-5, **options).fit(X, y)
    assert ours.summary["converged"] and ours.summary["gap"] < 1e-4
    assert_allclose(ours.decision_function(NEW), theirs.decision_function(NEW), 1e-3, 5e-3)
    assert len(set(ours.fitted.rows) ^ set(theirs.support_)) <= 5


def test_a_huge_cost_on_a_flat_kernel_reaches_the_optimum():
    rows = X[:600].astype(np.float32).astype(float)
    model = fit(rows, y[:600], C=1e7, gamma=1e-3).fitted
    found = objective(model, rows, y[:600])
    assert model.summary["objective"] == pytest.approx(found, 1e-6)
    assert model.summary["gap"] < 1e-3


@pytest.mark.parametrize(("classes", "gamma"), [(2, 3), (3, 3), (3, 0.02)])
def test_a_hard_margin_fits_every_row(classes, gamma):
    rows, labels = rings(90, classes)
    assert fit(rows, labels, C=1e9, gamma=gamma).predict(rows).tolist() == labels.tolist()


def test_weights_and_sparse_rows():
    random = np.random.default_rng(0)
    rows = sparse.hstack([X[:900], sparse.random(900, 500, 0.004, random_state=0)]).tocsr()
    weights, options = random.integers(0, 4, 900), {"C": 2, "gamma": 0.3, "class_weight": {0: 3}}
    ours = fit(rows, y[:900], weight=weights, scale="none", **options)
    theirs = SVC(**options).fit(rows[weights > 0], y[:900][weights > 0], weights[weights > 0])
    assert not ours.fitted.space.dense
    assert_allclose(ours.decision_function(rows), theirs.decision_function(rows), atol=1e-2)


@pytest.mark.parametrize("max_values", [0, 1 << 24], ids=["pair by pair", "pairs side by side"])
def test_many_classes_vote_as_in_libsvm(monkeypatch, max_values):
    monkeypatch.setattr(small_pairs, "_MAX_VALUES", max_values)
    rows, labels = rings(900, classes=9)
    options = {"C": 5, "gamma": 0.4, "tol": 1e-5, "class_weight": {2: 2.5}}
    ours, theirs = fit(rows, labels, **options), SVC(break_ties=True, **options).fit(rows, labels)
    assert bool(ours.history) == (not max_values) and ours.summary["gap"] < 1e-4
    assert np.isclose(ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-3).mean() > 0.998
    assert_allclose(ours.fitted.counts, theirs.n_support_, atol=1)


def test_a_class_without_weight_is_never_predicted():
    rows, labels = rings(300, classes=3)
    assert set(fit(rows, labels, class_weight={1: 0}).predict(rows)) == {0, 2}


@pytest.mark.parametrize(
    ("solver", "budgets", "excess"),
    [
        ("icf", [{"rank": 20}, {"rank": 70}, {"rank": 900}], 1e-3),
        ("packed-sgd", [{"passes": 2}, {"passes": 20}, {}], 0.01),
    ],
)
def test_the_approximations_approach_the_optimum(solver, budgets, excess):
    rows, labels = X[:900], y[:900]
    best = optimum(SVC(gamma=0.5, tol=1e-6).fit(rows, labels), rows, labels)
    models = [fit(rows, labels, gamma=0.5, solver=solver, **budget).fitted for budget in budgets]
    found = [objective(model, rows, labels) for model in models]
    assert_allclose([model.summary["objective"] for model in models], found, 1e-3)
    assert found[0] > found[1] > found[2] > best and found[2] < (1 + excess) * best
    assert all(
        len(model.rows) <= budget.get("rank", 900) for model, budget in zip(models, budgets, strict=True)
    )


@pytest.mark.parametrize("solver", ["exact", "icf", "packed-sgd"])
def test_rows_that_are_all_alike_give_the_larger_class(solver):
    assert fit(np.full((30, 2), 3.0), np.arange(30) < 20, solver=solver).predict(np.full((1, 2), 3.0)) == 1


def test_a_pair_whose_kernel_is_all_zeros_needs_no_pivot():
    rows, labels = np.repeat([[0.0], [0.0], [2.0]], [9, 3, 9], axis=0), np.repeat([0, 1, 2], [9, 3, 9])
    assert fit(rows, labels, solver="icf", kernel="poly", coef0=0).predict(rows[[0, -1]]).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("name", "cost", "gamma", "libsvm"), [("ijcnn1", 32, 2, 0.9870), ("mnist38", 10, 0.02, 0.9965)]
)
def test_public_data_reaches_libsvms_accuracy(data, tmp_path, name, cost, gamma, libsvm):
    model = train(data / f"{name}.train.libsvm.gz", tmp_path, model="kernel-svm", C=cost, gamma=gamma)
    assert "warning" not in model.summary
    assert evaluate(tmp_path, data / f"{name}.test.libsvm.gz")["accuracy"] == pytest.approx(libsvm, abs=6e-4)
