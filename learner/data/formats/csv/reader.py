"""The reader of CSV and TSV. Each file has its own header, so files may order their columns differently."""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.formats.csv import dialects, escapes
from terafit.learner.data.formats.csv.header import data_in_header, find_header
from terafit.learner.data.formats.csv.split_boundaries import SplitReader
from terafit.learner.data.formats.csv.tokeniser import NO_ESCAPE, NO_QUOTE, STRAY_QUOTE, Dialect, tokenise
from terafit.learner.data.formats.csv.totals import find_totals
from terafit.learner.data.formats.lines import (
    NOT_UTF8,
    Lines,
    first_lines,
    lines_not_utf8,
    locate_line,
    read_head,
)
from terafit.learner.data.formats.small_files import TextPiece, joined_text
from terafit.learner.data.formats.table_reader import Parsers, TableReader
from terafit.learner.data.formats.text_stream import UTF8, encoding_layout
from terafit.learner.data.parsing.characters import BACKSLASH, DOUBLE_QUOTE, SPACE, TAB
from terafit.learner.data.schema.column_options import option_items
from terafit.learner.data.schema.columns import FEATURES, LABELS, Role
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.inference.union import Titles
from terafit.learner.data.schema.names import column_names, normalise_name
from terafit.learner.data.source import Files, Note, Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.storage.prefetch import map_files
from terafit.learner.data.tables.cells import Cells
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.arrays import Bytes, Indices


class _Header(NamedTuple):
    """A file's column titles and names."""

    titles: tuple[str, ...]
    names: tuple[str, ...]
    text: bytes = b""
    """The header's line, or empty if the file has none."""
    row_names: bool = False
    """Whether each row starts with a cell that has no title, and is not a column."""
    start: bytes = b""
    """The file's lines as far as the end of the header."""
    delimiter: int = 0

    def begins(self, text: bytes) -> bool:
        """Returns whether another file starts with this header, and then with a row that has no row name."""
        if not text.startswith(self.start):
            return False
        row = text[len(self.start) : text.find(b"\n", len(self.start))]
        if row.count(self.delimiter) != self.text.count(self.delimiter):
            row = re.sub(rb'"[^"]*"', b"", row)
        return row.count(self.delimiter) == self.text.count(self.delimiter)


class _Syntax(NamedTuple):
    """What is needed to parse a piece of a file. Small files that agree in it share a block."""

    header: _Header
    dialect: Dialect
    totals: tuple[int, FileInfo] | None
    """The offset of a row of totals, and its file, which is thereby kept apart from others."""


