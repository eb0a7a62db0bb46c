"""Drift warnings: columns that are mostly empty, or mostly unknown to the model, when in training they were not."""

import base64
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.features.options import MAX_NAMED_GROUPS
from terafit.learner.data.schema.columns import Role, Shape
from terafit.learner.data.source import Source
from terafit.learner.metrics.accumulator import Accumulator, PartialSums
from terafit.learner.models.model import Model
from terafit.learner.runtime.arrays import Floats, Indices, Slots
from terafit.learner.task import Json

SAMPLES = "value_samples"
"""The key, in a model's origin, of the slots of a few of each column's training values. Many models drop rare
values, so new rows are compared with the fraction of this sample that the model knows.
"""

_ALL_FEATURES = ""
"""The name of the one column that VW text and LIBSVM are taken to have."""
_VALUED = Role.CATEGORY, Role.BUCKET, Role.TEXT
_TRAINING_VALUES = 48
_VALUES_PER_BLOCK = 2048
_BLOCK_STEP = 8
"""After this many blocks of a split, only one in this many is sampled. These three bound the cost of the check."""
_KNOWN_WITHOUT_SAMPLE = 0.2
"""The fraction of its training values that a model without a sample is assumed to know."""
_MIN_KNOWN = 0.15
"""If a model knows less than this of a column's training values, the column matters too little to warn of."""
_MIN_SURPRISAL = 5.0
"""A shortfall is reported only if chance would cause it with a probability below exp(-this)."""
_MAX_WARNINGS = 8


class ValueSampler:
    """Samples the slots of categories, words and map keys from a block, at a cost that does not grow with its size."""

    def __init__(self, source: Source) -> None:
        features, self._is_table = source.features, source.is_table
        columns = source.schema.feature_columns
        self.titles = {column.name: column.title or column.name for column in columns if not column.part}
        """The titles of a table's feature columns by name, without the columns that are derived from others."""
        valued = [c.name for c in columns if not c.part and (c.role in _VALUED or c.shape == Shape.MAP)]
        valued = valued if len(columns) <= MAX_NAMED_GROUPS else []
        self.names = valued if self._is_table else [_ALL_FEATURES]
        """The columns whose values are sampled. A table of plain numbers has none."""

        indices = {name: index for index, name in enumerate(self.names) if self._is_table}
        dense = [c for c in columns if features.dense and (c.role, c.shape) == (Role.CATEGORY, Shape.SCALAR)]
        self._column_of_category = np.array([indices.pop(column.name, -1) for column in dense], np.int64)
        self._column_of_group = np.full(max(features.named.values()) + 1 if indices else 0, -1)
        self._column_of_group[[features.group_of(name) for name in indices]] = list(indices.values())
        self.source = replace(source, features=features.with_groups()) if indices else source
        """The source to read blocks with, so that each value's column is known."""

    def training_sample(self, block: Block) -> Json:
        """Returns a few of each column's slots in base64, which a model stores in its `origin` under `SAMPLES`."""
        slots, columns, _ = self.draw(block, 8 * _TRAINING_VALUES)
        order = np.lexsort([np.random.default_rng(0).random(len(slots)), columns])
        edges = np.searchsorted(columns[order], range(1, len(self.names)))
        parts = np.split(slots[order].astype("<u4"), edges)
        return {
            name: base64.b64encode(part[:_TRAINING_VALUES].tobytes()).decode()
            for name, part in zip(self.names, parts, strict=False)
            if len(part)
        }

    def draw(self, block: Block, per_column: int) -> tuple[Slots, Indices, Floats]:
        """Returns the sampled slots, the index of each one's column, and how many values each stands for."""
        limit, rows = max(per_column * len(self.names), _VALUES_PER_BLOCK), block.rows
        slots, columns, weights = [rows.slots[:0]], [np.empty(0, np.int64)], [np.empty(0)]

        def some(total: int) -> Indices:
            random = np.random.default_rng
            found = np.arange(total) if total <= limit else random(total).integers(total, size=limit)
            weights.append(np.full(len(found), total / max(len(found), 1)))
            return found

        if not self._is_table or len(self._column_of_group):
            slots.append(rows.slots[at := some(len(rows.slots))])
            columns.append(self._column_of_group[rows.groups[at]] if self._is_table else np.zeros_like(at))
        if isinstance(block, DenseBlock) and len(self._column_of_category) and len(rows.labels):
            dense, at = np.divmod(some(block.categories.size), len(rows.labels))
            slots.append(hashes := block.categories[dense, at])
            columns.append(np.where(hashes > 0, self._column_of_category[dense], -1))
        kept = np.concatenate(columns) >= 0
        return np.concatenate(slots)[kept], np.concatenate(columns)[kept], np.concatenate(weights)[kept]


