"""Label statistics, and the encoding of labels as classes. No rank sees every label, so statistics are merged."""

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
from terafit.learner.runtime.compiled import U64, kernel

MAX_CLASSES = 4096
REST = 1e38
"""The label of the class that holds all labels but the positive one. No real label is this large."""
_LINEAR_SEARCH_SIZE = 16
POSITIVE_WORDS = ("yes", "true", "spam")


@dataclass
class LabelStats:
    """Mergeable statistics of some rows: their counts, and the labels' weighted moments or class weights."""

    rows: int = 0
    labelled: int = 0
    features: int = 0
    weight: float = 0.0
    mean: float = 0.0
    scatter: float = 0.0
    """The weighted sum of the labels' squared deviations from their mean."""
    classes: dict[float, float] = field(default_factory=dict)
    """The total weight of each label, where labels are classes."""
    names: dict[float, str] = field(default_factory=dict)
    """The word behind each label code, as in `Block.label_names`."""

    @classmethod
    def of(cls, block: Block, *, classes: bool) -> "LabelStats":
        known = ~np.isnan(block.rows.labels)
        labels, weights = block.rows.labels[known], block.rows.weights[known]
        stats = cls(len(known), len(labels), len(block.rows.slots), names=block.label_names)
        stats.weight = float(weights.sum())
        if classes:
            ordered, indices = np.sort(labels), np.empty_like(labels)
            distinct = ordered[np.diff(ordered, prepend=np.nan) != 0]  # `np.unique` would import numpy.ma.
            _look_up(distinct, np.arange(len(distinct), dtype=float), labels, indices)
            totals = np.bincount(indices.astype(np.int64), weights)
            stats.classes = dict(zip((distinct + 0.0).tolist(), totals.tolist(), strict=True))
        elif stats.weight:
            stats.mean = float((weights * labels).sum()) / stats.weight
            stats.scatter = float((weights * (labels - stats.mean) ** 2).sum())
        return stats

    @classmethod
    def merged(cls, parts: Iterable["LabelStats"]) -> "LabelStats":
        total = cls()
        for part in parts:
            total.add(part)
        return total

    def add(self, other: "LabelStats") -> None:
        """Merges another's rows into these. The moments combine by the parallel formula of Chan, Golub and LeVeque."""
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
        # Yes and YES are one class. Keeping the greater name makes the result independent of row order.
        names = {label: max(name, self.names.get(label, "")) for label, name in other.names.items()}
        self.names = self.names | names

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
    """A classifier's label encoder: each class's label, as readers give it, and its name.

    Of two classes, the second is the positive one.
    """

    labels: tuple[float, ...]
    names: tuple[str, ...]

    @classmethod
    def fit(cls, label_stats: LabelStats, *, binary: bool, positive: str | None) -> "Classes":
        """Orders the classes that occur. With `binary`, it picks the positive class, and merges all others."""
        labels = sorted(label_stats.classes, key=lambda label: _class_order(label_stats.name(label)))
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
        """Returns the index of the class that the user named in `option`."""
        wanted, number = name.strip(), _as_number(name)
        for matches in (
            [known == wanted for known in self.names],
            [known.lower() == wanted.lower() or _as_number(known) == number for known in self.names],
        ):
            if sum(matches) == 1:
                return matches.index(True)
        raise OptionError(f"{option} names {name!r}, but the classes are {', '.join(self.names[:20])}")

    def indices(self, labels: Floats) -> Floats:
        """Returns each label's class index as a float, or NaN where the label belongs to no class."""
        if self.labels[0] == REST:
            return np.where(np.isnan(labels), np.nan, labels == self.labels[1])
        found = np.empty_like(labels)
        _look_up(*self._sorted, labels, found)
        return found

    def totals(self, label_stats: LabelStats) -> Floats:
        """Returns the total weight of each class, shape (classes,)."""
        labels, weights = list(label_stats.classes), list(label_stats.classes.values())
        totals = np.bincount(self.indices(np.array(labels)).astype(int), weights, len(self.labels))
        return totals.astype(np.float64)

    def differing_in_case(self) -> list[str]:
        """Returns the class names that differ from another only in letter case."""
        counts = Counter(name.lower() for name in self.names)
        return [name for name in self.names if counts[name.lower()] > 1]

    @property
    def unknown_label_message(self) -> str:
        """Returns the end of the error message for an unknown label, which lists the model's classes."""
        return f"is none of the model's classes ({', '.join(self.names[:20])}{', ...' if self.names[20:] else ''})"

    @cached_property
    def _sorted(self) -> tuple[Floats, Floats]:
        pairs = [(label, float(index)) for index, label in enumerate(self.labels)]
        if set(self.labels) in ({-1, 1}, {0, 1}):  # Files write the negative class as 0 or -1.
            pairs.append((-1 - min(self.labels), self.labels.index(min(self.labels))))
        known, indices = np.array(sorted(pairs)).T.copy()
        return known, indices


@kernel
def _look_up(known: Floats, indices: Floats, labels: Floats, found: Floats) -> None:
    """Maps labels to indices by binary search. The last steps count instead, since their branches are unpredictable."""
    for row in range(len(labels)):
        at, span = 0, len(known)
        while span > _LINEAR_SEARCH_SIZE:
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


def _class_order(name: str) -> tuple[float, str, str]:
    """Returns a sort key that puts numbers first, by value, and then words alphabetically."""
    number = _as_number(name)
    return number if math.isfinite(number) else math.inf, name.lower(), name


def _positive(labels: list[float], names: list[str], positive: str | None) -> int:
    if positive is not None:
        return Classes(tuple(labels), tuple(names)).find(positive, "--positive")
    if -math.inf < _as_number(names[0]) < _as_number(names[1]) < math.inf:
        return 1
    obvious = [index for index, name in enumerate(names) if name.lower() in POSITIVE_WORDS]
    if len(obvious) != 1:
        pair = f"{names[0]!r} and {names[1]!r}"
        raise OptionError(f"the labels are {pair}: name the positive one with --positive")
    return obvious[0]
