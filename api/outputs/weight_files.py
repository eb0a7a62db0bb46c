"""A table of weights as a CSV, TSV or Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, Protocol

from pyarrow import csv, parquet

from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import OptionError
from terafit.learner.inference.formulas import escape_formulas

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


class Write(Protocol):
    def __call__(self, table: Any) -> None: ...


def table_suffix(output: str, flag: str) -> str:
    if (suffix := PurePosixPath(output).suffix.lower()) not in (*_DELIMITERS, ".parquet"):
        raise OptionError(f"{flag} {output}: give a name that ends in .csv, .tsv or .parquet")
    return suffix


@contextmanager
def weight_file(output: str, flag: str = "-o") -> Iterator[Write]:
    suffix, uri = table_suffix(output, flag), absolute(output)

    def write(table: Any) -> None:
        if suffix == ".parquet":
            parquet.write_table(table, stream)
        else:
            for place, column in enumerate(table.schema):
                if column.type in ("string", "large_string"):
                    inert = escape_formulas(table[place], classes=column.name == "class")
                    table = table.set_column(place, column, inert)
            csv.write_csv(table, stream, csv.WriteOptions(delimiter=_DELIMITERS[suffix]))

    with explained("write", output), storage_of(uri).create(uri) as stream:
        yield write
