import io
import json
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import numpy as np
import pyarrow as pa
import pytest

from terafit.learner.data.formats.avro.reader import AvroFile
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import features, read
from tests.learner.data.tables.samples import mixed_table, write_avro, write_table


def record(name="row", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def decoded(path, titles=None):
    [file] = find_files([str(path)])
    with path.open("rb") as raw:
        opened = AvroFile(file, raw, 2)
        lazy = list(opened.batches(Split(0, file, 0, file.size), titles or opened.schema.names, None))
    batches = [batch.decode() for batch in lazy]
    for batch in batches:
        batch.validate(full=True)
    return batches


def rows_of(path, titles=None):
    return [row for batch in decoded(path, titles) for row in batch.to_pylist(maps_as_pydicts="strict")]


def random_type(rng, depth):
    """Returns a schema, and a function that draws a value of it."""
    name, size = f"n{rng.getrandbits(40)}", rng.randint(1, 20)

    def signed(bits):
        return rng.getrandbits(rng.randint(1, bits)) * rng.choice([1, -1])

    def decimal(digits):
        return lambda: Decimal(f"{rng.randrange(1 - 10**digits, 10**digits) >> rng.randrange(digits * 3)}e-2")

    def moment(zone, unit):
        return lambda: datetime(1970, 1, 1, tzinfo=zone) + timedelta(**{unit: signed(40)})

    choices = [
        ("null", lambda: None),
        ("boolean", lambda: rng.random() < 0.5),
        ("int", lambda: signed(31)),
        ("long", lambda: rng.choice([signed(63), -(2**63), 2**63 - 1])),
        ("float", lambda: rng.gauss(0, 9)),
        ("double", lambda: rng.gauss(0, 1e9)),
        ("bytes", lambda: rng.randbytes(rng.randrange(200))),
        ("string", lambda: "".join(rng.choices("abcdefé😀"[: 4 + size // 4], k=rng.randrange(20)))),
        ({"type": "enum", "name": name, "symbols": ["A", "B", "C"]}, lambda: rng.choice("ABC")),
        ({"type": "fixed", "name": name, "size": size}, lambda: rng.randbytes(size)),
        (logical("int", "date"), lambda: date.min + timedelta(rng.randrange(3_650_000))),
        (logical("int", "time-millis"), lambda: time(rng.randrange(24), 1, 2, 3000)),
        (logical("long", "time-micros"), lambda: time(rng.randrange(24), 1, 2, 3)),
        (logical("long", "timestamp-millis"), moment(UTC, "milliseconds")),
        (logical("long", "local-timestamp-micros"), moment(None, "microseconds")),
        (logical("long", "unheard-of"), lambda: signed(63)),
        (logical("bytes", "decimal", precision=60, scale=2), decimal(60)),
        (logical("fixed", "decimal", name=name, size=size + 4, precision=9, scale=2), decimal(9)),
    ]
    schema, draw = rng.choice(choices)
    if depth and rng.random() < 0.5:
        members = {f"f{i}": random_type(rng, depth - 1) for i in range(rng.randint(1, 3))}
        item, draw_item = members["f0"]
        nested = [
            (
                record(name, **{k: v[0] for k, v in members.items()}),
                lambda: {k: v[1]() for k, v in members.items()},
            ),
            ({"type": "array", "items": item}, lambda: [draw_item() for _ in range(rng.randrange(4))]),
            (
                {"type": "map", "values": item},
                lambda: {f"k{i}": draw_item() for i in range(rng.randrange(4))},
            ),
        ]
        schema, draw = rng.choice(nested)
    if schema == "null" or rng.random() < 0.5:
        return schema, draw
    return rng.sample(["null", schema], 2), lambda: draw() if rng.random() < 0.7 else None


def random_file(rng, path):
    fields = {f"c{i}": random_type(rng, 3) for i in range(6)}
    rows = [{title: draw() for title, (_, draw) in fields.items()} for _ in range(rng.randint(1, 40))]
    schema = record(**{title: kind for title, (kind, _) in fields.items()})
    return write_avro(path, schema, rows, sync_interval=500)


def test_random_schemas_decode_as_in_fastavro(tmp_path):
    for seed in range(200):
        path = random_file(rng := random.Random(seed), tmp_path / "a.avro")
        expected = list(fastavro.reader(io.BytesIO(path.read_bytes())))
        assert rows_of(path) == expected, seed
        some = rng.sample(list(expected[0]), 2)
        assert rows_of(path, some) == [{title: row[title] for title in some} for row in expected], seed


def test_random_damage_is_an_error_or_gives_valid_arrays(tmp_path):
    errors = 0
    for seed in range(150):
        path = random_file(rng := random.Random(seed), tmp_path / "a.avro")
        whole = path.read_bytes()
        for _ in range(8):
            damaged = bytearray(whole)
            at = rng.randrange(rng.choice([0, whole.index(whole[-16:])]), len(whole))
            damaged[at : at + 3] = rng.choice([rng.randbytes(3), b"\xff\xff\xff", b"\xff" * 12, b""])
            path.write_bytes(damaged)
            try:
                decoded(path)
            except (DataError, pa.ArrowInvalid):
                errors += 1
    assert errors > 600


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_every_row_is_read_once_and_as_in_csv(tmp_path, codec):
    table = mixed_table(1000)
    path = write_table(table, tmp_path / "a.avro", codec=codec, sync_interval=3000)
    expected = read(write_table(table, tmp_path / "a.csv"), label="label").content
    for split_bytes in (None, 777, 5000):
        assert read(path, label="label", split_bytes=split_bytes).content == expected


def test_a_split_may_start_at_any_byte(tmp_path):
    path = write_avro(tmp_path / "a.avro", record(x="int"), [{"x": i} for i in range(1, 20)], sync_interval=3)
    assert read(path, split_bytes=1).rows == [features(("x", i)) for i in range(1, 20)]


def test_a_large_file_is_many_batches(tmp_path):
    rows = [{"label": i, "text": "x" * 1000} for i in range(3000)]
    found = read(
        path := write_avro(tmp_path / "a.avro", record(label="int", text="string"), rows), label="label"
    )
    assert (len(found.blocks), found.labels) == (3, list(range(3000)))
    assert (np.diff(np.concatenate([block.positions for block in found.blocks])) > 0).all()
    assert sum(block.input_bytes for block in found.blocks) == pytest.approx(path.stat().st_size, rel=0.01)


def container(schema, rows, body, codec="null"):
    """Returns a file of one block, for encodings that fastavro does not write."""
    stream = io.BytesIO()
    header = {"avro.schema": json.dumps(schema).encode(), "avro.codec": codec.encode()}
    sync = {"type": "fixed", "name": "sync", "size": 16}
    parts = record(header={"type": "map", "values": "bytes"}, sync=sync, rows="long", body="bytes")
    fastavro.schemaless_writer(
        stream, parts, {"header": header, "sync": b"s" * 16, "rows": rows, "body": body}
    )
    return b"Obj\x01" + stream.getvalue() + b"s" * 16


def test_encodings_of_other_writers(save):
    sized_blocks = bytes([3, 4, 2, 4, 2, 6, 0])  # A count of -2 with its size, and then a count of 1.
    assert rows_of(save(container({"type": "array", "items": "int"}, 1, sized_blocks))) == [
        {"value": [1, 2, 3]}
    ]
    packed = pa.compress(b"\2\4", "zstd", asbytes=True)
    assert rows_of(save(container("int", 2, packed, "zstandard"))) == [{"value": 1}, {"value": 2}]
    key, fixed = uuid.uuid4(), logical("fixed", "uuid", name="u", size=16)
    schema = record(a=["null", fixed], b=logical("string", "uuid"))
    body = b"\2" + key.bytes + b"\x48" + str(key).encode() + b"\0\0"
    assert rows_of(save(container(schema, 2, body))) == [{"a": str(key), "b": str(key)}, {"a": None, "b": ""}]


def test_named_types_and_unions(tmp_path):
    point = record("point", x="int") | {"namespace": "geo"}
    schema = record(
        a=point,
        b=record("geo.trip", to="point"),
        number=["int", "double", "null"],
        uid=["null", "string", "long"],
        either=["string", "geo.point"],
    )
    rows = [
        {"a": {"x": 1}, "b": {"to": {"x": 2}}, "number": 3, "uid": "u7", "either": "word"},
        {"a": {"x": 0}, "b": {"to": {"x": 0}}, "number": 0.5, "uid": 2**60 + 1, "either": {"x": 4}},
    ]
    found = read(write_avro(tmp_path / "a.avro", schema, rows), id="uid")
    assert found.ids == ["u7", str(2**60 + 1)]
    assert found.rows == [
        features(("a.x", 1), ("b.to.x", 2), ("number", 3), ("either.member0", "word")),
        features(("number", 0.5), ("either.member1.x", 4)),
    ]


def test_a_recursive_column_is_refused_only_if_it_is_used(tmp_path):
    tree = record("tree", size="int", children={"type": "array", "items": "tree"}, next=["null", "tree"])
    leaf = {"size": 1, "children": [], "next": None}
    branch = {"size": 5, "children": [leaf, {**leaf, "children": [leaf, leaf], "next": leaf}], "next": leaf}
    rows = [{"tree": branch, "x": 2}, {"tree": None, "x": 3}]
    path = write_avro(tmp_path / "a.avro", record(tree=["null", tree], x="int"), rows)
    with pytest.raises(OptionError, match=r"tree\.next \(the recursive Avro type tree\).* --drop tree\.next"):
        read(path, drop="tree.children")
    with pytest.raises(DataError, match=r"column tree\.next: the recursive Avro type"):
        read(path, drop="tree.children", numeric="tree.next")
    expected = [features(("tree.size", 5), ("x", 2)), features(("x", 3))]
    assert read(path, drop="tree.children,tree.next").rows == expected


def test_errors_name_the_row(save, tmp_path):
    rows = [{"x": np.inf if i == 2345 else i, "s": f"row{i}"} for i in range(3000)]
    path = write_avro(tmp_path / "a.avro", record(x="double", s="string"), rows, sync_interval=1000)
    assert "a.avro, row 2346: the column x" in read(path, split_bytes=7000).faults[0]
    whole = path.read_bytes()
    with pytest.raises(DataError, match=r"a\.avro, row 2501: the Avro file is cut short or damaged"):
        read(save(whole.replace(b"\x0erow2500", b"\x0frow2500"), "a.avro"), split_bytes=7000)
    with pytest.raises(DataError, match=r"a\.avro, row 29\d\d: the Avro file is cut short"):
        read(save(whole[:-1], "a.avro"), split_bytes=7000)
    with pytest.raises(DataError, match=r"a\.avro, row 1 or soon after: .*UTF8"):
        read(save(whole.replace(b"row10", b"row\xff0"), "a.avro"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"label,x\n1,2\n", "is not Avro"),
        (container(record(x="nothing"), 1, b"\0"), "its schema is not valid"),
        (container(record(x="int"), 1, b"\0", "lz4"), "the Avro codec 'lz4'"),
        (container(record(x="int"), 1, b"\1\0\0\0\0\0\0", "snappy"), "row 1: .* checksum is wrong"),
        (container(record(x="int"), 1, b"\0\0"), "more than its rows"),
        (container(record(x="int"), 2**40, b"\0"), "past the limit"),
        (container(record(x="row"), 1, b""), "nested deeper"),
        (container({"type": "array", "items": "null"}, 1, b"\xfe" * 8 + b"\1\0"), "does not fit the schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(save, content, cause):
    with pytest.raises(DataError, match=cause):
        read(save(content, "a.avro"))
