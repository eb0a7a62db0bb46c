"""The description of how to read an input. The driver infers it once, and workers and the model file share it."""

import pkgutil
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from terafit.learner.data.block import Block
from terafit.learner.data.features.options import MAX_BITS, Features
from terafit.learner.data.schema.columns import Column, Schema, with_parts
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo

READERS = {
    "vw": "terafit.learner.data.formats.sparse_text.reader:VwReader",
    "libsvm": "terafit.learner.data.formats.sparse_text.reader:LibsvmReader",
    "csv": "terafit.learner.data.formats.csv.reader:CsvReader",
    "tsv": "terafit.learner.data.formats.csv.reader:CsvReader",
    "jsonl": "terafit.learner.data.formats.jsonl.reader:JsonReader",
    "parquet": "terafit.learner.data.formats.parquet:ParquetReader",
    "orc": "terafit.learner.data.formats.orc.reader:OrcReader",
    "avro": "terafit.learner.data.formats.avro.reader:AvroReader",
}
CSV_OPTIONS = ("header", "no_header", "delimiter", "quote", "escape", "skip_rows")
"""The table options that only CSV and TSV take."""
ROW_FILTER = "where"
"""The layout key that holds the texts of `--where`, if workers must filter rows."""


Files = Sequence[FileInfo]
Note = Callable[[str], None]
"""Shows the user one line of information."""


@dataclass(frozen=True)
class Source:
    """An input's format, feature options and layout: all that is needed to turn its bytes into features."""

    format: str
    features: Features = field(default_factory=Features)
    layout: dict[str, Any] = field(default_factory=dict)
    """What the format's reader inferred, as JSON. For a table, it holds the dialect and the schema."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Source":
        """Rebuilds a source from the result of `dataclasses.asdict`."""
        return cls(fields["format"], Features.from_json(fields["features"]), fields["layout"])

    @property
    def slot_bits(self) -> int:
        """Returns the bits that every slot fits in. LIBSVM's indices are not hashed, so they may exceed `-b`."""
        return MAX_BITS if self.format == "libsvm" else self.features.bits

    @property
    def is_table(self) -> bool:
        return "columns" in self.layout

    @property
    def encoding(self) -> str:
        return str(self.layout.get("encoding", "utf-8"))

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.layout)

    def number_slots(self) -> dict[str, int]:
        """Returns the slot of each scalar column of numbers or dates, by the column's name."""
        return {c.name: c.hash_of("", self.features) & self.features.mask for c in self.schema.numbers}

    def with_columns(self, columns: Sequence[Column]) -> "Source":
        features = replace(self.features, columns=tuple(column.name for column in with_parts(columns)))
        return Source(self.format, features, self.layout | {"columns": [c.to_json() for c in columns]})

    def without_date_ranges(self) -> "Source":
        """Returns a source that does not clip dates, so that a warm start sees those after its model's range."""
        columns = [replace(column, span=None) for column in self.schema.columns]
        return self.with_columns(columns) if columns else self

    def unfiltered(self) -> "Source":
        """Returns the source without its row filter, which belongs to one run and not to the model."""
        return replace(self, layout={key: value for key, value in self.layout.items() if key != ROW_FILTER})

    def reader(self, *, tags: bool = False) -> "Reader":
        return reader_class(self.format)(self, tags=tags)


class Reader(Protocol):
    """The interface of a file format. `READERS` names the class of each, which is imported on first use."""

    def __init__(self, source: Source, *, tags: bool) -> None:
        """Makes a reader. With `tags`, its blocks carry each row's tag or id."""

    @classmethod
    def infer_source(
        cls, wanted: Source, files: Files, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        """Samples the start of the input, and returns `wanted` with its layout filled in.

        `options` are the user's table options, by their Python names. `trained` is the source of the model
        that the files are for, if there is one. `note` reports what was inferred.
        """

    def splittable(self, file: FileInfo) -> bool:
        """Returns whether a split may start in the middle of this file."""

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        """Yields a function for each block of the split, in order. A block is about a megabyte of input.

        The generator only reads. The functions parse and hash, on many threads, and should release the GIL.
        """


def reader_class(format_name: str) -> type[Reader]:
    reader: type[Reader] = pkgutil.resolve_name(READERS[format_name])
    return reader
