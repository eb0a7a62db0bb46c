import gzip
import subprocess
import sys

import numpy as np
import pytest

from tests.learner.models.linear.text import write_tf_idf
from tests.running import evaluate, predict, train, write_lines, write_matrix


def vw_predictions(folder, training, test, *flags):
    vw = [sys.executable, "-m", "vowpalwabbit", "--quiet"]
    subprocess.run([*vw, "-d", training, "-b", "24", "-f", folder / "vw", *flags], check=True)
    subprocess.run([*vw, "-d", test, "-t", "-i", folder / "vw", "-p", folder / "vw.txt"], check=True)
    return np.loadtxt(folder / "vw.txt", usecols=0)


@pytest.mark.parametrize(
    ("loss", "flags"),
    [("logistic", []), ("logistic", ["-q", "ii"]), ("hinge", []), ("squared", []), ("quantile", [])],
)
def test_one_pass_scores_as_vws_at_any_thread_count(tmp_path, clicks, loss, flags):
    unclipped = ["--min_prediction=-50", "--max_prediction=50"]
    wanted = vw_predictions(
        tmp_path, clicks / "train.vw", clicks / "test.vw", "--loss_function", loss, *unclipped, *flags
    )
    models = [
        train(clicks / "train.vw", tmp_path, solver="online", loss=loss, threads=threads, quadratic=flags[1:])
        for threads in (1, 9)
    ]
    assert np.array_equal(models[0].weights, models[1].weights)
    scores, labels = (
        predict(tmp_path, clicks / "test.vw", kind="scores"),
        np.loadtxt(clicks / "test.vw", usecols=0),
    )
    assert np.logaddexp(0, -labels * scores).mean() == pytest.approx(
        np.logaddexp(0, -labels * wanted).mean(), rel=1e-3
    )
    assert np.corrcoef(scores, wanted)[0, 1] > 0.9995


def test_several_passes_on_text_match_vws(tmp_path):
    training, test = write_tf_idf(tmp_path)
    flags = ["--loss_function=logistic", "--passes=3", "--holdout_off", "--cache_file", tmp_path / "cache"]
    train(training, tmp_path, solver="online", passes=3)
    np.testing.assert_allclose(
        predict(tmp_path, test, kind="scores"), vw_predictions(tmp_path, training, test, *flags), atol=0.01
    )


def test_progressive_loss_is_that_of_vws_predictions(tmp_path):
    rows = write_lines(tmp_path / "rows.vw", ["1 | a:2 b", "-1 2 | a", "1 | b:3", "1 | a b"])
    losses = np.logaddexp(0, -np.array([0, -0.353028, 0.547155, 0.099479]))
    assert train(rows, tmp_path, solver="online").summary["progressive_loss"] == pytest.approx(
        np.average(losses, weights=[1, 2, 1, 1]), rel=1e-4
    )


def test_averaging_weighs_workers_by_their_squared_gradients(tmp_path):
    shards = [
        write_lines(tmp_path / "a.vw", ["1 | 1 2:3", "-1 | 2"] * 20),
        write_lines(tmp_path / "b.vw", ["-1 | 2:2", "1 | 3"] * 3),
    ]
    weights, squares = np.zeros((2, 2, 4))
    for i, shard in enumerate(shards):
        model = train(shard, tmp_path, solver="online")
        rows, state = [0, *model.slots], model.online_state
        weights[i, rows], squares[i, rows] = (
            model.weights[:, 0],
            (state["squares"] * state["scales"] ** 2)[:, 0],
        )
    for average, wanted in (
        ("weighted", np.average(weights, axis=0, weights=squares)),
        ("uniform", weights.mean(axis=0)),
    ):
        model = train(shards, tmp_path, solver="online", workers=3, average=average)  # One has no rows.
        np.testing.assert_allclose(model.weights[:, 0], wanted, rtol=1e-5)


def test_uniform_averaging_keeps_what_one_worker_alone_has_learnt(tmp_path):
    shards = [write_lines(tmp_path / f"{i}.vw", [f"1 | {i}"] * 50) for i in (1, 2)]
    options = {"loss": "squared", "noconstant": True, "solver": "online", "average": "uniform"}
    model = train(shards, tmp_path, workers=2, passes=5, **options)
    np.testing.assert_allclose(model.weights[1:, 0], [1, 1], atol=0.01)


@pytest.mark.parametrize("flag", ["init", "prior"])
def test_it_goes_on_from_a_saved_model_as_if_it_had_never_stopped(tmp_path, clicks, flag):
    train([clicks / "train.vw", clicks / "test.vw"], tmp_path, solver="online")
    unbroken = predict(tmp_path, clicks / "train.vw")
    train(clicks / "train.vw", tmp_path, solver="online")
    train(clicks / "test.vw", tmp_path, solver="online", **{flag: tmp_path / "model"})
    np.testing.assert_allclose(predict(tmp_path, clicks / "train.vw"), unbroken, atol=1e-5)


def test_with_a_penalty_it_heads_for_the_batch_optimum(tmp_path):
    rows, _ = write_tf_idf(tmp_path)
    best = train(rows, tmp_path, l2=2, l1=0.05).summary["objective"]
    weights = train(rows, tmp_path, l2=2, l1=0.05, solver="online", passes=300).weights[1:]
    reached = 1000 * evaluate(tmp_path, rows)["log_loss"] + (weights**2).sum() + 0.05 * abs(weights).sum()
    assert reached == pytest.approx(best, rel=0.005)


def test_classes_that_the_first_rows_lack_are_learnt(tmp_path):
    """The pass made while loading is redone, and gives what it would have given with the classes known."""
    first = write_lines(tmp_path / "a.vw", ["1 | a", "2 | b"] * 20)
    last = write_lines(tmp_path / "b.vw", ["3 | c", "1 | a"] * 20)
    redone = train([first, last], tmp_path, solver="online", loss="multinomial")
    (tmp_path / "all.vw.gz").write_bytes(gzip.compress(first.read_bytes() + last.read_bytes()))
    assert np.array_equal(
        train(tmp_path / "all.vw.gz", tmp_path, solver="online", loss="multinomial").weights, redone.weights
    )
    assert evaluate(tmp_path, [first, last])["accuracy"] == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_it_does_not_wreck_a_batch_model_that_it_starts_from(tmp_path, clicks, workers):
    train(clicks / "train.vw", tmp_path, l2=10)
    (tmp_path / "model").rename(tmp_path / "batch")
    losses = []
    for options in {"init": tmp_path / "batch", "learning_rate": 1e-9}, {"init": tmp_path / "batch"}, {}:
        train(clicks / "test.vw", tmp_path, solver="online", workers=workers, **options)
        losses.append(evaluate(tmp_path, clicks / "train.vw")["log_loss"])
    (tmp_path / "batch").replace(tmp_path / "model")
    assert losses[0] == pytest.approx(evaluate(tmp_path, clicks / "train.vw")["log_loss"], rel=1e-4)
    assert losses[1] < (losses[0] + losses[2]) / 2


@pytest.mark.parametrize("loss", ["squared", "quantile"])
@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_labels_of_any_size_are_learnt(tmp_path, loss, size):
    random = np.random.default_rng(0)
    columns = random.normal(size=(5000, 5))
    rows = write_matrix(
        tmp_path / "rows.vw", columns, size * (3 + columns.sum(axis=1) + random.normal(size=5000))
    )
    train(rows, tmp_path, solver="online", loss=loss)
    assert evaluate(tmp_path, rows)["rmse"] < 1.05 * size
