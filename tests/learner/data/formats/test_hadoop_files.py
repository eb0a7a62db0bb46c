"""Hadoop's codecs, the names that Spark and Hive give their files, and the formats that are refused."""

import gzip
import json
import random
import struct
import zlib

import cramjam
import pyarrow as pa
import pytest

from terafit.learner.data.formats.compression import is_compressed
from terafit.learner.data.formats.lines import locate_line, read_lines
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import features, read
from tests.learner.data.tables.samples import write_table

TEXT = b"".join(b"%d | feature_%d\n" % (i, i * i) for i in range(60_000))
TABLE = pa.table({"label": [1, 0], "x": [2.5, 3]})
ROWS = [features(("x", 2.5)), features(("x", 3))]


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def hadoop_blocks(text, codec):
    """Frames the text as Hadoop does when it is given long writes: several chunks to a block, and then an empty one."""
    out = b""
    for block in pieces(text, 600_000):
        chunks = [pa.compress(piece, codec, asbytes=True) for piece in pieces(block, 218_422)]
        out += (
            struct.pack(">I", len(block)) + b"".join(struct.pack(">I", len(c)) + c for c in chunks) + bytes(4)
        )
    return out


CODECS = {
    "snappy": lambda text: hadoop_blocks(text, "snappy"),
    "lz4": lambda text: hadoop_blocks(text, "lz4_raw"),
    "deflate": lambda text: zlib.compress(text[:9]) + zlib.compress(text[9:]),
    "sz": lambda text: bytes(cramjam.snappy.compress(text)),
}


def saved(path, content):
    path.write_bytes(content)
    return path


def text_of(path):
    [file] = find_files([str(path)])
    return b"".join(lines.text[: lines.size].tobytes() for lines in read_lines(Split(0, file, 0, file.size)))


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_text_is_read_whole_or_not_at_all(tmp_path, codec):
    path, packed, rng = tmp_path / f"part-00000.{codec}", CODECS[codec](TEXT), random.Random(0)
    assert text_of(saved(path, packed)) == TEXT
    [file] = find_files([str(path)])
    assert is_compressed(file)
    assert locate_line(file, TEXT.index(b"\n59000 |") + 3).endswith("line 59001")
    first_chunk = 8 + int.from_bytes(packed[4:8]) if codec in ("snappy", "lz4") else 11
    cuts = [first_chunk, 12, len(packed) - 1, *(rng.randrange(20, len(packed)) for _ in range(10))]
    for damaged in [*(packed[:cut] for cut in cuts), packed + b"more", packed[:500] + packed[600:]]:
        with pytest.raises(DataError, match=f"{codec}: the compressed data is cut short or damaged"):
            text_of(saved(path, damaged))
    repeated = b"1 | a\n" * 700_000
    assert text_of(saved(path, CODECS[codec](repeated))) == repeated


def test_magic_bytes_count_for_more_than_a_suffix(tmp_path):
    assert text_of(saved(tmp_path / "a.lz4", pa.compress(TEXT, "lz4", asbytes=True))) == TEXT
    assert text_of(saved(tmp_path / "a.lz4", TEXT)) == TEXT
    assert text_of(saved(tmp_path / "a.snappy", CODECS["sz"](TEXT))) == TEXT
    assert text_of(saved(tmp_path / "a.deflate", gzip.compress(TEXT, 1))) == TEXT


@pytest.mark.parametrize("codec", ["snappy", "lz4", "deflate"])
@pytest.mark.parametrize("form", ["csv", "json"])
def test_sparks_text_parts(tmp_path, form, codec):
    text = write_table(TABLE, tmp_path / f"_plain.{form}").read_bytes()
    for part in range(2):
        saved(tmp_path / f"part-0000{part}-2a41ec8e-c000.{form}.{codec}", CODECS[codec](text))
    assert read(tmp_path, label="label").rows == ROWS * 2


@pytest.mark.parametrize("form", ["orc", "avro", "parquet", "json"])
def test_formats_are_known_by_name_or_by_content(tmp_path, form):
    path = write_table(TABLE, tmp_path / f"part-00000-2a41ec8e.c000.snappy.{form}")
    assert read(tmp_path, label="label").rows == ROWS
    path.rename(tmp_path / "000000_0")
    assert read(tmp_path, label="label").rows == ROWS


def test_a_title_is_not_taken_for_magic_bytes(tmp_path):
    for title in "ORCID", "PAR1", "SEQ":
        assert read(saved(tmp_path / "a.csv", f"{title},x\n1,2\n".encode())).roles.keys() == {
            title.lower(),
            "x",
        }
    with pytest.raises(OptionError, match=r"a\.orc is not vw: give --format orc"):
        read(write_table(TABLE, tmp_path / "a.orc"), form="vw")


@pytest.mark.parametrize("name", ["a.json", "a"])
def test_a_json_document_is_not_json_lines(tmp_path, name):
    rows = TABLE.to_pylist()
    for indent in (None, 2):
        with pytest.raises(DataError, match=r"holds one JSON array, .* jq -c '\.\[\]'"):
            read(saved(tmp_path / name, json.dumps(rows, indent=indent).encode()))
    with pytest.raises(DataError, match=r"spread over several lines, .* jq -c \.$"):
        read(saved(tmp_path / name, json.dumps(rows[0], indent=2).replace("\n", "\r\n").encode()))


@pytest.mark.parametrize(
    ("head", "what"),
    [
        (b"SEQ\x06\x19org.apache.hadoop.io.Text", "is a SequenceFile"),
        (b"SEQ\x06\x2forg.apache.hadoop.hive.ql.io.RCFile$KeyBuffer", "is an RCFile"),
        (b"RCF\x01\x00\x00\x00\x00\x01", "is an RCFile"),
        (b"\x89LZO\x00\r\n\x1a\n", "is compressed with LZO"),
    ],
)
def test_unsupported_formats_are_named(tmp_path, head, what):
    for name, form in ("a", None), ("a.csv", None), ("a.orc", None), ("a", "vw"), ("a", "parquet"):
        with pytest.raises(DataError, match=f"{name} {what}, which terafit does not read: "):
            read(saved(tmp_path / name, head + bytes(99)), form=form)
    with pytest.raises(DataError, match=what):  # As a later file of a run.
        text_of(tmp_path / "a")


def test_hadoops_lzo_is_known_by_its_suffix(tmp_path):
    with pytest.raises(DataError, match=r"compressed with LZO, .* hadoop fs -text"):
        read(saved(tmp_path / "part-00000.lzo_deflate", b"\0\0\0\5\0\0\0\7abcdefg"))


@pytest.mark.parametrize("form", ["parquet", "orc", "avro"])
def test_an_unsupported_file_among_binary_ones_is_named(tmp_path, form):
    write_table(TABLE, tmp_path / f"0.{form}")
    saved(tmp_path / "1", b"SEQ\x06" + bytes(99))
    with pytest.raises(DataError, match="1 is a SequenceFile"):
        read(tmp_path)
