"""Finds the columns that are mostly empty, or whose values a model mostly does not know, unlike in training."""

import base64
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from terafit.learner.data.block import Block, Slots
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.features import MOST_NAMED_GROUPS
from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import Role, Shape, feature_columns
from terafit.learner.metrics.accumulator import Accumulator, PartialSums
from terafit.learner.models.model import Model
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.task import Json

SAMPLES = "value_samples"
"""In a model's origin: the slots of a few of each column's training values. Many models drop rare values, and
the share of these that a model knows is what new rows are compared with."""

_ALL_FEATURES = ""
"""Stands for a column in VW text and LIBSVM, whose features are taken together."""
_VALUED = Role.CATEGORY, Role.BUCKET, Role.TEXT
_TRAINING_VALUES = 48
_VALUES_PER_BLOCK = 2048
_BLOCK_STEP = 8
_KNOWN_WITHOUT_SAMPLE = 0.2
"""The share of values that a model is assumed to have known, if it has no sample."""
_LEAST_KNOWN = 0.15
"""A column of which a model knew less, even in training, plays too small a part to warn of."""
_SURPRISE = 5.0
"""A shortfall is told only if chance would cause it with a probability below exp(-_SURPRISE)."""
_MOST_WARNINGS = 8


class ValueSampler:
    """Draws the values of categories, words and keys from blocks at random, at a cost that is the same for any size."""

    def __init__(self, source: Source) -> None:
        features, self._is_table = source.features, "columns" in source.layout
        columns = feature_columns(source.layout) if self._is_table else []
        self.titles = {column.name: column.title or column.name for column in columns if not column.part}
        """Of a table's own columns of features, by name."""
        valued = [c.name for c in columns if not c.part and (c.role in _VALUED or c.shape == Shape.MAP)]
        self.names = (
            (valued if len(columns) <= MOST_NAMED_GROUPS else []) if self._is_table else [_ALL_FEATURES]
        )
        """The columns whose values are drawn. A table of plain numbers has none."""

        places = {name: place for place, name in enumerate(self.names) if self._is_table}
        dense = [c for c in columns if features.dense and (c.role, c.shape) == (Role.CATEGORY, Shape.SCALAR)]
        self._owner_of_category = np.array([places.pop(column.name, -1) for column in dense], np.int64)
        self._owner_of_group = np.full(max(features.named.values()) + 1 if places else 0, -1)
        self._owner_of_group[[features.group_of(name) for name in places]] = list(places.values())
        self.source = replace(source, features=features.with_groups()) if places else source
        """What blocks must be read with, so that each value's column is known."""

    def training_sample(self, block: Block) -> Json:
        """The entry `SAMPLES` of a model's origin."""
        slots, owners, _ = self.draw(block, 8 * _TRAINING_VALUES)
        order = np.lexsort([np.random.default_rng(0).random(len(slots)), owners])
        parts = np.split(
            slots[order].astype("<u4"), np.searchsorted(owners[order], range(1, len(self.names)))
        )
        return {
            name: base64.b64encode(part[:_TRAINING_VALUES].tobytes()).decode()
            for name, part in zip(self.names, parts, strict=False)
            if len(part)
        }

    def draw(self, block: Block, per_column: int) -> tuple[Slots, Indices, Floats]:
        """Some values' slots, the place of each one's column, and how many values each stands for."""
        most, rows = max(per_column * len(self.names), _VALUES_PER_BLOCK), block.rows
        slots, owners, weights = [rows.slots[:0]], [np.empty(0, np.int64)], [np.empty(0)]

        def some(total: int) -> Indices:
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


class Drift(Accumulator):
    """Sums the rows and each column's empty cells; then estimates each column's values, and the known ones."""

    def __init__(self, model: Model, source: Source) -> None:
        self._model, self._sampler = model, ValueSampler(source)
        self._names, self._titles = self._sampler.names, self._sampler.titles
        self.source = self._sampler.source
        """What blocks must be read with, unless they have groups anyway."""
        self._columns = source.features.columns if "columns" in source.layout else ()
        super().__init__(1 + len(self._columns) + 2 * len(self._names))

    def measure(self, block: Block, number: int = 0) -> PartialSums:
        """`number` is the block's place in its split. Past the first few, one block stands for several."""
        stands_for = 1 if number < _BLOCK_STEP else _BLOCK_STEP * (number % _BLOCK_STEP == 0)
        counts = np.zeros((2, len(self._names)))
        if self._names and stands_for:
            slots, owners, weights = self._sampler.draw(block, 16)
            known = weights * ~self._model.lacks(slots) if len(slots) else weights
            counts[:] = [np.bincount(owners, amounts, len(self._names)) for amounts in (weights, known)]
        empty = block.empty_cells[: len(self._columns)]
        return PartialSums(np.concatenate([[len(block.rows.labels)], empty, stands_for * counts.ravel()]))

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


def _has_fallen(share: float, usual: float, count: float) -> bool:
    """Whether a share of `count` items is under half the usual one, beyond chance by Chernoff's bound."""
    if not 2 * share < usual:
        return False
    usual = min(usual, 0.99)  # So that one odd row is never enough.
    divergence = (1 - share) * math.log((1 - share) / (1 - usual)) + share * math.log(
        max(share, 1e-300) / usual
    )
    return count * divergence > _SURPRISE
