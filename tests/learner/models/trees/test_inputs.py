"""Every way in gives the same predictions, and what trees cannot take is refused."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import csv, parquet
from scipy import sparse

import terafit
from terafit import DataError, OptionError
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.model_file import read_model
from tests.learner.models.trees.samples import TASKS, assert_same_trees, houses, write_houses
from tests.running import evaluate, predict, train, write_lines, write_matrix

SAVED = Path(__file__).with_name("saved_models")
BOOSTING = {"model": "boosting", "trees": 10}


def test_a_table_is_the_same_in_any_format_and_row_by_row(tmp_path):
    table, options = houses(800), BOOSTING | TASKS["two classes"]
    model = terafit.train(table, **options)
    expected, rows = model.predict(table), table.to_pylist()
    lines = (json.dumps({key: cell for key, cell in row.items() if cell is not None}) for row in rows)
    parquet.write_table(table.select(table.column_names[::-1]), tmp_path / "houses.parquet")
    for path in write_houses(tmp_path / "houses.csv", 800), write_lines(tmp_path / "houses.jsonl", lines):
        fitted = train(path, tmp_path, **options)
        assert path.suffix == ".jsonl" or assert_same_trees(fitted, model.fitted) is None
        assert evaluate(tmp_path, path)["log_loss"] == pytest.approx(
            model.evaluate(table)["log_loss"], rel=0.05
        )
    model.save(tmp_path / "model")
    for name in "houses.csv", "houses.jsonl", "houses.parquet":
        assert_allclose(predict(tmp_path, tmp_path / name), expected)
    assert_array_equal([model.predict_one(row) for row in rows], expected)
    assert model.predict_one(rows[0] | {"town": "elsewhere"}) == model.predict_one(rows[0] | {"town": None})


def test_matrices_and_sparse_text_are_alike(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 12)).round(2) * 25 // 1 / 16 * (random.random((600, 12)) < 0.4)
    y, options = (x[:, 0] - x[:, 5] * x[:, 11]).round(3), BOOSTING | {"loss": "squared", "min_leaf": 1}
    model = terafit.train(x, y, **options)
    expected = model.predict(x)
    assert np.corrcoef(expected, y)[0, 1] > 0.8
    for rows in sparse.csr_array(x), np.asfortranarray(x, np.float32):
        assert_same_trees(terafit.train(rows, y, **options).fitted, model.fitted)
        assert_array_equal(model.predict(rows), expected)
    for name in "rows.libsvm", "rows.vw":
        assert_same_trees(train(write_matrix(tmp_path / name, x, y), tmp_path, **options), model.fitted)
        assert_allclose(predict(tmp_path, tmp_path / name), expected)
    x[::2, 0] = np.nan
    assert_array_equal([model.predict_one(row) for row in x[:50]], model.predict(x[:50]))
    assert_array_equal(model.predict(sparse.csr_array(x)), model.predict(x))


def test_the_items_of_lists_are_columns_too():
    random = np.random.default_rng(0)
    vectors, size, tagged = random.normal(size=(500, 3)), random.normal(size=500), random.random(500) < 0.5
    table = pa.table({"v": list(vectors), "size": size, "tags": [["x", "y"][: 1 + tag] for tag in tagged]})
    y = 4 * (vectors[:, 1] > 0) + 2 * tagged + (size > 0)
    model = terafit.train(table, y, model="tree", loss="squared")
    assert_allclose(model.predict(table), y, atol=1e-6)
    assert model.weights(table, top=3)["name"].to_pylist() == ["v^1", "tags^y", "size"]
    assert_allclose([model.predict_one(row) for row in table.to_pylist()], y, atol=1e-6)
    assert model.evaluate(table, y)["rmse"] < 1e-6


def test_filtered_unlabelled_and_bad_rows_are_left_out(tmp_path):
    lines = ["x,kind,label", "9,z,5", "1,a,1", "2,a,", "oops,a,7", "2,b,3"]
    options = {"model": "tree", "loss": "squared", "where": "kind != 'z'", "numeric": "x"}
    with pytest.raises(DataError, match="line 5: the column x holds numbers"):
        train(write_lines(tmp_path / "rows.csv", lines), tmp_path, **options)
    model = train(tmp_path / "rows.csv", tmp_path, max_bad_rows=1, **options)
    assert sorted(model.names) == ["", "a", "b"]
    assert sorted(model.ensemble.values[:, 0] + model.base) == [1, 3]


def test_class_weights_move_the_probabilities_and_a_constant_model_is_pointed_out():
    with pytest.warns(Warning, match="no tree found a split"):
        model = terafit.train(np.zeros((4, 1)), [0, 0, 0, 1], model="tree", class_weight={1: 9})
    assert model.predict_one([0]) == pytest.approx(0.75)


def test_numbers_are_taken_for_classes_only_where_they_repeat():
    x = np.arange(600.0)[:, None]
    assert "taking the labels for 30 classes" in terafit.train(x, x[:, 0] // 20, model="tree").notes[-1]
    for labels, loss in (x[:, 0] // 7, None), (x[:, 0] // 2, "multinomial"):
        with pytest.raises(DataError, match="different numbers in 600 rows: use --loss squared"):
            terafit.train(x, labels, model="forest", loss=loss)


def test_evaluation_counts_unseen_categories():
    model = terafit.train({"town": ["a", "b"], "x": [0, 1]}, [0, 1], model="tree")
    columns = model.evaluate({"town": ["a", "c", "d", "b"], "x": [0, 1, None, 1]}, [0, 1, 0, 1])["columns"]
    assert (columns["town"]["unseen"], columns["x"]["unseen"], columns["x"]["empty"]) == (0.5, 0, 0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "town"}, "trees take no text: use --model linear"),
        ({"bucket": "age"}, "leave --bucket out"),
        ({"quadratic": "age,area"}, "is for hashed features"),
        ({"loss": "quantile"}, "needs --model boosting"),
        ({"loss": None}, "--loss squared to predict a number"),
        ({"partitions": 2}, "applies only with --strategy partition"),
        ({"depth": 65}, "--depth must be a whole number from 1 to 64"),
        ({"row_share": 0}, "--row-share must be above 0"),
        ({"learning_rate": 0.1}, "does not apply to a forest model"),
        ({"holdout": 1e-6}, "holds out none of the 50 rows"),
    ],
)
def test_options_that_cannot_be_served_are_refused(options, message):
    with pytest.raises((OptionError, DataError), match=message):
        terafit.train(houses(50), model="forest", **TASKS["number"] | options)


def test_rows_that_cannot_be_served_are_refused(tmp_path):
    words = write_lines(tmp_path / "words.vw", (f"{row % 2} | w{row} v{row}" for row in range(5000)))
    for rows, y in (words, None), (sparse.eye_array(9000), np.arange(9000) % 2):
        with pytest.raises(DataError, match=r"more than the 8,192 features.*--model linear"):
            terafit.train(rows, y, model="forest")
    with pytest.raises(DataError, match="line 2: trees take no initial score"):
        train(write_lines(tmp_path / "base.vw", ["0 | a", "1 1 0.5 't| b"]), tmp_path, model="tree")
    with pytest.raises(DataError, match="trained on a table"):
        terafit.train({"x": [0, 1]}, [0, 1], model="tree").predict_one("|x :1")


def test_a_changed_model_file_is_refused_or_safe_to_walk():
    table, random, refusals = houses(200), np.random.default_rng(0), 0
    contents = terafit.train(
        table, **BOOSTING | TASKS["number"] | {"trees": 2, "depth": 3}
    ).fitted.to_archive()
    for name in ["nodes", "entries", "starts"] * 40:
        changed = contents.arrays[name].copy()
        changed.flat[random.integers(changed.size)] += random.choice([-(1 << 30), -1, 1, 1 << 30])
        ModelArchive(contents.header, contents.arrays | {name: changed}).write(stream := io.BytesIO())
        try:
            assert np.isfinite(terafit.Model(read_model(stream, "it")).predict(table[:20])).all()
        except DataError:
            refusals += 1
    assert refusals > 70


@pytest.mark.parametrize("family", ["tree", "forest", "boosting"])
def test_saved_models_still_predict_the_same(family):
    found = terafit.load_model(SAVED / f"{family}.model").decision_function(
        csv.read_csv(SAVED / "houses.csv")
    )
    assert_allclose(found, np.loadtxt(SAVED / f"{family}.scores"), rtol=1e-9)
