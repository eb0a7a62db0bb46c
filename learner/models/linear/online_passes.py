"""When a worker makes its online passes: the first while it loads, if it can, and the rest from its cache."""

import math
from dataclasses import replace

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import columns_of
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online import TABLES, OnlineLearner, OptimiserState
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.states import optimiser_state_of
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered

_PARSERS_A_LEARNER = 4
"""One thread learns about as fast as this many parse. With more, the hybrid's warm start passes over blocks."""


class OnlinePasses:
    def __init__(
        self, spec: TrainingSpec[LinearSettings], shard: Shard, initial_model: LinearModel | None
    ) -> None:
        settings = spec.settings
        self._shard, self._earlier, self._exact = shard, initial_model, settings.solver == "online"
        self._intercept = not spec.source.features.noconstant
        self._imputes = spec.source.features.impute and bool(spec.source.features.columns)
        self._every = 1 if self._exact else math.ceil(shard.threads / _PARSERS_A_LEARNER)
        self._blocks = 0
        self._first: OnlineLearner | None = None
        """Has seen each loaded row once, or else is None."""
        if self._exact:
            wanted = not (
                settings.l1
                or settings.fixed_l2
                or settings.standardises
                or (not initial_model.online_state if initial_model else _awaits_statistics(spec.source))
            )
        else:
            wanted = settings.starts_online and not initial_model
        settled = spec.assumed_classes and not (settings.binary and spec.assumed_classes.labels[2:])
        # Penalties, scaling, class weights and holding out all need what only the whole input can tell.
        if (
            wanted
            and not (settings.class_weight or settings.holdout or settings.bootstrap)
            and (settled or not settings.classifies)
        ):
            self._first = OnlineLearner(
                Targets.trained_by(settings, spec.assumed_classes), intercept=self._intercept
            )
            if initial_model:
                self._first.recall(optimiser_state_of(initial_model, shard.vocabulary.slots))

    @property
    def under_way(self) -> bool:
        """Whether the first pass is being made while loading."""
        return self._first is not None

    def visit(self, rows: Rows) -> None:
        if self._first and self._blocks % self._every == 0:
            rows = self._first.targets.encode(rows)
            if np.isnan(rows.labels[rows.weights > 0]).any():
                self._first = None  # The driver's sample missed a class.
            elif self._imputes and np.isnan(rows.values).any():
                self._first = None  # These values are known only once all rows have been read.
            else:
                self._learn(self._first, rows)
        self._blocks += 1

    def rows_withdrawn(self) -> None:
        if self._exact:  # A warm start is none the worse for a few extra rows.
            self._first = None

    def rows_scaled(self) -> None:
        self._first = None

    def confirm(self, targets: Targets[LinearSettings]) -> None:
        if self._first and self._first.targets != targets:
            self._first = None

    def make(
        self, examples: Examples, memory: OptimiserState | None, feature_weights: Floats | None = None
    ) -> OnlineLearner:
        """This rank's learner after a pass from a shared memory, or after the first pass.

        With each feature's total row weight, the pass applies the penalty.
        """
        first, self._first = self._first, None
        if first and not memory:
            return first
        settings, union = examples.targets.settings, examples.union
        if self._earlier and not memory:
            memory = optimiser_state_of(self._earlier, union.slots)
            if examples.scaling:
                memory = OptimiserState.starting_at(examples.scaled_weights(memory.weights))
            if examples.scaling or not self._earlier.online_state:
                # A batch model has no scales or sums of squares, and first steps without them would wreck it.
                idle = replace(examples.targets, settings=replace(settings, learning_rate=1e-30))
                surveyed = self._pass(OnlineLearner(idle, intercept=self._intercept), examples, memory, None)
                memory = surveyed.average(union, self._shard.vocabulary.size)._replace(weights=memory.weights)
        memory = memory or OptimiserState.starting_at(np.zeros((union.size, examples.targets.outputs)))
        l1, l2 = (0.0, 0.0) if feature_weights is None else (settings.l1, settings.fixed_l2 or 0.0)
        learner = OnlineLearner(examples.targets, intercept=self._intercept, l1=l1, l2=l2)
        return self._pass(learner, examples, memory, feature_weights)

    def _pass(
        self,
        learner: OnlineLearner,
        examples: Examples,
        memory: OptimiserState,
        feature_weights: Floats | None,
    ) -> OnlineLearner:
        union = examples.union
        own = memory._replace(**{name: union.to_local(getattr(memory, name)) for name in TABLES})
        learner.recall(own, None if feature_weights is None else union.to_local(feature_weights))

        def learn(chunk: Chunk, ordered: OrderedSection) -> None:
            for rows, _ in examples.batches(chunk):
                ordered.begin()
                self._learn(learner, rows)

        parallel_ordered(examples.every(self._every).chunks, min(self._shard.threads, 2), learn)
        return learner

    def _learn(self, learner: OnlineLearner, rows: Rows) -> None:
        regression = not learner.targets.classes
        if not (self._exact or learner.weight) and regression and self._intercept and rows.weights.any():
            # Or the weights would take up the labels' mean, an error that only the penalty can see.
            mean = np.average(np.nan_to_num(rows.labels), weights=rows.weights)
            learner.recall(
                OptimiserState.starting_at(learner.targets.constant_model(LabelStats(mean=mean))[None])
            )
        learner.learn(rows, self._shard.vocabulary.size)


def _awaits_statistics(source: Source) -> bool:
    """Whether a table has empty numbers to fill, or dates of which only all rows tell the useful parts."""
    columns = columns_of(source.layout) if "columns" in source.layout else []
    return any(c.parts or (c.is_number and c.gaps and c.fill is None) for c in columns)
