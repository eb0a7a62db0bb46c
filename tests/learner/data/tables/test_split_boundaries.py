"""Checks the CSV tokeniser against Python's and Arrow's, wherever the splits fall."""

import csv
import gzip
import io
import random
from functools import partial

import pyarrow as pa
import pyarrow.csv
import pytest

from terafit.commands.dispatch import Commands
from terafit.learner.data.formats.csv import split_boundaries
from terafit.learner.data.formats.csv.tokeniser import MAX_MULTILINE_ROW, Dialect, tokenise
from terafit.learner.data.formats.lines import read_lines
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError
from tests.learner.data.tables.reading import read

COMMAS = Dialect(ord(","), ord('"'))


def cells_of(path, split_bytes, width):
    [file] = find_files([str(path)])
    rows = []
    for start in range(0, file.size, split_bytes):
        for lines in split_boundaries.SplitReader(file, COMMAS, 0).read(
            Split(0, file, start, min(start + split_bytes, file.size))
        ):
            (text, begins, ends, count), _, widths = tokenise(
                lines.text, lines.size, COMMAS, width, keep_empty=True
            )
            assert (widths == width).all()
            rows += [
                [bytes(text[begins[c, r] : ends[c, r]]).decode() for c in range(width)] for r in range(count)
            ]
    return rows


@pytest.mark.parametrize("seed", range(30))
def test_every_row_is_read_once_wherever_the_splits_fall(save, monkeypatch, seed):
    monkeypatch.setattr(split_boundaries, "_FIRST_LOOK_BACK", 16)
    monkeypatch.setattr(split_boundaries, "read_lines", partial(read_lines, block_bytes=32))
    rng = random.Random(seed)
    parts = rng.sample(["a", "é", ",", '"', "\n", "\n", "\n1,2,3\n", '","', "x" * 70], 4)
    rows = [["".join(rng.choices(parts, k=rng.randrange(4))) for _ in range(3)] for _ in range(25)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerows(
        rows
    )
    path = save(text.getvalue())
    for split_bytes in (rng.randint(3, 20), rng.randint(21, 200), 10**6):
        assert cells_of(path, split_bytes, 3) == rows


def test_a_quote_inside_a_cell_is_text_as_it_is_for_arrow(save):
    path = save('1,nail 5"\n2,"two\nlines, 6"""\n3,7" by 8"\n4,x"\n' * 20)
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=["a", "b"]),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types={"a": pa.string()}),
    )
    assert cells_of(path, 7, 2) == [list(row.values()) for row in table.to_pylist()]


def test_a_split_deep_inside_a_cell_that_looks_like_rows(save):
    inner = "1,2\n" * 600_000
    path = save("1,a\n" * 1_200_000 + f'2,"{inner}"\n3,b\n')
    found = read(path, split_bytes=700_000, header=False, label=1, categorical=2)
    assert sum(len(block.positions) for block in found.blocks) == 1_200_002
    assert found.labels[-3:] == [1, 2, 3]
    assert sum(block.input_bytes for block in found.blocks) == pytest.approx(path.stat().st_size, rel=0.01)


@pytest.mark.parametrize("rows_below", [3, MAX_MULTILINE_ROW // 2])
def test_a_quote_that_never_closes(save, rows_below):
    path = save('label,x\n1,a\n0,"b\n' + "1,c\n" * rows_below)
    with pytest.raises(DataError, match=r"line 3: a quote opens .* --quote none"):
        read(path, split_bytes=1 << 21)
    assert sum(len(block.positions) for block in read(path, quote="none").blocks) == 2 + rows_below


def test_a_stray_quote_does_not_swallow_rows_in_silence(save):
    found = read(save('label,x\n1,a\n1,a\n0,"b\n1,c\n0,"d" e\n1,f\n'))
    assert found.labels == [1, 1, 1]
    assert "line 4: text follows a closing quote" in found.faults[0]


def test_workers_share_a_file_with_quoted_line_breaks(save, tmp_path):
    rows = "".join(f'{i % 2},"word{i % 7}\n1,next\n""line""",{i % 5}\n' for i in range(20_000))
    path, flags = save("label,body,n\n" + rows), {"text": "body", "l2": 1}
    alone, shared = (Commands().train(path, tmp_path / "model", workers=n, **flags) for n in (1, 2))
    assert alone.rows == shared.rows == 20_000
    assert shared.summary["objective"] == pytest.approx(alone.summary["objective"], rel=2e-4)


def test_compressed_files_and_line_numbers_after_quoted_breaks(save):
    text = 'label,x\n1,"a\nb"\n\n0\n1,c\n'
    found = read(save(gzip.compress(text.encode()), "table.csv.gz"))
    assert found.rows == read(save(text)).rows
    assert found.faults[0].endswith("line 5: 1 cell where the table has 2 columns")
