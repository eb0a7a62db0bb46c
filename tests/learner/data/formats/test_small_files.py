"""Small files share splits and blocks, and still read as they do one by one."""

import codecs
import gzip

import numpy as np
import pyarrow as pa
import pytest

from terafit.commands.inputs import Input
from terafit.commands.options import Options
from terafit.learner.data.features.options import Features
from terafit.learner.errors import DataError
from tests.learner.data.tables.reading import Read, read
from tests.learner.data.tables.samples import mixed_table, write_table
from tests.running import predict, terafit, terafit_json, train, write_lines


def joined(folder, workers=1, **options):
    found = Input.find(folder, Options(options), lambda _: None, Features(bits=32))
    reader = found.source.reader(tags=True)
    parsers = [parse for split in found.splits(workers) for parse in reader.lazy_blocks(split)]
    return Read(found.source, [parse() for parse in parsers], [])


def write_parts(table, folder, suffix, rows=7):
    for start in range(0, len(table), rows):
        write_table(table.slice(start, rows), folder / f"{start:05}.{suffix}")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "orc", "avro", "json"])
@pytest.mark.parametrize("workers", [1, 3])
def test_joined_files_have_the_rows_of_separate_ones(tmp_path, suffix, workers):
    table = mixed_table(420)
    write_parts(table.select(["label", "x", "city", "flag"]) if suffix == "json" else table, tmp_path, suffix)
    found = joined(tmp_path, workers, label="label")
    np.testing.assert_equal(found.content, read(tmp_path, label="label").content)
    assert found.labels == list(range(420)) and len(found.blocks) < 6 * workers
    assert sum(block.input_bytes for block in found.blocks) <= sum(
        p.stat().st_size for p in tmp_path.iterdir()
    )


@pytest.mark.parametrize(
    ("suffix", "place"), [("csv", "line 4"), ("json", "line 3"), ("parquet", "row 3"), ("orc", "row 3")]
)
def test_a_bad_value_is_located_in_its_own_file(tmp_path, suffix, place):
    write_parts(
        pa.table({"label": [0, 1] * 35, "w": [-1.0 if i == 37 else 1.0 for i in range(70)], "x": [0.5] * 70}),
        tmp_path,
        suffix,
    )
    [fault] = joined(tmp_path, weight="w").faults
    assert fault.startswith(f"{tmp_path}/00035.{suffix}, {place}: ")


@pytest.mark.parametrize(
    ("suffix", "good", "bad"), [("vw", "1 | a", "1 | a:1e99"), ("libsvm", "1 2:1", "1 2:x")]
)
def test_a_bad_line_is_located_in_its_own_file(tmp_path, suffix, good, bad):
    for number in range(9):
        write_lines(tmp_path / f"{number}.{suffix}", [good, good, bad if number == 6 else good])
    [fault] = joined(tmp_path).faults
    assert fault.startswith(f"{tmp_path}/6.{suffix}, line 3: ")


@pytest.mark.parametrize(
    ("suffix", "header", "row"),
    [
        ("csv", b"label,c\n", b"%d,a"),
        ("vw", b"", b"%d | a"),
        ("libsvm", b"", b"%d 3:1"),
        ("json", b"", b'{"label":%d,"c":"a"}'),
    ],
)
def test_each_file_may_be_saved_in_its_own_way(tmp_path, suffix, header, row):
    styles = [bytes, lambda text: codecs.BOM_UTF8 + text, bytes.rstrip, gzip.compress]
    styles += [lambda text: text.replace(b"\n", b"\r\n"), lambda text: text.replace(b"\n", b"\r"), bytes]
    for number, style in enumerate(styles):
        rows = b"".join(row % label + b"\n" for label in (2 * number, 2 * number + 1))
        (tmp_path / f"{number}.{suffix}").write_bytes(style(header + rows))
    (tmp_path / f"3a.{suffix}").write_bytes(header)
    found = joined(tmp_path)
    assert found.labels == list(range(14)) and not found.faults
    assert found.rows == [found.rows[0]] * 14


def test_headers_totals_and_open_quotes_stay_with_their_file(tmp_path):
    texts = [
        "n,x,label\na,1,0\n",
        "label,n,x\n1,a,1\n",
        "n,x,label\na,1,2\nTotal,1,2\n",
        'n,x,label\n"a,1,9\n',
        'n,x,label\n"a",1,3\n',
    ]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.csv").write_text(text)
    with pytest.raises(DataError, match=r"3\.csv, line 2"):
        joined(tmp_path)
    (tmp_path / "3.csv").unlink()
    found = joined(tmp_path)
    assert found.labels == [0, 1, 2, 3] and found.rows == [found.rows[0]] * 4
    assert [fault.partition(": ")[0] for fault in found.faults] == [f"{tmp_path}/2.csv, line 3"]


@pytest.mark.parametrize("nested", ['{"a": 1.5}', "[1.5]"])
def test_a_json_key_may_be_nested_in_only_some_files(tmp_path, nested):
    for number, value in enumerate([nested, "2.5", nested]):
        (tmp_path / f"{number}.json").write_text(f'{{"label": {number % 2}, "x": {number}, "v": {value}}}\n')
    summary = terafit_json("train", tmp_path, "-o", tmp_path / "_model", "--drop", "v*", "--l2", 1)
    assert summary["rows"] == 3


def test_partition_keys_stay_with_their_rows(tmp_path):
    for number in range(8):
        (folder := tmp_path / f"rows/site={'ab'[number // 3 % 2]}{number // 6}").mkdir(
            parents=True, exist_ok=True
        )
        write_lines(folder / f"{number}.csv", ["label,x", *[f"{number // 3},1"] * 5])
    train(tmp_path / "rows", tmp_path, loss="squared", l2=1e-6, categorical="site")
    assert predict(tmp_path, tmp_path / "rows") == pytest.approx([0] * 15 + [2] * 10 + [1] * 15, abs=0.01)


def test_sampled_negatives_do_not_depend_on_the_workers(tmp_path):
    (folder := tmp_path / "rows").mkdir()
    for number in range(60):
        write_lines(folder / f"{number}.vw", ["1 | a", *["-1 | b"] * 9])
    counts = [train(folder, tmp_path, l2=1, sample_negatives=0.5, workers=n).summary["rows"] for n in (1, 2)]
    assert counts[0] == counts[1] and counts[0] % 60 and 280 < counts[0] < 380


def test_words_keep_their_names(tmp_path):
    (folder := tmp_path / "rows").mkdir()
    for number in range(40):
        write_lines(
            folder / f"{number}.csv", ["body", *[["apple pear plum", "iron zinc lead"][number % 2]] * 2]
        )
    terafit("topics", folder, "-k", 2, "--text", "body", "--max-df", 1, "-o", tmp_path / "m")
    shown = terafit("inspect", tmp_path / "m").stdout
    assert all(word in shown for word in ["apple", "pear", "plum", "iron", "zinc", "lead"])
