import bz2
import gzip
import lzma
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from terafit.learner.data.formats.lines import MAX_LINE_BYTES, locate_line, read_lines
from terafit.learner.data.splits import Split, cut
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError

TEXT = b"".join(b"%d | feature_%d\n" % (i, i * i) for i in range(30_000))
CODECS = {
    "gzip": lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:]),
    "bzip2": bz2.compress,
    "xz": lambda text: lzma.compress(text, preset=0),
    "zstd": lambda text: pa.compress(text, "zstd", asbytes=True),
    "lz4": lambda text: pa.compress(text, "lz4", asbytes=True),
}


def whole_file(path, content):
    path.write_bytes(content)
    [file] = find_files([str(path)])
    return Split(0, file, 0, file.size)


def text_of(split, block_bytes=1 << 16):
    return b"".join(lines.text[: lines.size].tobytes() for lines in read_lines(split, block_bytes))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("ab\n", min_size=2, max_size=80), st.sets(st.integers(1, 79)), st.integers(1, 30))
def test_any_cut_reads_each_line_once(tmp_path_factory, text, cuts, block_bytes):
    file = whole_file(tmp_path_factory.getbasetemp() / "lines", text.encode()).file
    edges = [0, *sorted(at for at in cuts if at < len(text)), len(text)]
    read = b"".join(text_of(Split(0, file, start, end), block_bytes) for start, end in pairwise(edges))
    assert read == text.removesuffix("\n").encode() + b"\n"


def test_splits_cover_the_input_for_any_worker_count(tmp_path):
    file = whole_file(tmp_path / "rows", TEXT).file
    for workers in 1, 2, 7, 1000:
        assert b"".join(map(text_of, cut([file], workers, lambda _: True))) == TEXT
    assert len(cut([file], 2, lambda _: True)) == 8
    assert len(cut([file], 2, lambda _: False)) == 1


@pytest.mark.parametrize("codec", CODECS)
def test_compression_is_known_by_content_and_must_be_whole(tmp_path, codec):
    packed = CODECS[codec](TEXT)
    split = whole_file(tmp_path / "part-00000", packed)
    assert text_of(split) == TEXT
    assert locate_line(split.file, TEXT.index(b"\n29000 |") + 3).endswith("part-00000, line 29001")
    for kept in len(packed) // 2, len(packed) - 1:
        with pytest.raises(DataError, match="part-00000: the compressed data is cut short"):
            text_of(whole_file(tmp_path / "part-00000", packed[:kept]))


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(DataError, match="line 2: longer than the limit of 64 MiB"):
        text_of(whole_file(tmp_path / "bomb.gz", gzip.compress(b"1 | a\n" + b"x" * (MAX_LINE_BYTES + 9), 1)))


def test_a_file_that_changes_or_vanishes_is_an_error(tmp_path):
    split = whole_file(tmp_path / "rows", TEXT)
    (tmp_path / "rows").write_bytes(TEXT[:100])
    with pytest.raises(DataError, match="rows changed during the run"):
        text_of(split)
    (tmp_path / "rows").unlink()
    with pytest.raises(DataError, match="rows vanished during the run"):
        text_of(split)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("", ["a.vw", "day=1/c.vw", "day=2/[x].txt"]),
        ("*.vw", ["a.vw"]),
        ("day=*", ["day=1/c.vw", "day=2/[x].txt"]),
        ("**/*.vw", ["a.vw", "day=1/c.vw"]),
        ("day=2/[x].txt", ["day=2/[x].txt"]),
        ("_SUCCESS", ["_SUCCESS"]),
    ],
)
def test_folders_and_globs(tmp_path, pattern, names):
    for name in "a.vw", ".a.vw", "_SUCCESS", "_temporary/b.vw", "day=1/c.vw", "day=2/[x].txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    found = find_files([f"{tmp_path}/{pattern}"] * 2)
    assert [file.uri for file in found] == [str(tmp_path / name) for name in names]