class CsvReader(TableReader):
    """Reads delimited text. Its layout is saved in the model file.

    The layout holds the dialect (`syntax`), whether the user gave that (`told`), the names that the header is expected
    to have (`known`), and the columns' `names` if there is no header. The options `encoding`, `skip_rows` and
    `escape` are there if they were given. Without the last, the dialect's escape is for files that show none.
    """

    _last_header: _Header | None = None
    """The next file most likely has it too, and comparing is a hundred times as quick as finding it."""

    @classmethod
    def _infer_syntax(
        cls, form: str, files: Files, options: dict[str, Any], trained: Source | None, note: Note
    ) -> dict[str, Any]:
        """Detects the dialect, and checks the first file's header."""
        layout = _given_layout(options)
        encoding = layout.get("encoding", UTF8)
        heads = ((file, read_head(file, encoding, layout.get("skip_rows", 0))) for file in files if file.size)
        file, head = next((found for found in heads if found[1].tobytes().strip()), (files[0], Lines.of(b"")))
        inherited = trained.layout if trained else {}
        stated = not options["no_header"] if "no_header" in options else options.get("header")
        has_header = not inherited.get("names") if stated is None else stated
        known = _known_names(options, trained) if has_header else set()
        dialect = _dialect(file, head, form, options, known, trained)
        told = bool(options.keys() & {"delimiter", "quote"} or inherited.get("told"))
        layout |= {"syntax": list(dialect), "told": told, "known": sorted(known)}
        locate = partial(locate_line, file, encoding=encoding)
        if "escape" not in layout and dialect.quote != NO_QUOTE:
            if dialect.escape == NO_ESCAPE and _escape_in_doubt(head, dialect):
                note(
                    f"{file.uri}: \\\\ in quotes is two backslashes, unless later rows show Spark's escapes; "
                    "to make it one, add --escape backslash"
                )
            dialect = dialects.with_shown_escape(head, dialect)[0]
        rows = dialects.head_rows(head, dialect)
        if rows and not has_header:
            return layout | {"names": _positional_names(file, dialects.usual_width(rows), trained)}
        if rows:
            header, row_names = find_header(rows, known, locate)
            above = rows.index(header)
            suspects = data_in_header(header, rows[above + 1 :])
            if not stated and not header.matches(known) and (cell := next(suspects, None)):
                raise DataError(
                    f"{locate(header.begin)}: the header looks like data ({cell[:40]!r}): add "
                    "--no-header and give columns by number, as in --label 1; or --header if it is one"
                )
            if above:
                note(f"{locate(header.begin)} is the header; what stands above it is skipped")
            if row_names:
                note(
                    f"{file.uri}: the header is one cell short, so the first cells are row names, and left out"
                )
        return layout

    def _new_sample(self, file: FileInfo) -> Sample:
        return Sample(file.uri, typed=False, semicolons=self._layout["syntax"][0] == ord(";"))

    def _titles_of(self, files: Files) -> Iterable[Titles]:
        if names := self._layout.get("names"):
            return [tuple(names)] * len(files)

        def titles_in(file: FileInfo) -> Titles:
            last = self._last_header
            if last and last.begins(first_lines(file, len(last.start) + (1 << 12), self._source.encoding)):
                return last.titles
            header = self._header(file, self._head(file))
            return header and header.titles

        return map_files(titles_in, files)

    def _head(self, file: FileInfo) -> Lines:
        return read_head(file, self._source.encoding, self._layout.get("skip_rows", 0))

    def _dialect_of(self, head: Lines) -> tuple[Dialect, bool]:
        """Returns a file's dialect, and whether its escape is settled."""
        dialect = Dialect(*self._layout["syntax"])
        return (dialect, True) if "escape" in self._layout else dialects.with_shown_escape(head, dialect)

    def _header(self, file: FileInfo, head: Lines) -> _Header | None:
        """Returns the header of the file that starts with these lines, or None for a file without rows."""
        if not head.size:
            return None
        if names := self._layout.get("names"):
            return _Header(tuple(names), tuple(names))
        if (last := self._last_header) and last.begins(head.tobytes()):
            return last
        dialect = self._dialect_of(head)[0]
        rows = dialects.head_rows(head, dialect)
        if not rows:
            if head.tobytes().strip(b" \t\r\n,;"):
                cause = "a quote in the header does not close: fix it, or add --quote none"
                raise DataError(f"{file.uri}: {cause}")
            return None
        locate = partial(locate_line, file, encoding=self._source.encoding)
        row, row_names = find_header(rows, self._layout.get("order") or self._layout["known"], locate)
        if row.width == STRAY_QUOTE:
            raise DataError(f"{locate(row.begin)}: {_width_error(row.width, 0, dialect)}")
        names = column_names(row.cells, file.uri, self._shared_names)
        start = head.tobytes()[: row.end - head.position]
        line = start[row.begin - head.position :].rstrip(b"\r\n")
        header = _Header(tuple(row.cells), tuple(names), line, row_names, start, dialect.delimiter)
        self._last_header = None if row_names else header
        return header

    def _tables(self, parts: Iterable[Split]) -> Parsers:
        for piece in joined_text(self._pieces(parts)):
            yield partial(self._parse, piece)

    def _pieces(self, parts: Iterable[Split]) -> Iterator[TextPiece[_Syntax]]:
        encoding, named = self._source.encoding, None
        for part in parts:
            head = self._head(file := part.file)
            if not (header := self._header(file, head)):
                continue
            dialect, settled = self._dialect_of(head)
            if not self._used and not named:  # The sample needs the names even where there are no rows.
                yield (named := TextPiece.of(file, Lines.of(b""), _Syntax(header, dialect, None), encoding))
            rows = SplitReader(file, dialect, head.position + len(header.start), encoding, settled)
            is_all = head.final and part.size == file.size
            for lines in rows.whole_rows([head.after(len(header.start))]) if is_all else rows.read(part):
                totals = find_totals(lines, rows.dialect, is_all=is_all)
                syntax = _Syntax(header, rows.dialect, None if totals is None else (totals, file))
                yield TextPiece.of(file, lines, syntax, encoding)

    @cached_property
    def _keeps_empty_rows(self) -> bool:
        """Returns whether a row of empty cells needs a prediction, as it does in a file with no label or id."""
        return self._tags and bool(self._used) and all(column.role in FEATURES for column in self._used)

    def _parse(self, piece: TextPiece[_Syntax]) -> Table:
        """Tokenises whole rows. Repeated headers are dropped, and rows of the wrong width become bad rows."""
        file, lines, (header, dialect, totals), locate = piece
        width = len(header.names) + header.row_names
        unwanted = dict.fromkeys(lines_not_utf8(lines), NOT_UTF8)
        if totals:
            unwanted[totals[0]] = "the last row holds totals and not an example: remove it"
        cells, begins, widths = tokenise(lines.text, lines.size, dialect, width, self._keeps_empty_rows)
        good = widths == width
        errors = {row: _width_error(widths[row], width, dialect) for row in (~good).nonzero()[0].tolist()}
        rows = begins.searchsorted(list(unwanted), side="right") - 1
        errors |= dict(zip(rows.tolist(), unwanted.values(), strict=True))
        repeats = _repeated_headers(header.text, lines.text, begins[:-1]) if width > 1 else []
        if len(rows) or repeats:
            kept = good.copy()
            good[[*rows, *repeats]] = False
            errors = {row: error for row, error in errors.items() if row not in repeats}
            spans = (edges.take(good[kept].nonzero()[0], axis=1) for edges in (cells.begins, cells.ends))
            cells = Cells(cells.text, next(spans), next(spans), int(good.sum()))
        if header.row_names:
            cells = cells._replace(begins=cells.begins[1:], ends=cells.ends[1:])
        if self._schema.version > 1:
            _blank_nulls(cells, lines.size)
        positions = begins[:-1] + lines.position
        bad_rows = sorted((int(positions[row]), error) for row, error in errors.items())
        origin = file.uri, positions[good], locate, lines.input_bytes, bad_rows
        return Table(*origin, cells=cells, cell_names=header.names, cell_titles=header.titles)


