import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import orc

from terafit.learner.data.splits import Split
from terafit.learner.data.storage import find_files
from terafit.learner.data.storage import s3 as s3_storage
from terafit.learner.errors import DataError, OptionError, StorageError
from tests.learner.data.tables.reading import features, read
from tests.learner.data.tables.samples import mixed_table, write_table
from tests.running import terafit


def parsers_of(found, path):
    [file] = find_files([str(path)])
    return found.source.reader().lazy_blocks(Split(0, file, 0, file.size))


def wide_table(rows):
    rng = np.random.default_rng(0)
    return pa.table({"label": np.arange(rows)} | {f"n{i}": rng.random(rows) for i in range(15)})


@pytest.mark.parametrize("compression", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_every_row_is_read_once_and_as_in_csv(tmp_path, compression):
    table = mixed_table(1500)
    path = write_table(table, tmp_path / "a.orc", compression=compression, stripe_size=1, batch_size=400)
    assert orc.ORCFile(path).nstripes == 4 or compression != "uncompressed"
    expected = read(write_table(table, tmp_path / "a.csv"), label="label").content
    for split_bytes in (None, 500, 5000):
        assert read(path, label="label", split_bytes=split_bytes).content == expected


def test_threads_share_a_stripe_that_is_never_whole_in_memory(tmp_path):
    path = write_table(wide_table(1_000_000), tmp_path / "a.orc", stripe_size=1 << 30)
    assert orc.ORCFile(path).nstripes == 1
    alone, before = read(path, label="label"), pa.total_allocated_bytes()
    for parse in parsers_of(alone, path):
        parse()
        assert pa.total_allocated_bytes() - before < path.stat().st_size / 4
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda parse: parse(), parsers_of(alone, path)))
    assert len(blocks) > 4
    assert np.concatenate([block.rows.labels for block in blocks]).tolist() == list(range(1_000_000))
    assert all(
        np.array_equal(a.rows.values, b.rows.values) for a, b in zip(alone.blocks, blocks, strict=True)
    )
    assert sum(block.input_bytes for block in blocks) == pytest.approx(path.stat().st_size, rel=0.01)


def test_a_remote_file_takes_few_requests_and_its_failures_are_not_damage(tmp_path, s3, monkeypatch):
    path = write_table(wide_table(60_000), tmp_path / "a.orc", compression="zstd")
    local, uri = read(path, label="label"), s3.put("a.orc", path.read_bytes())
    requests, fetch = [], s3_storage._ObjectReader._fetch
    monkeypatch.setattr(s3_storage._ObjectReader, "_fetch", lambda *call: requests.append(1) or fetch(*call))
    blocks = [parse() for parse in parsers_of(local, uri)]
    assert all(
        np.array_equal(a.rows.values, b.rows.values) for a, b in zip(local.blocks, blocks, strict=True)
    )
    assert len(requests) < 16
    first, *_ = parsers_of(local, uri)

    def fail(*_):
        raise OSError("the network is down")

    monkeypatch.setattr(s3_storage._ObjectReader, "_fetch", fail)
    with pytest.raises(StorageError, match="the network is down"):
        first()


def test_hive_names_padding_and_nested_types(tmp_path):
    columns = [
        [1],
        ["ab    "],
        [{"age": 30, "home": {"city": "Lyon"}}],
        [["x", "y"]],
        pa.array([[("k", 2.5)]], pa.map_(pa.string(), pa.float64())),
    ]
    orc.write_table(pa.table(columns, [f"_col{i}" for i in range(5)]), tmp_path / "000000_0")
    found = read(tmp_path, label="_col0")
    nested = (
        ("_col2.age", 30),
        ("_col2.home.city", "Lyon"),
        ("_col3", "x"),
        ("_col3", "y"),
        ("_col4", "k", 2.5),
    )
    assert (found.labels, found.rows) == ([1], [features(("_col1", "ab"), *nested)])


def test_times_do_not_depend_on_the_machines_zone(tmp_path):
    path = write_table(pa.table({"at": [datetime(1970, 1, 2, 12)]}), tmp_path / "a.orc")
    for zone in ("Asia/Tokyo", "America/Los_Angeles"):
        assert ":1.5" in terafit("features", path, "--vw", env=os.environ | {"TZ": zone}).stdout


def as_if_from_spark(content):
    """Adds Spark's key to an uncompressed footer, since Arrow writes no metadata."""
    item, postscript = b"\x2a\x1a\x0a\x18org.apache.spark.version", content[-1 - content[-1] : -1]
    size = (postscript[1] & 0x7F | postscript[2] << 7) + len(item)  # The footer's length comes first.
    postscript = bytes([8, size & 0x7F | 0x80, size >> 7]) + postscript[3:]
    return content[: -1 - len(postscript)] + item + postscript + content[-1:]


def test_sparks_instants_are_moved_from_the_writers_zone_to_utc(save, tmp_path):
    noon = datetime(1970, 1, 2, 12)
    local = pa.field("local", pa.int64(), metadata={"spark.sql.catalyst.type": "timestamp_ntz"})
    table = pa.table({"at": [noon, None], "user": [{"seen": noon}, None]})
    table = table.append_column(local, [[36 * 3600 * 10**6, None]])
    content = write_table(table, tmp_path / "a.orc").read_bytes().replace(b"GMT", b"EST")
    for writer, days in (bytes, 1.5), (as_if_from_spark, 41 / 24):
        found = read(save(writer(content), "a.orc"))
        assert found.rows == [features(("at", days), ("user.seen", days), ("local", 1.5)), []]
        assert set(found.roles.values()) == {"date"}


def test_times_that_arrow_cannot_hold_are_refused_only_if_they_are_used(tmp_path):
    far = [datetime(9999, 12, 31)]
    table = pa.table({"user": [{"a": 1, "b": 2}], "until": far, "at": [datetime(1970, 1, 3)]})
    path = write_table(table, tmp_path / "a.orc")
    with pytest.raises(OptionError, match=r"until \(ORC timestamps outside the years .* --drop until"):
        read(path)
    assert read(path, drop="until").rows == [features(("user.a", 1), ("user.b", 2), ("at", 2))]


def test_a_transactional_table_is_refused(tmp_path):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]
    orc.write_table(pa.table([[0]] * 5 + [[{"x": 1}]], names), tmp_path / "bucket_00000")
    with pytest.raises(DataError, match=r"bucket_00000 belongs to a transactional \(ACID\) Hive table"):
        read(tmp_path)


def test_a_bad_value_is_located(tmp_path):
    path = write_table(pa.table({"x": [1, 2, 3, np.inf]}), tmp_path / "a.orc", stripe_size=1, batch_size=2)
    assert "a.orc, row 4: the column x" in read(path, split_bytes=50).faults[0]


def test_damaged_files(save, tmp_path):
    whole = write_table(mixed_table(1000), tmp_path / "a.orc", compression="zstd").read_bytes()
    nested = write_table(pa.table({"items": [[{"size": 1}]]}), tmp_path / "a.orc").read_bytes()
    overwritten, bad_name = whole[:500] + b"\xff" * 900 + whole[1400:], nested.replace(b"size", b"\xffize")
    for damaged in (whole[:-100], b"label,x\n1,2\n", overwritten, bad_name):
        with pytest.raises(DataError, match="is not ORC, or is cut short or damaged"):
            read(save(damaged, "a.orc"))
