"""A command's input: its files or its in-memory rows, and how they are to be read."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.commands.options import Options
from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block
from terafit.learner.data.features.options import Features
from terafit.learner.data.formats.detection import infer_source
from terafit.learner.data.formats.lines import first_lines
from terafit.learner.data.formats.sparse_text.label_weights import LAYOUT_KEY, has_label_weights
from terafit.learner.data.listing import Snapshots, list_input
from terafit.learner.data.memory import InMemory
from terafit.learner.data.schema.names import require_label
from terafit.learner.data.source import ROW_FILTER, Note, Source
from terafit.learner.data.splits import Split, cut
from terafit.learner.data.storage import FileInfo, absolute
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.settings import Settings
from terafit.learner.runtime import compiled
from terafit.learner.runtime.arrays import Slots

if TYPE_CHECKING:
    from terafit.learner.data.filters.partitions import PartitionFilter

StrPath = str | os.PathLike[str]
StrPaths = StrPath | Iterable[StrPath]

_MAX_BLOCKS_SEARCHED = 128
"""How far the driver looks for a row that passes `--where`. Looking further would delay the job's start."""
_MIN_KNOWN_SHARE = 0.02
"""The share of features that a model must know. It is above 0 because unrelated features collide by chance."""


@dataclass(frozen=True)
class Input:
    """The rows that a command reads, with the `Source` that says how to read them."""

    patterns: list[str]
    files: list[FileInfo]
    source: Source
    in_memory: InMemory | None = None
    """The rows themselves, if they are not in files."""
    selection: "PartitionFilter | None" = None
    """The conditions of `--where`."""
    snapshots: Snapshots = field(default_factory=Snapshots)

    @classmethod
    def find(
        cls,
        data: StrPaths | InMemory,
        options: Options,
        note: Note,
        features: Features,
        trained: Source | None = None,
        selection: "PartitionFilter | None" = None,
        only_named: bool = False,
        snapshots: Snapshots | None = None,
    ) -> "Input":
        """Lists the files and infers their format. Call it after all other options are taken, as it refuses the rest.

        `trained` is the source of a model whose column roles the input must follow. With `only_named`, once the options
        name some of a table's features, its other columns are left out. `snapshots` records which version of each Delta
        or Iceberg table the run reads.
        """
        compiled.on_compile = note
        format_name, choice, table = options.take("format"), options.take("snapshot"), options.table()
        if only_named and table.keys() & {"text", "categorical", "numeric"}:
            table["only_named"] = True
        selection = selection or options.selection()
        options.refuse_rest()
        if isinstance(data, InMemory):
            if format_name or choice is not None:
                option = "format" if format_name else "snapshot"
                raise OptionError(f"{option}= is for files, and {data.name} is in memory")
            if data.labels and not features.exact_labels:
                data.labels = data.labels.normalised()
            found = cls([], [], data.infer_source(features, table, trained, note), data)
        else:
            patterns = path_list(data)
            files = list_input(patterns, note, selection, snapshots, choice)
            source = infer_source(files, format_name, features, table, note, trained)
            found = cls(patterns, files, source, snapshots=snapshots or Snapshots())
        if not selection:
            return found
        return replace(found, source=selection.applied(found.source, found.files), selection=selection)

    @property
    def name(self) -> str:
        """What messages call the input."""
        more = f" and {len(self.patterns) - 1} more" if self.patterns[1:] else ""
        name = self.in_memory.name if self.in_memory else self.patterns[0] + more
        return f"{name} where {self.selection}" if self.selection else name

    def to_json(self) -> dict[str, Any]:
        """Returns what a model file records about its input."""
        labels = self.in_memory.labels if self.in_memory else None
        strings = labels.strings if labels else self.source.schema.has_string_labels
        optional = {"string_labels": strings, "snapshots": self.snapshots.recorded}
        return {
            "patterns": [absolute(pattern) for pattern in self.patterns],
            "files": len(self.files),
            "bytes": sum(file.size for file in self.files),
        } | {key: value for key, value in optional.items() if value}

    def with_labels(self, settings: Settings, note: Note, *, training: bool = False) -> "Input":
        """Returns the input set up to read labels, if a model with these settings needs them."""
        if not settings.NEEDS_LABELS:
            return self
        require_label(self.source.schema, self.name)
        # A training file may be sorted by label, and so start with one class.
        return self.with_label_weights(lambda keys: training or len(keys) > 1, note)

    def with_label_weights(self, could_be_labels: Callable[[set[int]], bool], note: Note) -> "Input":
        """Infers whether a pair that starts a LIBSVM line is `label:weight`, or a feature of an unlabelled row."""
        if self.source.format != "libsvm" or self.in_memory:
            return self
        first = next(file for file in self.files if file.size)
        if not has_label_weights(first_lines(first), could_be_labels):
            return self
        note(f"{self.name}: a pair at the start of a line is read as label:weight")
        return replace(self, source=replace(self.source, layout={LAYOUT_KEY: True}))

    def require_known_features(self, trained: Source, known: Slots) -> None:
        """Refuses rows that differ from a model's in format and have almost none of its features, the slots `known`.

        All such rows would get the same prediction.
        """
        kinds = {one.format if one.format in ("vw", "libsvm") else "table" for one in (self.source, trained)}
        comparable = len(kinds) > 1 and len(known) and not trained.features.ignore_linear
        block = self.first_block() if comparable else None
        if block and len(block.rows.slots) and np.isin(block.rows.slots, known).mean() < _MIN_KNOWN_SHARE:
            raise DataError(
                f"{self.name} is in {self.source.format} format, and has almost none of the model's features, "
                f"which come from {trained.format} rows"
            )

    def splits(self, workers: int) -> list[Split]:
        return (
            [] if self.in_memory else cut(self.files, workers, self.source.reader().splittable, combine=True)
        )

    def blocks(self, *, tags: bool = False) -> Iterator[Block]:
        """Parses the files in order on this thread, and raises at the first malformed row."""
        reader = self.source.reader(tags=tags)
        for block in (parse() for split in self.splits(1) for parse in reader.lazy_blocks(split)):
            SkippedRows(allowed=0).take(block)
            yield block

    def first_block(self) -> Block | None:
        """Returns the first block. Under a row filter it returns the first that has rows, if one comes soon."""
        with closing(self._lazy_blocks()) as lazy_blocks:
            blocks = (parse() for parse in islice(lazy_blocks, _MAX_BLOCKS_SEARCHED))
            filtered = ROW_FILTER in self.source.layout
            return next((block for block in blocks if len(block.positions) or not filtered), None)

    def _lazy_blocks(self) -> Generator[Callable[[], Block], None, None]:
        if self.in_memory:
            yield from self.in_memory.lazy_blocks(self.source)
        for file in (file for file in self.files if file.size):
            yield from self.source.reader().lazy_blocks(Split(0, file, 0, file.size))


def block_tags(block: Block) -> list[str]:
    """Returns each row's tag, which is empty if it has none."""
    if not block.tags:
        return [""] * len(block.rows.labels)
    text, starts = block.tags.text.tobytes(), block.tags.starts.tolist()
    return [text[begin:end].decode(errors="replace") for begin, end in pairwise(starts)]


def path_list(data: StrPaths) -> list[str]:
    """Returns one path, or several, as a list of strings that is not empty."""
    paths = [os.fspath(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
    if not paths:
        raise OptionError("no input was given")
    return paths
