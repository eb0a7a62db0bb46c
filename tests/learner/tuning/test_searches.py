"""Whole searches over rows in memory."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import terafit
from terafit.commands import tuning
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.errors import ConvergenceError
from terafit.learner.models.linear.training import LinearTrainer

X, Y = make_classification(600, 60, n_informative=8, flip_y=0.1, random_state=0)
HELD = uniform_draws(np.arange(len(Y)), 0) >= 0.8
PENALTIES = [0.3, 1, 3, 10, 30, 100, 300, 1000]


def trials_of(model):
    return model.summary["tuning"]["trials"]


def reference(l2, rows):
    return LogisticRegression(C=1 / l2, tol=1e-10, max_iter=1000).fit(X[rows], Y[rows])


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 2, "parallel": "trials"}])
def test_a_path_of_penalties_has_the_losses_of_separate_fits_and_refits_the_best(options):
    model = terafit.tune(X, Y, l2=PENALTIES, tol=1e-8, **options)
    expected = {l2: log_loss(Y[HELD], reference(l2, ~HELD).predict_proba(X[HELD])) for l2 in PENALTIES}
    found = {trial["options"]["l2"]: trial["validation"]["log_loss"] for trial in trials_of(model)}
    assert found == pytest.approx(expected, rel=1e-3)
    best = min(expected, key=expected.get)
    assert model.summary["tuning"]["best"] == {"l2": best}
    assert model.summary["rows"] == len(Y)
    np.testing.assert_allclose(
        model.predict(X), reference(best, slice(None)).predict_proba(X)[:, 1], atol=1e-3
    )


def test_on_a_large_input_penalties_far_past_the_best_are_skipped(monkeypatch):
    monkeypatch.setattr(tuning, "_MIN_BYTES_TO_CUT_PATH", 0)
    penalties = np.geomspace(1e-3, 1e3, 19)
    quick, full = (terafit.tune(X, Y, l2=penalties, **more) for more in ({}, {"trials": 19}))
    best = full.summary["tuning"]["best"]
    assert quick.summary["tuning"]["best"] == best
    skipped = [trial["options"]["l2"] for trial in trials_of(quick) if trial["status"] == "skipped"]
    assert skipped and max(skipped) < best["l2"] / 5
    assert {trial["status"] for trial in trials_of(full)} == {"best", "finished"}


def test_without_a_refit_the_saved_model_is_the_best_trials():
    for options in {"refit": False}, {"validation": (X[HELD], Y[HELD])}:
        rows = ~HELD if "validation" in options else slice(None)
        model = terafit.tune(X[rows], Y[rows], solver="online", trials=12, **options)
        assert model.summary["rows"] == (~HELD).sum() and not model.summary["tuning"]["refitted"]
        assert log_loss(Y[HELD], model.predict(X[HELD])) == pytest.approx(
            trials_of(model)[0]["validation"]["log_loss"]
        )


def test_parallel_trials_change_nothing_but_the_time():
    alone, parallel = (terafit.tune(X, Y, solver="online", threads=threads) for threads in (1, 3))
    assert alone.summary == parallel.summary
    assert {trial["status"] for trial in trials_of(alone)} == {"best", "finished", "dropped"}


def test_another_metric_can_rank_the_trials():
    model = terafit.tune(X, Y, l2=terafit.Range(0.1, 1e5, log=True), metric="auc", trials=6)
    areas = [trial["validation"]["auc"] for trial in trials_of(model)]
    assert areas == sorted(areas, reverse=True) and len(set(areas)) > 3


@pytest.mark.parametrize("threads", [1, 2])
def test_trials_that_diverge_or_cannot_run_do_not_end_the_search(threads, monkeypatch):
    fit = LinearTrainer.fit

    def faulty(self, communicator, stats, settings, state):
        if settings.learning_rate == 0.2:
            raise MemoryError
        if settings.learning_rate == 0.3:
            raise ConvergenceError("the weights overflowed")
        fitted = yield from fit(self, communicator, stats, settings, state)
        if settings.learning_rate == 0.4:
            fitted.model.summary["validation"]["log_loss"] = np.nan
        return fitted

    monkeypatch.setattr(LinearTrainer, "fit", faulty)
    options = {"solver": "online", "passes": 2, "threads": threads}
    model = terafit.tune(X, Y, learning_rate=[0.1, 0.2, 0.3, 0.4], **options)
    errors = {trial["options"]["learning_rate"]: trial["error"] for trial in trials_of(model)}
    assert errors == {0.1: None, 0.2: "out of memory", 0.3: "the weights overflowed", 0.4: "it diverged"}
    with pytest.raises(ConvergenceError, match=r"every trial failed; trial 1: (it diverged|the weights)"):
        terafit.tune(X, Y, learning_rate=[0.3, 0.4], **options)


def test_values_that_do_not_go_together_fail_alone():
    model = terafit.tune(X, Y, solver=["lbfgs", "newton", "online"], l1=[0, 1], l2=1)
    failed = [trial for trial in trials_of(model) if trial["error"]]
    assert [trial["options"] for trial in failed] == [{"solver": "newton", "l1": 1}]
    assert "cannot take --l1" in failed[0]["error"] and len(trials_of(model)) == 6


def test_a_budget_of_rows_evaluates_every_rung_by_the_same_rows_and_keeps_rare_classes():
    rows, labels = make_blobs(3000, 4, centers=[[0] * 4, [3] * 4], random_state=0)
    labels[:12] = 2
    model = terafit.tune(
        rows, labels, loss="multinomial", l2="0.1:100", budget="rows=25:100", factor=2, trials=6
    )
    trials = trials_of(model)
    assert {trial["budget"] for trial in trials} == {25, 50, 100} and not any(
        each["error"] for each in trials
    )
    assert {trial["validation"]["rows"] for trial in trials} == {
        (uniform_draws(np.arange(3000), 0) >= 0.8).sum()
    }


MOONS = make_moons(700, noise=0.25, random_state=0)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("kernel-svm", {"trials": 14}),
        ("kernel-svm", {"kernel": ["rbf", "poly"], "degree": "2:3", "scale": ["none", "standard"]}),
        ("kernel-svm", {"solver": "icf", "budget": "10:90", "trials": 9}),
        ("tree", {}),
        ("forest", {"trees": 18, "trials": 9}),
        ("boosting", {"trees": 45, "trials": 14}),
        ("boosting", {"bins": [2, 64], "trees": 30}),
    ],
)
def test_each_classifier_is_tuned_and_its_best_options_repeat_the_model(family, options):
    model = terafit.tune(*MOONS, model=family, threads=2, **options)
    trials = trials_of(model)
    assert not any(trial["error"] for trial in trials)
    assert trials[0]["validation"]["accuracy"] > 0.9  # A linear model has 0.85.
    assert len({trial["rungs"][-1][1] for trial in trials}) > len(trials) / 6
    fixed = {"solver": options["solver"]} if "solver" in options else {}
    again = terafit.train(*MOONS, model=family, **fixed, **model.summary["tuning"]["best"])
    np.testing.assert_allclose(
        again.decision_function(MOONS[0]), model.decision_function(MOONS[0]), atol=0.01
    )


@pytest.mark.parametrize("family", ["kmeans", "spectral"])
def test_a_clustering_finds_the_number_of_blobs(family):
    rows, _ = make_blobs(400, 4, centers=10 * np.eye(4), random_state=0)
    model = terafit.tune(pd.DataFrame(rows), model=family, threads=2)
    assert model.summary["tuning"]["best"]["k"] == model.summary["k"] == 4
    if family == "kmeans":
        held = rows[uniform_draws(np.arange(400), 0) >= 0.8]
        nearest, second = np.sort(np.linalg.norm(held[:, None] - 10 * np.eye(4), axis=2))[:, :2].T
        assert trials_of(model)[0]["validation"]["silhouette"] == pytest.approx(
            1 - np.mean(nearest / second), 0.01
        )


def test_topics_are_tuned_by_perplexity():
    random = np.random.default_rng(0)
    topics = np.kron(np.eye(6), np.full(15, 1 / 15))
    counts = sparse.csr_array([random.multinomial(40, topics[row % 6]) for row in range(240)])
    model = terafit.tune(counts, model="lda", k=[1, 2, 8], passes=30, threads=2)
    assert [trial["options"]["k"] for trial in trials_of(model)] == [8, 2, 1]
