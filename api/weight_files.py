"""A table of weights as a CSV, TSV or Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, Protocol

import pyarrow.compute as pc
from pyarrow import csv, parquet

from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import OptionError

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^(\s*[-+=@])"
"""A spreadsheet would run a cell that starts so, unless an apostrophe comes first."""


class Write(Protocol):
    def __call__(self, table: Any) -> None: ...


@contextmanager
def weight_file(output: str) -> Iterator[Write]:
    """Opens the file first, so that a place that cannot be written costs no search for names."""
    suffix, uri = PurePosixPath(output).suffix.lower(), absolute(output)
    if suffix not in (*_DELIMITERS, ".parquet"):
        raise OptionError(f"-o {output}: give a name that ends in .csv, .tsv or .parquet")

    def write(table: Any) -> None:
        if suffix == ".parquet":
            parquet.write_table(table, stream)
        else:
            inert = table.set_column(0, "name", pc.replace_substring_regex(table["name"], _FORMULA, r"'\1"))
            csv.write_csv(inert, stream, csv.WriteOptions(delimiter=_DELIMITERS[suffix]))

    with explained("write", output), storage_of(uri).create(uri) as stream:
        yield write
