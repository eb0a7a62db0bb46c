"""Resolves hash collisions, so that each numeric column and each position of a vector has its own slot.

A feature keeps the hash that Vowpal Wabbit gives its name. Where two hashes collide, the later feature is
renamed, so a row can still be written as a line of VW text.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from terafit.learner.data.features.hashing import CONSTANT_HASH
from terafit.learner.data.features.options import Features
from terafit.learner.data.schema.columns import Column, Role, Shape
from terafit.learner.data.source import Note
from terafit.learner.data.tables.cells import hash_integers
from terafit.learner.runtime.arrays import Slots

MAX_POSITIONS = 1 << 22
"""The positions of one vector that get their own slots. Later ones may collide, as categories do."""
_MIN_SPARE_POSITIONS = 1 << 12
"""The spare positions that are reserved after a short vector, since rows beyond the sample may be longer."""


def without_collisions(
    columns: list[Column], features: Features, note: Note, reserved: Slots | None = None
) -> tuple[list[Column], Features]:
    """Returns the columns with `Column.renamed` filled in, and the features with enough bits for all of them.

    No feature gets one of the `reserved` slots, which must leave room in the table for all the features.
    """
    by_name = {column.name: column for column in sorted(columns, key=lambda column: column.name)}
    numbers = [column for column in by_name.values() if column.is_number]
    named = [(column, "") for column in numbers]
    marked = numbers + [column for column in by_name.values() if column.means]
    named += [(column, column.indicator) for column in marked if features.missing_indicators]
    vectors = [c for c in by_name.values() if c.role == Role.NUMBER and c.shape == Shape.LIST]
    lengths = [min(column.width, MAX_POSITIONS) for column in vectors]
    if (bits := (len(named) + sum(lengths)).bit_length() + 1) > features.bits:
        note(f"-b is raised to {bits}, so that no two columns of numbers share a weight")
        features = replace(features, bits=bits)

    spare = (features.mask // 4) // max(len(vectors), 1)
    lengths = [min(n + min(max(n, _MIN_SPARE_POSITIONS), spare), MAX_POSITIONS) for n in lengths]
    hashes = [np.array([CONSTANT_HASH, *(column.hash_of(name, features) for column, name in named)])]
    hashes += [hash_integers(np.arange(n), c.seed(features)) for c, n in zip(vectors, lengths, strict=True)]
    slots = np.concatenate(hashes).astype(np.int64) & features.mask
    starts = np.cumsum([len(part) for part in hashes])
    ranks = np.concatenate([np.full(starts[0], -1), *map(np.arange, lengths)])
    order = np.argsort(ranks, kind="stable")  # Low positions come first, since they are surely in use.
    distinct, firsts = np.unique(slots[order], return_index=True)
    later = np.delete(order, firsts)
    if reserved is not None:
        later = np.union1d(later, 1 + np.flatnonzero(np.isin(slots[1:], reserved)))
        distinct = np.append(distinct, reserved)
    taken = set(distinct.tolist()) if len(later) else set()

    renamed: dict[str, dict[str, str]] = {column.name: {} for column in columns}
    for at in later.tolist():
        vector = int(np.searchsorted(starts, at, side="right")) - 1
        column, name = named[at - 1] if vector < 0 else (vectors[vector], str(ranks[at]))
        for substitute in (f"{name}~{attempt}" for attempt in count(1)):
            if (slot := column.hash_of(substitute, features) & features.mask) not in taken:
                break
        taken.add(slot)
        renamed[column.name][name] = substitute
    return [replace(column, renamed=renamed[column.name]) for column in columns], features
