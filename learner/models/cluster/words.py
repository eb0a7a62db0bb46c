"""The names of a clustering's features, so that a model can show words and columns where it holds hashes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.learner.data.schema.columns import Role, Shape
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.models.cluster.model import ClusterModel
from terafit.learner.runtime.communicator import Communicator, allgather_json

if TYPE_CHECKING:
    from terafit.learner.data.feature_names.named_blocks import NamedBlock

_NAMED_PER_CLUSTER = 10
_MAX_BLOCKS = 16
"""The blocks that each rank searches. A leading feature is frequent, so nearly all are met in the first."""
_BLOCK_ROWS = 4096


def has_words(source: Source) -> bool:
    """Returns whether some features, such as words or categories, have names that only reading the rows can recover."""
    if not source.is_table:
        return source.format != "libsvm"
    columns = source.schema.feature_columns
    return any(
        column.role not in (Role.NUMBER, Role.DATE) or column.shape == Shape.MAP for column in columns
    ) or (source.features.needs_groups and any(column.shape == Shape.LIST for column in columns))


def number_features(model: ClusterModel) -> dict[str, int]:
    """Returns the slot of each numeric column and of each element of a vector column, by name in the input's order.

    A vector's length is that in the input's sample, or more if a later element was ever other than 0.
    """
    from terafit.learner.data.schema.inference.collisions import MAX_POSITIONS

    features, numeric = model.source.features, model.source.number_slots()
    columns = model.source.schema.columns if features.columns else []
    vectors = [column for column in columns if column.role == Role.NUMBER and column.shape == Shape.LIST]
    found = {column.name: {column.name: numeric[column.name]} for column in columns if column.is_number}
    if vectors and not has_words(model.source):
        unnamed = set(model.slots.tolist()) - set(numeric.values())
        slots = {column.name: list[int]() for column in vectors}
        widths, position = {c.name: min(c.width, MAX_POSITIONS) for c in vectors}, 0
        while position < (MAX_POSITIONS if unnamed else max(widths.values())):
            for column in vectors:
                slots[column.name].append(slot := column.hash_of(str(position), features) & features.mask)
                if slot in unnamed:
                    unnamed.remove(slot)
                    widths[column.name] = max(widths[column.name], position + 1)
            position += 1
        for name, width in widths.items():
            found[name] = {f"{name}^{i}": slots[name][i] for i in range(width)}
    return {name: slot for column in columns for name, slot in found.get(column.name, {}).items()}


def leading_names(
    communicator: Communicator, model: ClusterModel, source: Source, inputs: list[Any], threads: int
) -> dict[str, list[str]]:
    """A collective that returns, by slot, the names of the features that most set each cluster apart.

    Each rank searches the first blocks of `inputs`, which are its splits or its in-memory table.
    """
    from terafit.learner.data.feature_names.search import NameSearch

    wanted = np.zeros(len(model.slots), np.uint8)
    wanted[np.concatenate(model.leading_columns(_NAMED_PER_CLUSTER))] = 1
    slots = model.slots[communicator.broadcast(wanted) > 0]
    search = NameSearch(source.features, slots)
    search.read(islice(_named_blocks(source, inputs), _MAX_BLOCKS), threads, lambda: not search.all_named)
    names: dict[str, set[str]] = {}
    local = list(zip(slots[search.owners].tolist(), search.names, strict=True))
    for found in allgather_json(communicator, local):
        for slot, name in found:
            names.setdefault(str(slot), set()).add(name)
    return {slot: sorted(names[slot]) for slot in sorted(names)}


def _named_blocks(source: Source, inputs: list[Any]) -> Iterator[Callable[[], "NamedBlock"]]:
    from terafit.learner.data.feature_names.named_blocks import TableNamer, named_blocks

    for rows in inputs:
        if isinstance(rows, Split):
            yield from named_blocks(source, rows)
            continue
        namer = TableNamer(source)
        for first in range(0, rows.rows, _BLOCK_ROWS):
            yield partial(namer.read, partial(rows.table, first, min(first + _BLOCK_ROWS, rows.rows)))
