"""What every fit to labels does: checking them as they arrive, and settling the classes."""

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from terafit.learner.communicator import Communicator
from terafit.learner.data.bad_rows import Skipped
from terafit.learner.data.block import Block
from terafit.learner.data.labels import Classes
from terafit.learner.data.shard import Intake
from terafit.learner.data.tables.columns import listed
from terafit.learner.errors import DataError, OptionError
from terafit.learner.model import Model
from terafit.learner.order import Order
from terafit.learner.supervised.aim import Aim
from terafit.learner.supervised.baseline import FEWEST_ROWS, NO_BETTER
from terafit.learner.supervised.model import SupervisedModel
from terafit.learner.supervised.targets import SomeAim, Targets, check_classes, tally_labels
from terafit.learner.task import Json, Round
from terafit.learner.training import Stock, Training

_CHECKED_SHARE = 0.3


class SupervisedTraining(Training[SomeAim]):
    @classmethod
    def prepare(
        cls,
        order: Order[SomeAim],
        sample: Block | None,
        given: Mapping[str, Any],
        earlier: Model | None,
        note: Callable[[str], None],
    ) -> Order[SomeAim]:
        assumed = assume_classes(order.settings, sample, order.max_bad_rows) if sample else None
        return replace(order, assumed=earlier.classes if earlier else assumed)

    def intake(self, held_out: bool) -> Intake:
        return label_intake(self.order.settings)

    def settle_targets(self, stock: Stock, settings: SomeAim) -> Targets[SomeAim]:
        earlier = self.earlier.targets if isinstance(self.earlier, SupervisedModel) else None
        targets = Targets.settle(settings, stock.tally, self.order.name, earlier)
        if targets.classes and (alike := targets.classes.differing_in_case()):
            self.context.on_note(f"classes that differ only in letter case stay apart: {listed(alike)}")
        if self.order.validation:
            targets.require_fit(stock.held_out, "--validation")
        return targets

    def warning_from_holdout(
        self, communicator: Communicator, stock: Stock, settings: SomeAim
    ) -> Generator[Round, None, str | None]:
        """Fits again with rows held out. A flexible model beats a constant on its own rows, even by their noise."""
        if stock.tally.labelled * _CHECKED_SHARE < FEWEST_ROWS:
            return None
        with closing(
            self.fit(communicator, stock, replace(settings, holdout=_CHECKED_SHARE), None)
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


def label_intake(settings: Aim) -> Intake:
    return Intake(partial(tally_labels, settings), partial(check_classes, settings))


def label_summary(targets: Targets[SomeAim], stock: Stock) -> Json:
    """How every such model's summary starts."""
    tally, classes = stock.tally, targets.classes
    return {
        "rows": tally.labelled,
        "unlabelled_rows": tally.rows - tally.labelled,
        "bad_rows": stock.bad_rows,
        "positive_class": classes.names[1] if classes and targets.settings.binary else None,
        "label_size": None if classes else math.sqrt(tally.mean**2 + tally.scatter / tally.weight),
    }


def assume_classes(settings: Aim, sample: Block, max_bad_rows: int) -> Classes | None:
    """The classes that the first rows suggest. What is wrong with those rows is refused here."""
    tally = tally_labels(settings, sample)
    Skipped(max_bad_rows).take(sample)
    check_classes(settings, sample, tally)
    if settings.binary and not settings.positive and tally.classes.keys() in ({0}, {-1}):
        tally.classes[1.0] = 0.0  # Positives can be rare, or sorted last.
    if len(tally.classes) < 2:
        return None
    try:
        return Classes.settle(tally, binary=settings.binary, positive=settings.positive)
    except OptionError:
        if settings.positive is None:
            raise
        return None  # Later rows may have the positive class.
