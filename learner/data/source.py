"""How files are to be read: settled once by the driver, the same on every worker, and kept in the model."""

import pkgutil
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from terafit.learner.data.block import Block
from terafit.learner.data.features import MOST_BITS, Features
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo

READERS = {
    "vw": "terafit.learner.data.text.reader:VwReader",
    "libsvm": "terafit.learner.data.text.reader:LibsvmReader",
    "csv": "terafit.learner.data.tables.csv_reader:CsvReader",
    "tsv": "terafit.learner.data.tables.csv_reader:CsvReader",
    "jsonl": "terafit.learner.data.tables.json_reader:JsonReader",
    "parquet": "terafit.learner.data.tables.parquet_reader:ParquetReader",
}
ROW_FILTER = "where"
"""In a table's layout: the texts of `--where`, if it has rows to choose among."""


@dataclass(frozen=True)
class Source:
    format: str
    features: Features = field(default_factory=Features)
    layout: dict[str, Any] = field(default_factory=dict)
    """What the format's reader settled, as JSON: for a table, its dialect and its columns' roles."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Source":
        """The inverse of `dataclasses.asdict`."""
        return cls(fields["format"], Features.from_json(fields["features"]), fields["layout"])

    @property
    def slot_bits(self) -> int:
        """Every slot fits this many. LIBSVM's indices are not hashed, so they may be past the table's end."""
        return MOST_BITS if self.format == "libsvm" else self.features.bits

    def unfiltered(self) -> "Source":
        """As a model keeps it: a filter belongs to one run's input."""
        return replace(self, layout={key: value for key, value in self.layout.items() if key != ROW_FILTER})

    def reader(self, *, tags: bool = False) -> "Reader":
        return reader_class(self.format)(self, tags=tags)


class Reader(Protocol):
    def __init__(self, source: Source, *, tags: bool) -> None:
        """With `tags`, blocks carry each row's tag or id."""

    @classmethod
    def settle(
        cls,
        wanted: Source,
        files: Sequence[FileInfo],
        options: dict[str, Any],
        trained: Source | None,
        note: Callable[[str], None],
    ) -> Source:
        """Looks at the start of the input, and completes `wanted` or refuses.

        `options` are the table options that the user gave, by their Python names. `trained` is the source
        of the model that these files are for, if there is one. `note` tells the user what was decided.
        """

    def splittable(self, file: FileInfo) -> bool:
        """Whether `pieces` can start in the middle of this file."""

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        """The split's rows in order, about a megabyte at a time.

        The generator only reads. Parsing and hashing are left to the callables, which run on many
        threads at once and should release the GIL.
        """


def reader_class(format_name: str) -> type[Reader]:
    reader: type[Reader] = pkgutil.resolve_name(READERS[format_name])
    return reader
