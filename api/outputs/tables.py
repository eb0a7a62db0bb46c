"""Writes an Arrow table, such as a model's weights or a search's trials, as a CSV, TSV or Parquet file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from pyarrow import csv, parquet

from terafit.learner.errors import OptionError
from terafit.learner.inference.formulas import escape_formulas
from terafit.outputs.destinations import create_file

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def table_suffix(output: str, flag: str) -> str:
    """Returns the output's extension, or refuses one that names no table format."""
    if (suffix := PurePosixPath(output).suffix.lower()) not in (*_DELIMITERS, ".parquet"):
        raise OptionError(f"{flag} {output}: give a name that ends in .csv, .tsv or .parquet")
    return suffix


@contextmanager
def table_writer(output: str, flag: str = "-o") -> Iterator[Callable[[Any], None]]:
    """Opens the file and yields a function that writes the table, so that a bad name fails before any work."""
    suffix = table_suffix(output, flag)

    def write(table: Any) -> None:
        if suffix == ".parquet":
            parquet.write_table(table, stream)
        else:
            for index, column in enumerate(table.schema):
                if column.type in ("string", "large_string"):
                    escaped = escape_formulas(table[index], classes=column.name == "class")
                    table = table.set_column(index, column, escaped)
            csv.write_csv(table, stream, csv.WriteOptions(delimiter=_DELIMITERS[suffix]))

    with create_file(output) as stream:
        yield write