def _repeated_headers(header: bytes, text: Bytes, begins: Indices) -> list[int]:
    """Returns the rows that repeat the header, as they do in files that `cat` has joined."""
    words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))[begins] if header else np.empty(0, np.uint64)
    found = []
    for line in header, codecs.BOM_UTF8 + header:
        mask, start = (np.uint64(int.from_bytes(part[:8], "little")) for part in (b"\xff" * len(line), line))
        for row in np.flatnonzero(words & mask == start).tolist():
            if text[begins[row] :][: len(line) + 1].tobytes() in (line + b"\n", line + b"\r"):
                found.append(row)
    return found


def _blank_nulls(cells: Cells, size: int) -> None:
    """Empties the cells that hold \\N, which Hive, MySQL and PostgreSQL write for a null of any type."""
    text, begins, ends = cells.text, cells.begins[:, : cells.rows], cells.ends[:, : cells.rows]
    if (text[:size] == ord("\\")).any():
        short = np.nonzero(ends - begins - 2 <= 1)  # The last cell of a row may end in a carriage return.
        at, end = begins[short], ends[short]
        alone = (end == at + 2) | (text[at + 2] == ord("\r"))
        ends[short] = np.where((text[at] == ord("\\")) & (text[at + 1] == ord("N")) & alone, at, end)


