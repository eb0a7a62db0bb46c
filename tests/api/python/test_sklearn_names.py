"""scikit-learn's parameter names, and categories in arrays."""

import doctest
import importlib
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import terafit
from tests.api.python.samples import matrix

X, y = matrix()


pytestmark = pytest.mark.filterwarnings("ignore:the model is no better")


def contents(estimator):
    model = estimator.fit(np.abs(X).round(), y).model_.fitted
    return model.settings, model.source, model.to_archive().arrays


@pytest.mark.parametrize(
    ("name", "aliases", "own"),
    [
        ("BoostingClassifier", {"n_estimators": 7, "subsample": 0.5}, {"trees": 7, "row_share": 0.5}),
        (
            "BoostingRegressor",
            {"max_iter": 7, "max_bins": 3, "max_depth": -1},
            {"trees": 7, "bins": 3, "depth": None},
        ),
        ("BoostingRegressor", {"loss": "quantile", "quantile": 0.9}, {"loss": "quantile", "tau": 0.9}),
        (
            "ForestClassifier",
            {"n_estimators": 3, "max_depth": None, "n_jobs": -1},
            {"trees": 3, "depth": None},
        ),
        ("TreeRegressor", {"max_depth": 2, "n_jobs": -999}, {"depth": 2}),
        ("LinearClassifier", {"fit_intercept": False, "max_iter": 77}, {"noconstant": True, "passes": 77}),
        ("KernelSVC", {"max_iter": -1}, {}),
        (
            "KMeans",
            {"n_clusters": 3, "n_init": 2, "max_iter": 50},
            {"n_clusters": 3, "restarts": 2, "passes": 50},
        ),
        ("SpectralClustering", {"n_clusters": 2, "n_neighbors": 30}, {"n_clusters": 2, "neighbours": 30}),
        ("LatentDirichletAllocation", {"doc_topic_prior": 2, "topic_word_prior": 1}, {"alpha": 2, "eta": 1}),
    ],
)
def test_an_alias_gives_the_model_of_its_parameter(name, aliases, own):
    make = getattr(terafit, name)
    expected = contents(make(**own))
    for estimator in clone(make(**aliases)), pickle.loads(pickle.dumps(make().set_params(**aliases))):
        np.testing.assert_equal(contents(estimator), expected)


def test_a_grid_searches_by_alias():
    search = GridSearchCV(
        terafit.BoostingClassifier(max_depth=2), {"n_estimators": [1, 30]}, scoring="neg_log_loss"
    )
    best = search.fit(X, y).best_estimator_
    assert repr(best) == "BoostingClassifier(max_depth=2, n_estimators=30)"
    assert best.model_.fitted.settings.trees == 30


def test_names_that_contradict_or_do_not_apply_are_refused():
    for both in {"trees": 5, "n_estimators": 6}, {"max_iter": 5, "n_estimators": 6}:
        with pytest.raises(terafit.OptionError, match="set the same thing"):
            terafit.BoostingClassifier(**both).fit(X, y)
    with pytest.raises(TypeError, match="n_estimators"):
        terafit.LinearClassifier(n_estimators=5)
    with pytest.raises(ValueError, match="n_estimators"):
        terafit.LinearClassifier().set_params(n_estimators=5)


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_random_state_is_drawn_from_once_in_each_fit(generator):
    first, second = (terafit.ForestClassifier(trees=3, random_state=generator(1)) for _ in range(2))
    before = first.fit(X, y).predict_proba(X)
    second.fit(X, y)
    after = first.fit(X, y).predict_proba(X)
    assert not np.array_equal(before, after)
    assert_array_equal(second.fit(X, y).predict_proba(X), after)


def coded_rows():
    """The label follows a column of codes in no order, so it cannot be fitted as a number."""
    random = np.random.default_rng(0)
    codes = random.integers(0, 12, 1000)
    rows = np.column_stack([random.normal(size=1000), codes, np.ones(1000)])
    return rows, random.permutation(12)[codes] + rows[:, 0]


@pytest.mark.parametrize("name", ["LinearRegressor", "BoostingRegressor"])
@pytest.mark.parametrize("categorical", [[1], 1, np.array([False, True, False])])
def test_categories_in_an_array_are_those_of_a_data_frame(name, categorical):
    rows, labels = coded_rows()
    frame = pd.DataFrame({"x0": rows[:, 0], "x1": rows[:, 1].astype(int).astype(str), "x2": rows[:, 2]})
    expected = getattr(terafit, name)().fit(frame, labels)
    fitted = getattr(terafit, name)(categorical=categorical).fit(rows, labels)
    assert fitted.score(rows, labels) > 0.99 and not hasattr(fitted, "feature_names_in_")
    assert_allclose(fitted.predict(rows), expected.predict(frame))
    assert fitted.model_.predict_one(rows[0]) == pytest.approx(expected.predict(frame)[0])
    if name == "BoostingRegressor":
        assert_allclose(fitted.feature_importances_, expected.feature_importances_)


def test_categories_in_arrays_may_be_strings_and_reach_validation_and_clustering():
    rows, labels = coded_rows()
    mixed = rows.astype(object)
    mixed[:, 1] = [f"code {code:g}" for code in rows[:, 1]]
    assert terafit.LinearRegressor(categorical=[1]).fit(mixed, labels).score(mixed, labels) > 0.99
    model = terafit.train(rows, labels, loss="squared", categorical=[1], validation=(rows, labels))
    assert model.summary["validation"]["rmse"] < 0.1
    assert_allclose(model.predict(rows), labels, atol=0.2)
    clusters = terafit.KMeans(3, categorical=[0]).fit(codes := rows[rows[:, 1] < 3, 1:2])
    assert len(set(zip(clusters.predict(codes), codes[:, 0], strict=True))) == 3


@pytest.mark.parametrize(
    ("rows", "categorical", "message"),
    [(X, [99], "indices from 0"), (X, "city", "indices from 0"), (sparse.csr_array(X), [0], "toarray")],
)
def test_bad_categories_are_explained(rows, categorical, message):
    with pytest.raises(terafit.OptionError, match=message):
        terafit.train(rows, y, categorical=categorical)


PUBLIC = {name: getattr(terafit, name) for name in dir(terafit) if name in terafit._HOMES}
PUBLIC |= {
    name: getattr(importlib.import_module("terafit.allreduce"), name) for name in ("Coordinator", "join")
}


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if not name.endswith(("Error", "Warning", "Range"))]
)
def test_each_public_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
