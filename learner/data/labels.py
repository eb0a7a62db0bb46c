"""From labels as written to classes. No shard knows them all, so tallies are merged first."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64

MOST_CLASSES = 4096
REST = 1e38
"""No label is this large. As a class, it holds every label but the positive one."""
_FEW = 16
POSITIVE_WORDS = ("yes", "true", "spam")


@dataclass
class LabelStats:
    """What is known of the labels in some rows."""

    rows: int = 0
    labelled: int = 0
    features: int = 0
    weight: float = 0.0
    mean: float = 0.0
    scatter: float = 0.0
    """The weighted sum of squared distances from the mean."""
    classes: dict[float, float] = field(default_factory=dict)
    """Each label's weight, where labels are classes."""
    names: dict[float, str] = field(default_factory=dict)

    @classmethod
    def of(cls, block: Block, *, classes: bool) -> "LabelStats":
        known = ~np.isnan(block.rows.labels)
        labels, weights = block.rows.labels[known], block.rows.weights[known]
        label_stats = cls(
            len(known), len(labels), len(block.rows.slots), float(weights.sum()), names=block.label_names
        )
        if classes:
            ordered, indices = np.sort(labels), np.empty_like(labels)
            distinct = ordered[np.diff(ordered, prepend=np.nan) != 0]  # `np.unique` would import numpy.ma.
            _look_up(distinct, np.arange(len(distinct), dtype=float), labels, indices)
            totals = np.bincount(indices.astype(np.int64), weights)
            label_stats.classes = dict(zip((distinct + 0.0).tolist(), totals.tolist(), strict=True))
        elif label_stats.weight:
            label_stats.mean = float((weights * labels).sum()) / label_stats.weight
            label_stats.scatter = float((weights * (labels - label_stats.mean) ** 2).sum())
        return label_stats

    @classmethod
    def merged(cls, tallies: Iterable["LabelStats"]) -> "LabelStats":
        total = cls()
        for label_stats in tallies:
            total.add(label_stats)
        return total

    def add(self, other: "LabelStats") -> None:
        self.rows += other.rows
        self.labelled += other.labelled
        self.features += other.features
        if other.weight:
            gap, share = other.mean - self.mean, other.weight / (self.weight + other.weight)
            self.scatter += other.scatter + gap * gap * self.weight * share
            self.mean += gap * share
            self.weight += other.weight
        for label, weight in other.classes.items():
            self.classes[label] = self.classes.get(label, 0.0) + weight
        # Yes and YES are one class. The greater spelling is kept, so the order of the rows does not matter.
        self.names = self.names | {
            label: max(name, self.names.get(label, "")) for label, name in other.names.items()
        }

    def name(self, label: float) -> str:
        return self.names.get(label) or number_text(label)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"classes": list(self.classes.items()), "names": list(self.names.items())}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "LabelStats":
        return replace(cls(**fields), classes=dict(fields["classes"]), names=dict(fields["names"]))


def number_text(label: float) -> str:
    return repr(float(label)).removesuffix(".0")


@dataclass(frozen=True)
class Classes:
    """Labels as readers give them, and their names. Of two classes, the second is the positive one."""

    labels: tuple[float, ...]
    names: tuple[str, ...]

    @classmethod
    def settle(cls, label_stats: LabelStats, *, binary: bool, positive: str | None) -> "Classes":
        labels = sorted(label_stats.classes, key=lambda label: _rank(label_stats.name(label)))
        names = [label_stats.name(label) for label in labels]
        if len(labels) < 2:
            hint = "; to tell 1.1 from 1.10, name the label with --categorical" * (labels[0] % 1 != 0)
            raise DataError(f"every label is {names[0]}, and a classifier needs two classes" + hint)
        if not binary:
            return cls(tuple(labels), tuple(names))
        chosen = _positive(labels, names, positive)
        if len(labels) > 2:
            return cls((REST, labels[chosen]), (f"not {names[chosen]}", names[chosen]))
        return cls((labels[1 - chosen], labels[chosen]), (names[1 - chosen], names[chosen]))

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> "Classes | None":
        return cls(tuple(fields["labels"]), tuple(fields["names"])) if fields else None

    def find(self, name: str, option: str) -> int:
        """The class that the user means."""
        wanted, number = name.strip(), _as_number(name)
        for matches in (
            [known == wanted for known in self.names],
            [known.lower() == wanted.lower() or _as_number(known) == number for known in self.names],
        ):
            if sum(matches) == 1:
                return matches.index(True)
        raise OptionError(f"{option} names {name!r}, but the classes are {', '.join(self.names[:20])}")

    def indices(self, labels: Floats) -> Floats:
        """Each label's class; NaN where it has none."""
        if self.labels[0] == REST:
            return np.where(np.isnan(labels), np.nan, labels == self.labels[1])
        found = np.empty_like(labels)
        _look_up(*self._sorted, labels, found)
        return found

    def totals(self, label_stats: LabelStats) -> Floats:
        """The weight of each class."""
        indices = self.indices(np.array(list(label_stats.classes))).astype(int)
        return np.array(
            np.bincount(indices, list(label_stats.classes.values()), len(self.labels)), np.float64
        )

    def differing_in_case(self) -> list[str]:
        counts = Counter(name.lower() for name in self.names)
        return [name for name in self.names if counts[name.lower()] > 1]

    @property
    def lacks(self) -> str:
        return f"is none of the model's classes ({', '.join(self.names[:20])}{', ...' if self.names[20:] else ''})"

    @cached_property
    def _sorted(self) -> tuple[Floats, Floats]:
        pairs = [(label, float(index)) for index, label in enumerate(self.labels)]
        if set(self.labels) in ({-1, 1}, {0, 1}):  # Files spell "not 1" either way.
            pairs.append((-1 - min(self.labels), self.labels.index(min(self.labels))))
        known, indices = np.array(sorted(pairs)).T.copy()
        return known, indices


@kernel
def _look_up(known: Floats, indices: Floats, labels: Floats, found: Floats) -> None:
    """A binary search that ends by counting, since random labels would have every branch mispredicted."""
    for row in range(len(labels)):
        at, span = 0, len(known)
        while span > _FEW:
            at += (known[U64(at + span // 2)] <= labels[row]) * (span // 2)
            span -= span // 2
        for later in known[at + 1 : at + span]:
            at += later <= labels[row]
        found[row] = indices[U64(at)] if known[U64(at)] == labels[row] else math.nan


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _rank(name: str) -> tuple[float, str, str]:
    """Numbers come first, by size, however they are spelt; then words, by the alphabet."""
    number = _as_number(name)
    return number if math.isfinite(number) else math.inf, name.lower(), name


def _positive(labels: list[float], names: list[str], positive: str | None) -> int:
    if positive is not None:
        return Classes(tuple(labels), tuple(names)).find(positive, "--positive")
    if -math.inf < _as_number(names[0]) < _as_number(names[1]) < math.inf:
        return 1
    obvious = [index for index, name in enumerate(names) if name.lower() in POSITIVE_WORDS]
    if len(obvious) != 1:
        raise OptionError(
            f"the labels are {names[0]!r} and {names[1]!r}: name the positive one with --positive"
        )
    return obvious[0]
