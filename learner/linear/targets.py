"""From labels to what a loss is computed on."""

import math
from dataclasses import dataclass

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, Floats, Rows
from terafit.learner.data.labels import MOST_CLASSES, Classes, Tally, number_text
from terafit.learner.errors import DataError
from terafit.learner.linear.losses import Loss
from terafit.learner.linear.settings import Settings


@dataclass(frozen=True)
class Targets:
    settings: Settings
    classes: Classes | None

    @classmethod
    def settle(cls, settings: Settings, tally: Tally, where: str) -> "Targets":
        """From the tally of all rows, which `where` names."""
        try:
            if not tally.weight:
                raise DataError(
                    "every row has weight 0"
                    if tally.labelled
                    else "no row has a label"
                    if tally.rows
                    else "no rows"
                )
            if not settings.classifies:
                return cls(settings, None)
            _require_few_classes(settings, tally, list(tally.classes))
            return cls(settings, Classes.settle(tally, binary=settings.binary, positive=settings.positive))
        except DataError as error:
            raise DataError(f"{where}: {error}") from None

    @property
    def loss(self) -> Loss:
        return Loss.named(self.settings.loss, self.settings.tau)

    @property
    def outputs(self) -> int:
        return len(self.classes.labels) if self.classes and not self.settings.binary else 1

    def encode(self, rows: Rows) -> Rows:
        """Labels become ±1, or a class's index. One that is no class becomes NaN."""
        if not self.classes:
            return rows
        indices = self.classes.indices(rows.labels)
        return rows._replace(labels=2 * indices - 1 if self.settings.binary else indices)

    def constant_model(self, tally: Tally) -> Floats:
        """Intercepts at or near the best for a model without features."""
        if not self.classes:
            return np.array(
                [math.log(max(tally.mean, 1e-9)) if self.settings.loss == "poisson" else tally.mean]
            )
        shares = np.array([tally.classes[label] for label in self.classes.labels]) / tally.weight
        logarithms = np.log(shares.clip(1e-9))
        if self.settings.loss == "multinomial":
            return np.array(logarithms - logarithms.mean())
        return np.diff(logarithms if self.settings.loss == "logistic" else shares)

    def unit(self, tally: Tally) -> float:
        """The size of a typical error in a score."""
        if self.settings.loss not in ("squared", "quantile"):
            return 1.0
        return math.sqrt(tally.scatter / tally.weight) or abs(tally.mean) or 1.0


def tally_labels(settings: Settings, block: Block) -> Tally:
    """Tallies a block for training, after rejecting the labels that the loss cannot take."""
    labels = block.rows.labels
    if block.label_names and not settings.classifies:
        names = block.label_names
        reject(
            block, np.isin(labels, list(names)), lambda label: f"the label {names[label]!r} is not a number"
        )
    if settings.loss == "poisson":
        reject(
            block,
            labels < 0,
            lambda label: f"Poisson loss needs counts, and the label is {number_text(label)}",
        )
    return Tally.of(block, classes=settings.classifies)


def check_classes(settings: Settings, block: Block, tally: Tally) -> None:
    """Stops at the row that brings one class too many, given the tally up to and including this block."""
    most = 2 if settings.binary else MOST_CLASSES
    if len(tally.classes) <= most:
        return
    labels, first_rows = np.unique(block.rows.labels, return_index=True)
    first_row = dict(zip(labels.tolist(), first_rows.tolist(), strict=True))
    seen = sorted(tally.classes, key=lambda label: (label in first_row, first_row.get(label, 0)))
    rarest = min(seen[most - 1 :], key=lambda label: (label not in first_row, tally.classes[label]))
    try:
        _require_few_classes(settings, tally, seen)
    except DataError as error:
        raise DataError(f"{block.locate(int(block.positions[first_row[rarest]]))}: {error}") from None


def _require_few_classes(settings: Settings, tally: Tally, labels: list[float]) -> None:
    if len(labels) > MOST_CLASSES:
        raise DataError(f"more than {MOST_CLASSES:,} classes; to predict a number, use --loss squared")
    if settings.binary and len(labels) > 2:
        names = ", ".join(map(tally.name, labels[:5])) + (", ..." if labels[5:] else "")
        raise DataError(
            f"{settings.loss} loss takes two classes, but the labels are {names}; "
            "use --loss multinomial for more classes, or --loss squared to predict a number"
        )
