"""Scaling, warnings, refusals, the commands and the model file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import hinge_loss
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import terafit
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.models.model_file import load_model
from terafit.python import in_process
from tests.learner.models.svm.shapes import rings
from tests.running import predict, train, write_lines, write_matrix
from tests.running import terafit as command

X, y = rings(600)
UNSCALED = X * [1000, 0.001, 1, 50] + [0, 0, 2024, 7]
SAVED = Path(__file__).parent / "saved"


def fit(rows=X, labels=y, **options):
    return terafit.train(rows, labels, model="kernel-svm", **options)


def test_an_unscaled_table_is_standardised_but_for_its_categories():
    frame = pd.DataFrame(UNSCALED, columns=list("abcd")).assign(kind=np.where(X[:, 3] > 1, "rare", "usual"))
    model = fit(frame, C=3)
    rows = np.column_stack([StandardScaler().fit_transform(UNSCALED), X[:, 3] > 1, X[:, 3] <= 1])
    assert model.summary["standardised"] and any("standardising" in note for note in model.notes)
    assert model.summary["gamma"] == pytest.approx(1 / (rows.shape[1] * rows.var()), 0.01)
    theirs = SVC(C=3, gamma=model.summary["gamma"]).fit(rows, y)
    assert_allclose(model.decision_function(frame), theirs.decision_function(rows), atol=1e-2)


def test_a_scaled_table_is_left_alone():
    rows = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    frame = pd.DataFrame(rows, columns=list("abcd"))
    expected = SVC(gamma=20).fit(rows, y).decision_function(rows)
    assert_allclose(fit(frame, gamma=20).decision_function(frame), expected, atol=1e-2)


def test_standardising_does_not_inflate_rare_words():
    frame = pd.DataFrame({"a": UNSCALED[:, 0], "words": ["rare rare", *["usual"] * 599]})
    assert fit(frame, text="words", scale="standard").fitted.space.scale.max() <= 1


@pytest.mark.parametrize(
    ("rows", "options", "warning"),
    [
        (UNSCALED, {"gamma": 1e-6}, "--scale standard"),
        (X, {"C": 1e-5}, "than a constant"),
        (X, {"gamma": 300}, "lower --gamma"),
    ],
)
def test_a_useless_model_comes_with_a_warning(rows, options, warning):
    with pytest.warns(UserWarning, match=warning):
        fit(rows, **options)


def test_held_out_rows_are_not_learnt_from():
    model = fit(X[:400], y[:400], validation=(X[400:], y[400:]), gamma=0.5)
    scores = SVC(gamma=0.5).fit(X[:400], y[:400]).decision_function(X[400:])
    assert model.summary["validation"]["hinge_loss"] == pytest.approx(hinge_loss(y[400:], scores), 1e-2)
    noise = fit(X, np.arange(600) % 2, holdout=0.5, C=1e3, gamma=3).summary
    assert noise["validation"]["accuracy"] < 0.6 and noise["rows"] + noise["validation"]["rows"] == 600


def test_features_unseen_in_training_count_in_the_distance(tmp_path):
    train(write_matrix(tmp_path / "rows.libsvm", X, y), tmp_path, model="kernel-svm", gamma=0.5)
    wider = np.column_stack([X, X[:, 0]])
    expected = SVC(gamma=0.5).fit(wider * [1, 1, 1, 1, 0], y).decision_function(wider)
    assert_allclose(
        predict(tmp_path, write_matrix(tmp_path / "new.libsvm", wider, y), kind="scores"), expected, atol=1e-2
    )


def test_an_initial_score_is_part_of_the_margin(tmp_path):
    lines = (f"{2 * label - 1} 1 {4 * label - 2} | a:{row[0]}" for row, label in zip(X, y, strict=True))
    data = write_lines(tmp_path / "rows.vw", lines)
    assert not train(data, tmp_path, model="kernel-svm").summary["support_vectors"]
    assert_allclose(predict(tmp_path, data, kind="scores"), 4 * y - 2, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"C": 0}, OptionError, "-C must be"),
        ({"gamma": -1}, OptionError, "--gamma must be"),
        ({"degree": 2}, OptionError, "only with --kernel poly"),
        ({"rank": 9}, OptionError, "only with --solver icf"),
        ({"loss": "logistic"}, OptionError, "one of hinge"),
        ({"noconstant": True}, OptionError, "always has an intercept"),
        ({"kernel": "poly", "gamma": 1e6}, OptionError, "lower --gamma or --degree"),
        ({"labels": np.arange(600)}, DataError, "more than 256 classes"),
        ({"weight": y}, DataError, "only one class"),
        ({"holdout": 1e-9}, DataError, "holds out none"),
    ],
    ids=str,
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fit(**options)


@pytest.mark.parametrize(("memory", "options"), [(50_000, {}), (2_000_000, {"solver": "icf"})])
def test_too_little_memory_is_refused(monkeypatch, memory, options):
    monkeypatch.setattr(in_process, "process_memory", lambda _: memory)
    with pytest.raises(ResourceError, match="more workers"):
        fit(**options)


def test_stopping_short_gives_a_warning():
    with pytest.warns(terafit.ConvergenceWarning, match="lower -C"):
        assert not fit(C=1e4, passes=1).summary["converged"]


@pytest.mark.parametrize("classes", [2, 3])
def test_the_commands(tmp_path, classes):
    rows, labels = rings(300, classes)
    names = np.array(["<in>", "out", "yonder"])[labels]
    data, model, page = tmp_path / "rows.csv", tmp_path / "model", tmp_path / "page.html"
    pd.DataFrame(rows * [1, 10, 100, 1], columns=list("abcd")).assign(ring=names).to_csv(data, index=False)
    options = ("--positive", "out") if classes == 2 else ("--solver", "icf")
    done = command(
        "train",
        data,
        "-o",
        model,
        "--model",
        "kernel-svm",
        "-C",
        5,
        "--label",
        "ring",
        "--report",
        page,
        *options,
    )
    assert "standardising" in done.stderr
    assert "What the kernel sees" in page.read_text() and "<in>" not in page.read_text()

    loaded = terafit.load_model(model)
    metrics, frame = loaded.evaluate(pd.read_csv(data)), pd.read_csv(data).drop(columns="ring")
    assert metrics["accuracy"] == np.mean(loaded.predict(frame) == names) > 0.85
    assert metrics["hinge_loss"] == pytest.approx(hinge_loss(labels, loaded.decision_function(frame)))
    listed = loaded.weights().to_pylist()
    assert len(listed) == loaded.summary["support_vectors"]
    assert all(names[entry["row"] - 1] == entry["class"] for entry in listed)
    if classes == 3:
        assert command("predict", model, data).stdout.split() == loaded.predict(frame).tolist()
        assert "share_of_distance" in command("inspect", model).stdout
    else:
        assert sorted(column["names"][0] for column in loaded.describe()["top_columns"]) == list("abcd")


def test_a_search_centres_gamma_on_the_rows(tmp_path):
    data = write_matrix(tmp_path / "rows.libsvm", X * 1000, y)
    options = "--model", "kernel-svm", "--trials", 6, "--report", tmp_path / "page.html"
    command("tune", data, "-o", tmp_path / "model", *options)
    assert terafit.load_model(tmp_path / "model").evaluate(X * 1000, y)["accuracy"] > 0.85


def test_a_saved_model_predicts_as_it_did():
    expected = pd.read_csv(SAVED / "rings.csv")
    scores = terafit.load_model(SAVED / "rings.model").decision_function(expected[list("abcd")])
    assert_allclose(scores, expected[["score_0", "score_1", "score_2"]], atol=1e-6)


@pytest.mark.parametrize("name", ["counts", "coefficients", "intercepts", "support_values", "shift"])
def test_a_damaged_model_is_refused(tmp_path, name):
    contents = load_model(str(SAVED / "rings.model")).to_archive()
    with (tmp_path / "model").open("wb") as stream:
        replace(contents, arrays=contents.arrays | {name: contents.arrays[name][:-1]}).write(stream)
    with pytest.raises(DataError, match="damaged"):
        load_model(str(tmp_path / "model"))
