"""Weighted words, and the dual solver that fits them."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import terafit
from terafit.learner.data.encoding.term_weights import CELL_NORM, term_weights
from terafit.learner.data.features.options import Features
from tests.learner.models.linear.ranks import linear_fit
from tests.learner.models.linear.text import documents
from tests.running import coefficients, write_matrix


@pytest.mark.parametrize("ngram", [(), ("2",)])
def test_a_cell_has_sublinear_counts_of_one_length(ngram):
    random = np.random.default_rng(0)
    cells = [random.integers(20, size=size) * 64.0 for size in (5, 0, 1, 60, 7)]
    starts = np.cumsum([0, *map(len, cells)])
    assert (term_weights(starts, np.concatenate(cells), Features()) == 1).all()
    values = term_weights(starts, np.concatenate(cells), Features(term_weights=True, ngram=ngram))
    for cell, found in zip(cells, np.split(values, starts[1:-1]), strict=True):
        wanted = {word: 1 + math.log(count) for word, count in Counter(cell).items()}
        for word, value in wanted.items():
            assert found[cell == word].sum() == pytest.approx(
                CELL_NORM * value / math.hypot(*wanted.values())
            )
        assert np.count_nonzero(found) == (len(cell) if ngram else len(wanted))


@pytest.mark.parametrize("classes", [2, 6])
def test_defaults_are_as_accurate_as_tf_idf_with_a_linear_svm(classes):
    frame = documents(5000, classes)
    known, new = frame[:2000], frame[2000:]
    model = terafit.train(known, text="text")
    peer = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(known.text, known.label)
    assert model.evaluate(new)["accuracy"] >= peer.score(new.text, new.label)
    assert model.summary["solver"] == "sdca" and model.summary["converged"] and model.summary["passes"] < 40
    again = terafit.train(known, text="text", l2=model.summary["l2"], scale="standard", solver="lbfgs")
    assert again.summary["objective"] == pytest.approx(model.summary["objective"], rel=1e-4)
    row = new.iloc[0]
    assert_allclose(model.predict_one({"text": row.text}), model.predict(new[:1])[0])
    leading = model.weights(known, top=classes)["name"].to_pylist()[1:]
    assert all(int(name.removeprefix("text^w")) >= 3000 for name in leading)


@pytest.mark.parametrize(
    ("classes", "shape"),
    [(4, {"log_length": 3.5}), (2, {"log_length": 2.5, "shares": [0.87, 0.13]})],
    ids=["news", "short messages with rare spam"],
)
def test_other_kinds_of_text_are_fitted_as_accurately(classes, shape):
    frame = documents(6000, classes, **shape)
    known, new = frame[frame.index % 5 < 4], frame[frame.index % 5 == 4]
    peer = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(known.text, known.label)
    assert terafit.train(known, text="text").evaluate(new)["accuracy"] >= peer.score(new.text, new.label)


def test_a_given_l2_keeps_raw_counts():
    frame = pd.DataFrame({"label": [0, 1, 1, 0], "text": ["a a b", "b", "b b c", "a"]})
    peer = LogisticRegression(tol=1e-10).fit(
        counts := [[2, 1, 0], [0, 1, 0], [0, 2, 1], [1, 0, 0]], frame.label
    )
    assert_allclose(
        terafit.train(frame, text="text", l2=1).predict(frame), peer.predict_proba(counts)[:, 1], 1e-5
    )


def test_a_number_beside_text_is_standardised():
    frame = documents(600, 2)
    share = 0.5 + (frame.label + np.random.default_rng(1).normal(size=600)) / 100
    small, large = (frame.assign(share=share * unit) for unit in (1, 1000))
    found = [terafit.train(rows, text="text").predict(rows) for rows in (small, large)]
    assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize(("classes", "workers"), [(2, 1), (20, 1), (3, 2)])
def test_sdca_reaches_scikit_learns_optimum_though_equal_rows_disagree(tmp_path, classes, workers):
    random = np.random.default_rng(0)
    matrix = np.tile((random.random((150, 80)) < 0.1) * random.normal(size=(150, 80)), (2, 1))
    labels, weights = random.integers(classes, size=300), random.uniform(0, 2, 300)
    path, loss = write_matrix(tmp_path / "rows.vw", matrix, labels, weights), "multinomial"
    model, _ = linear_fit(path, workers, solver="sdca", l2=0.5, tol=1e-6, loss=loss if classes > 2 else None)
    peer = LogisticRegression(C=2, tol=1e-10, max_iter=5000).fit(matrix, labels, weights)
    assert_allclose(coefficients(model, 80)[0], peer.coef_.T, atol=0.01)
    assert model.summary["converged"] and ("handed_over" in model.summary) == (workers > 1)
