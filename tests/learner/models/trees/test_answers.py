"""Trees against closed forms, exhaustive searches and scikit-learn."""

from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, ensemble, metrics, tree

import terafit
from tests.learner.models.trees.samples import TASKS, houses


def grid(rows, seed=0):
    """Returns features with few enough values that each has a bin, missing values in one column, and a noisy label."""
    random = np.random.default_rng(seed)
    x = random.integers(-40, 40, (rows, 6)) / 8
    x[:, 4:] = x[:, 4:] > 2
    signal = np.sin(x[:, 0]) * x[:, 1] + abs(x[:, 2]) + 2 * x[:, 4] + random.normal(0, 0.5, rows)
    x[random.random(rows) < 0.2 + 0.1 * (signal > 3), 2] = np.nan
    return x, signal


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_tree_is_scikit_learns(classes, weighted):
    x, y = grid(4000)
    weights = np.random.default_rng(1).lognormal(size=len(y)) if weighted else np.ones(len(y))
    limits = {"max_depth": 5, "min_weight_fraction_leaf": 39.5 / weights.sum()}
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
        ours = terafit.TreeClassifier(depth=5, min_leaf=39.5, smoothing=0).fit(x, y, weights)
        reference = tree.DecisionTreeClassifier(**limits).fit(x, y, weights)
        assert_allclose(ours.predict_proba(x), reference.predict_proba(x), atol=1e-4)
    else:
        ours = terafit.TreeRegressor(depth=5, min_leaf=39.5).fit(x, y, weights)
        reference = tree.DecisionTreeRegressor(**limits).fit(x, y, weights)
        assert_allclose(ours.predict(x), reference.predict(x), atol=1e-4)
    assert_allclose(ours.feature_importances_, reference.feature_importances_, atol=1e-4)


def test_a_tree_on_wide_rows_of_mostly_zeros_is_scikit_learns():
    random = np.random.default_rng(0)
    x = random.integers(-60, 60, (3000, 60)) * (random.random((3000, 60)) < 0.2)
    y = x @ random.normal(size=60)
    reference = tree.DecisionTreeRegressor(max_depth=6, min_samples_leaf=20).fit(x, y).predict(x)
    assert_allclose(terafit.TreeRegressor(depth=6, min_leaf=20).fit(x, y).predict(x), reference, atol=1e-3)


