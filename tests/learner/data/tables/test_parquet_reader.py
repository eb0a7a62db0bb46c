import gzip
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from terafit.learner.data.splits import Split
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import features, read


def wide_table(rows):
    random = np.random.default_rng(0)
    columns = {f"n{i}": random.integers(0, 9, rows) / 4 for i in range(8)}
    columns |= {f"c{i}": np.char.add("v", random.integers(0, 10**i, rows).astype(str)) for i in range(1, 7)}
    return pa.table({"label": np.arange(rows), **columns})


def test_every_row_is_read_once_and_as_in_csv(tmp_path):
    table = wide_table(3000)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=170)
    pyarrow.csv.write_csv(table, tmp_path / "a.csv")
    expected = read(tmp_path / "a.csv").content
    for split_bytes in (None, 5000, 40_000):
        assert read(tmp_path / "a.parquet", split_bytes=split_bytes).content == expected


def test_threads_share_one_row_group(tmp_path):
    pq.write_table(wide_table(300_000), path := tmp_path / "a.parquet")
    alone = read(path)
    [file] = find_files([str(path)])
    with ThreadPoolExecutor(4) as pool:
        blocks = list(
            pool.map(lambda parse: parse(), alone.source.reader().lazy_blocks(Split(0, file, 0, file.size)))
        )
    assert len(blocks) > 4
    assert np.concatenate([block.rows.labels for block in blocks]).tolist() == list(range(300_000))
    assert all(np.array_equal(a.rows.slots, b.rows.slots) for a, b in zip(alone.blocks, blocks, strict=True))
    assert sum(block.input_bytes for block in blocks) == pytest.approx(file.size, rel=0.01)


def test_each_row_group_has_its_own_dictionary(tmp_path):
    """The dictionaries are equally long and differ only in order, or in one entry."""
    words = ["a", "b", None, "c", "b", "a", None, "c", "b", "a", None, "d", "a", "b", None, "c"]
    cities = [word for group in range(4) for word in words[4 * group : 4 * group + 4] * 50]
    table = pa.table({"label": [0, 1] * 400, "city": cities})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=200)
    pyarrow.csv.write_csv(table, tmp_path / "a.csv")
    assert read(tmp_path / "a.parquet", split_bytes=300).content == read(tmp_path / "a.csv").content


def test_partition_keys_are_features_only_on_request(tmp_path):
    table = pa.table({"Clicked": [0, 1], "place": ["New York", None], "x": [5, 6]})
    pq.write_to_dataset(table, tmp_path, ["Clicked", "place"])
    (tmp_path / "_SUCCESS").touch()
    found = read(tmp_path, label="clicked")
    assert (found.labels, found.rows) == ([0, 1], [features(("x", 5)), features(("x", 6))])
    assert found.notes[-1].endswith("--categorical place")
    asked = read(tmp_path, label="clicked", categorical="place")
    assert asked.rows == [features(("x", 5), ("place", "New%20York")), features(("x", 6))]
    pq.write_table(table, flat := tmp_path / "_flat.parquet")
    assert read(flat, trained=asked).content == asked.content


@pytest.mark.parametrize(("name", "text"), [("a.csv", "x\n5\n"), ("a.jsonl", '{"x": 5}\n')])
def test_partitions_of_other_formats(save, tmp_path, name, text):
    save(text, f"label=ham/hour=3/{name}")
    save(text, f"label=spam/hour=4/{name}")
    found = read(tmp_path, label="label", numeric="hour")
    assert found.labels == ["ham", "spam"]
    assert found.rows == [features(("x", 5), ("hour", 3)), features(("x", 5), ("hour", 4))]


def test_files_may_differ_in_types_order_and_extras(tmp_path):
    pq.write_table(pa.table({"label": [1], "x": [1], "c": ["7"]}).slice(0, 0), tmp_path / "0.parquet")
    pq.write_table(pa.table({"label": [1], "x": [1], "c": ["7"]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"C": [7], "new": [0], "x": [None], "label": [0.0]}), tmp_path / "2.parquet")
    assert read(tmp_path).rows == [features(("x", 1), ("c", "7")), features(("c", "7"))]
    pq.write_table(pa.table({"x": [1], "c": ["7"]}), tmp_path / "3.parquet")
    with pytest.raises(DataError, match=r"3\.parquet lacks the column label"):
        read(tmp_path)


def test_a_bad_value_is_located(tmp_path):
    pq.write_table(pa.table({"x": [1, 2, 3, np.inf]}), tmp_path / "a.parquet", row_group_size=2)
    assert "a.parquet, row 4: the column x" in read(tmp_path, split_bytes=50).faults[0]


def test_damaged_files(save, tmp_path):
    pq.write_table(wide_table(1000), path := tmp_path / "a.parquet", write_page_checksum=True)
    whole = path.read_bytes()
    for damaged in (whole[:-100], b"label,x\n1,2\n", whole[:1000] + bytes(50) + whole[1050:]):
        with pytest.raises(DataError, match="is not Parquet, or is cut short or damaged"):
            read(save(damaged, "a.parquet"))
    with pytest.raises(OptionError, match="--delimiter is for CSV"):
        read(save(whole, "a.parquet"), delimiter=";")


def test_a_partitioned_folder_on_s3(s3, tmp_path):
    pq.write_table(wide_table(500), path := tmp_path / "a.parquet", row_group_size=100)
    s3.put("logs/dt=1/a.parquet", path.read_bytes())
    assert read(s3.uri("logs"), split_bytes=9000).content == read(path).content


def test_odd_titles(tmp_path):
    columns = {"skipped": [1], "Sepal.Length": [1.5], "s": [{"a b": 2, "deep": [[1]]}], "": [3]}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    found = read(path, drop="skipped,s.deep", numeric="unnamed_0")
    assert found.rows == [features(("sepal.length", 1.5), ("s.a_b", 2), ("unnamed_0", 3))]


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_an_infinity_can_be_named_as_missing(tmp_path, kind):
    pq.write_table(
        pa.table({"label": [0, 1, 0], "x": pa.array([1.5, np.inf, -np.inf], kind)}), tmp_path / "t"
    )
    assert [len(read(tmp_path / "t", na=na).faults) for na in ([], ["inf"], ["Infinity", -np.inf])] == [
        2,
        1,
        0,
    ]


@pytest.mark.parametrize("form", [None, "parquet"])
def test_a_file_that_was_compressed_as_a_whole_is_refused_as_such(tmp_path, form):
    pq.write_table(pa.table({"label": [0, 1], "x": [1, 2]}), path := tmp_path / "t")
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(DataError, match="is parquet that was compressed as a whole: decompress it first"):
        read(path, form=form)
