"""Trees depend on neither the scale of the weights nor the label's unit, and no one row blurs the others."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import csv
from sklearn import tree

import terafit
from tests.learner.models.trees.samples import assert_same_trees, fit_on_ranks

FITS = [
    *((family, loss) for family in ("tree", "forest") for loss in ("squared", "logistic", "multinomial")),
    *(("boosting", loss) for loss in ("squared", "logistic", "multinomial", "quantile", "poisson")),
]


def rows(loss, count=1500, seed=0):
    random = np.random.default_rng(seed)
    x = random.integers(0, 30, (count, 3)).astype(float)
    y = 20 + x[:, 0] + x[:, 1] + random.normal(size=count)
    return x, {"logistic": y > 50, "multinomial": np.digitize(y, [42, 56])}.get(loss, y)


def fitted(family, loss, x, y, weights=None):
    """Fits a model and returns its predictions for other rows: probabilities, if the labels are classes."""
    options = {"tree": {"depth": 5}, "forest": {"trees": 10}, "boosting": {"trees": 40, "learning_rate": 0.2}}
    kind = "Classifier" if loss in ("logistic", "multinomial") else "Regressor"
    options = options[family] | ({"loss": loss} if loss in ("quantile", "poisson") else {})
    model = getattr(terafit, family.title() + kind)(**options).fit(x, y, weights)
    return getattr(model, "predict_proba", model.predict)(rows(loss, seed=1)[0])


def error(loss, predictions):
    y = rows(loss, seed=1)[1]
    return np.abs(predictions - (np.eye(y.max() + 1)[y * 1] if predictions.ndim == 2 else y)).mean()


@pytest.mark.parametrize(("family", "loss"), FITS)
def test_the_scale_of_the_weights_changes_nothing(family, loss):
    x, y = rows(loss)
    for weights in np.ones(len(y)), np.random.default_rng(2).lognormal(size=len(y)):
        plain = fitted(family, loss, x, y, weights)
        for scale in 1 / weights.sum(), 3e11:
            assert np.abs(fitted(family, loss, x, y, weights * scale) - plain).mean() < 0.02 * error(
                loss, plain
            )


@pytest.mark.parametrize(
    ("family", "loss"), [fit for fit in FITS if fit[1] in ("squared", "quantile", "poisson")]
)
def test_the_unit_of_the_label_changes_nothing(family, loss):
    x, y = rows(loss)
    plain = error(loss, fitted(family, loss, x, y))
    for unit in 3e-9, 7e14:
        assert error(loss, fitted(family, loss, x, y * unit) / unit) == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize("weight", [1e3, 1e6, 1e14])
@pytest.mark.parametrize(("family", "loss"), [fit for fit in FITS if fit[0] != "tree"])
def test_one_heavy_row_does_not_blur_the_others(family, loss, weight):
    x, y = rows(loss)
    weights = np.random.default_rng(2).uniform(0.5, 1.5, len(y))
    plain = error(loss, fitted(family, loss, x, y, weights))
    weights[np.argmin(x.sum(axis=1))] = weight
    assert error(loss, fitted(family, loss, x, y, weights)) < 1.25 * plain


@pytest.mark.parametrize("weight", [1e6, 1e10])
def test_beside_one_heavy_row_a_tree_is_scikit_learns(weight):
    weights = np.random.default_rng(2).uniform(0.5, 1.5, 1500)
    weights[0] = weight
    for loss in "logistic", "multinomial":
        x, y = rows(loss)
        reference = tree.DecisionTreeClassifier(max_depth=3).fit(x, y, weights).predict_proba(x)
        ours = terafit.TreeClassifier(depth=3, smoothing=0).fit(x, y, weights).predict_proba(x)
        assert_allclose(ours, reference, atol=1e-5)


def test_boosting_fits_the_light_rows_beside_a_heavy_one():
    x = np.tile([[-1.0], [1.0]], (500, 1))
    model = terafit.BoostingRegressor().fit(x, x[:, 0], [1e6] + [1] * 999)
    assert_allclose(model.predict(x[:2]), [-1, 1], atol=1e-3)


@pytest.mark.parametrize("label", [1e7, -1e12, 1e20, 9.9e36])
def test_beside_one_huge_label_a_tree_is_that_of_the_other_rows(label):
    x, y = rows("squared")
    expected = tree.DecisionTreeRegressor(max_depth=4).fit(x, y).predict(x)
    x, y = np.vstack([x, [99, 0, 0]]), np.append(y, label)
    assert_allclose(terafit.TreeRegressor(depth=5).fit(x, y).predict(x), [*expected, label], rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "loss"), [("forest", "squared"), ("boosting", "squared"), ("boosting", "quantile")]
)
def test_one_huge_label_does_not_blur_an_ensemble(family, loss):
    x, y = rows(loss)
    plain = error(loss, fitted(family, loss, x, y))
    assert error(loss, fitted(family, loss, np.vstack([x, [0, 0, 99]]), np.append(y, 1e12))) < 1.1 * plain


def test_boosting_sets_apart_one_huge_label_that_lies_among_the_other_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 5))
    y = 50 + 5 * x[:, 0]
    model = terafit.BoostingRegressor().fit(x[:2000], np.append(1e12, y[1:2000]))
    assert np.median(np.abs(model.predict(x[2000:]) - y[2000:])) < 0.5


@pytest.mark.parametrize("family", ["forest", "boosting"])
def test_ranks_agree_on_rows_of_very_different_sizes(family, tmp_path):
    x, y = rows("squared", 6000)
    weights = np.random.default_rng(2).lognormal(0, 5, len(y))
    y[7] = 1e25
    shops = [f"s{shop}" for shop in x[:, 0]]
    csv.write_csv(
        pa.table({"shop": shops, "x": x[:, 1], "w": weights, "label": y}), path := tmp_path / "rows.csv"
    )
    options = {"model": family, "loss": "squared", "weight": "w", "trees": 2, "depth": 7}
    assert_same_trees(fit_on_ranks(path, 1, **options)[0], fit_on_ranks(path, 3, threads=2, **options)[0])
