"""Finds the columns that are mostly empty, or whose values a model mostly does not know, unlike in training."""

import base64
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from terafit.learner.data.block import Block, Floats, Positions, Slots
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.features import MOST_NAMED_GROUPS
from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import Column, Role, Shape, columns_of, dense_columns
from terafit.learner.gauges import Addend, Gauge
from terafit.learner.model import Model
from terafit.learner.task import Json

SAMPLES = "value_samples"
"""In a model's origin: the slots of a few of each column's training values. Many models drop rare values, and
the share of these that a model knows is what new rows are compared with."""

_ALL_FEATURES = ""
"""Stands for a column in VW text and LIBSVM, whose features are taken together."""
_VALUED = Role.CATEGORY, Role.BUCKET, Role.TEXT
_TRAINING_VALUES = 48
_VALUES_PER_BLOCK = 2048
_KNOWN_WITHOUT_SAMPLE = 0.2
"""The share of values that a model is assumed to have known, if it has no sample."""
_LEAST_KNOWN = 0.15
"""A column of which a model knew less, even in training, plays too small a part to warn of."""
_SURPRISE = 5.0
"""A shortfall is told only if chance would cause it with a probability below exp(-_SURPRISE)."""
_MOST_WARNINGS = 8


def grouped(source: Source) -> Source:
    """The source whose blocks tell the column of each value that `Drift` counts."""
    columns = [column for column in _valued_columns(source) if not _is_dense(column, source)]
    return replace(source, features=source.features.with_groups()) if columns else source


def sample_values(block: Block, source: Source) -> Json:
    """The entry `SAMPLES` of a model's origin, from training rows that were read with `grouped(source)`."""
    slots, owners, _ = _Sampler(source).draw(block, 8 * _TRAINING_VALUES)
    order = np.argsort(owners, kind="stable")
    names = _names(source)
    parts = np.split(slots[order].astype("<u4"), np.searchsorted(owners[order], np.arange(1, len(names))))
    random = np.random.default_rng(0)
    return {
        name: base64.b64encode(random.permutation(part)[:_TRAINING_VALUES].tobytes()).decode()
        for name, part in zip(names, parts, strict=False)
        if len(part)
    }


def has_values(source: Source) -> bool:
    """Whether new rows can hold values that training did not, which a table of plain numbers cannot."""
    return bool(_names(source))


def _valued_columns(source: Source) -> list[Column]:
    if "columns" not in source.layout or len(source.features.columns) > MOST_NAMED_GROUPS:
        return []
    return [
        column
        for column in columns_of(source.layout)
        if column.name in source.features.named and (column.role in _VALUED or column.shape == Shape.MAP)
    ]


def _is_dense(column: Column, source: Source) -> bool:
    return source.features.dense and (column.role, column.shape) == (Role.CATEGORY, Shape.SCALAR)


def _names(source: Source) -> list[str]:
    is_table = "columns" in source.layout
    return [column.name for column in _valued_columns(source)] if is_table else [_ALL_FEATURES]


class _Sampler:
    """Draws values from blocks at random, so that the cost does not grow with their size."""

    def __init__(self, source: Source) -> None:
        columns, features = _valued_columns(source), source.features
        self._is_table, self._count = "columns" in source.layout, len(_names(source))
        sparse = {features.group_of(c.name): i for i, c in enumerate(columns) if not _is_dense(c, source)}
        self._owner_of_group = np.full(max(features.named.values(), default=0) + 1 if sparse else 0, -1)
        self._owner_of_group[list(sparse)] = list(sparse.values())
        places = {column.name: place for place, column in enumerate(columns)}
        categories = dense_columns(source.layout)[1] if columns and features.dense else []
        self._owner_of_category = np.array([places.get(column.name, -1) for column in categories], np.int64)

    def draw(self, block: Block, per_column: int) -> tuple[Slots, Positions, Floats]:
        """Some values' slots, the place of each one's column, and how many values each stands for."""
        most, rows = max(per_column * self._count, _VALUES_PER_BLOCK), block.rows
        slots, owners, weights = [rows.slots[:0]], [np.empty(0, np.int64)], [np.empty(0)]

        def some(total: int) -> Positions:
            found = (
                np.arange(total) if total <= most else np.random.default_rng(total).integers(total, size=most)
            )
            weights.append(np.full(len(found), total / max(len(found), 1)))
            return found

        if not self._is_table or len(self._owner_of_group):
            slots.append(rows.slots[at := some(len(rows.slots))])
            owners.append(self._owner_of_group[rows.groups[at]] if self._is_table else np.zeros_like(at))
        if isinstance(block, DenseBlock) and len(self._owner_of_category) and len(rows.labels):
            columns, at = np.divmod(some(block.categories.size), len(rows.labels))
            slots.append(hashes := block.categories[columns, at])
            owners.append(np.where(hashes > 0, self._owner_of_category[columns], -1))
        counted = np.concatenate(owners) >= 0
        return (
            np.concatenate(slots)[counted],
            np.concatenate(owners)[counted],
            np.concatenate(weights)[counted],
        )


