"""What trees find under their default settings, and how large they grow."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import csv
from scipy import sparse
from sklearn import ensemble, metrics

import terafit
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.trees.ensemble import category_sets
from tests.learner.models.trees.samples import TASKS, assert_same_trees, fit_on_ranks, houses


def test_boosting_finds_rare_features_that_decide_a_rare_class():
    """Their rows' Hessian is far below that of one row of a balanced class."""
    x = sparse.csr_array((np.ones(30), (np.arange(30), np.arange(30) // 10)), (20_000, 3))
    probabilities = terafit.BoostingClassifier().fit(x, x.sum(axis=1) > 0).predict_proba(x)[:, 1]
    assert probabilities[:30].min() > 0.9 and probabilities[30:].max() < 0.01


def test_boosting_finds_a_few_rows_that_stand_far_out():
    random = np.random.default_rng(0)
    shops = np.where(np.arange(8000) < 6, "rare", random.integers(0, 20, 8000).astype(str))
    table = pa.table({"shop": np.char.add("s", shops), "flag": (np.arange(8000) >= 7994) * 1})
    y = random.normal(size=8000) + 100 * (shops == "rare") - 100 * table["flag"].to_numpy()
    assert_allclose(terafit.BoostingRegressor().fit(table, y).predict(table)[[0, -1]], [100, -100], atol=4)


def test_boosting_keeps_learning_classes_that_it_already_tells_apart():
    y = np.arange(600) % 30
    assert terafit.BoostingClassifier().fit(y[:, None], y).predict_proba(y[:, None]).max(axis=1).min() > 0.995


def test_an_upper_quantile_of_a_small_table_is_as_good_as_scikit_learns():
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 25))
    y = np.exp(x[:, :8].sum(axis=1) / 8 + random.normal(0, 0.15, len(x)))
    ours, reference = (
        metrics.mean_pinball_loss(y[2000:], model.fit(x[:2000], y[:2000]).predict(x[2000:]), alpha=0.9)
        for model in (
            terafit.BoostingRegressor(loss="quantile", tau=0.9),
            ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=0.9),
        )
    )
    assert ours < 1.02 * reference


def test_categories_are_divided_by_all_their_classes():
    """Each has a class of its own, and shares the other rows with half of the categories."""
    codes = np.arange(8).repeat(10)
    y = np.where(np.arange(80) % 10 < 4, 2 + codes, codes % 2)
    y[np.isin(codes, [0, 1])] = codes[np.isin(codes, [0, 1])]
    table = {"code": [f"c{code}" for code in codes]}
    assert terafit.TreeClassifier(depth=1).fit(table, y).predict(table).tolist() == (codes % 2).tolist()


def test_a_leaf_holds_only_the_classes_that_it_has():
    random = np.random.default_rng(0)
    y = np.arange(6000) % 300
    x = random.normal(size=(300, 9))[y] + random.normal(0, 0.2, (6000, 9))
    ours = terafit.ForestClassifier(trees=10).fit(x[:4500], y[:4500])
    trees = ours.model_.fitted.ensemble
    assert sum(array.nbytes for array in trees) < 60 * len(trees.values)
    probabilities = ours.predict_proba(x[4500:])
    assert probabilities.min() > 0 and np.allclose(probabilities.sum(axis=1), 1)
    reference = ensemble.RandomForestClassifier(10, random_state=0).fit(x[:4500], y[:4500])
    assert ours.score(x[4500:], y[4500:]) > reference.score(x[4500:], y[4500:]) - 0.02


def test_leaves_of_format_1_with_a_value_for_each_class_predict_the_same():
    table = houses(500)
    model = terafit.train(table, model="forest", trees=3, depth=5, smoothing=0, **TASKS["three classes"])
    contents, trees = model.fitted.to_archive(), model.fitted.ensemble
    firsts, sizes = trees.entries[:-1, 3], np.diff(trees.entries[:, 2])
    leaves = np.arange(len(trees.values)).repeat(np.diff(trees.share_ends + firsts.repeat(sizes), prepend=0))
    values = np.zeros((len(trees.values), 3), np.float32)
    values[leaves, trees.share_classes] = trees.shares
    arrays = {name: array for name, array in contents.arrays.items() if not name.startswith("share")}
    arrays |= {"values": values, "entries": np.delete(trees.entries, 3, axis=1), "base": np.zeros(3)}
    old = terafit.Model(type(model.fitted).from_archive(ModelArchive(contents.header, arrays)))
    assert np.array_equal(old.decision_function(table), model.decision_function(table))


def test_small_sets_of_many_categories_are_lists(tmp_path):
    random = np.random.default_rng(0)
    shops = np.arange(3000).repeat(8)
    y = random.normal(size=3000)[shops]
    y[shops == 5] = 1e9  # It crowds the other categories' means together, which their sort must bear.
    table = pa.table({"shop": [f"s{shop}" for shop in shops], "label": y})
    csv.write_csv(table, tmp_path / "rows.csv")
    fitted, _ = fit_on_ranks(tmp_path / "rows.csv", 2, model="tree", loss="squared", depth=30)
    assert_same_trees(fitted, terafit.train(table, model="tree", loss="squared", depth=30).fitted)
    terafit.Model(fitted).save(tmp_path / "model")
    model, tests = terafit.load_model(tmp_path / "model"), fitted.ensemble.nodes[:, 2]
    assert_allclose(model.predict(table), y, rtol=1e-5, atol=1e-4)
    assert model.describe()["rules"][0] == "if shop in (s5):"
    assert (~tests >= category_sets.LIST_FLAG).sum() > 2000 and len(fitted.ensemble.sets) < 10 * 3000


def test_weekdays_are_split_in_their_order():
    days = pd.Series(pd.date_range("2024-03-04", periods=70))
    model = terafit.train(pd.DataFrame({"day": days}), days.dt.day_of_week > 4, model="tree")
    assert model.describe()["rules"][0] == "if day.weekday in (Sat, Sun):"


@pytest.mark.parametrize("family", ["Tree", "Forest", "Boosting"])
def test_the_hour_and_weekday_of_later_dates_are_known(family):
    times = pd.Series(pd.date_range("2024-03-01", periods=24 * 70, freq="h"))
    frame = pd.DataFrame({"day": times.dt.normalize(), "time": times})
    y = 3.0 * times.dt.hour.between(9, 17) + (times.dt.day_of_week > 4)
    model = getattr(terafit, family + "Regressor")().fit(frame[:1200], y[:1200])
    assert_allclose(model.predict(frame[1200:]), y[1200:], atol=0.01)
    assert model.model_.predict_one(frame.iloc[-1].to_dict()) == pytest.approx(y.iloc[-1], abs=0.01)
    names = set(model.model_.weights()["name"].to_pylist())
    assert names == {"day", "day.weekday", "time", "time.hour", "time.weekday"}
    assert model.feature_importances_.sum() == pytest.approx(1) and model.feature_importances_[1] > 0.8
