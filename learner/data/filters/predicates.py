"""The predicates of `--where`, in three-valued logic, so that one tree serves files, row groups and rows."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from typing import Any

import numpy as np

from terafit.learner.data.tables import values

NO, MAYBE, YES = range(3)
"""In this order, `and` is the minimum and `or` the maximum. An unknown or unreadable value gives MAYBE."""

TruthValues = Any
"""One truth value, or an array with one for each row."""

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPPOSITES = {"<": ">=", ">": "<=", "in": "not in", "is null": "is not null"}
_OPPOSITES |= {opposite: op for op, opposite in _OPPOSITES.items()}


class Kind(StrEnum):
    """The type as which cells are read, which follows from the literal that they are compared with."""

    NUMBER = "number"
    DAY = "date"
    TIME = "time"
    TEXT = "text"


@dataclass(frozen=True)
class Comparison:
    """A comparison of a column or partition key with literals. As in SQL, an empty cell satisfies only `is null`."""

    name: str
    op: str
    kind: Kind = Kind.TEXT
    literals: tuple[Any, ...] = ()
    """The literals, as strings or floats. Dates and times are days since 1970."""

    def comparisons(self) -> Iterator["Comparison"]:
        yield self

    def negate(self) -> "Comparison":
        return Comparison(self.name, _OPPOSITES[self.op], self.kind, self.literals)

    def evaluate(self, evaluator: Callable[["Comparison"], TruthValues]) -> TruthValues:
        return evaluator(self)

    def of_text(self, text: str) -> int:
        """Evaluates the comparison on the text of one value, such as a partition key's."""
        text = text.strip(values.BLANKS)
        if self.kind != Kind.TEXT:
            number = values.number(text) if self.kind == Kind.NUMBER else values.days(text)
            return int(self.of_numbers(np.array([number]))[0])
        if not (text and self.literals):
            return YES * (self.op == ("is not null" if text else "is null"))
        if self.op in ORDERINGS:
            return YES * bool(ORDERINGS[self.op](text, self.literals[0]))
        return YES * ((text in self.literals) == (self.op == "in"))

    def of_numbers(self, numbers: Any) -> TruthValues:
        """Evaluates the comparison on an array, in which NaN is an empty cell and infinity an unreadable one."""
        numbers, literals = self._comparable(numbers)
        if self.op in ORDERINGS:
            holds = ORDERINGS[self.op](numbers, literals[0])
        else:
            holds = np.isin(numbers, literals, invert=self.op != "in") & ~np.isnan(numbers)
        return np.where(np.abs(numbers) == math.inf, np.int8(MAYBE), holds * np.int8(YES))

    def of_range(self, bounds: Any) -> int:
        """Returns NO if no value between the two bounds can satisfy the comparison, and otherwise MAYBE."""
        bounds, literals = (bounds, self.literals) if self.kind == Kind.TEXT else self._comparable(bounds)
        lowest, highest = bounds
        if self.op in ORDERINGS:
            possible = ORDERINGS[self.op](lowest if "<" in self.op else highest, literals[0])
        elif self.op == "in":
            possible = any(lowest <= value <= highest for value in literals)
        else:
            possible = not (lowest == highest and lowest in literals)
        return MAYBE if possible else NO

    def _comparable(self, numbers: Any) -> tuple[Any, Any]:
        """Rounds times down to days for a date literal, and rounds the literals to the column's float type."""
        return np.floor(numbers) if self.kind == Kind.DAY else numbers, np.array(self.literals, numbers.dtype)

    def type_error(self, text: str) -> str:
        """Returns the message for a value that cannot be read as the literal's type."""
        like = "number" if self.kind == Kind.NUMBER else "date like 2027-01-31"
        return f"{self.name} is compared with a {self.kind}, and {text.strip()[:40]!r} is not a {like}"


@dataclass(frozen=True)
class Junction:
    """The `and` of some predicates, or their `or`."""

    is_and: bool
    parts: tuple["Predicate", ...]

    def comparisons(self) -> Iterator[Comparison]:
        for part in self.parts:
            yield from part.comparisons()

    def negate(self) -> "Junction":
        return Junction(not self.is_and, tuple(part.negate() for part in self.parts))

    def evaluate(self, evaluator: Callable[[Comparison], TruthValues]) -> TruthValues:
        combine = np.minimum if self.is_and else np.maximum
        return reduce(combine, (part.evaluate(evaluator) for part in self.parts))


Predicate = Comparison | Junction
Evaluator = Callable[[Comparison], TruthValues]


def evaluate(predicate: Predicate, keys: dict[str, str], evaluator: Evaluator) -> TruthValues:
    """Evaluates a predicate. Comparisons on partition keys use `keys`, and all others use `evaluator`."""
    return predicate.evaluate(lambda c: c.of_text(keys[c.name]) if c.name in keys else evaluator(c))


def names_in(predicate: Predicate) -> list[str]:
    return list(dict.fromkeys(part.name for part in predicate.comparisons()))