class Drift(Gauge):
    """Sums the rows and each column's empty cells; then estimates each column's values, and the known ones."""

    def __init__(self, model: Model, source: Source) -> None:
        """Blocks must be read with `grouped(source)`, or with any source that gives groups."""
        self._model, self._source = model, source
        self._sampler, self._names = _Sampler(source), _names(source)
        self._columns = source.features.columns if "columns" in source.layout else ()
        super().__init__(1 + len(self._columns) + 2 * len(self._names))

    def measure(self, block: Block) -> Addend:
        sums = [[len(block.rows.labels)], block.empty_cells[: len(self._columns)]]
        if self._names:
            slots, owners, weights = self._sampler.draw(block, 16)
            known = weights * ~self._model.lacks(slots) if len(slots) else weights
            sums += [np.bincount(owners, amounts, len(self._names)) for amounts in (weights, known)]
        return Addend(np.concatenate(sums))  # type: ignore[arg-type]

    def metrics(self) -> Json:
        found = [*self._empty_columns(), *self._unseen_columns()]
        if len(found) > _MOST_WARNINGS + 1:
            found[_MOST_WARNINGS:] = [
                f"{len(found) - _MOST_WARNINGS:,} more columns are mostly empty or unseen"
            ]
        return {"warnings": found} if found else {}

    def _empty_columns(self) -> Iterator[str]:
        rows, trained = self.sums[0], self._model.origin.get("empty_shares", {})
        empty = self.sums[1 : 1 + len(self._columns)]
        for place in np.flatnonzero(2 * empty > rows):
            name, share = self._columns[place], empty[place] / rows
            if _has_fallen(1 - share, 1 - trained.get(name, 1), rows) and name in self._titles:
                yield (
                    f"the column {self._titles[name]} is empty in {share:.0%} of the rows, "
                    f"against {trained[name]:.0%} in training"
                )

    def _unseen_columns(self) -> Iterator[str]:
        values, known = self.sums[1 + len(self._columns) :].reshape(2, -1)
        for place in np.flatnonzero(2 * known < values):
            name, share = self._names[place], known[place] / values[place]
            usual = self._known_in_training(name)
            if usual >= _LEAST_KNOWN and _has_fallen(share, usual, values[place]):
                subject = f"the values in the column {self._titles[name]}" if name else "the rows' features"
                yield f"about {1 - share:.0%} of {subject} are unseen: the model did not learn them in training"

    def _known_in_training(self, name: str) -> float:
        model = self._model
        if SAMPLES not in model.origin:
            cannot_tell = model.has_zeroed_features or model.source.features.needs_groups
            return 0.0 if cannot_tell else _KNOWN_WITHOUT_SAMPLE
        slots = np.frombuffer(base64.b64decode(model.origin[SAMPLES].get(name, "")), "<u4").astype(np.uint32)
        return 1 - float(model.lacks(slots).mean()) if len(slots) else 0.0

    @cached_property
    def _titles(self) -> dict[str, str]:
        """The parts of a date are left out, since they are empty just where the date is."""
        return {column.name: column.title or column.name for column in columns_of(self._source.layout)}


def _has_fallen(share: float, usual: float, count: float) -> bool:
    """Whether a share of `count` items is under half the usual one, beyond chance by Chernoff's bound."""
    if not 2 * share < usual:
        return False
    usual = min(usual, 0.99)  # So that one odd row is never enough.
    divergence = (1 - share) * math.log((1 - share) / (1 - usual)) + share * math.log(
        max(share, 1e-300) / usual
    )
    return count * divergence > _SURPRISE
