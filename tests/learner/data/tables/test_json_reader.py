import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import features, read


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_values_keep_their_bytes(save):
    rows = [
        {"label": True, "key": 12345678901234567890, "zip": "1005", "mixed": 7, "at": "2024-01-31T10:00:00"},
        {"label": False, "key": 'é"\\', "zip": None, "mixed": "7b", "x": float("nan")},
        {
            "x": 1e-3,
            "mixed": "c",
            "user": {"tags": ["a", 5]},
            "v": {"type": 0, "indices": [9], "values": [2]},
        },
    ]
    found = read(save("\ufeff" + lines(*rows).replace("\n", "\r\n\n"), "a.jsonl"), id="key", categorical="at")
    assert found.labels == ["true", "false", None]
    assert found.ids == ["12345678901234567890", 'é"\\', ""]
    assert found.rows == [
        features(("zip", "1005"), ("mixed", "7"), ("at", "2024-01-31T10%3A00%3A00")),
        features(("mixed", "7b")),
        features(("x", 1e-3), ("mixed", "c"), ("user.tags", "a"), ("user.tags", "5"), ("v", "9", 2)),
    ]


def test_splits_agree_though_each_sees_other_keys(save):
    path = save(lines({"label": 1, "a": [1.5]}, {"label": 0, "b": "x", "a": []}, {"label": 1}, {}), "a.jsonl")
    whole = read(path)
    assert len(whole.rows) == 4
    assert read(path, split_bytes=3).content == whole.content


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"label": 1, "x": 2', "not JSON"),
        (b'{"label": 1, "x": "2}', "not JSON"),
        (b'{"label": 1} {"label": 0}', "not JSON"),
        (b"{'label': 1}", "not JSON"),
        (b'{"x": 1, "x": 2}', "a key is given twice"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"x": "\xe9"}', "not UTF-8"),
        (b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested deeper"),
        (b'{"label": 1, "x": "big"}', "--categorical x"),
        (b'{"label": 1, "x": Infinity}', "not a finite number"),
    ],
    ids=range(10),
)
def test_bad_lines(save, line, cause):
    found = read(save(b'{"label": 1, "x": 2}\n' + line + b'\n{"label": 0, "x": 3}\n', "a.jsonl"))
    assert found.labels == [1, 0]
    [fault] = found.faults
    assert "line 2: " in fault
    assert cause in fault


def test_a_key_that_comes_late_is_not_lost(save):
    path = save(lines({"label": 1, "x": 2}) * 60_000 + lines({"label": 0, "coupon": "c"}), "a.jsonl")
    with pytest.raises(DataError, match="line 60001: the key coupon was not in the first rows"):
        read(path)
    assert read(path, categorical="coupon").rows[-1] == features(("coupon", "c"))
    with pytest.raises(OptionError, match="did you mean label"):
        read(path, drop="lable")


def test_at_prediction_only_keys_that_had_gaps_may_be_missing(save):
    trained = read(save(lines({"label": 1, "a": 1, "b": 2}, {"label": 0, "a": 2}), "a.jsonl"))
    assert read(save(lines({"A": 5, "new": 1}), "b.jsonl"), trained=trained).rows == [features(("a", 5))]
    with pytest.raises(DataError, match="lacks the column a"):
        read(save(lines({"b": 5}), "b.jsonl"), trained=trained)


def test_objects_with_open_keys_are_maps_as_in_parquet(save, tmp_path):
    rows = [{"label": 1, "é": {f"w{i}": i + 1, "a:b": 2}, "tags": {f"k{i}": "x y"}} for i in range(50)]
    rows += [{"label": 0, "é": {}, "tags": None}, {"label": 0, "é": {"late": 3}}]
    found = read(path := save(lines(*rows, {"é": [1, 2]}), "a.jsonl"))
    assert found.rows[0] == features(("é", "w0", 1), ("é", "a%3Ab", 2), ("tags", "k0=x%20y"))
    assert "line 53: é is not an object" in found.faults[0]
    kinds = {
        "label": pa.int8(),
        "é": pa.map_(pa.string(), pa.int8()),
        "tags": pa.map_(pa.string(), pa.string()),
    }
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(kinds)), tmp_path / "a.parquet")
    trained = read(tmp_path / "a.parquet")
    assert trained.rows == found.rows == read(path, trained=trained, split_bytes=100).rows


def test_too_many_keys(save):
    with pytest.raises(DataError, match="thousands of different keys"):
        read(save(lines(*({f"w{i}": 1} for i in range(20_000))), "a.jsonl"))


def test_a_json_document_is_refused(save):
    with pytest.raises(DataError, match=r"holds one JSON array, and JSON Lines has one object on each line"):
        read(save(json.dumps([{"label": 1, "x": 2}], indent=2), "a.jsonl"))
