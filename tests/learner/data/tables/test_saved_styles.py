"""Random tables, saved as people and Spark save them and cut anywhere, give the rows of the clean CSV file."""

import csv
import gzip
import io
import json
import random
import re
from functools import partial

import pytest

from terafit.learner.data.formats import lines
from terafit.learner.data.formats.csv import split_boundaries
from terafit.learner.data.formats.csv.dialects import looks_delimited
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import features, read

TITLES = ["amount", "kind", "rate", "label"]
WORDS = ["Köln", "a", "b7", "x-y"]
AWKWARD = [
    *WORDS,
    "New York",
    "a,b",
    'say "hi"',
    '15"',
    'a",b',
    "two\nlines",
    "tab\there",
    "C:\\dir, x\\",
    '\\"',
]
SPARK_PART = "part-00000-0f8fad5b-d9cb-469f-a165-70867728950e-c000.csv"


def random_table(rng, words=AWKWARD):
    """Returns rows whose first few are plain, so that anything else comes after the head of a file."""
    return [
        [rng.randrange(10 ** rng.randint(1, 8)), rng.choice(words if i > 5 else WORDS), i + 0.25, i % 2]
        for i in range(rng.randint(8, 40))
    ]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def joined(rows, cell, delimiter):
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in rows)


def spark_cell(value, special=r'[,"\n]'):
    """Quotes as Spark does by default. It leaves the backslashes of an unquoted cell alone."""
    text = str(value)
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"' if re.search(special, text) else text


def r_cell(value):
    return spark_cell(value, "") if isinstance(value, str) else str(value)


def aligned(rows, rng):
    pad, end = rng.choice([str.ljust, str.rjust]), rng.choice(["\n", "  \n", " \r\n", "\r\n"])
    cells = [[spark_cell(value, r'[\s"]') for value in row] for row in rows]
    return "".join(" ".join(pad(cell, 11) for cell in row) + end for row in cells)


def with_row_names(rows):
    return [rows[0], *([str(index), *row] for index, row in enumerate(rows[1:], 1))]


def grouped(rows, rng):
    separator, decimal = rng.choice([",.", ".,", " ,", "\xa0,", "\u202f,", "'.", "\u2019.", " ."])
    marks = str.maketrans(",.", separator + decimal)
    cells = [[v if isinstance(v, str) else f"{v:,}".translate(marks) for v in row] for row in rows]
    return delimited(cells, delimiter=rng.choice(",;"))


