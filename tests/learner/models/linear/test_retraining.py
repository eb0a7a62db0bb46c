"""Priors, sampled negatives and class weights."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from terafit.learner.errors import DataError, OptionError
from tests.learner.models.linear.test_optimum import problem
from tests.running import coefficients, evaluate, predict, train, write_lines, write_matrix


def test_a_prior_centres_the_penalty(tmp_path):
    matrix, labels, _ = problem("squared")
    old, _ = coefficients(
        train(write_matrix(tmp_path / "old.vw", matrix[:500], labels[:500]), tmp_path, loss="squared", l2=1),
        25,
    )
    model = train(
        write_matrix(tmp_path / "new.vw", matrix[500:], labels[500:]),
        tmp_path,
        l2=7,
        prior=tmp_path / "model",
    )
    x, y = matrix[500:].toarray() - matrix[500:].toarray().mean(axis=0), labels[500:] - labels[500:].mean()
    np.testing.assert_allclose(
        coefficients(model, 25)[0][:, 0],
        np.linalg.solve(x.T @ x + 7 * np.eye(25), x.T @ y + 7 * old[:, 0]),
        rtol=1e-6,
    )


def test_a_prior_keeps_what_new_rows_do_not_mention_and_init_does_not(tmp_path):
    old = write_lines(tmp_path / "old.vw", ["1 | a b", "1 | a", "-1 | b c"] * 2)
    new = write_lines(tmp_path / "new.vw", ["1 | z", "-1 | y"])
    before = train(old, tmp_path, l2=1, bits=10, quadratic="::")
    (tmp_path / "model").rename(tmp_path / "old")
    after = train(new, tmp_path, l2=1, prior=tmp_path / "old")
    assert after.source.features == before.source.features
    np.testing.assert_allclose(coefficients(after, 1024)[0][before.slots], before.weights[1:], atol=1e-4)
    assert (
        not coefficients(train(new, tmp_path, l2=1, init=tmp_path / "old"), 1024)[0][before.slots]
        .round(4)
        .any()
    )
    with pytest.raises(OptionError, match="--prior brings its own feature options"):
        train(new, tmp_path, prior=tmp_path / "old", bits=12)
    with pytest.raises(DataError, match="the label '5' is none of the model's classes"):
        train(write_lines(new, ["1 | z", "5 | y"]), tmp_path, prior=tmp_path / "old")


@pytest.mark.parametrize("solver", ["hybrid", "online"])
def test_sampled_negatives_are_corrected_for(tmp_path, solver):
    labels = np.random.default_rng(0).random(40_000) < 0.23
    lines = np.array([f"{int(label)} | a" for label in labels])
    whole, sampled = (
        write_lines(tmp_path / "whole.vw", lines),
        write_lines(tmp_path / "sampled.vw", lines[labels | (np.arange(40_000) % 4 == 0)]),
    )
    for rows, options, wanted in (
        (sampled, {}, 0.545),
        (sampled, {"negative_rate": 0.25}, 0.23),
        (whole, {"sample_negatives": 0.25}, 0.23),
    ):
        model = train(rows, tmp_path, solver=solver, **options)
        assert predict(tmp_path, sampled)[0] == pytest.approx(
            wanted, abs=0.03 if solver == "online" else 0.01
        )
        assert model.summary["rows"] == pytest.approx(40_000 * (0.23 + 0.77 / 4), rel=0.03)
    assert evaluate(tmp_path, sampled, negative_rate=0.25)["log_loss"] == pytest.approx(
        evaluate(tmp_path, whole)["log_loss"], rel=0.01
    )


def test_the_same_negatives_are_sampled_on_any_workers(tmp_path, clicks):
    alone, together = (
        train(clicks / "train.vw", tmp_path, sample_negatives=0.3, l2=10, workers=n).summary for n in (1, 2)
    )
    assert alone["rows"] == together["rows"] and alone["objective"] == pytest.approx(
        together["objective"], rel=1e-4
    )


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5, 3: 0.2}])
def test_class_weights_are_scikit_learns(tmp_path, class_weight):
    matrix, labels, _ = problem("multinomial")
    model = train(
        write_matrix(tmp_path / "rows.vw", matrix, labels),
        tmp_path,
        loss="multinomial",
        l2=1,
        class_weight=class_weight,
    )
    other = LogisticRegression(class_weight=class_weight, tol=1e-10, max_iter=10_000).fit(matrix, labels)
    np.testing.assert_allclose(coefficients(model, 25)[0], other.coef_.T, atol=2e-3)
