"""Predicting and evaluating warn of a column that is mostly empty or unseen, and of nothing else."""

import warnings

import numpy as np
import pandas as pd
import pytest

import terafit
from tests.running import terafit as command_line
from tests.running import write_lines

FITS = {
    "linear": lambda rows: terafit.train(rows, l2=1, text="body"),
    "lasso": lambda rows: terafit.train(rows, l2=1, l1=5, text="body"),
    "boosting": lambda rows: terafit.train(rows, model="boosting", trees=3, drop="body"),
    "kernel-svm": lambda rows: terafit.train(rows, model="kernel-svm", text="body"),
    "kmeans": lambda rows: terafit.cluster(rows, k=2, text="body"),
}


def table(seed, rows=400):
    random = np.random.default_rng(seed)
    shop = random.integers(4, size=rows)
    words = random.choice(["apple", "pear", "plum", "fig"], (rows, 3))
    return pd.DataFrame(
        {
            "label": shop % 2,
            "Shop": [f"s{each}" for each in shop],
            "noise": [f"n{each}" for each in random.integers(40, size=rows)],
            "age": random.normal(size=rows),
            "rare": np.where(random.random(rows) < 0.8, np.nan, random.random(rows)),
            "body": [" ".join(some) for some in words],
        }
    )


def warnings_of(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **options)
    ours = [each for each in caught if each.category is terafit.DriftWarning]
    assert all(each.filename == __file__ for each in ours)
    return [str(each.message) for each in ours]


@pytest.mark.parametrize("family", FITS)
def test_only_the_columns_that_changed_are_named(family):
    model, rows = FITS[family](table(0)), table(1)
    assert warnings_of(model.predict, rows) == []
    assert warnings_of(model.predict, rows.assign(age=np.nan, Shop="new")[:1]) == []
    changed = rows.assign(age=rows["age"].where(np.arange(400) < 100), Shop=rows["Shop"] + "x")
    for call in model.predict, model.evaluate:
        assert warnings_of(call, changed) == [
            "the column age is empty in 75% of the rows, against 0% in training",
            "about 100% of the values in the column Shop are unseen: the model did not learn them in training",
        ]
    if family not in ("lasso", "boosting"):
        [warning] = warnings_of(model.predict, rows.assign(body="pomme poire prune"))
        assert "column body are unseen" in warning


def test_topics_of_another_language():
    model = terafit.topics(table(0)[["body"]], k=2, text="body", max_df=1.0)
    assert warnings_of(model.predict, table(1)) == []
    [warning] = warnings_of(model.predict, table(1).assign(body="pomme poire prune"))
    assert "column body are unseen" in warning


def test_the_whole_input_counts_on_any_number_of_workers(tmp_path):
    """The first file is like the training rows, and the larger second one is not."""
    terafit.train(table(0), l2=1, drop="body", output=tmp_path / "model")
    table(1).to_csv(first := tmp_path / "a.csv", index=False)
    table(2, 1200).assign(Shop="new").to_csv(second := tmp_path / "b.csv", index=False)
    done = command_line("predict", tmp_path / "model", first, second, "--workers", 2)
    [share] = [int(line.split()[2][:-1]) for line in done.stderr.splitlines() if "column Shop" in line]
    assert share == pytest.approx(75, abs=4) and len(done.stdout.splitlines()) == 1600
    assert "warning: about 100%" in command_line("evaluate", tmp_path / "model", second).stderr


def test_text_formats_have_no_columns_so_all_features_count(tmp_path):
    model = terafit.train(write_lines(tmp_path / "a.vw", ["1 |u a b", "-1 |u c d"] * 9), l2=1)
    [warning] = warnings_of(model.predict, write_lines(tmp_path / "b.vw", ["|v a b c |u d"] * 9))
    assert warning.startswith("about 75% of the rows' features are unseen")


def test_a_long_input_is_sampled_to_its_end():
    model, rows = terafit.train(table(0), l2=1, drop="body"), table(1).drop(columns="body")
    long = pd.concat([rows] * 1500 + [rows.assign(Shop="new")] * 3500)
    [warning] = warnings_of(model.predict, long)
    assert int(warning.split()[1][:-1]) == pytest.approx(70, abs=8)
