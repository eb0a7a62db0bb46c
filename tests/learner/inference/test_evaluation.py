"""What `evaluate` adds to the metrics, against scikit-learn and direct counts."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.running import evaluate, predict, train, write_lines, write_matrix


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(600, 3))
    return matrix, matrix @ [1, -1, 0.5] + random.normal(size=600), random.integers(1, 5, 600)


@pytest.mark.parametrize("rate", [1, 0.25])
def test_baselines_of_probabilities(tmp_path, rows, rate):
    matrix, scores, weights = rows
    labels = (scores > 1).astype(int)
    train(data := write_matrix(tmp_path / "rows.vw", matrix, labels, weights), tmp_path, l2=1)
    found, weights = evaluate(tmp_path, data, negative_rate=rate), weights / np.where(labels, 1, rate)
    share, guesses = np.average(labels, weights=weights), predict(tmp_path, data)
    expected = {
        "mean_label": share,
        "mean_prediction": np.average(guesses, weights=weights),
        "constant_log_loss": metrics.log_loss(labels, np.full(600, share), sample_weight=weights),
        "constant_accuracy": 1 - share,
        "log_loss": metrics.log_loss(labels, guesses, sample_weight=weights),
        "auc": metrics.roc_auc_score(labels, guesses, sample_weight=weights),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        ("hinge", "hinge_loss"),
        ("squared-hinge", "squared_hinge_loss"),
        ("multinomial", "log_loss"),
        ("squared", "rmse"),
        ("quantile", "quantile_loss"),
        ("poisson", "half_poisson_deviance"),
    ],
)
def test_the_constant_is_the_best_model_without_features(tmp_path, rows, loss, name):
    matrix, scores, weights = rows
    labels = {"multinomial": np.digitize(scores, [0, 2]), "poisson": np.floor(np.exp(scores / 2))}.get(
        loss, (scores > 1) * 1 if "hinge" in loss else scores - 0.5
    )
    data = write_matrix(tmp_path / "rows.vw", matrix, labels, weights)
    train(data, tmp_path, loss=loss, tau=0.8, l2=1, passes=3)
    found = evaluate(tmp_path, data)
    train(data, tmp_path, loss=loss, tau=0.8, l2=1e12)
    assert found[f"constant_{name}"] == pytest.approx(evaluate(tmp_path, data)[name], rel=1e-3)
    if loss == "multinomial":
        assert found["classes"]["2"]["mean_label"] == pytest.approx(np.average(labels == 2, weights=weights))
        assert sum(means["mean_prediction"] for means in found["classes"].values()) == pytest.approx(1)
    else:
        assert found["mean_label"] == pytest.approx(np.average(labels, weights=weights))


@pytest.mark.parametrize(("form", "workers"), [("csv", 2), ("parquet", 1)])
def test_empty_and_unseen_by_column(tmp_path, form, workers):
    def write(name, count, gaps, sites):
        table = pd.DataFrame(
            {
                "words": [None if i % 2 else "old words" + " new" * (name == "test") for i in range(count)],
                "site": [f"s{i % sites}" for i in range(count)],
                "label": [int(i % 7 < 3) for i in range(count)],
                "price": [None if i % gaps == 0 else i % 3 * 0.5 for i in range(count)],
                "crossed": [f"c{i % 3}" for i in range(count)],
            }
        )
        getattr(table, f"to_{form}")(tmp_path / f"{name}.{form}", index=False)
        return tmp_path / f"{name}.{form}"

    options = {"text": "words", "q": "crossed,price", "ignore_linear": "crossed,", "l2": 1}
    train(write("train", 12_000, 10, 5), tmp_path, workers=workers, **options)
    columns = evaluate(tmp_path, write("test", 12_000, 4, 20), workers=workers)["columns"]
    assert columns == {
        "words": {"empty": 0.5, "training_empty": 0.5, "unseen": pytest.approx(1 / 3)},
        "site": {"empty": 0, "training_empty": 0, "unseen": 0.75},
        "price": {"empty": 0.25, "training_empty": 0.1, "unseen": 0},
        "crossed": {"empty": 0, "training_empty": 0, "unseen": None},
    }


def test_unseen_counts_interactions_and_says_when_zero_weights_count(tmp_path):
    data = write_lines(tmp_path / "train.vw", ["1 |u a |i x", "-1 |u b |i y"] * 20 + ["1 |u rare"])
    test = write_lines(tmp_path / "test.vw", ["1 |u a |i y", "1 |u rare"])
    train(data, tmp_path, q="ui", l2=1)
    found = evaluate(tmp_path, test)
    assert found["unseen"] == 1 / 4 and "unseen_includes_zeros" not in found
    train(data, tmp_path, q="ui", l1=1, l2=1)
    found = evaluate(tmp_path, test)
    assert found["unseen"] == 2 / 4 and found["unseen_includes_zeros"]


def test_a_holdout_is_only_on_request_is_not_periodic_and_measures_what_is_saved(tmp_path):
    data = write_lines(tmp_path / "rows.vw", (["-1 | common"] * 9 + ["1 | rare"]) * 20)
    rare = write_lines(tmp_path / "rare.vw", ["1 | rare"])
    summary = train(data, tmp_path, solver="online", passes=20).summary
    assert summary["rows"] == 200 and "validation" not in summary
    summary = train(data, tmp_path, solver="online", passes=20, holdout=0.1).summary
    assert summary["rows"] + summary["validation"]["rows"] == 200
    assert predict(tmp_path, rare)[0] > 0.8
    contrary = write_lines(tmp_path / "contrary.vw", ["-1 | rare", "1 | rare", "1 | common"])
    summary = train(data, tmp_path, solver="online", passes=20, validation=contrary).summary
    assert summary["stopped_early"] and summary["passes"] == 1
    assert summary["validation"]["log_loss"] == pytest.approx(evaluate(tmp_path, contrary)["log_loss"])
