"""The coverage of some rows by a model: the fraction of features that it has not seen, and of cells that are empty."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.features.expansion_plan import plan_expansion
from terafit.learner.data.features.options import MAX_NAMED_GROUPS
from terafit.learner.data.source import Source
from terafit.learner.metrics.accumulator import Accumulator, PartialSums, ratio
from terafit.learner.models.model import Model
from terafit.learner.task import Json


class Coverage(Accumulator):
    """Accumulates the share of features that the model has not seen, and each column's unseen and empty shares."""

    def __init__(self, model: Model, source: Source) -> None:
        self._model, self._features = model, source.features
        self._columns = source.features.columns if len(source.features.columns) <= MAX_NAMED_GROUPS else ()
        self._groups = np.array([source.features.group_of(name) for name in self._columns], np.int64)
        self.features = source.features.with_groups() if self._columns else source.features
        """The feature options to read blocks with, so that each feature's column is known."""
        super().__init__(3 + 3 * len(self._columns))

    def measure(self, block: Block) -> PartialSums:
        features = unseen = 0
        for batch in expand_block(block, self._model.source.features):
            features += len(batch.slots)
            unseen += int(np.count_nonzero(self._model.is_unknown(batch.slots)))
        sums: list[NDArray[Any]] = [np.array([len(block.rows.labels), features, unseen], np.float64)]
        if self._columns:
            groups, size = block.rows.groups, self._groups.max() + 1
            unknown = groups[self._model.is_unknown(block.rows.slots)] if unseen else groups[:0]
            counts = (np.bincount(each, minlength=size)[self._groups] for each in (groups, unknown))
            sums += [block.empty_cells, *counts]
        return PartialSums(np.concatenate(sums))

    def metrics(self) -> Json:
        rows, features, unseen = self.sums[:3]
        metrics: Json = {"unseen": ratio(unseen, features)}
        if self._model.has_zeroed_features:
            metrics["unseen_includes_zeros"] = True
        if not self._columns:
            return metrics
        trained = self._model.origin.get("empty_shares", {})
        columns = zip(self._columns, self._have_own_weights(), *self.sums[3:].reshape(3, -1), strict=True)
        metrics["columns"] = {
            name: {
                "empty": ratio(empty, rows),
                "training_empty": trained.get(name),
                "unseen": ratio(unknown, count or 1) if alone else None,
            }
            for name, alone, empty, count, unknown in columns
        }
        return metrics

    def _have_own_weights(self) -> list[bool]:
        """Returns whether each column has weights of its own, as opposed to being ignored or only in interactions."""
        plan = plan_expansion(self._features, tuple(sorted(self._groups.tolist())))
        return [number >= 0 and bool(plan.linear[number]) for number in plan.number_of[self._groups].tolist()]
