"""Seeded rows that use every way there is to write a feature."""

import csv
import random
from datetime import UTC, date, datetime, time, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from tests.running import write_lines

NAMESPACES = ["", "user", "url:0.5", "item", "item", "title", "7", "été"]
TOKENS = ["a", "b", "café", "42", "007", "x:2.5", "x:-1e-2", "y:0", ":1.5", ":0", "city:Lyon", "at:a:b"]
TEXT_CELLS = {
    "Unit Price": ["19.99", " 3 ", "-0.5", "\N{MINUS SIGN}2", "NA", "", "1e1", "0"],
    "member": ["true", "FALSE", ""],
    "day": ["1970-01-03", "1970-01-02T06:00:00", "1970-01-02 06:00+02:00", "null"],
    "views": ["0", "1", "9", "-0.3", "1024", ""],
    "city": ["New York", "oslo", " Oslo", "50%:|", "7.0", "007", "TRUE", "NA", ""],
    "title": ["Too small!", "Crème BRÛLÉE, ﬁne_print 2", "so so so good", "ΟΔΟΣ ½", ""],
}
_VECTOR = pa.struct(
    [("type", pa.int8()), ("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))]
)
TYPED_CELLS = {
    "Unit Price": pa.array([19.99, 0.1, float("nan"), None], pa.float32()),
    "member": pa.array([True, False, None]),
    "day": pa.array([date(1970, 1, 3), date(1969, 12, 30), None]),
    "views": pa.array([0, 1, 9, -3, None]),
    "city": pa.array([7.0, 1.5, None]),
    "title": pa.array([["Too small!", "so so"], [None, "good"], None]),
    "seen": pa.array([datetime(2027, 1, 31, hour, tzinfo=UTC) for hour in (0, 12)]),
    "wait": pa.array([timedelta(seconds=1.5), None]),
    "at": pa.array([time(0, 0, 2), None]),
    "user": pa.array([{"Age": 3, "os": "ios"}, {"Age": None, "os": "web"}, None]),
    "tags": pa.array([["a", "b c", None], [], None]),
    "embedding": pa.array([[0.5, 0.0, 2.0], [None, -1.0]]),
    "vector": pa.array([(0, [2, 9], [1.5, 2.0]), (1, None, [0.5, 1.0, 3.0])], _VECTOR),
    "counts": pa.array([[("a b", 2.0), ("c", None)], []], pa.map_(pa.string(), pa.float64())),
    "device": pa.array([[("os", " ios"), ("v", None)], None], pa.map_(pa.string(), pa.string())),
}
TABLE_ROLES = {"bucket": "views", "text": "title", "categorical": "city"}


def write_rows(path, labels=(0, 1), count=60, seed=0):
    """Writes random rows in the format that the path's suffix names, and returns the path."""
    rng = random.Random(seed)
    drawn = rng.choices(labels, k=count)
    if path.suffix == ".parquet":
        columns = {
            name: cells.take(rng.choices(range(len(cells)), k=count)) for name, cells in TYPED_CELLS.items()
        }
        pq.write_table(pa.table({"label": drawn} | columns), path)
    elif path.suffix == ".csv":
        rows = ([label, *map(rng.choice, TEXT_CELLS.values())] for label in drawn)
        with path.open("w", encoding="utf-8") as stream:
            csv.writer(stream, lineterminator="\n").writerows([["label", *TEXT_CELLS], *rows])
    else:
        write_lines(
            path, [(_vw_line if path.suffix == ".vw" else _libsvm_line)(rng, label) for label in drawn]
        )
    return path


def _vw_line(rng, label):
    head = rng.choice(["{} ", "{} 2 ", "{} 1 0.25 ", "{} 1 -0.5 'tag ", "{} 2 tag", "key\t{} 1 0.5 "])
    sections = ([name, *rng.choices(TOKENS, k=rng.randint(1, 3))] for name in rng.sample(NAMESPACES, 4))
    return head.format(label) + " ".join("|" + " ".join(section) for section in sections)


def _libsvm_line(rng, label):
    pairs = (
        f"{index}:{rng.choice([1, 0, -0.5, 2.25])}" for index in sorted(rng.sample([0, 1, 2, 7, 5000], 3))
    )
    return f"{label} {rng.choice(['', 'qid:3 '])}{' '.join(pairs)}{rng.choice(['', ' # 1:9'])}"
