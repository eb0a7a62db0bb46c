"""Schedules a worker's online passes: the first while it parses its rows, if it can, and the rest from its store."""

import math
from dataclasses import replace

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online.learner import TABLES, OnlineLearner, OptimiserState
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.states import optimiser_state_of
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered

_PARSERS_PER_LEARNER = 4
"""One thread learns about as fast as this many parse. With more, the hybrid's warm start skips some blocks."""


class OnlinePasses:
    """One worker's online passes, for `--solver online` or to warm-start L-BFGS.

    With `warm_start`, the pass for L-BFGS is made while the rows are parsed, if that is possible.
    """

    def __init__(
        self, spec: TrainingSpec[LinearSettings], shard: Shard, initial: LinearModel | None, warm_start: bool
    ) -> None:
        settings, features, classes = spec.settings, spec.source.features, spec.assumed_classes
        self._shard, self._initial, self._is_solver = shard, initial, settings.solver == "online"
        self._intercept, self._imputes = not features.noconstant, features.impute and bool(features.columns)
        self._block_step = 1 if self._is_solver else math.ceil(shard.threads / _PARSERS_PER_LEARNER)
        self._blocks = 0
        self.first: OnlineLearner | None = None
        """The learner of the pass that is made while parsing. It is None if there is no such pass, or it was spoilt."""
        # Penalties, scaling, class weights and holding out all need statistics of the whole input.
        if self._is_solver:
            ready = not _awaits_statistics(spec.source) and bool(not initial or initial.online_state)
            wanted = ready and not (settings.l1 or settings.fixed_l2 or settings.standardises)
        else:
            wanted = warm_start and not initial
        labels_known = not settings.classifies or (classes and not (settings.binary and classes.labels[2:]))
        if wanted and labels_known and not (settings.class_weight or settings.holdout or settings.bootstrap):
            self.first = OnlineLearner(Targets.trained_by(settings, classes), intercept=self._intercept)
            if initial:
                self.first.load_state(optimiser_state_of(initial, shard.vocabulary.slots))

    def add(self, rows: Rows) -> None:
        """Learns from rows that have just been parsed."""
        if self.first and self._blocks % self._block_step == 0:
            rows = self.first.targets.encode(rows)
            if np.isnan(rows.labels[rows.weights > 0]).any():
                self.first = None  # The driver's sample missed a class.
            elif self._imputes and np.isnan(rows.values).any():
                self.first = None  # These values are known only once all rows have been read.
            else:
                self._learn(self.first, rows)
        self._blocks += 1

    def on_rows_dropped(self) -> None:
        """Discards a first pass that has seen rows which another worker now owns, unless it is only a warm start."""
        if self._is_solver:
            self.first = None

    def make_pass(
        self, dataset: Dataset, start: OptimiserState | None, feature_weights: Floats | None
    ) -> OnlineLearner:
        """Makes a pass from the shared state `start`, and returns this rank's learner.

        Without `start`, it returns the learner of the pass made while parsing, if there is one. A new pass applies the
        penalties only if it is given `feature_weights`, the total weight of each feature's rows.
        """
        first, self.first = self.first, None
        if first and not start:
            return first
        settings, start = dataset.targets.settings, start or self._starting_state(dataset)
        l1, l2 = (0.0, 0.0) if feature_weights is None else (settings.l1, settings.fixed_l2 or 0.0)
        learner = OnlineLearner(dataset.targets, intercept=self._intercept, l1=l1, l2=l2)
        return self._run(learner, dataset, start, feature_weights)

    def _starting_state(self, dataset: Dataset) -> OptimiserState:
        if not self._initial:
            return OptimiserState.starting_at(np.zeros((dataset.union.size, dataset.targets.outputs)))
        state = optimiser_state_of(self._initial, dataset.union.slots)
        if dataset.scaling:
            state = OptimiserState.starting_at(dataset.scaled_weights(state.weights))
        elif self._initial.online_state:
            return state
        # A batch model has no scales or sums of squares, and first steps without them would wreck it.
        idle = dataset.with_settings(replace(dataset.targets.settings, learning_rate=1e-30)).targets
        measured = self._run(OnlineLearner(idle, intercept=self._intercept), dataset, state, None)
        return measured.average(dataset.union, dataset.local_size)._replace(weights=state.weights)

    def _run(
        self, learner: OnlineLearner, dataset: Dataset, start: OptimiserState, feature_weights: Floats | None
    ) -> OnlineLearner:
        to_local = dataset.union.to_local
        local = start._replace(**{name: to_local(getattr(start, name)) for name in TABLES})
        learner.load_state(local, None if feature_weights is None else to_local(feature_weights))

        def learn(chunk: Chunk, ordered: OrderedSection) -> None:
            for rows, _ in dataset.batches(chunk):
                ordered.begin()
                self._learn(learner, rows)

        parallel_ordered(dataset.chunks[:: self._block_step], min(self._shard.threads, 2), learn)
        return learner

    def _learn(self, learner: OnlineLearner, rows: Rows) -> None:
        regression = not learner.targets.classes
        if not (self._is_solver or learner.weight) and regression and self._intercept and rows.weights.any():
            # A warm start begins at the labels' mean, or the weights would absorb it and only the penalty undo that.
            labels = LabelStats(mean=np.average(np.nan_to_num(rows.labels), weights=rows.weights))
            learner.load_state(OptimiserState.starting_at(learner.targets.constant_model(labels)[None]))
        learner.learn(rows, self._shard.vocabulary.size)


def _awaits_statistics(source: Source) -> bool:
    """Returns whether a table has empty numbers to impute, or dates whose useful parts depend on all the rows."""
    return source.features.impute and any(
        c.fill is None and (c.parts or c.gaps) for c in source.schema.numbers
    )
