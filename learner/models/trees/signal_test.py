"""A quick test of whether trees found more than noise. Only if it fails is a second fit checked on held-out rows."""

import math

import numpy as np

from terafit.learner.models.trees.context import TrainingContext
from terafit.learner.models.trees.evaluation import sample_step
from terafit.learner.runtime.arrays import Floats

_TESTED_COLUMNS = 8
"""More columns would find more signals, but each costs a pass over the sample."""
_GROUPS = 16
"""A column's bins, and the classes, are merged into this many groups, so that contingency tables are well filled."""


def shows_signal(context: TrainingContext, importances: Floats) -> bool:
    """Returns whether a G-test finds that the label depends on one of the top columns. All ranks call it."""
    train, targets, widths = context.train, context.targets, np.diff(context.mapper.starts).tolist()
    columns = context.communicator.broadcast(np.argsort(-importances, kind="stable")[:_TESTED_COLUMNS])
    tables, mean = np.zeros((len(columns), _GROUPS * _GROUPS)), context.scales.label_stats.mean
    classes = len(targets.classes.names) if targets.classes else 0
    group_of_class = np.random.default_rng(0).permutation(classes) % _GROUPS
    for page in train.pages:
        sample = slice(page.start, page.stop, sample_step(train))
        labels, weights, *_ = targets.encode(train.label_rows(sample))
        labels = labels[used := weights > 0]
        label_groups = group_of_class[labels.clip(0).astype(int)] if classes else labels > mean
        for table, column in zip(tables, columns, strict=True):
            bins = train.bins[column, sample][used].astype(np.int64)
            bin_groups = bins % _GROUPS if context.categorical[column] else bins * _GROUPS // widths[column]
            table += np.bincount(bin_groups * _GROUPS + label_groups, minlength=len(table))
        train.arrays.release()
    for table in context.communicator.allreduce(tables.ravel()).reshape(-1, _GROUPS, _GROUPS):
        by_bin, by_label, filled = table.sum(1), table.sum(0), table > 0
        g = 2 * table[filled] @ np.log(table[filled] * table.sum() / np.outer(by_bin, by_label)[filled])
        freedom = (np.count_nonzero(by_bin) - 1) * (np.count_nonzero(by_label) - 1)
        # The bar is five standard deviations, and a margin for having chosen the columns on these same rows.
        if g > freedom + 5 * math.sqrt(2 * freedom) + 2 * math.log(len(widths)) + 10:
            return True
    return False