STYLES = {
    "aligned": aligned,
    "R, spaces": lambda rows, _: joined(with_row_names(rows), r_cell, " "),
    "R, tabs": lambda rows, _: joined(with_row_names(rows), r_cell, "\t"),
    "R, commas": lambda rows, _: joined(with_row_names(rows), r_cell, ","),
    "quoted tabs": lambda rows, _: delimited(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "carriage returns": lambda rows, _: delimited(rows).replace("\n", "\r"),
    "Excel for Mac": lambda rows, _: delimited(rows, lineterminator="\r", quoting=csv.QUOTE_NONNUMERIC),
    "thousands": grouped,
    "Spark": lambda rows, _: joined(rows, spark_cell, ","),
    "Spark, all quoted": lambda rows, _: joined(rows, partial(spark_cell, special=""), ","),
    "RFC 4180": lambda rows, _: delimited(rows, quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(12))
def test_each_style_reads_like_the_clean_file(save, monkeypatch, style, seed):
    rng = random.Random(seed)
    rows = [TITLES, *random_table(rng, [*WORDS, *rng.sample(AWKWARD, 4), 'x "y'])]
    rows.append([1, '"', 0.5, 1])  # Without a quote, doubled backslashes could be meant as they stand.
    clean = read(save(delimited(rows), "clean.csv"), escape="none")
    assert len(clean.rows) == len(rows) - 1
    if seed % 2:
        monkeypatch.setattr(lines, "_HEAD_BYTES", 256)
        monkeypatch.setattr(split_boundaries, "_FIRST_LOOK_BACK", 16)
        monkeypatch.setattr(split_boundaries, "read_lines", partial(lines.read_lines, block_bytes=64))
    path = save(STYLES[style](rows, rng))
    for split_bytes in rng.randint(20, 300), None:
        assert read(path, split_bytes=split_bytes).content == clean.content
    assert read(path, trained=clean).content == clean.content


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("options", [{}, {"delimiter": "space"}, {"delimiter": "whitespace"}])
def test_aligned_columns_without_a_header(save, seed, options):
    rng = random.Random(seed)
    rows = random_table(rng)
    clean = read(save(delimited(rows), "clean.csv"), header=False, label=4)
    found = read(save(aligned(rows, rng)), header=False, label=4, split_bytes=rng.randint(30, 99), **options)
    assert found.content == clean.content


@pytest.mark.parametrize("options", [{}, {"delimiter": "space"}])
def test_single_spaces_may_delimit_empty_cells(save, options):
    text = "a,b,c,label\n1,,x,0\n,2,y,1\n3,4,,1\n5,6,z,0\n7,8,z,0\n"
    assert read(save(text.replace(",", " ")), **options).content == read(save(text, "clean.csv")).content


def test_tabs_count_among_aligning_spaces(save):
    found = read(save('18.0   8  \t"ford pinto"\n9.5   12\t"vw"\n'), header=False, label=1, delimiter="space")
    assert found.rows == [features(("c2", 8), ("c3", "ford%20pinto")), features(("c2", 12), ("c3", "vw"))]


def test_runs_of_spaces_that_come_late_name_their_remedy(save):
    path = save("x label\n" + "10 1\n" * 60_000 + "9  0\n")
    assert read(path, delimiter="space").faults[0].endswith("--delimiter whitespace")
    assert read(path, delimiter="whitespace").labels[-1] == read(path).labels[-1] == 0


@pytest.mark.parametrize(
    "text",
    [
        "body\ngood film\nbad film\nso so\n",
        "review text\ngood film\nbad film\n",
        "body\na label\nno label\nso so\n",
        "road\nRoute 66\nRoute 9\n",
    ],
)
def test_one_column_of_phrases_is_not_split_at_spaces(save, text):
    assert len(read(save(text), text="1").roles) == 1


@pytest.mark.parametrize("label", ["y", "3"])
def test_row_names_need_no_quotes_and_are_not_counted(save, label):
    found = read(save("x k y\nMazda 1.5 a 0\nFiat 2 b 1\nVolvo 3 c 1\n"), label=label)
    assert (found.roles, found.labels) == ({"x": "number", "k": "category", "y": "label"}, [0, 1, 1])
    assert any("row names" in note for note in found.notes)


@pytest.mark.parametrize(
    "text",
    [
        "id,x,label\n1,2,5,0\n2,3,5,1\n3,4,25,1\n",
        "day x label\n2024-01-01 10:00 1 0\n2024-01-02 11:00 2 1\n2024-01-03 12:00 3 1\n",
        "label,x,y\n0.5,1.5,0,0\n7.75,2.5,1,1\n9.25,3.5,2,2\n",
        "name     x    label\nAnn Lee  0.5  0\nBob Ray  1.5  1\nDi Fox   4.5  1\n",
        "a\tb\tlabel\nx\t1\t2\t0\nx\t3\t4\t1\ny\t5\t6\t1\n",
    ],
)
def test_other_extra_cells_are_not_taken_for_row_names(save, text):
    with pytest.raises(DataError, match="line 2: 4 cells where the table has 3"):
        read(save(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 1.5   2\n10.5  12\n", True),
        ('"x" "k"\n"1" 2 "a"\n"2" 3 "b"\n', True),
        ("a\tb\n1\t2\n", True),
        ('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', False),
        ("Some words of prose.\nAnd, below them, a few more.\nThe end\n", False),
    ],
)
def test_a_table_is_recognised_without_a_name(save, text, expected):
    assert looks_delimited(*find_files([str(save(text, "rows.txt"))]), "utf-8") == expected


def test_hive_keeps_its_stray_quotes_under_a_model_of_quoted_cells(save):
    trained = read(save('"label"\t"x"\n"1"\t"a"\n', "old.tsv"))
    found = read(save('label\tx\n1\t"a\n0\t5" nail\n1\t"b" c\n', "new.tsv"), trained=trained)
    assert found.rows == [features(("x", name)) for name in ('"a', '5"%20nail', '"b"%20c')]


@pytest.mark.parametrize("split_bytes", [None, 100_001])
@pytest.mark.parametrize("search_limit", [1 << 28, 1])
def test_the_first_escape_may_come_late_in_a_later_file(save, monkeypatch, split_bytes, search_limit):
    monkeypatch.setattr(split_boundaries, "_MAX_ESCAPE_SEARCH", search_limit)
    save('label,x\n1,"a,b"\n', "parts/0.csv")
    late = '1,"a,\\\\b"\n0,"15\\""\n1,"x\\",\ny"\n'
    folder = save("label,x\n" + "0,plain\n" * 40_000 + late, "parts/1.csv").parent
    found = read(folder, split_bytes=split_bytes)
    assert found.rows[-3:] == [features(("x", name)) for name in ("a,\\b", '15"', 'x",%0Ay')]
    assert not found.faults


@pytest.mark.parametrize("cell", ["C:\\dir\\", "dir\\", "\\\\server\\share\\", 'a\\"b'])
@pytest.mark.parametrize("below", ["", '0,"c"\n'])
def test_a_cell_of_rfc_4180_may_end_in_a_backslash(save, cell, below):
    found = read(save("label,x\n" + delimited([[1, cell]], quoting=csv.QUOTE_NONNUMERIC) + "0,b\n" + below))
    assert found.rows[:2] == [features(("x", cell.replace(":", "%3A"))), features(("x", "b"))]


def test_doubled_backslashes_alone_are_settled_by_the_name_or_the_flag(save):
    text, one, two = 'label,x\n1,"a,\\\\b"\n', [features(("x", "a,\\b"))], [features(("x", "a,\\\\b"))]
    found, told = read(save(text)), read(save(text), escape="backslash")
    assert found.rows == read(save(text, SPARK_PART), escape="none").rows == two
    assert "--escape backslash" in found.notes[0]
    assert told.rows == read(save(text, SPARK_PART)).rows == read(save(text), trained=told).rows == one


def test_spark_quotes_between_tabs_too(save):
    found = read(save("label\tx\n" + "0\tplain\n" * 50 + '1\t"a\tb \\"c\\""\n', SPARK_PART))
    assert found.rows[-1] == features(("x", 'a%09b%20"c"'))


@pytest.mark.parametrize("cell", ['"a\\"b"', '"a""b"'])
def test_an_escaped_quote_shows_that_tsv_is_quoted_where_needed(save, cell):
    found = read(save("label\tx\n" + "0\tplain\n" * 50 + f'1\t{cell}\n0\t"c\td"\n', "table.tsv"))
    assert found.rows[-2:] == [features(("x", 'a"b')), features(("x", "c%09d"))]


def test_excel_quotes_the_cells_of_tsv_that_hold_commas(save):
    rows = 'Oslo\t2.5\t0\r\n"Paris, TX"\t"1,064.75"\t1\r\n'
    wanted = features(("city", "Paris,%20TX"), ("x", 1064.75))
    assert read(save(f"city\tx\tlabel\r\n{rows}", "t.tsv")).rows[1] == wanted
    # Here a comma outside quotes shows that the quotes are text.
    path = save(f"city\tx\tlabel\r\nRome, GA\t1\t0\r\n{rows}", "t.tsv")
    assert "add --quote '\"'" in read(path).faults[0]
    assert read(path, quote='"').rows[2] == wanted


def test_row_names_may_stand_under_a_blank_in_aligned_columns(save):
    found = read(save("       x  label\nFiat 0.5      0\nAudi 1.5      1\nSaab 4.5      1\n"))
    assert (found.roles, found.labels) == ({"x": "number", "label": "label"}, [0, 1, 1])


def test_error_cells_are_missing_in_every_role(save):
    text = "label,n,kind,day\nyes,1,a,2024-01-31\nno,2,,2024-02-01\nno,3,b,2024-02-01\n{0},4,b,\nno,{0},{0},{0}\n"
    clean = read(save(text.format(""), "clean.csv"))
    for error in "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#N/A":
        assert read(save(text.format(error))).content == clean.content


@pytest.mark.parametrize(
    ("first", "late", "options", "number"),
    [
        ("0.5", "1,200", {}, 1200),
        ("0,5", "1.200", {}, 1200),
        ("5", "1,200", {"decimal": "."}, 1200),
        ("5", "1,200", {"decimal": ","}, 1.2),
        ("5", "1.200,50", {}, 1200.5),
        ("5", "-1,200,000", {}, -1_200_000),
        ("5", "1,20,000", {}, 120_000),
        ("5", "1 200", {}, 1200),
        ("5", "1'200.5", {}, 1200.5),
    ],
)
def test_a_thousands_separator_after_the_sample(save, first, late, options, number):
    path = save("label;x\n" + f"1;{first}{' ' * 500}\n" * 2500 + f"0;{late}\n")
    assert read(path, **options).rows[-1] == features(("x", number))


@pytest.mark.parametrize(
    ("delimiter", "late", "remedy"),
    [
        ("\t", "1,200", "--decimal , .* --decimal ."),
        (";", "1.200", "--decimal"),
        ("\t", "1.200,5", "--decimal ,"),
    ],
)
def test_a_late_mark_that_nothing_explains_is_a_bad_row(save, delimiter, late, remedy):
    text = "label;x\n" + f"1;5{' ' * 500}\n" * 2500 + f"0;{late}\n"
    [fault] = read(save(text.replace(";", delimiter))).faults
    assert re.search(f"line 2502: .*{late}.* {remedy}", fault)


def test_a_model_knows_the_decimal_mark_of_files_like_its_own(save):
    trained = read(save('label,x\n1,0.5\n0,"2,000"\n', "old.csv"))
    assert read(save('x\n"1,200"\n'), trained=trained).rows == [features(("x", 1200))]
    with pytest.raises(DataError, match="may have a decimal mark"):
        read(save("x;label\n1,200;1\n"), trained=trained)


TEXTS = {
    "csv": "label,city\n1,WORD\n0,b\nTotal,1\n",
    "jsonl": "".join(json.dumps({"label": i, "city": "WORD"}) + "\n" for i in (0, 1)),
    "vw": "1 |city WORD\n-1 |city b\n",
    "libsvm": "1 1:2 # WORD\n0 3:4\n",
}


@pytest.mark.parametrize("form", TEXTS)
@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "Köln€"), ("utf-16", "😀"), ("shift_jis", "表ソ")])
def test_every_text_format_takes_an_encoding_and_carriage_returns(save, form, encoding, word):
    text, name = TEXTS[form].replace("WORD", word), f"rows.{form}"
    clean = read(save(text, name)).content
    assert read(save(text.replace("\n", "\r"), name), split_bytes=7).content == clean
    for content in text.encode(encoding), gzip.compress(text.replace("\n", "\r").encode(encoding)):
        found = read(save(content, name), encoding=encoding)
        assert found.content == clean
        assert not found.source.reader().splittable(None)


