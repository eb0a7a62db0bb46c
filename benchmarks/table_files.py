"""Writes a table in each of the forms that terafit reads, with the writer's default options."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, orc, parquet


def _write_delta(table: pa.Table, folder: Path) -> None:
    from deltalake import write_deltalake

    write_deltalake(folder, table)


def _write_iceberg(table: pa.Table, folder: Path) -> None:
    from pyiceberg.catalog.sql import SqlCatalog

    with tempfile.TemporaryDirectory() as scratch:
        catalog = SqlCatalog("bench", uri=f"sqlite:///{scratch}/catalog.db")
        catalog.create_namespace("logs")
        catalog.create_table("logs.clicks", table.schema, location=folder.as_uri()).append(table)


WRITERS: dict[str, Callable[[pa.Table, Path], None]] = {
    "csv": lambda table, path: csv.write_csv(table, path, csv.WriteOptions(quoting_style="none")),
    "parquet": parquet.write_table,
    # Arrow leaves ORC uncompressed by default, unlike Spark and Hive.
    "orc": lambda table, path: orc.write_table(table, path, compression="snappy"),
    "delta": _write_delta,
    "iceberg": _write_iceberg,
}