def _given_layout(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the layout entries for `--encoding`, `--skip-rows` and `--escape`, which are never taken from a model."""
    layout: dict[str, Any] = {**encoding_layout(options)}
    if not str(skipped := options.get("skip_rows", 0)).isdecimal():
        raise OptionError(f"--skip-rows takes a whole number from 0, not {skipped!r}")
    if int(skipped):
        layout["skip_rows"] = int(skipped)
    if dialects.given_escape(options) is not None:
        layout["escape"] = options["escape"]
    return layout


def _dialect(
    file: FileInfo, head: Lines, form: str, options: dict[str, Any], known: set[str], trained: Source | None
) -> Dialect:
    """Detects the dialect. A model's is reused if the file still appears to have it."""
    spaces = not trained or len(trained.schema.file_order) > 1
    dialect = dialects.choose_dialect(head, "\t" if form == "tsv" else ",", options, known, spaces)
    inherited = trained.layout if trained else {}
    current = not trained or trained.schema.version > 1
    by_spark = current and escapes.written_by_spark(file.uri)
    if current and dialect.delimiter == TAB and "quote" not in options:
        quoting = dialect._replace(quote=DOUBLE_QUOTE)
        dialect = quoting if by_spark or escapes.shows_quoting(head, quoting) else dialect
    if "syntax" in inherited and not options.keys() & {"delimiter", "quote"}:
        as_trained = Dialect(*inherited["syntax"])
        same = as_trained.delimiter == dialect.delimiter
        if inherited["told"] and (same or as_trained.delimiter in head.tobytes()):
            dialect = as_trained
        elif same and as_trained.quote != NO_QUOTE and escapes.possible_escapes(head, as_trained, [False]):
            dialect = dialect._replace(quote=as_trained.quote)
    escape = dialects.given_escape(inherited | options)
    return dialect._replace(escape=escape or (BACKSLASH if by_spark else NO_ESCAPE))


def _escape_in_doubt(head: Lines, dialect: Dialect) -> bool:
    return escapes.escape_matters(head, dialect) and escapes.shown_escape([head], dialect) is None


def _known_names(options: dict[str, Any], trained: Source | None) -> set[str]:
    """Returns the names that the header is expected to hold, except numerals, which data could hold too."""
    names = trained.schema.file_order if trained else option_items(options.get("label", "label"))
    return {normalise_name(name) for name in names if not re.fullmatch(r"[\d\s-]*", name)}


def _positional_names(file: FileInfo, width: int, trained: Source | None) -> list[str]:
    """Returns the column names of a file without a header: c1, c2 and so on, or the model's."""
    if not trained:
        return [f"c{index}" for index in range(1, max(width, 1) + 1)]
    order: list[str] = trained.schema.file_order
    roles = {column.name: column.role for column in trained.schema.columns}
    for absent in ((), LABELS, (*LABELS, Role.WEIGHT)):
        if len(names := [name for name in order if roles[name] not in absent]) == width:
            return names
    raise DataError(
        f"{file.uri} has {width} columns and no header; the model was trained on {len(order)}, "
        "of which only the label and the weight may be left out"
    )


def _width_error(width: int, expected: int, dialect: Dialect) -> str:
    if width == STRAY_QUOTE and dialect.escape != NO_ESCAPE:
        return "text follows a closing quote: escape the quotes inside a cell, or add --escape none"
    if width == STRAY_QUOTE:
        return "text follows a closing quote: double the quotes inside a cell, or add --quote none if they are text"
    error = f"{width} cell{'s' * int(width > 1)} where the table has {expected} columns"
    if dialect.quote == NO_QUOTE:
        return f"{error}; if cells are quoted, add --quote '\"'"
    if dialect.aligned and width < expected:
        return f"{error}; between runs of spaces, an empty cell needs a word such as NA"
    hint = f"; a cell that holds {chr(dialect.delimiter)!r} needs quotes"
    if dialect.delimiter == SPACE and not dialect.aligned:
        hint += "; if runs of spaces align the columns, add --delimiter whitespace"
    return error + hint if width > expected else error
