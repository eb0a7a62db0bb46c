"""Finds the names of the clusters' leading features, so that a model can show words where it holds hashes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.columns import FEATURES, Role, Shape, columns_of, number_slots
from terafit.learner.models.cluster.model import ClusterModel
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator

if TYPE_CHECKING:
    from terafit.learner.data.names.spelling import Spelt

TOP = 10
_MOST_PIECES = 16
"""On each rank. A leading feature is frequent, so nearly all are met in the first."""
_ROWS_A_PIECE = 4096


def has_words(source: Source) -> bool:
    """Whether some features can be named from the rows alone."""
    if "columns" not in source.layout:
        return source.format != "libsvm"
    columns = [column for column in columns_of(source.layout) if column.role in FEATURES]
    return any(
        column.role not in (Role.NUMBER, Role.DATE) or column.shape == Shape.MAP for column in columns
    ) or (source.features.needs_groups and any(column.shape == Shape.LIST for column in columns))


def number_features(model: ClusterModel) -> dict[str, int]:
    """The slots of a table's numbers and of its vectors' positions, by name and in the order of the input.

    A vector is as long as in the sample, or reaches its last position that was ever other than 0.
    """
    from terafit.learner.data.tables.named_slots import MOST_POSITIONS

    features, numbers = model.source.features, number_slots(model.source)
    columns = columns_of(model.source.layout) if features.columns else []
    vectors = [column for column in columns if column.role == Role.NUMBER and column.shape == Shape.LIST]
    found = {column.name: {column.name: numbers[column.name]} for column in columns if column.is_number}
    if vectors and not has_words(model.source):
        unnamed, slots = (
            set(model.slots.tolist()) - set(numbers.values()),
            {c.name: list[int]() for c in vectors},
        )
        widths, position = {c.name: min(c.width, MOST_POSITIONS) for c in vectors}, 0
        while position < (MOST_POSITIONS if unnamed else max(widths.values())):
            for column in vectors:
                slots[column.name].append(slot := column.hash_of(str(position), features) & features.mask)
                if slot in unnamed:
                    unnamed.remove(slot)
                    widths[column.name] = max(widths[column.name], position + 1)
            position += 1
        found |= {
            name: {f"{name}^{i}": slots[name][i] for i in range(width)} for name, width in widths.items()
        }
    return {name: slot for column in columns for name, slot in found.get(column.name, {}).items()}


def leading_names(
    communicator: Communicator, model: ClusterModel, source: Source, inputs: list[Any], threads: int
) -> dict[str, list[str]]:
    """A collective. `inputs` are this rank's splits, or its table in memory."""
    from terafit.learner.data.names.search import NameSearch

    slots = model.slots[communicator.broadcast(_wanted(model)) > 0]
    search = NameSearch(source.features, slots)
    search.read(islice(_pieces(source, inputs), _MOST_PIECES), threads, lambda: not search.all_named)
    names: dict[str, set[str]] = {}
    for found in allgather_json(
        communicator, list(zip(slots[search.owners].tolist(), search.names, strict=True))
    ):
        for slot, name in found:
            names.setdefault(str(slot), set()).add(name)
    return {slot: sorted(names[slot]) for slot in sorted(names)}


def _wanted(model: ClusterModel) -> Any:
    wanted = np.zeros(len(model.slots), np.uint8)
    wanted[np.concatenate(model.leading(TOP))] = 1
    return wanted


def _pieces(source: Source, inputs: list[Any]) -> Iterator[Callable[[], "Spelt"]]:
    from terafit.learner.data.names.spelling import TableSpeller, spelt_pieces

    for rows in inputs:
        if isinstance(rows, Split):
            yield from spelt_pieces(source, rows)
            continue
        speller = TableSpeller(source)
        for first in range(0, rows.rows, _ROWS_A_PIECE):
            yield partial(speller.read, partial(rows.table, first, min(first + _ROWS_A_PIECE, rows.rows)))
