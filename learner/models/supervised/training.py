"""The base class of supervised trainers, which checks labels as they are read and then infers the classes."""

import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block
from terafit.learner.data.labels import Classes
from terafit.learner.data.schema.names import listed
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.spec import DriverContext, TrainingSpec
from terafit.learner.models.supervised.baseline import MIN_ROWS, NO_BETTER
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.models.supervised.targets import SupervisedT, Targets, check_classes, count_labels
from terafit.learner.models.training import DatasetStats, Trainer
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Json, Round

_HOLDOUT = 0.3
"""The fraction of rows that `warning_from_holdout` holds out. It is large because such inputs are small."""


class SupervisedTrainer(Trainer[SupervisedT]):
    """A trainer whose rows have labels."""

    @classmethod
    def prepare(cls, spec: TrainingSpec[SupervisedT], driver: DriverContext) -> TrainingSpec[SupervisedT]:
        sample, initial = driver.sample, driver.initial_model
        assumed_classes = assume_classes(spec.settings, sample, spec.max_bad_rows) if sample else None
        return replace(spec, assumed_classes=initial.classes if initial else assumed_classes)

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return label_hooks(self.spec.settings)

    def infer_targets(self, stats: DatasetStats, settings: SupervisedT) -> Targets[SupervisedT]:
        initial = self.initial_model.targets if isinstance(self.initial_model, SupervisedModel) else None
        targets = Targets.fit(settings, stats.label_stats, self.spec.name, initial)
        if targets.classes and (alike := targets.classes.differing_in_case()):
            self.context.on_note(f"classes that differ only in letter case stay apart: {listed(alike)}")
        if self.spec.validation:
            targets.check_labels(stats.held_out, "--validation")
        return targets

    def warning_from_holdout(
        self, communicator: Communicator, stats: DatasetStats, settings: SupervisedT
    ) -> Generator[Round, None, str | None]:
        """Fits again with some rows held out, and returns any warning that the model is no better than a constant.

        A flexible model beats a constant on its training rows even if they are noise, so those rows cannot show it.
        """
        if stats.label_stats.labelled * _HOLDOUT < MIN_ROWS:
            return None
        settings = replace(settings, holdout=_HOLDOUT)
        with closing(self.fit(communicator, stats, settings, None)) as rounds:
            try:
                while True:
                    next(rounds)
                    yield Round({"stage": "comparing with a constant"}, {})
            except StopIteration as end:
                warning: str = end.value.model.summary.get("warning", "")
                return warning if warning.startswith(NO_BETTER) else None
            except DataError:  # Too few rows of some class are left.
                return None


def label_hooks(settings: SupervisedSettings) -> IngestHooks:
    return IngestHooks(partial(count_labels, settings), partial(check_classes, settings))


def label_summary(targets: Targets[SupervisedT], dataset: DatasetStats) -> Json:
    """Returns the entries with which every supervised model's summary starts."""
    stats, classes = dataset.label_stats, targets.classes
    return {
        "rows": stats.labelled,
        "unlabelled_rows": stats.rows - stats.labelled,
        "bad_rows": dataset.bad_rows,
        "positive_class": classes.names[1] if classes and targets.settings.binary else None,
        "label_size": None if classes else math.sqrt(stats.mean**2 + stats.scatter / stats.weight),
    }


def assume_classes(settings: SupervisedSettings, sample: Block, max_bad_rows: int) -> Classes | None:
    """Returns the classes that the input's first rows suggest, and raises an error for any fault in those rows."""
    label_stats = count_labels(settings, sample)
    SkippedRows(max_bad_rows).take(sample)
    check_classes(settings, sample, label_stats)
    if settings.binary and not settings.positive and label_stats.classes.keys() in ({0}, {-1}):
        label_stats.classes[1.0] = 0.0  # Positives can be rare, or sorted last.
    if len(label_stats.classes) < 2:
        return None
    try:
        return Classes.fit(label_stats, binary=settings.binary, positive=settings.positive)
    except OptionError:
        if settings.positive is None:
            raise
        return None  # Later rows may have the positive class.
