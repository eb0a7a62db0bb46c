import json

import pyarrow as pa
import pytest

import terafit as tf
from terafit.families.feature_names import NameFinder
from terafit.families.linear.description import table as weight_table
from tests.learner.data.tables.reading import encode, features, read
from tests.learner.data.tables.samples import write_table
from tests.running import terafit, train


def bag(*records):
    return [dict(zip(("name", "term", "value"), record, strict=True)) for record in records]


ROWS = [
    {"label": 1, "bag": bag(("age", "", 31.5), ("city", "New York", 1.0), ("city", "Lyon", None))},
    {
        "label": 0,
        "bag": [*bag(("age", None, 7.0), ("a=b", "c", 2.0), ("a", "b=c", 3.0), ("a\\", "b", 4.0)), None],
    },
    {"label": 1, "bag": []},
    {"label": 0, "bag": None},
]
TABLE = pa.Table.from_pylist(ROWS)
EXPECTED = [
    features(("bag", "age", 31.5), ("bag", "city=New%20York", 1)),
    features(("bag", "age", 7), ("bag", "a\\=b=c", 2), ("bag", "a=b=c", 3), ("bag", "a\\\\=b", 4)),
    [],
    [],
]
FORMATS = ["avro", "orc", "parquet", "json"]


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_features(tmp_path, form):
    found = read(write_table(TABLE, tmp_path / f"a.{form}"), label="label")
    assert found.rows == EXPECTED
    assert encode(TABLE.to_batches()[0], trained=found).rows == EXPECTED
    for other in FORMATS:
        assert read(write_table(TABLE, tmp_path / f"b.{other}"), trained=found).rows == EXPECTED


def test_the_term_may_be_absent(save):
    rows = [{"bag": [{"value": 2, "name": "age"}]}, {"bag": [{"name": 7, "term": 8, "value": 3}]}]
    trained = read(save("\n".join(map(json.dumps, rows)), "a.json"))
    assert trained.rows == [features(("bag", "age", 2)), features(("bag", "7=8", 3))]
    assert read(save(json.dumps(rows[0]), "a.json"), trained=trained).rows == trained.rows[:1]
    assert encode(pa.RecordBatch.from_pylist(rows[:1])).rows == trained.rows[:1]


def test_a_value_that_is_no_number_is_located(tmp_path):
    table = pa.table({"bag": [bag(("a", "", 1.0)), bag(("a", "", 1.0), ("b", "", float("inf")))]})
    assert "a.avro, row 2: the column bag" in read(write_table(table, tmp_path / "a.avro")).faults[0]


@pytest.mark.parametrize("form", ["avro", "json"])
def test_names_vw_text_and_single_rows(tmp_path, form):
    path = write_table(TABLE, tmp_path / f"a.{form}")
    names = weight_table(train(path, tmp_path, l2=1), None, NameFinder(path))["name"].to_pylist()
    keys = "age", "city=New York", "a\\=b=c", "a=b=c", "a\\\\=b"
    assert set(names) == {"(intercept)", *(f"bag^{key}" for key in keys)}
    assert "|bag age:31.5 city=New%20York\n" in terafit("features", path, "--vw").stdout
    model = tf.train(path, l2=1)
    expected = model.predict_proba(path)[:, 1]
    assert len(set(expected)) == 3
    assert [model.predict_proba_one(row)[1] for row in ROWS] == pytest.approx(expected)


def test_a_block_of_empty_bags_is_not_taken_for_lists(save, tmp_path):
    save(json.dumps(ROWS[0]), "0.json")
    save(json.dumps(ROWS[2]), "1.json")
    found = read(tmp_path, label="label")
    assert found.rows == [EXPECTED[0], []]
    assert encode(pa.RecordBatch.from_pylist(ROWS[2:3]), trained=found).rows == [[]]
