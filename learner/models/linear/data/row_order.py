"""Detects rows that are sorted by label, which mislead the approximate solvers without showing in their metrics."""

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.labels import LabelStats
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars

_SORTED_RATIO = 0.1
"""Rows count as sorted if neighbours' labels differ by less than this share of what they would if shuffled."""
_MIN_CHANGES = 30
"""Where shuffled rows would have fewer changes of label, long runs of one label may be chance."""


class RowOrder:
    """Accumulates the differences between the labels of neighbouring rows, as they are read."""

    def __init__(self, settings: LinearSettings) -> None:
        self._classifies = settings.classifies
        self._pairs = self._difference = 0.0

    def add(self, rows: Rows) -> None:
        steps = np.diff(rows.labels[rows.weights > 0])
        self._pairs += len(steps)
        self._difference += float(np.count_nonzero(steps) if self._classifies else np.square(steps).sum())

    def warning(self, communicator: Communicator, labels: LabelStats, settings: LinearSettings) -> str | None:
        """Returns a warning if the rows of all ranks are sorted, and the solver depends on their order."""
        if not (settings.traits.streams or (settings.solver == "average" and communicator.size > 1)):
            return None
        pairs, difference = allreduce_scalars(communicator, self._pairs, self._difference)
        if self._classifies:
            shuffled = 1 - sum(weight * weight for weight in labels.classes.values()) / labels.weight**2
        else:
            shuffled = 2 * labels.scatter / labels.weight
        changes = pairs * (shuffled if self._classifies else 1)
        if changes < _MIN_CHANGES or not difference < _SORTED_RATIO * pairs * shuffled:
            return None
        return (
            f"the rows are sorted or grouped by label, so --solver {settings.solver} may fit far worse than its "
            "metrics say: shuffle them, or use the default solver"
        )