class Drift(Accumulator):
    """Warns of drift, from counts of each column's empty cells and of its sampled values that the model knows."""

    def __init__(self, model: Model, source: Source) -> None:
        self._model, self._sampler = model, ValueSampler(source)
        self._names, self._titles = self._sampler.names, self._sampler.titles
        self.source = self._sampler.source
        """The source to read blocks with, unless they have feature groups anyway."""
        self._columns = source.features.columns if source.is_table else ()
        super().__init__(1 + len(self._columns) + 2 * len(self._names))

    @property
    def rows(self) -> int:
        return int(self.sums[0])

    def measure(self, block: Block, index: int = 0) -> PartialSums:
        """Returns the block's partial sums. `index` is its position in its split."""
        multiplier = 1 if index < _BLOCK_STEP else _BLOCK_STEP * (index % _BLOCK_STEP == 0)
        counts = np.zeros((2, len(self._names)))
        if self._names and multiplier:
            slots, columns, weights = self._sampler.draw(block, 16)
            known = weights * ~self._model.is_unknown(slots) if len(slots) else weights
            counts[:] = [np.bincount(columns, amounts, len(self._names)) for amounts in (weights, known)]
        empty = block.empty_cells[: len(self._columns)]
        return PartialSums(np.concatenate([[len(block.rows.labels)], empty, multiplier * counts.ravel()]))

    def metrics(self) -> Json:
        found = [*self._empty_columns(), *self._unseen_columns()]
        if (more := len(found) - _MAX_WARNINGS) > 1:
            found[_MAX_WARNINGS:] = [f"{more:,} more columns are mostly empty or unseen"]
        return {"warnings": found} if found else {}

    def _empty_columns(self) -> Iterator[str]:
        rows, trained = self.rows, self._model.origin.get("empty_shares", {})
        empty = self.sums[1 : 1 + len(self._columns)]
        for index in np.flatnonzero(2 * empty > rows):
            name, share = self._columns[index], empty[index] / rows
            if _has_fallen(1 - share, 1 - trained.get(name, 1), rows) and name in self._titles:
                shares = f"{share:.0%} of the rows, against {trained[name]:.0%} in training"
                yield f"the column {self._titles[name]} is empty in {shares}"

    def _unseen_columns(self) -> Iterator[str]:
        values, known = self.sums[1 + len(self._columns) :].reshape(2, -1)
        for index in np.flatnonzero(2 * known < values):
            name, share = self._names[index], known[index] / values[index]
            usual = self._known_in_training(name)
            if usual >= _MIN_KNOWN and _has_fallen(share, usual, values[index]):
                subject = f"the values in the column {self._titles[name]}" if name else "the rows' features"
                yield f"about {1 - share:.0%} of {subject} are unseen: the model did not learn them in training"

    def _known_in_training(self, name: str) -> float:
        model = self._model
        if SAMPLES not in model.origin:
            is_unclear = model.has_zeroed_features or model.source.features.needs_groups
            return 0.0 if is_unclear else _KNOWN_WITHOUT_SAMPLE
        slots = np.frombuffer(base64.b64decode(model.origin[SAMPLES].get(name, "")), "<u4").astype(np.uint32)
        return 1 - float(model.is_unknown(slots).mean()) if len(slots) else 0.0


def _has_fallen(share: float, usual: float, count: float) -> bool:
    """Returns whether `share` of `count` items is below half of `usual`, and significantly so by Chernoff's bound."""
    if not 2 * share < usual:
        return False
    usual = min(usual, 0.99)  # So that one odd row is never enough.
    divergence = (1 - share) * math.log((1 - share) / (1 - usual))
    divergence += share * math.log(max(share, 1e-300) / usual)
    return count * divergence > _MIN_SURPRISAL
