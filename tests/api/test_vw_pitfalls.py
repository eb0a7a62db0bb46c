"""Small inputs on which users of Vowpal Wabbit have reported wrong results."""

import json

import numpy as np
import pytest

from terafit.learner.errors import DataError
from tests.running import coefficients, evaluate, predict, terafit, train, write_lines

SIX = [f"{label} | 1:{x}" for x, label in enumerate([-1, -1, 1, -1, 1, 1], 1)]


def fit(folder, *shards, **options):
    files = [write_lines(folder / f"{i}.vw", lines) for i, lines in enumerate(shards)]
    return train(files, folder, **options)


def predicted(folder, *lines):
    return predict(folder, write_lines(folder / "asked.vw", lines)).tolist()


def test_sharding_changes_neither_the_optimum_nor_the_metrics(tmp_path):
    shards, results = (["1 | 1 2", "-1 | 2:2", "1 | 1"], ["-1 | 2 3"]), []
    for workers in 1, 2, 7:  # Seven is more workers than rows.
        coef, intercept = coefficients(fit(tmp_path, *shards, l2=1, workers=workers), 4)
        metrics = evaluate(tmp_path, f"{tmp_path}/?.vw", workers=min(workers, 2))
        results.append([*coef[:, 0], *intercept, metrics["log_loss"], metrics["rows"]])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-4)


@pytest.mark.parametrize("solver", ["hybrid", "online"])
def test_workers_with_unlike_shards_agree_on_one_model(tmp_path, solver):
    """The driver publishes a model only if every rank's checksum is the same."""
    low, high = ["1 | x:1", "2 | x:2"] * 75, ["8 | x:8", "9 | x:9"] * 25
    fit(tmp_path, low, high, loss="squared", l2=0.05, workers=2, solver=solver, passes=50)
    assert predicted(tmp_path, "| x:1", "| x:9") == pytest.approx([1, 9], abs=0.2)


def test_shards_of_one_label_each(tmp_path):
    fit(tmp_path, ["1 | 1"] * 200, ["-1 | 1"] * 600, workers=2)
    assert predicted(tmp_path, "| 1") == pytest.approx([0.25], abs=1e-3)


@pytest.mark.parametrize("solver", ["hybrid", "lbfgs"])
def test_the_fit_of_a_statistics_package(tmp_path, solver):
    model = fit(tmp_path, SIX, l2=0, solver=solver)
    assert model.weights[:, 0] == pytest.approx([-4.249, 1.214], abs=1e-3) and model.summary["converged"]
    assert evaluate(tmp_path, tmp_path / "0.vw")["log_loss"] == pytest.approx(0.413, abs=1e-3)


def test_a_huge_l1_gives_all_zeros(tmp_path):
    assert not fit(tmp_path, SIX, l2=1, l1=1000).weights[1:].any()


@pytest.mark.parametrize("options", [{"l2": 1}, {"l2": 0}, {"solver": "online"}])
def test_extreme_values(tmp_path, options):
    rest = ["-1 | b", "1 | a"]
    plain = fit(tmp_path, ["1 | a", *rest], **options).weights
    assert np.array_equal(fit(tmp_path, ["1 | p:3.1e-150 a", *rest], **options).weights, plain)
    for value in "1e-20", "1e36":
        fit(tmp_path, [f"1 | p:{value} a", *rest], **options)
        assert evaluate(tmp_path, tmp_path / "0.vw")["auc"] == 1
    for value in "inf", "nan", "1e200":
        with pytest.raises(DataError, match=rf"0.vw, line 3: 'p:{value}' is not finite"):
            fit(tmp_path, [*rest, f"1 | p:{value} a"], **options)


@pytest.mark.parametrize("solver", ["hybrid", "online"])
def test_zero_is_the_negative_class(tmp_path, solver):
    fit(tmp_path, ["1 | good", "0 | bad"] * 200, solver=solver)
    assert predicted(tmp_path, "| bad", "| good") == pytest.approx([0, 1], abs=0.025)
    assert evaluate(tmp_path, write_lines(tmp_path / "signs.vw", ["1 | good", "-1 | bad"]))["accuracy"] == 1


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["1 3:1 7:2", "-1 4:1 9:1"], "line 1: no | before the features"),
        (["1,0.5,3"], "line 1: no | before the features"),
        (["1 | 0.5 7.25", "-1 | 3 0.1"], "bare numbers"),
        (["| a", "'x | b"], "no row has a label"),
        (["1 |", "-1 |"], "no row has a feature"),
    ],
)
def test_other_formats_are_not_taken_for_vw_text(tmp_path, lines, cause):
    with pytest.raises(DataError, match=cause.replace("|", r"\|")):
        fit(tmp_path, lines)


def test_row_order_does_not_decide_the_answer(tmp_path):
    fit(tmp_path, ["1 | a"] * 500 + ["-1 | a"] * 500)
    assert predicted(tmp_path, "| a") == pytest.approx([0.5], abs=1e-3)
    assert evaluate(tmp_path, tmp_path / "0.vw")["log_loss"] == pytest.approx(0.693, abs=1e-3)


def test_the_model_knows_its_loss_and_metrics_have_names(tmp_path):
    fit(tmp_path, ["1 | good", "-1 | bad"] * 200, l2=1)
    shown = dict(
        line.rsplit(maxsplit=1)
        for line in terafit("evaluate", tmp_path / "model", tmp_path / "0.vw").stdout.splitlines()[:4]
    )
    [chance] = predicted(tmp_path, "| good")
    assert float(shown["log_loss"]) == pytest.approx(-np.log(chance), rel=1e-4) and 0.95 < chance < 1
    assert shown["accuracy"] == "1"


def test_regression_is_not_capped(tmp_path):
    fit(tmp_path, ["1 | x:1", "2 | x:2", "3 | x:3"] * 50, loss="squared", l2=0)
    assert predicted(tmp_path, "| x:10") == pytest.approx([10], abs=1e-6)


def test_a_shared_first_letter_is_pointed_out_and_full_names_tell_them_apart(tmp_path):
    rows = write_lines(tmp_path / "row.vw", ["1 |user u |url h |item i"])
    by_letter, by_name = (terafit("features", rows, "-q", term) for term in ("ui", "user,item"))
    assert "'u' stands for each of url, user" in by_letter.stderr and "stands for" not in by_name.stderr
    pairs = [set(map(tuple, json.loads(done.stdout)["features"])) for done in (by_letter, by_name)]
    assert pairs[1] < pairs[0] and list(map(len, pairs)) == [6, 5]


def test_classes_from_zero(tmp_path):
    fit(tmp_path, ["1 | a", "2 | b", "0 | c"] * 30, loss="multinomial")
    assert predicted(tmp_path, "| a", "| b", "| c") == [1, 2, 0]
