"""Rows of every common type, and writers that save them in each format."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet
from pyarrow import types

_AVRO_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "long",
    pa.float64(): "double",
    pa.string(): "string",
    pa.date32(): {"type": "int", "logicalType": "date"},
    pa.timestamp("us"): {"type": "long", "logicalType": "local-timestamp-micros"},
}


def mixed_table(rows):
    columns = {
        "label": range(rows),
        "x": [None if i % 11 == 0 else i % 17 / 4 for i in range(rows)],
        "city": [None if i % 7 == 0 else f"Zürich {i % 13}" for i in range(rows)],
        "flag": [i % 3 == 0 for i in range(rows)],
        "price": pa.array([Decimal(i - 500) / 100 for i in range(rows)], pa.decimal128(9, 2)),
        "exact": pa.array([Decimal(i) / 1000 if i else None for i in range(rows)], pa.decimal128(38, 18)),
        "day": [date(2020, 1, 1) + timedelta(i % 400) for i in range(rows)],
        "at": [datetime(2021, 3, 1) + timedelta(seconds=977 * i) for i in range(rows)],
    }
    return pa.table(columns)


def avro_type(kind, name):
    if types.is_struct(kind):
        fields = [{"name": f.name, "type": ["null", avro_type(f.type, f"{name}_{f.name}")]} for f in kind]
        return {"type": "record", "name": name, "fields": fields}
    if types.is_list(kind):
        return {"type": "array", "items": ["null", avro_type(kind.value_type, name)]}
    if types.is_decimal(kind):
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    return _AVRO_TYPES[kind]


def write_avro(path, schema, rows, **options):
    with path.open("wb") as stream:
        fastavro.writer(stream, schema, rows, **options)
    return path


def write_table(table, path, **options):
    """Writes the format that the path's suffix names, and returns the path."""
    if path.suffix == ".avro":
        write_avro(path, avro_type(pa.struct(table.schema), "row"), table.to_pylist(), **options)
    elif path.suffix == ".json":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        writers = {".csv": pa.csv.write_csv, ".orc": pa.orc.write_table, ".parquet": pa.parquet.write_table}
        writers[path.suffix](table, path, **options)
    return path
