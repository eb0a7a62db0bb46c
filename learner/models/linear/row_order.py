"""Noticing rows that are sorted by label, which mislead every approximate solver without showing in its figures."""

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.labels import LabelStats
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator

_SORTED = 0.1
"""Neighbours' labels differ by less than this share of what they would if shuffled."""
_FEWEST_CHANGES = 30


class RowOrder:
    def __init__(self, settings: LinearSettings) -> None:
        self._classifies = settings.classifies
        self._pairs = self._difference = 0.0

    def visit(self, rows: Rows) -> None:
        steps = np.diff(rows.labels[rows.weights > 0])
        self._pairs += len(steps)
        self._difference += float(np.count_nonzero(steps) if self._classifies else np.square(steps).sum())

    def warning(
        self, communicator: Communicator, label_stats: LabelStats, settings: LinearSettings
    ) -> str | None:
        """A collective."""
        if not (settings.method.streams or (settings.solver == "average" and communicator.size > 1)):
            return None
        pairs, difference = allreduce_scalars(communicator, self._pairs, self._difference)
        if self._classifies:
            shuffled = (
                1 - sum(weight * weight for weight in label_stats.classes.values()) / label_stats.weight**2
            )
        else:
            shuffled = 2 * label_stats.scatter / label_stats.weight
        changes = pairs * (shuffled if self._classifies else 1)
        if changes < _FEWEST_CHANGES or not difference < _SORTED * pairs * shuffled:
            return None
        return (
            f"the rows are sorted or grouped by label, so --solver {settings.solver} may fit far worse than its "
            "figures say: shuffle them, or use the default solver"
        )
