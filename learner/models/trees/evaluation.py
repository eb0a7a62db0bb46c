"""Evaluating trees on binned rows: round by round while they grow, for the report, and against a constant."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from terafit.learner.metrics.accumulator import PartialSums
from terafit.learner.models.supervised.baseline import warning_on
from terafit.learner.models.supervised.metrics import BINS, LossMetrics, Scored
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.binning.dataset import BinnedDataset
from terafit.learner.models.trees.context import TrainingContext
from terafit.learner.models.trees.ensemble.ensemble import Ensemble
from terafit.learner.models.trees.model import TreesModel
from terafit.learner.models.trees.settings import GrowthSettings
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.task import Json

_SAMPLE_ROWS = 200_000
"""The most of a rank's rows that a diagnostic reads, so that it adds little to a large fit."""


class ScoreUpdater:
    """Keeps the sum of each row's leaves as an ensemble grows, so that each tree is predicted only once."""

    def __init__(self, context: TrainingContext, dataset: BinnedDataset, initial: Floats) -> None:
        self._context, self._dataset = context, dataset
        self.sums = dataset.arrays.empty((len(initial), dataset.n_rows), np.float64)
        self._trees_added = {(page.start, page.stop): 0 for page in dataset.pages}
        for page in dataset.pages:
            self.sums[:, page] = initial[:, None]
            dataset.arrays.release()

    def mark_added(self, trees: int) -> None:
        """Records that the first `trees` trees need no `update`, because the tree learner adds them to `sums`."""
        self._trees_added = dict.fromkeys(self._trees_added, trees)

    def update(self, page: slice, ensemble: Ensemble) -> None:
        """Adds the trees that a page's sums still lack."""
        ensemble.add_to(self.sums, self._dataset.bins, page, self._trees_added[page.start, page.stop])
        self._trees_added[page.start, page.stop] = ensemble.n_trees

    def evaluate(
        self, ensemble: Ensemble, scores_of: Callable[[Floats], Floats], *, final: bool = False
    ) -> LossMetrics:
        """Returns the metrics of all ranks' rows. The `final` ones include the AUC, and leave class weights out."""
        dataset, pool, targets = self._dataset, self._context.pool, self._context.targets
        targets = targets.without_class_weights() if final else targets
        metrics = LossMetrics(targets, BINS if final else 1)

        def measure(page: slice) -> PartialSums:
            self.update(page, ensemble)
            rows, sums = targets.encode(dataset.label_rows(page)), np.ascontiguousarray(self.sums[:, page].T)
            return metrics.measure(rows, scores_of(sums), rows.weights > 0)

        for first in range(0, len(dataset.pages), pool.size):  # This bounds the partial sums in memory.
            for sums in dataset.map_pages(pool, measure, dataset.pages[first : first + pool.size]):
                metrics.add(*sums)
        return metrics.allreduce(self._context.communicator)


def progress_metrics(metrics: LossMetrics, prefix: str) -> Json:
    """Returns the entries that a round's progress gets from `ScoreUpdater.evaluate`."""
    return {prefix + name: value for name, value in metrics.metrics().items() if name not in ("rows", "auc")}


def curves(context: TrainingContext, model: TreesModel) -> Json:
    """Returns the report's curves, from the held-out rows or else a sample of the others. All ranks call it."""
    from terafit.learner.models.supervised.curves import report_curves

    dataset = context.held_out or context.train
    step = 1 if context.held_out else sample_step(dataset)
    pages = [partial(_score_page, model, model.targets, dataset, step, page) for page in dataset.pages]
    rows = allreduce_scalars(context.communicator, dataset.n_rows / step)[0]
    return report_curves(context.communicator, model.targets, context.label_stats, pages, rows)


def held_out_warning(context: TrainingContext, model: TreesModel, dataset: BinnedDataset) -> str | None:
    """Returns a warning if the model is no better than a constant on the held-out rows. All ranks call it."""
    targets, step = context.targets, sample_step(dataset)
    scored = (rows for page in dataset.pages for rows in _score_page(model, targets, dataset, step, page))
    return warning_on(context.communicator, targets, context.label_stats, scored, "on held-out rows")


def sample_step(dataset: BinnedDataset) -> int:
    """Returns the n for which a diagnostic reads every nth row."""
    return dataset.n_rows // _SAMPLE_ROWS + 1


def _score_page(
    model: TreesModel, targets: Targets[GrowthSettings], dataset: BinnedDataset, step: int, page: slice
) -> Iterator[Scored]:
    """Yields every `step`th row of a page with its scores."""
    sample = slice(page.start, page.stop, step)
    scores = model.score_bins(dataset.bins[:, sample].copy())
    yield Scored(targets.encode(dataset.label_rows(sample)), scores, dataset.row_ids[sample].astype(np.int64))
    dataset.arrays.release()