def test_text_that_is_not_in_the_given_encoding(save):
    path = save(("label,x\n" + "1,é\n" * 9000).encode("cp1252") + b"0,\x81\n")
    with pytest.raises(DataError, match=r"line 9002: this is not cp1252 text .* --encoding"):
        read(path, encoding="cp1252")
    for name in "base64", "nonesuch":
        with pytest.raises(OptionError, match="--encoding takes a name"):
            read(path, encoding=name)


def test_a_model_does_not_pass_on_its_encoding(save):
    trained = read(save("1 | Köln\n".encode("cp1252"), "old.vw"), encoding="cp1252")
    assert read(save("1 | Köln\n", "new.vw"), trained=trained).rows == trained.rows
    with pytest.raises(DataError, match=r"line 1: this is not UTF-8 .* --encoding"):
        read(save("1 | Köln\n".encode("cp1252"), "new.vw"), trained=trained)


@pytest.mark.parametrize("count", [2, 30_000])
def test_skipped_lines_may_hold_anything(save, count):
    text = 'label,x\n1,"a\nb"\n0,c\n0\n'
    clean, path = read(save(text, "clean.csv")), save('9,9\n"unclosed quote\n' * (count // 2) + text)
    found = read(path, skip_rows=count, split_bytes=path.stat().st_size // 3)
    assert found.rows == clean.rows == read(save(text, "new.csv"), trained=found).rows
    assert f"line {count + 5}: 1 cell" in found.faults[0]
    with pytest.raises(DataError, match="there are no rows"):
        read(path, skip_rows=count + 9)
