"""Looks through the data that the user gives for the names of a model's slots."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from terafit.jobs.resources import machine_cores
from terafit.learner.data.block import Slots
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.model import Model

if TYPE_CHECKING:
    from terafit.learner.data.names.spelling import Spelt

Note = Callable[[str], None]

_CELLS_A_PIECE = 200_000


class Settled(NamedTuple):
    """Data whose files and way of reading are decided already, as a job's are."""

    source: Source
    splits: list[Split]


def unheard(text: str) -> None:
    """The note that goes nowhere."""


def find_names(
    model: Model,
    slots: Slots,
    data: Any,
    note: Note,
    reading: dict[str, Any],
    most_bytes: int | None = None,
) -> dict[int, list[str]]:
    """The sorted names of each slot that has any, by its place among `slots`.

    With `most_bytes`, the search ends there, or sooner once each slot has a name.
    """
    if data is None and (given := [name for name, value in reading.items() if value not in (None, ())]):
        raise OptionError(f"--{given[0]} says how the data of --names is read, and there is none")
    if not len(slots) or (data is None and not model.source.features.columns):
        return {}
    from terafit.learner.data.names.search import NameSearch
    from terafit.learner.data.names.spelling import spelt_numbers

    search = NameSearch(model.source.features, slots)

    def go_on() -> bool:
        return not (
            most_bytes and search.bytes_read and (search.all_named or search.bytes_read >= most_bytes)
        )

    if model.source.features.columns:
        with suppress(DataError):  # Crossing all columns at once may be past the limit for a row.
            search.read([partial(spelt_numbers, model.source)])
    if data is not None:
        pieces = _in_memory if hasattr(data, "to_batches") else _in_files
        search.read(pieces(model, data, reading), machine_cores(), go_on)
    if search.skipped.count:
        note(f"passed over {search.skipped.count:,} bad rows, the first at {search.skipped.shown[0]}")
    names: dict[int, list[str]] = {}
    for owner, name in zip(search.owners, search.names, strict=True):
        names.setdefault(owner, []).append(name)
    for sharing in names.values():
        if len(sharing) > 1:
            sharing[:] = sorted(set(sharing))
    return names


def _in_files(model: Model, data: Any, reading: dict[str, Any]) -> Iterator[Callable[[], "Spelt"]]:
    from terafit.commands.options import Options
    from terafit.commands.planning import Input
    from terafit.learner.data.names.spelling import spelt_pieces

    if not isinstance(data, Settled):
        found = Input.find(data, Options(reading), unheard, model.source.features, model.source)
        data = Settled(found.source, found.splits(1))
    return (parse for split in data.splits for parse in spelt_pieces(data.source, split))


def _in_memory(model: Model, data: Any, reading: dict[str, Any]) -> Iterator[Callable[[], "Spelt"]]:
    from terafit.learner.data.memory.frame import Frame
    from terafit.learner.data.names.spelling import TableSpeller
    from terafit.learner.data.tables.table import Table

    speller = TableSpeller(Frame(data).settle(model.source.features, reading, model.source, unheard))
    first_row = 0
    for batch in data.to_batches(max(_CELLS_A_PIECE // data.num_columns, 1)):
        yield partial(speller.read, partial(Table.in_memory, batch, first_row))
        first_row += batch.num_rows