def test_a_deep_tree_gives_back_its_labels():
    x, y = grid(3000)
    _, unique = np.unique(np.nan_to_num(x, nan=9), axis=0, return_index=True)
    x, y = x[unique], y[unique] + 1e9
    assert_allclose(terafit.TreeRegressor(depth=None).fit(x, y).predict(x), y, rtol=0, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_boosting_is_scikit_learns(loss):
    x, y = grid(4000)
    settings = {
        "max_iter": 8,
        "max_depth": 3,
        "l2_regularization": 5,
        "learning_rate": 0.3,
        "min_samples_leaf": 1,
    }
    options = {"trees": 8, "depth": 3, "l2": 5, "learning_rate": 0.3, "min_leaf": 1e-3}
    if loss == "squared":
        ours = terafit.BoostingRegressor(**options).fit(x, y).predict(x)
        reference = ensemble.HistGradientBoostingRegressor(**settings).fit(x, y).predict(x)
    else:
        ours = terafit.BoostingClassifier(**options).fit(x, y > 3).decision_function(x)
        reference = ensemble.HistGradientBoostingClassifier(**settings).fit(x, y > 3).decision_function(x)
    assert_allclose(ours, reference, atol=1e-3)


def test_boosting_of_many_classes_is_scikit_learns_with_friedmans_factor():
    x, signal = grid(4000)
    y, factor = np.digitize(signal, [1, 3, 5]), 3 / 4
    ours = terafit.BoostingClassifier(trees=5, depth=2, l2=4, learning_rate=0.3, min_leaf=1e-3)
    reference = ensemble.HistGradientBoostingClassifier(
        max_iter=5, max_depth=2, l2_regularization=4 * factor, learning_rate=0.3 * factor, min_samples_leaf=1
    )
    assert_allclose(ours.fit(x, y).predict_proba(x), reference.fit(x, y).predict_proba(x), atol=1e-3)


@pytest.mark.parametrize(("loss", "tau"), [("poisson", 0.5), ("quantile", 0.5), ("quantile", 0.9)])
def test_other_losses_do_as_well_as_scikit_learn(loss, tau):
    x, signal = grid(8000)
    y = np.random.default_rng(1).poisson(np.exp(signal / 2)) + (loss == "quantile") * signal
    peer = ensemble.HistGradientBoostingRegressor(loss=loss, quantile=tau, max_depth=5, max_iter=80)
    errors = []
    for model in terafit.BoostingRegressor(loss=loss, tau=tau, depth=5, trees=80), peer:
        found = y[5000:], model.fit(x[:5000], y[:5000]).predict(x[5000:])
        errors.append(
            metrics.mean_poisson_deviance(*found)
            if loss == "poisson"
            else metrics.mean_pinball_loss(*found, alpha=tau)
        )
    assert errors[0] < 1.06 * errors[1]


@pytest.mark.parametrize("loss", ["hinge", "squared-hinge"])
def test_hinge_losses_classify(loss):
    x, y = grid(6000)
    accuracies = [
        terafit.BoostingClassifier(loss=each).fit(x[:4000], y[:4000] > 3).score(x[4000:], y[4000:] > 3)
        for each in (loss, "logistic")
    ]
    assert accuracies[0] > accuracies[1] - 0.02


@pytest.mark.filterwarnings("ignore:no tree found")
def test_penalties_shrink_a_step_as_the_formula_says():
    x, y = np.repeat([[0.0], [1.0]], 10, axis=0), np.repeat([-3.0, 3.0], 10)
    options = {"trees": 1, "learning_rate": 0.5, "l1": 6, "l2": 2}
    assert_allclose(terafit.BoostingRegressor(**options).fit(x, y).predict([[0], [1]]), [-1, 1], 1e-6)
    for gain, leaves in (47.9, 2), (48.1, 1):  # Two sides of (30 - 6)² / (2 (10 + 2)).
        assert (
            terafit.BoostingRegressor(**options, min_gain=gain).fit(x, y).model_.summary["leaves"] == leaves
        )


def test_a_pure_leaf_rules_no_class_out():
    x, y = [[0], [0], [0], [1]], [0, 0, 0, 1]
    assert_allclose(terafit.TreeClassifier().fit(x, y).predict_proba([[0], [1]])[:, 1], [0.25 / 4, 1.25 / 2])


def test_row_and_column_shares_are_drawn_afresh():
    x, y = grid(5000)
    options = {"trees": 30, "depth": 1, "row_share": 0.3, "column_share": 0.17, "learning_rate": 1e-3}
    trees = terafit.BoostingRegressor(**options).fit(x, y).model_.fitted.ensemble
    sizes = trees.weights.reshape(-1, 2).sum(axis=1)
    assert sizes == pytest.approx(1500, rel=0.1) and len(set(sizes)) > 10
    assert len(set(trees.nodes[::3, 1])) == 6


def test_early_stopping_keeps_the_best_round():
    train, test = houses(400), houses(400, seed=1)
    options = {"model": "boosting", "trees": 300, "learning_rate": 0.5} | TASKS["two classes"]
    model = terafit.train(train, validation=test, early_stop=5, **options)
    losses = [done["validation_log_loss"] for done in model.history]
    assert (
        model.summary["stopped_early"] and model.summary["trees"] == np.argmin(losses) + 1 == len(losses) - 5
    )
    assert model.evaluate(test)["log_loss"] == pytest.approx(min(losses))
    exhausted = terafit.train(
        train, validation=test, early_stop=5, **options | {"trees": len(losses) - 1}
    ).summary
    assert not exhausted["stopped_early"] and exhausted["trees"] == exhausted["best_round"] == len(losses) - 5


@pytest.mark.parametrize("seed", range(4))
def test_the_best_set_of_categories_is_found(seed):
    random = np.random.default_rng(seed)
    codes = random.integers(0, 7, 300)
    y = random.normal(size=7)[codes] + random.normal(size=300)
    sides = (np.isin(codes, chosen) for size in (1, 2, 3) for chosen in combinations(range(7), size))
    best = min(y[side].var() * side.sum() + y[~side].var() * (~side).sum() for side in sides)
    table = {"code": [f"c{code}" if code else None for code in codes]}
    assert ((terafit.TreeRegressor(depth=1).fit(table, y).predict(table) - y) ** 2).sum() == pytest.approx(
        best
    )


def test_a_thousand_categories_are_told_apart():
    means = np.random.default_rng(0).permutation(1000).astype(float)
    table = {"shop": [f"s{code}" for code in range(1000)] * 8}
    assert_allclose(
        terafit.TreeRegressor(depth=12).fit(table, np.tile(means, 8)).predict(table)[:1000], means, atol=1e-3
    )


@pytest.mark.parametrize("family", ["forest", "boosting"])
@pytest.mark.filterwarnings("ignore:no tree found")
def test_an_ensemble_does_not_learn_from_categories_that_name_their_rows(family):
    table, y = {"id": [f"row {row}" for row in range(200)]}, np.random.default_rng(0).normal(size=200)
    assert np.ptp(terafit.train(table, y, model=family, loss="squared", trees=5).predict(table)) == 0


def test_empty_cells_zeros_and_unseen_categories_have_their_routes():
    def routes(cells, labels, queries):
        return terafit.TreeRegressor().fit({"x": cells}, labels).predict({"x": queries}).round(4).tolist()

    assert routes([0.0, None, 1.0], [1, 2, 3], [0.0, None, 1.0]) == [1, 2, 3]
    assert routes([0.0, 1.0, 1.0], [1, 3, 3], [0.0, None]) == [1, 3]  # With the heavier side.
    assert routes(["a", "a", None, "b"], [1, 1, 2, 3], ["new", None, "b"]) == [2, 2, 3]
    assert routes(["a", "b", "b"], [1, 3, 3], ["new", None, "a"]) == [3, 3, 1]


def test_large_numbers_keep_their_last_digit():
    days = [20240130, 20240131, 20240132, 20240133]
    for rows in pa.table({"day": days}), np.array(days)[:, None]:
        assert_allclose(
            terafit.TreeRegressor().fit(rows, [0, 1, 0, 1]).predict(rows), [0, 1, 0, 1], atol=1e-6
        )


def test_a_common_value_does_not_use_up_the_bins():
    x = np.append(np.zeros(9000), np.arange(1.0, 1001))[:, None]
    edges = terafit.TreeRegressor(bins=21, depth=1).fit(x, x[:, 0]).model_.fitted.binning.edges
    assert edges[1] == 0.5 and len(edges) == 22
    assert np.diff(edges[1:-1]) == pytest.approx(50, rel=0.1)


def test_a_forest_does_as_well_as_scikit_learns():
    """The rows have 7 uneven classes, 10 numeric columns, and 44 indicators that one-hot encode two categories."""
    shares = [0.36, 0.45, 0.07, 0.02, 0.03, 0.03]
    x, y = datasets.make_classification(
        12_000, 12, n_informative=9, n_classes=7, n_clusters_per_class=4, weights=shares, random_state=0
    )
    ranks = x[:, :2].argsort(axis=0).argsort(axis=0) / len(x)
    indicators = (
        np.eye(size)[(rank * size).astype(int)] for size, rank in zip((4, 40), ranks.T, strict=True)
    )
    x, tested, errors = np.column_stack([x[:, 2:], *indicators]), np.arange(len(x)) % 3 == 0, []
    peer = ensemble.RandomForestClassifier(40, max_depth=20, random_state=0)
    for forest in terafit.ForestClassifier(trees=40), peer:
        probabilities = forest.fit(x[~tested], y[~tested]).predict_proba(x[tested])
        errors.append(metrics.brier_score_loss(y[tested], probabilities, labels=forest.classes_))
    assert errors[0] < 1.03 * errors[1]
