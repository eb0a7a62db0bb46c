"""`--scale`: without `--l2`, units, origins and the scale of the row weights do not matter."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import terafit
from terafit.learner.dataset import shard
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.solvers.registry import SOLVERS
from tests.learner.models.linear.ranks import linear_fit
from tests.running import coefficients, predict, train, write_matrix

UNITS, ORIGINS = np.array([1e-6, 1e4, 0.01, -3, 1e-4]), np.array([0, 1.7e12, 5, 2, 0])


def problem(rows, loss="logistic"):
    """Two normal columns, a flag, a count that is mostly 0, and a skewed column."""
    random = np.random.default_rng(0)
    draws = random.normal(size=(2, rows)), random.random(rows) < 0.4, random.poisson(0.4, rows)
    columns = np.vstack([*draws, random.exponential(size=rows)]).T
    scores = columns @ [1, -0.7, 0.8, 0.5, -0.4]
    labels = {
        "logistic": 1.0 * (random.random(rows) < expit(scores)),
        "poisson": random.poisson(np.exp(scores / 2)),
    }
    return columns, labels.get(loss, scores + random.normal(size=rows)), random.uniform(0.5, 2, rows)


@pytest.mark.parametrize(("rows", "suffix"), [(7, "vw"), (60, "libsvm"), (60, "csv"), (1500, "vw")])
def test_units_and_origins_change_no_prediction(tmp_path, rows, suffix):
    columns, labels, _ = problem(rows)
    found = []
    for matrix in columns, columns * UNITS + ORIGINS:
        path = tmp_path / f"rows.{suffix}"
        if suffix == "csv":
            pd.DataFrame(matrix, columns=list("abcde")).assign(label=labels).to_csv(path, index=False)
        else:
            write_matrix(path, matrix, labels)
        assert train(path, tmp_path).summary["converged"]
        found.append(predict(tmp_path, path))
    assert_allclose(*found, atol=2e-4)
    assert found[0].std() > 0.05


@pytest.mark.parametrize("loss", ["squared", "quantile", "poisson"])
def test_the_units_of_weights_and_labels_change_no_prediction(loss):
    columns, labels, weights = problem(150, loss)
    plain = terafit.train(columns, labels, weight=weights, loss=loss).predict(columns)
    scaled = terafit.train(columns, labels * 1e5, weight=weights / weights.sum(), loss=loss).predict(columns)
    assert_allclose(scaled / 1e5, plain, atol=0.02 if loss == "quantile" else 2e-3)
    assert np.corrcoef(plain, labels)[0, 1] > 0.5


def test_a_column_in_small_units_is_found_among_categories():
    random = np.random.default_rng(0)
    signal = random.normal(size=8000)
    frame = pd.DataFrame({"ctr": 0.03 + signal / 100, "user": random.integers(1000, size=8000).astype(str)})
    labels = random.random(8000) < expit(2 * signal)
    found = terafit.train(frame[:4000], labels[:4000]).predict(frame[4000:])
    assert roc_auc_score(labels[4000:], found) > roc_auc_score(labels[4000:], signal[4000:]) - 0.005


def test_few_rows_get_the_penalty_that_they_need():
    columns = np.random.default_rng(0).normal([0.03, 5e4], [0.01, 2e4], (30, 2))
    labels = columns @ [90, 1e-5]
    assert_allclose(terafit.train(columns, labels, loss="squared").predict(columns), labels, atol=1e-3)


def test_a_cache_on_disk_keeps_the_digits_of_a_narrow_column(tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "MAX_BYTES_IN_MEMORY", 0)
    signal = np.random.default_rng(0).normal(size=300)
    model, _ = linear_fit(
        write_matrix(tmp_path / "rows.vw", 1 + signal[:, None] / 1e8, signal), loss="squared"
    )
    assert model.weights[1, 0] == pytest.approx(1e8, rel=1e-4)


def standardised(loss):
    """Continuous columns, and scikit-learn's predictions under a penalty of 20 on their standard scores."""
    random = np.random.default_rng(1)
    columns, weights = random.normal(size=(400, 5)), random.uniform(0.5, 2, 400)
    labels = columns @ random.normal(size=5) + random.normal(size=400)
    scores = StandardScaler().fit_transform(columns, sample_weight=weights)
    if loss == "squared":
        wanted = Ridge(20).fit(scores, labels, weights).predict(scores)
    else:
        labels = 1.0 * (labels > 0)
        wanted = (
            LogisticRegression(C=1 / 20, tol=1e-10).fit(scores, labels, weights).predict_proba(scores)[:, 1]
        )
    return columns * UNITS + ORIGINS, labels, weights, wanted


@pytest.mark.parametrize("solver", [name for name, solver in SOLVERS.items() if not solver.streams])
def test_every_solver_fits_scikit_learns_scaler_and_model(solver):
    columns, labels, weights, wanted = standardised("logistic")
    model = terafit.train(columns, labels, weight=weights, l2=20, scale="standard", solver=solver, tol=1e-8)
    assert_allclose(model.predict(columns), wanted, atol=1e-3)


