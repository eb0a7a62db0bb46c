"""Prediction files: plain lines, CSV, TSV or Parquet. Each split's part is a whole file, and parts join in order."""

import importlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from terafit.learner.data.block import Tags
from terafit.learner.data.formats.compression import SUFFIXES
from terafit.learner.data.schema.columns import Role
from terafit.learner.data.source import Source
from terafit.learner.data.tables.arrays import Array, RecordBatch, from_numpy, from_strings, from_tags
from terafit.learner.errors import DataError, OptionError
from terafit.learner.inference.formulas import escape_formulas
from terafit.learner.models.model import CategoricalColumn, Model
from terafit.learner.runtime.arrays import Floats

LINES = "lines"
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_ROW_GROUP_BYTES = 1 << 24


def form_of(output: str | None) -> str:
    """Returns the file format that an output's name asks for: "csv", "tsv", "parquet" or `LINES`."""
    suffix = PurePosixPath(output or "").suffix.lower()
    if suffix in SUFFIXES:
        raise OptionError(f"-o {output}: predictions are not compressed: leave {suffix} out, or use .parquet")
    return suffix[1:] if suffix[1:] in (*_DELIMITERS, "parquet") else LINES


class PredictionWriter:
    """Writes predictions in one format. A table has a header, the prediction first, and any id or VW tag last."""

    def __init__(self, model: Model, source: Source, kind: str, form: str) -> None:
        self._model, self._kind, self._form = model, kind, form
        columns = source.schema.columns
        ids = [column.title or "id" for column in columns if column.role == Role.ID]
        self._id = ids[0] if ids else "tag" if source.format == "vw" else None
        self._no_rows = self._batch(np.empty((0, model.outputs)), None)

    def _batch(self, scores: Floats, tags: Tags | None) -> RecordBatch:
        columns = _arrow_columns(self._model, scores, self._kind)
        if self._id:
            columns["id" if self._id in columns else self._id] = from_tags(tags) if tags else from_strings([])
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def render(self, scores: Floats, tags: Tags | None) -> Any:
        """Returns rows in the form that `part` writes. It may run on many threads."""
        if self._form == LINES:
            return _plain_lines(self._model, scores, tags, self._kind)
        batch = self._batch(scores, tags)
        try:
            batch.validate(full=True)
        except pa.ArrowInvalid as error:
            cause = f"an id or a tag is not UTF-8 text, so it cannot go into {self._form}"
            raise DataError(f"{cause}: give the output a name that ends in .txt") from error
        return batch if self._form == "parquet" else self._delimited(batch.columns)

    def _delimited(self, columns: list[Array]) -> bytes:
        delimiter = from_strings([_DELIMITERS[self._form]])[0]
        cells = [self._cells(column, classes=not index) for index, column in enumerate(columns)]
        return _join_lines([part for column in cells for part in (delimiter, column)][1:])

    def _cells(self, column: Array, *, classes: bool) -> Array:
        """Returns a column as text that is safe in this format's cells. `classes` says if it may hold class names."""
        if not pa.types.is_large_string(column.type):
            return column.cast(pa.large_string())
        column = escape_formulas(column, classes=classes)
        if self._form == "csv":
            return _quoted(pc.replace_substring(column, '"', '""'), r'.*[",\r\n].*')
        column = pc.replace_substring_regex(column, r"[\t\r\n]", " ")
        opens = pc.starts_with(column, '"')  # Readers would take the quote for the start of a quoted cell.
        if not pc.any(opens).as_py():
            return column
        return pc.if_else(opens, _quoted(pc.replace_substring(column, '"', '""'), ".+"), column)

    def _header(self) -> bytes:
        if self._form == LINES:
            return b""
        return self._delimited([from_strings([name]) for name in self._no_rows.schema.names])

    @contextmanager
    def part(self, stream: BinaryIO) -> Iterator[Callable[[Any], object]]:
        """Opens one part, and yields the function that writes rendered rows to it."""
        if self._form != "parquet":
            stream.write(self._header())
            yield stream.write
            return

        schema, pending, size = self._no_rows.schema, [], 0

        def write(batch: RecordBatch | None) -> None:
            nonlocal size
            if batch is not None:
                pending.append(batch)
                size += batch.nbytes
            if size and (batch is None or size >= _ROW_GROUP_BYTES):
                file.write_table(pa.Table.from_batches(pending, schema))
                pending.clear()
                size = 0

        with _parquet().ParquetWriter(stream, schema, use_dictionary=False) as file:
            yield write
            write(None)

    def join(self, parts: Iterable[Path], stream: BinaryIO) -> None:
        """Writes the parts to the stream as one file with one header."""
        if len(parts := list(parts)) == 1:
            with parts[0].open("rb") as part:
                shutil.copyfileobj(part, stream, 1 << 20)
            return
        with self.part(stream) as write:
            for path in parts:
                with path.open("rb") as part:
                    for rendered in self._read_rendered(part):
                        write(rendered)

    def _read_rendered(self, part: BinaryIO) -> Iterable[Any]:
        if self._form == "parquet":
            yield from _parquet().ParquetFile(part).iter_batches()
        else:
            part.seek(len(self._header()))
            yield from iter(lambda: part.read(1 << 20), b"")


def _quoted(cells: Array, pattern: str) -> Array:
    return pc.replace_substring_regex(cells, f"(?s)^{pattern}$", r'"\0"')


def _parquet() -> Any:
    """Imports Parquet support only when it is used, because it slows start-up."""
    return importlib.import_module("pyarrow.parquet")


def _arrow_columns(model: Model, scores: Floats, kind: str) -> dict[str, Array]:
    return {
        name: from_strings(column.names).take(from_numpy(column.codes.astype(np.int64)))
        if isinstance(column, CategoricalColumn)
        else from_numpy(column)
        for name, column in model.columns(scores, kind).items()
    }


def _plain_lines(model: Model, scores: Floats, tags: Tags | None, kind: str) -> bytes:
    """Returns a line for each row, with its predictions and any tag separated by spaces."""
    nothing, space = from_strings(["", " "])
    cells = [column.cast(pa.large_string()) for column in _arrow_columns(model, scores, kind).values()]
    parts = [part for cell in cells for part in (space, cell)][1:]
    if tags and len(tags.text):
        tagged = from_numpy((np.diff(tags.starts) > 0).astype(np.int8))
        text = np.where((tags.text == ord("\n")) | (tags.text == ord("\r")), np.uint8(ord(" ")), tags.text)
        parts += [pc.choose(tagged, nothing, space), from_tags(Tags(text, tags.starts))]
    return _join_lines(parts)


def _join_lines(parts: list[Array]) -> bytes:
    """Concatenates Arrow arrays and scalars of text into one line for each row."""
    nothing, newline = from_strings(["", "\n"])
    lines = pc.binary_join_element_wise(*parts, newline, nothing)
    return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]) if len(lines) else b""
