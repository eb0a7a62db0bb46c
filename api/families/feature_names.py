"""Recovers the names of a model's hashed features, by hashing the features of the user's data again."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from terafit.jobs.resources import machine_cores
from terafit.learner.data.source import Note, Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.model import Model
from terafit.learner.runtime.arrays import Slots
from terafit.learner.task import Json

if TYPE_CHECKING:
    from terafit.learner.data.feature_names.named_blocks import NamedBlock


_CELLS_PER_BATCH = 200_000


class ResolvedInput(NamedTuple):
    """An input whose files and source are already known, as a job's are."""

    source: Source
    splits: list[Split]


def ignore_note(text: str) -> None:
    """Discards a note."""


@dataclass(frozen=True)
class NameFinder:
    """Looks for features' names in `data`: files, an Arrow table, a `ResolvedInput` or None."""

    data: Any = None
    reading: Json = field(default_factory=dict)
    """The options for reading the data, such as `format`."""
    note: Note = ignore_note
    max_bytes: int | None = None
    """If given, the search stops after this much input, or sooner once each slot has a name."""

    @property
    def given_options(self) -> list[str]:
        return [name for name, value in self.reading.items() if value not in (None, ())]

    def __call__(self, model: Model, slots: Slots) -> dict[int, list[str]]:
        """Returns the sorted names of each slot that has any, keyed by its index in `slots`."""
        data, max_bytes = self.data, self.max_bytes
        if data is None and (given := self.given_options):
            raise OptionError(f"--{given[0]} says how the data of --names is read, and there is none")
        if not len(slots) or (data is None and not model.source.features.columns):
            return {}
        from terafit.learner.data.feature_names.named_blocks import named_schema_features
        from terafit.learner.data.feature_names.search import NameSearch

        search = NameSearch(model.source.features, slots)

        def keep_reading() -> bool:
            enough = max_bytes and search.bytes_read and (search.all_named or search.bytes_read >= max_bytes)
            return not enough

        if model.source.features.columns:
            with suppress(DataError):  # Crossing all columns at once may be past the limit for a row.
                search.read([partial(named_schema_features, model.source)])
        if data is not None:
            batches = _memory_batches if hasattr(data, "to_batches") else _file_batches
            search.read(batches(model, data, self.reading), machine_cores(), keep_reading)
        if search.skipped.count:
            self.note(
                f"passed over {search.skipped.count:,} bad rows, the first at {search.skipped.shown[0]}"
            )
        names: dict[int, list[str]] = {}
        for index, name in zip(search.owners, search.names, strict=True):
            names.setdefault(index, []).append(name)
        for colliding in names.values():
            if len(colliding) > 1:
                colliding[:] = sorted(set(colliding))
        return names


def _file_batches(model: Model, data: Any, reading: dict[str, Any]) -> Iterator[Callable[[], "NamedBlock"]]:
    from terafit.commands.inputs import Input
    from terafit.commands.options import Options
    from terafit.learner.data.feature_names.named_blocks import named_blocks

    if not isinstance(data, ResolvedInput):
        found = Input.find(data, Options(reading), ignore_note, model.source.features, model.source)
        data = ResolvedInput(found.source, found.splits(1))
    return (parse for split in data.splits for parse in named_blocks(data.source, split))


def _memory_batches(model: Model, data: Any, reading: dict[str, Any]) -> Iterator[Callable[[], "NamedBlock"]]:
    from terafit.learner.data.feature_names.named_blocks import TableNamer
    from terafit.learner.data.memory.frame import Frame
    from terafit.learner.data.tables.table import Table

    namer = TableNamer(Frame(data).infer_source(model.source.features, reading, model.source, ignore_note))
    first_row = 0
    for batch in data.to_batches(max(_CELLS_PER_BATCH // data.num_columns, 1)):
        yield partial(namer.read, partial(Table.in_memory, batch, first_row))
        first_row += batch.num_rows
