"""Checks `--where` against SQLite, on partition keys and on the rows of each table format."""

import csv
import json
import random
import sqlite3
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from terafit.commands.inputs import Input
from terafit.commands.options import Options
from terafit.learner.data.encoding.encoder import Encoder
from terafit.learner.data.features.options import Features
from terafit.learner.data.filters.parser import parse
from terafit.learner.data.filters.partitions import PartitionFilter
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError, OptionError

CHOICES = {
    "n": [-3, 0, 2, 9, 10, 11],
    "x": [-0.5, 0.1, 0.25, 19.99],
    "day": [date(2026, 12, 31) + timedelta(days) for days in range(4)],
    "city": ["Bern", "New York", "O'Hare", "oslo", "Zürich"],
}


def random_condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        left, right = (random_condition(rng, depth - 1) for _ in range(2))
        return rng.choice([f"{left} and {right}", f"{left} OR {right}", f"not ({left} or {right})"])
    name = rng.choice(list(CHOICES))
    a, b = (
        str(value) if name in "nx" else "'{}'".format(str(value).replace("'", "''"))
        for value in rng.sample(CHOICES[name], 2)
    )
    sign, negation = rng.choice(["=", "==", "!=", "<>", "<", "<=", ">", ">="]), rng.choice(["", "not "])
    others = [f"{negation}in ({a}, {b})", f"{negation}between {a} and {b}", f"is {negation}null"]
    return f"{name} {rng.choice([f'{sign} {a}'] * 3 + others)}"


@pytest.fixture(scope="module")
def cases():
    """Rows, sorted so that row groups differ, and conditions with the ids that SQLite selects."""
    rng = random.Random(0)
    rows = [{name: rng.choice([*choices, None]) for name, choices in CHOICES.items()} for _ in range(120)]
    rows.sort(key=lambda row: (str(row["day"]), str(row["city"])))
    rows = [{"id": number, **row} for number, row in enumerate(rows)]
    database = sqlite3.connect(":memory:")
    database.execute("create table t (id, n, x, day, city)")
    plain = json.loads(json.dumps(rows, default=str))
    database.executemany("insert into t values (:id, :n, :x, :day, :city)", plain)
    texts = [random_condition(rng) for _ in range(60)]
    return rows, {text: [i for (i,) in database.execute(f"select id from t where {text}")] for text in texts}


def blocks(path, where, **options):
    found = Input.find(path, Options({"where": where, **options}), print, Features())
    return [
        parse() for split in found.splits(1) for parse in found.source.reader(tags=True).lazy_blocks(split)
    ]


def ids(path, where, **options):
    tags = [block.tags for block in blocks(path, where, id="id", **options)]
    return [int(t.text[a:b].tobytes()) for t in tags for a, b in zip(t.starts, t.starts[1:], strict=False)]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet", "text-dates.parquet"])
def test_rows_are_those_that_sql_selects(cases, tmp_path, name):
    rows, wanted = cases
    plain, path = json.loads(json.dumps(rows, default=str)), tmp_path / name
    if path.suffix == ".parquet":
        pq.write_table(
            pa.Table.from_pylist(rows if name == "rows.parquet" else plain), path, row_group_size=12
        )
    elif path.suffix == ".jsonl":
        filled = ({key: cell for key, cell in row.items() if cell is not None} for row in plain)
        path.write_text("".join(f"{json.dumps(row)}\n" for row in filled))
    else:
        with path.open("w", encoding="utf-8") as stream:
            csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
    assert {text: ids(path, text, drop="day,city") for text in wanted} == wanted


def test_partitions_are_those_that_sql_selects(cases):
    rows, wanted = cases
    null = "__HIVE_DEFAULT_PARTITION__"
    folders = (
        "".join(f"/{key}={null if cell is None else cell}" for key, cell in row.items()) for row in rows
    )
    files = [FileInfo(f"{folder.replace(' ', '%20')}/part.vw", 1, "") for folder in folders]
    for text, ids in wanted.items():
        selection = PartitionFilter([text], "--where")
        assert [number for number, file in enumerate(files) if selection.takes_whole(file)] == ids, text


NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
HOURS = [NOON + timedelta(hours=hours) for hours in (-13, 0, 11, 12)]


@pytest.mark.parametrize(
    ("cells", "where", "wanted", "groups_read"),
    [
        (pa.array(HOURS, pa.timestamp("s")), "= 2027-01-01", [1, 2], 2),
        (pa.array(HOURS, pa.timestamp("ns", "Asia/Tokyo")), "<= 2027-01-01", [0, 1, 2], 3),
        (pa.array(HOURS, pa.timestamp("us")), "> 2027-01-01 12:00", [2, 3], 2),
        (pa.array(HOURS, pa.timestamp("ms")), "= 2027-01-01T13:00+01:00", [1], 1),
        (pa.array([hour.isoformat() for hour in HOURS]), "> 2027-01-01", [3], 4),
        (pa.array(["2027-01-01", "2027-01-02", None]), ">= 2027-01-02", [1], 1),
        (pa.array([0.1, 0.2, float("nan")], pa.float32()), "<= 0.1", [0], 2),
        (pa.array([Decimal("19.99"), Decimal("1.15")]), "= 1.15", [1], 2),
        (pa.array([1, 2**32 - 1], pa.uint32()), "> 5", [1], 1),
        (pa.array([2**60, 2**60 + 1]), f"= {2**60 + 1}", [1], 2),
        (pa.array([True, False, None]), "= true", [0], 2),
        (pa.array(["7", "007", "8"]), "= 7", [0, 1], 3),
        (pa.array(["7", "007", "8"]), "= '007'", [1], 1),
        (pa.array([" us", "us ", "de", "NA"]).dictionary_encode(), "in [us, NA]", [0, 1, 3], 3),
        (pa.array([{"age": 5}, {"age": 50}]), ".age >= 18", [1], 1),
    ],
)
def test_each_type_compares_and_rules_out_row_groups(
    tmp_path, monkeypatch, cells, where, wanted, groups_read
):
    path, decoded = tmp_path / "rows.parquet", []
    table = pa.table({"id": range(len(cells)), "x": [1.5] * len(cells), "The cell": cells})
    pq.write_table(table, path, row_group_size=1)
    encode = Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, rows: decoded.append(len(rows)) or encode(self, rows))
    assert ids(path, "the_cell" + " " * (where[0] != ".") + where, drop="the_cell") == wanted
    assert sum(decoded) == groups_read


def test_only_cells_that_matter_can_be_bad(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("id,Site Name,n,x\n0,a,1,1\n1,b,many,1\n2,a,3,2\n3,a,0,oops\n")
    assert ids(path, "`site name` = a and n > 0", numeric="x", drop="n") == [0, 2]
    [block] = blocks(path, "n > 0", numeric="x", drop="n")
    [(position, cause)] = block.bad_rows
    assert block.locate(position).endswith("line 3") and "'many' is not a number" in cause


def test_a_column_of_another_type_is_refused(tmp_path):
    pq.write_table(pa.table({"day": [20270101], "x": [1.5]}), tmp_path / "rows.parquet")
    with pytest.raises(DataError, match="cannot compare day, which holds int64, with a date"):
        blocks(tmp_path / "rows.parquet", "day >= 2027-01-01")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "expected a name, and found the end"),
        ("dt", "expected =, !="),
        ("dt >= ", "expected a value"),
        ("dt >= ''", "empty cells equal nothing"),
        ("dt = null", "write 'is null'"),
        ("dt >= 2027-1-1", "not a date like"),
        ("dt >= '2027-02-30'", "not a date like"),
        ("dt = 01/02/2027", "not a date like"),
        ("dt < yesterday", "put it in quotes"),
        ("city = New York", "text with spaces goes in quotes"),
        ("city = 'Bern", "expected a value"),
        ("a = 1 && b = 2", "expected 'and', 'or'"),
        ("a in (1, 2", "expected '\\)'"),
        ("len(city) > 3", "expected =, !="),
        ("(" * 1000 + "a = 1", "deeper than the limit of 64"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_condition_is_refused(text, complaint):
    with pytest.raises(OptionError, match=complaint):
        parse([text])
