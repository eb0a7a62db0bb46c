import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import terafit
from terafit import LinearClassifier, LinearRegressor
from tests.api.python.samples import SHOP_OPTIONS, matrix, shop

X, y = matrix()


def test_scikit_learns_checks_all_pass():
    """In a process of its own: one check is skipped unless scipy starts with this variable set."""
    script = """
import terafit
from sklearn.utils.estimator_checks import check_estimator
for estimator in terafit.LinearClassifier(), terafit.LinearRegressor():
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 50
    assert not (left := [result for result in results if result["status"] != "passed"]), left
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)


@pytest.mark.parametrize(
    "names", [["legit", "fraud"], [True, False], ["b", "C", "a"], ["a", "A", ""], [10, 2, -1]]
)
@pytest.mark.parametrize("weighing", ["none", "balanced", "by class"])
def test_the_classifier_is_logistic_regression(names, weighing):
    rows, indices = matrix(classes=len(names))
    labels, weights = np.array(names)[indices], np.random.default_rng(0).random(len(rows))
    class_weight = {"none": None, "balanced": "balanced", "by class": {names[0]: 3}}[weighing]
    ours = LinearClassifier(class_weight=class_weight).fit(rows, labels, weights)
    theirs = LogisticRegression(class_weight=class_weight, tol=1e-10).fit(rows, labels, weights)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), atol=1e-3)
    assert_array_equal(ours.predict(rows), theirs.predict(rows))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (LinearRegressor(), Ridge()),
        (LinearRegressor(l1=40, l2=0), Lasso(40 / 400, tol=1e-10)),
        (
            LinearRegressor(loss="poisson", noconstant=True),
            PoissonRegressor(alpha=1 / 400, fit_intercept=False),
        ),
    ],
)
def test_the_regressor_is_its_counterpart(ours, theirs):
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2))
    ours.fit(sparse.csr_array(X), counts), theirs.fit(X, counts)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-2)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("parameters", [{"positive": "fraud"}, {"loss": "multinomial"}, {"loss": "hinge"}])
def test_scores_are_for_the_second_class(parameters):
    labels = np.where(y, "fraud", "legit")
    fitted = LinearClassifier(**parameters).fit(X, labels)
    assert_allclose(fitted.decision_function(X), X @ fitted.coef_[0] + fitted.intercept_)
    assert fitted.score(X, labels) > 0.7
    assert hasattr(fitted, "predict_proba") == (fitted.loss != "hinge")
    if fitted.positive:
        assert_array_equal(fitted.model_.predict(X), fitted.predict_proba(X)[:, 0])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_frame_of_numbers_has_a_coefficient_for_each_column(form):
    frame = pd.DataFrame(X, columns=["Zed", "b c", "label", "d", "e", "f"])
    fitted = LinearClassifier().fit(form(frame), y)
    assert list(fitted.feature_names_in_) == list(frame.columns)
    assert_allclose(fitted.coef_, LogisticRegression(tol=1e-10).fit(X, y).coef_, atol=1e-3)
    assert_array_equal(fitted.predict_proba(form(frame.iloc[:, ::-1])), fitted.predict_proba(frame))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_array_equal(fitted.predict_proba(X), fitted.predict_proba(frame))
    assert not hasattr(fitted.fit(X, y), "feature_names_in_")


def test_a_frame_needs_no_encoder():
    frame = shop()
    expected = terafit.train(frame, label="bought", **SHOP_OPTIONS).predict(frame)
    separate = LinearClassifier(**SHOP_OPTIONS).fit(frame.drop(columns="Bought"), frame.Bought)
    for fitted in separate, LinearClassifier(label="bought", **SHOP_OPTIONS).fit(frame):
        assert_allclose(pickle.loads(pickle.dumps(fitted)).predict_proba(frame)[:, 1], expected)
        assert fitted.n_features_in_ == 7
        assert fitted.coef_.shape == (1, 2**24)
        assert fitted.coef_.nnz == len(fitted.model_.fitted.slots)
    assert list(separate.classes_) == ["No", "Yes"]


def test_files_are_fitted_and_scored(tmp_path):
    rows, labels = matrix(classes=3)
    dump_svmlight_file(rows, labels, path := str(tmp_path / "rows.libsvm"), zero_based=True)
    ours, theirs = LinearClassifier().fit(path), LogisticRegression(tol=1e-10).fit(rows, labels)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_array_equal(ours.predict(path), theirs.predict(rows))
    assert_array_equal(ours.predict(np.c_[rows, np.zeros(len(rows))]), theirs.predict(rows))


def test_a_search_over_a_pipeline_agrees_with_scikit_learns():
    penalties = np.logspace(-1, 3, 3)

    def search(estimator, grid, jobs):
        pipeline = make_pipeline(StandardScaler(), estimator)
        found = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, n_jobs=jobs, error_score="raise")
        return found.fit(X, y).cv_results_["mean_test_score"]

    ours = search(LinearClassifier(), {"linearclassifier__l2": penalties}, 2)
    assert_allclose(
        ours, search(LogisticRegression(), {"logisticregression__C": 1 / penalties}, 1), atol=1e-3
    )


def test_further_options_pass_through_and_clone():
    fitted = clone(LinearClassifier(options={"holdout": 0.25})).fit(X, y)
    assert fitted.model_.summary["validation"]["rows"] == pytest.approx(100, abs=30)


def test_stopping_short_is_scikit_learns_warning():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        LinearClassifier(passes=1, solver="lbfgs").fit(X, y)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearClassifier(loss="squared"), "cannot take squared loss"),
        (LinearRegressor(loss="hinge"), "cannot take hinge loss"),
        (LinearClassifier(loss="hinge"), "two classes, and there are 3"),
        (LinearClassifier(class_weight={7: 2}), "class_weight names 7"),
        (LinearClassifier(l2=-1), "l2 must be"),
    ],
)
def test_refusals(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*matrix(classes=3))


@pytest.mark.parametrize("drop", [None, "key"])
def test_a_matrix_is_scored_after_shap_has_cleared_the_feature_names(drop):
    """shap's KernelExplainer copies the estimator, sets the names to None, and passes the frame's values."""
    frame = pd.DataFrame({"shop": ["a", "b", "c"] * 20, "key": np.arange(60) % 7, "x": np.arange(60.0)})
    fitted = terafit.LinearClassifier(drop=drop).fit(frame, frame["shop"] == "a")
    cleared = copy.deepcopy(fitted)
    cleared.feature_names_in_ = None
    np.testing.assert_array_equal(cleared.predict_proba(frame.to_numpy()), fitted.predict_proba(frame))


def test_defaults_find_a_column_in_small_units_and_bear_light_rows():
    labels, weights = X[:, 0] + X[:, 1], np.full(len(X), 1 / len(X))
    small = X * [1e-3, 1, 1, 1, 1, 1]
    assert LinearRegressor().fit(small, labels).score(small, labels) > 0.999
    assert LinearRegressor().fit(X, labels, weights).score(X, labels) > 0.999
    assert_allclose(
        LinearRegressor(l2=1).fit(small, labels).coef_, Ridge().fit(small, labels).coef_, atol=1e-6
    )
    assert_allclose(
        LinearRegressor(scale="none").fit(small, labels).coef_, Ridge().fit(small, labels).coef_, atol=1e-6
    )


def test_scale_is_a_standard_scaler():
    ours = LinearClassifier(scale="standard").fit(X * 50, y)
    theirs = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)).fit(X * 50, y)
    assert_allclose(ours.predict_proba(X * 50), theirs.predict_proba(X * 50), atol=1e-4)


def test_a_pickle_from_before_the_scale_parameter_predicts_and_clones():
    fitted = LinearClassifier(l2=1.0).fit(X, y)
    del vars(fitted)["scale"], vars(fitted.model_.fitted)["term_scales"]
    del vars(fitted.model_.fitted.settings)["scale"], fitted.model_.summary["scale"]
    loaded = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(loaded.predict_proba(X), clone(loaded).fit(X, y).predict_proba(X))
