"""Checks the features that each Arrow type gives, and that VW reads the same ones from a row's text."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vowpalwabbit

from terafit.learner.data.encoding.encoder import Encoder
from terafit.learner.data.encoding.row_encoder import vw_line
from terafit.learner.data.features.options import Features
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import find_files
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError, OptionError
from tests.conftest import ROOT
from tests.learner.data.tables.reading import encode, features, read

VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
DENSE = {"type": 1, "values": [0.5, 0.0, 2.0]}
SPARSE = {"type": 0, "size": 900, "indices": [2, 800], "values": [3.0, 4.0]}
NOON = datetime(1970, 1, 3, 12, tzinfo=UTC)

# A column's value, its type, any option that names it, and the features that it gives.
CASES = {
    "int": (7, pa.int16(), None, [(7,)]),
    "zero": (0, pa.int64(), None, []),
    "half": (1.5, pa.float16(), None, [(1.5,)]),
    "nan": (float("nan"), pa.float32(), None, []),
    "bool": (True, pa.bool_(), None, [(1,)]),
    "decimal": (Decimal("12.50"), pa.decimal128(9, 2), None, [(12.5,)]),
    "date": (date(1970, 1, 11), pa.date32(), None, [(10,)]),
    "moment": (NOON, pa.timestamp("ns", "Asia/Tokyo"), None, [(2.5,)]),
    "iso": ("1970-01-03T13:00:00+01:00", pa.string(), None, [(2.5,)]),
    "duration": (timedelta(minutes=2), pa.duration("ms"), None, [(120,)]),
    "string": ("a|b: c%", pa.string(), None, [("a%7Cb%3A%20c%25",)]),
    "view": (
        "a string too long to inline",
        pa.string_view(),
        "categorical",
        [("a%20string%20too%20long%20to%20inline",)],
    ),
    "bytes": (b"ab", pa.binary(), None, [("ab",)]),
    "digits": ("007", pa.large_string(), None, [("007",)]),
    "coded": ("x", pa.dictionary(pa.int8(), pa.string()), None, [("x",)]),
    "huge": (2**64 - 1, pa.uint64(), None, [(str(2**64 - 1),)]),
    "day": (datetime(2024, 1, 31), pa.timestamp("ns"), "categorical", [("2024-01-31",)]),
    "flag": (False, pa.bool_(), "categorical", [("false",)]),
    "share": (0.25, pa.float64(), "categorical", [("0.25",)]),
    "quoted": ("2.5", pa.string(), "numeric", [(2.5,)]),
    "count": (9, pa.int32(), "bucket", [("2^3",)]),
    "loss": (-0.3, pa.float64(), "bucket", [("-2^-2",)]),
    "none": (0, pa.int32(), "bucket", [("0",)]),
    "body": ("Go, GO now", pa.string(), "text", [("go",), ("go",), ("now",)]),
    "lines": (["A b", None, "c"], pa.list_(pa.string()), "text", [("a",), ("b",), ("c",)]),
    "tags": (["x", None, "y"], pa.large_list(pa.string()), None, [("x",), ("y",)]),
    "seen": ([4, 4], pa.list_(pa.int64()), None, [("4",), ("4",)]),
    "pixels": ([4, 0, 5], pa.list_(pa.int64()), "numeric", [("0", 4), ("2", 5)]),
    "embedding": ([0.5, -1], pa.list_(pa.float32(), 2), None, [("0", 0.5), ("1", -1)]),
    "amounts": ([("a b", 2), ("c", None)], pa.map_(pa.string(), pa.int64()), None, [("a%20b", 2)]),
    "traits": ([(1, "red"), (2, None)], pa.map_(pa.int32(), pa.string()), None, [("1=red",)]),
    "dense": (DENSE, VECTOR, None, [("0", 0.5), ("2", 2)]),
    "sparse": (SPARSE, VECTOR, None, [("2", 3), ("800", 4)]),
}
EVERY_TYPE = pa.record_batch(
    {name: pa.array([value, None, value], kind) for name, (value, kind, *_) in CASES.items()}
)
OPTIONS = {
    option: [name for name, case in CASES.items() if case[2] == option]
    for option in ("categorical", "numeric", "bucket", "text")
}
EXPECTED = features(*((name, *term) for name, case in CASES.items() for term in case[3]))


def test_every_type_in_memory_and_in_parquet(tmp_path):
    found = encode(EVERY_TYPE, **OPTIONS)
    assert found.rows == [EXPECTED, [], EXPECTED]
    pq.write_table(pa.table(EVERY_TYPE), tmp_path / "all.parquet")
    assert read(tmp_path / "all.parquet", **OPTIONS).rows == found.rows


@pytest.mark.parametrize(("start", "count"), [(0, 1), (1, 1), (1, 2), (2, 1), (3, 0)])
def test_slices(start, count):
    whole = encode(EVERY_TYPE, **OPTIONS)
    assert encode(EVERY_TYPE.slice(start, count), trained=whole).rows == whole.rows[start : start + count]


def test_vw_itself_gives_each_line_the_same_features(tmp_path):
    pq.write_table(pa.table(EVERY_TYPE), path := tmp_path / "all.parquet")
    found = read(path, Features(bits=22, hash_seed=5), **OPTIONS)
    [file] = find_files([str(path)])
    [(_, rows)] = found.source.reader().blocks_with_features(Split(0, file, 0, file.size))
    vw = vowpalwabbit.Workspace("--quiet --noconstant --hash all --hash_seed 5 -b 22")
    for named, row in zip(rows, found.rows, strict=True):
        example = vw.parse(vw_line(named))
        expected = sorted((index % 2**22, value) for index, value in example.iter_features())
        vw.finish_example(example)
        assert expected == row
    assert {("int", "", 7), ("tags", "x", 1), ("count", "2^3", 1)} <= set(rows[0])


def test_a_category_hashes_alike_in_every_form(save, tmp_path):
    expected = [features(("shop", "1005"), ("x", 1)), features(("x", 1))]
    kinds = [pa.int32(), pa.uint64(), pa.float32(), pa.float64()]
    columns = [pa.array([1005, None], kind) for kind in kinds]
    columns += [pa.array([Decimal("1005.00"), None]), pa.array(["1005", None]), pa.array(["1005.0", ""])]
    for column in columns + [column.dictionary_encode() for column in columns]:
        assert encode(pa.record_batch({"shop": column, "x": [1, 1]}), categorical="shop").rows == expected
    frame = pd.DataFrame({"shop": [1005, None], "x": 1})
    frame.to_csv(tmp_path / "a.csv")
    frame.to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.set_axis([5, 9]).to_parquet(tmp_path / "a.parquet")
    assert "1005.0" in (tmp_path / "a.csv").read_text()
    for name in ("a.csv", "b.csv", "a.jsonl", "a.parquet"):
        assert read(tmp_path / name, categorical="shop").rows == expected


def test_data_frames():
    columns = {"label": [True, False], "city": ["Oslo", None], "kind": ["a", "b"], "size": [None, 2]}
    expected = [features(("city", "Oslo"), ("kind", "a")), features(("kind", "b"), ("size", 2))]
    frames = [
        pa.table(pd.DataFrame(columns).astype({"kind": "category"})),
        pa.table(pl.DataFrame(columns, schema_overrides={"kind": pl.Categorical})),
    ]
    for table in frames:
        found = encode(table.to_batches()[0])
        assert (found.labels, found.rows) == (["true", "false"], expected)


def test_the_fields_of_a_struct_are_columns():
    batch = pa.record_batch({"User": [{"Age": 3, "home": {"city": "Oslo"}}, None], "x": [1, 2]})
    assert encode(batch).rows[0] == features(("user.age", 3), ("user.home.city", "Oslo"), ("x", 1))
    assert encode(batch, drop="user").rows == [features(("x", 1)), features(("x", 2))]


def test_ids_keep_their_digits():
    for column, text in [([2**63 - 1], str(2**63 - 1)), ([1005.0], "1005"), (["007"], "007"), ([None], "")]:
        assert encode(pa.record_batch({"key": column, "x": [1]}), id="key").ids == [text]


def test_values_out_of_range_are_bad_rows():
    batch = pa.record_batch(
        {
            "label": [1, 1, 1e300, 0],
            "x": [float("inf"), 1, 1, 2],
            "v": [[1.0], [2.0, -1e38], [], [3.0]],
            "k": list("abcd"),
        }
    )
    found = encode(batch, id="k")
    assert (found.rows, found.ids) == ([features(("x", 2), ("v", "0", 3))], ["d"])
    assert [cause.split(" holds")[0] for cause in found.faults] == [
        "the table, row 0: the column x",
        "the table, row 1: the column v",
        "the table, row 2: the column label",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [([1], [[1]]), ([["a"]], ["a"]), ([1], [date(2024, 1, 1)]), ([date(2024, 1, 1)], [20240101])],
)
def test_a_column_that_changed_its_kind(old, new):
    encoder = Encoder(encode(pa.record_batch({"x": old})).source)
    with pytest.raises(DataError, match="cannot read the column x"):
        encoder.encode(Table.in_memory(pa.record_batch({"x": new})))


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([[[1]]], {}, "--drop x"),
        (["1.5"], {}, "--numeric x"),
        ([[1]], {"bucket": "x"}, "needs single values"),
    ],
)
def test_columns_that_need_a_word_from_the_user(column, options, message):
    with pytest.raises(OptionError, match=message):
        encode(pa.record_batch({"x": column}), **options)


def test_pandas_is_never_imported(save, tmp_path):
    pq.write_table(pa.table(EVERY_TYPE), save("", "k=1/all.parquet"))
    save('{"label":"no","a":[1.5],"b":{"c":"2024-01-01"}}\n', "a.jsonl")
    save("label,a,t,d\nno,NA,é,2024-01-01\nyes,1,b,x\nno,2,c,2024-01-02\n", "a.csv")
    script = f"""
import sys
from tests.learner.data.tables.reading import read
read("{tmp_path}/k=1", label="k", id="int", **{OPTIONS}), read("{tmp_path}/a.jsonl")
assert read("{tmp_path}/a.csv", text="t").faults and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
