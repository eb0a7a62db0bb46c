"""What every fit to labels does: checking them as they arrive, and settling the classes."""

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block
from terafit.learner.data.labels import Classes
from terafit.learner.data.tables.columns import listed
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.model import Model
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.baseline import FEWEST_ROWS, NO_BETTER
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.models.supervised.targets import SupervisedT, Targets, check_classes, count_labels
from terafit.learner.models.training import DatasetStats, Trainer
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Json, Round

_CHECKED_SHARE = 0.3


class SupervisedTrainer(Trainer[SupervisedT]):
    @classmethod
    def prepare(
        cls,
        spec: TrainingSpec[SupervisedT],
        sample: Block | None,
        given: Mapping[str, Any],
        initial_model: Model | None,
        note: Callable[[str], None],
    ) -> TrainingSpec[SupervisedT]:
        assumed_classes = assume_classes(spec.settings, sample, spec.max_bad_rows) if sample else None
        return replace(spec, assumed_classes=initial_model.classes if initial_model else assumed_classes)

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return label_hooks(self.spec.settings)

    def infer_targets(self, stats: DatasetStats, settings: SupervisedT) -> Targets[SupervisedT]:
        initial_model = (
            self.initial_model.targets if isinstance(self.initial_model, SupervisedModel) else None
        )
        targets = Targets.settle(settings, stats.label_stats, self.spec.name, initial_model)
        if targets.classes and (alike := targets.classes.differing_in_case()):
            self.context.on_note(f"classes that differ only in letter case stay apart: {listed(alike)}")
        if self.spec.validation:
            targets.require_fit(stats.held_out, "--validation")
        return targets

    def warning_from_holdout(
        self, communicator: Communicator, stats: DatasetStats, settings: SupervisedT
    ) -> Generator[Round, None, str | None]:
        """Fits again with rows held out. A flexible model beats a constant on its own rows, even by their noise."""
        if stats.label_stats.labelled * _CHECKED_SHARE < FEWEST_ROWS:
            return None
        with closing(
            self.fit(communicator, stats, replace(settings, holdout=_CHECKED_SHARE), None)
        ) as rounds:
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


def label_summary(targets: Targets[SupervisedT], stats: DatasetStats) -> Json:
    """How every such model's summary starts."""
    label_stats, classes = stats.label_stats, targets.classes
    return {
        "rows": label_stats.labelled,
        "unlabelled_rows": label_stats.rows - label_stats.labelled,
        "bad_rows": stats.bad_rows,
        "positive_class": classes.names[1] if classes and targets.settings.binary else None,
        "label_size": None
        if classes
        else math.sqrt(label_stats.mean**2 + label_stats.scatter / label_stats.weight),
    }


def assume_classes(settings: SupervisedSettings, sample: Block, max_bad_rows: int) -> Classes | None:
    """The classes that the first rows suggest. What is wrong with those rows is refused here."""
    label_stats = count_labels(settings, sample)
    SkippedRows(max_bad_rows).take(sample)
    check_classes(settings, sample, label_stats)
    if settings.binary and not settings.positive and label_stats.classes.keys() in ({0}, {-1}):
        label_stats.classes[1.0] = 0.0  # Positives can be rare, or sorted last.
    if len(label_stats.classes) < 2:
        return None
    try:
        return Classes.settle(label_stats, binary=settings.binary, positive=settings.positive)
    except OptionError:
        if settings.positive is None:
            raise
        return None  # Later rows may have the positive class.