@pytest.mark.parametrize("solver", [name for name, solver in SOLVERS.items() if solver.streams])
def test_solvers_that_stream_standardise_when_asked(solver):
    columns, labels, _ = problem(2000)
    plain, moved = (
        terafit.train(matrix, labels, scale="standard", solver=solver, passes=5).predict(matrix)
        for matrix in (columns + 100, columns * np.abs(UNITS) + 1e7 * np.abs(UNITS))
    )
    assert_allclose(plain, moved, atol=1e-3)
    assert roc_auc_score(labels, moved) > 0.75


def test_ranks_agree_with_one_worker_though_one_is_idle(tmp_path):
    columns, labels, weights, wanted = standardised("squared")
    path = write_matrix(tmp_path / "rows.vw", columns, labels, weights)
    options = {"loss": "squared", "l2": 20, "scale": "standard"}
    model, states = linear_fit(path, 2, idle=1, **options)
    for fitted in model, linear_fit(path, state=states[0], **options)[0]:
        slopes, intercept = coefficients(fitted, 5)
        assert_allclose(columns @ slopes[:, 0] + intercept, wanted, atol=1e-4)


def test_a_given_l2_applies_to_raw_values():
    columns, labels, weights = problem(200, "squared")
    model = terafit.train(columns / 100, labels, weight=weights, loss="squared", l2=1)
    assert model.summary["scale"] == "none"
    assert_allclose(
        model.predict(columns / 100), Ridge().fit(columns / 100, labels, weights).predict(columns / 100)
    )


def test_rare_flags_and_the_relative_sizes_of_many_sparse_columns_are_kept():
    random = np.random.default_rng(0)
    flags = 1.0 * (random.random((600, 3)) < 0.02)
    labels = flags.sum(axis=1) + random.normal(size=600)
    model = terafit.train(flags * 7, labels, loss="squared", l2=5, scale="standard")
    assert_allclose(model.predict(flags * 7), Ridge(5).fit(flags, labels).predict(flags), atol=1e-6)

    sizes = np.linspace(0.1, 0.3, 201)
    rows = sparse.csr_array((random.random((600, 201)) < 0.05) * sizes)
    model = terafit.train(rows, labels, loss="squared", l2=5, scale="standard")
    assert_allclose(
        model.predict(rows), Ridge(5, tol=1e-10).fit(rows / 0.2, labels).predict(rows / 0.2), atol=2e-3
    )


def test_held_out_rows_that_lack_a_centred_column_are_scored_as_they_will_be():
    columns, labels, _ = problem(300, "squared")
    held_out = (columns[:50] + 20) * (np.arange(50) % 2)[:, None], labels[:50]
    model = terafit.train(columns + 20, labels, loss="squared", validation=held_out, early_stop=0)
    assert model.summary["validation"]["rmse"] == pytest.approx(model.evaluate(*held_out)["rmse"])


def test_the_printed_flags_and_those_of_a_search_repeat_the_fit():
    columns, labels, weights = problem(300)
    columns, shared = columns * UNITS, {"weight": weights / 7e3}
    model = terafit.train(columns, labels, **shared)
    l2, scale = re.search(r"--l2 (\S+) --scale (\w+)", "\n".join(model.notes)).groups()
    again = terafit.train(columns, labels, l2=float(l2), scale=scale, **shared)
    assert_allclose(again.predict(columns), model.predict(columns), atol=1e-6)
    for searched in {"trials": 5}, {"l2": [1e-4, 1e-3]}, {"l1": [0, 1e-4]}:
        best = terafit.tune(columns, labels, **shared, **searched)
        again = terafit.train(columns, labels, **shared, **best.summary["tuning"]["best"])
        assert best.summary["scale"] == ("none" if "l2" in searched else "standard")
        assert_allclose(again.predict(columns), best.predict(columns), atol=1e-3)


def test_a_prior_a_start_and_intervals_follow_the_columns_units():
    columns, labels, _ = problem(200, "squared")
    found = []
    for matrix in columns, columns * UNITS + ORIGINS:
        old = terafit.train(matrix[:150], labels[:150], loss="squared")
        fixed = {"l2": 50, "scale": "standard"}
        held = terafit.train(matrix[150:], labels[150:], prior=old, l2=1e9, scale="standard")
        assert np.ptp(held.predict(matrix) - old.predict(matrix)) < 1e-4
        started = terafit.train(matrix, labels, init=old, **fixed)
        online = terafit.train(
            matrix, labels, init=old, solver="online", scale="standard", learning_rate=1e-6
        )
        assert_allclose(online.predict(matrix), old.predict(matrix), atol=0.01)
        bagged = terafit.train(matrix, labels, loss="squared", bootstrap=3, **fixed).fitted
        found.append(
            [
                started.predict(matrix),
                *(matrix[:, bagged.slots] @ bagged.replicates[1:] + bagged.replicates[0]).T,
            ]
        )
    assert_allclose(*found, atol=1e-4)


def test_auto_follows_the_penalty_and_the_solver():
    settings = LinearSettings()
    cases = {}, {"l2": "auto"}, {"l1": 1.0}, {"l2": 1.0}, {"solver": "online"}
    assert [replace(settings, **case).standardises for case in cases] == [True, True, True, False, False]
