"""Conditions on named values, in three-valued logic: one answer serves files, row groups and rows."""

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
"""So ordered that `and` is the least and `or` the greatest. A value that is unknown or unreadable gives MAYBE."""

Verdicts = Any
"""One of the three, or an array of them."""

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPPOSITES = {"<": ">=", ">": "<=", "in": "not in", "is null": "is not null"}
_OPPOSITES |= {opposite: sign for sign, opposite in _OPPOSITES.items()}


class Kind(StrEnum):
    """How cells are read, which follows from what they are compared with."""

    NUMBER = "number"
    DAY = "date"
    TIME = "time"
    TEXT = "text"


@dataclass(frozen=True)
class Comparison:
    """As in SQL, an empty cell satisfies only `is null`."""

    name: str
    sign: str
    kind: Kind = Kind.TEXT
    wanted: tuple[Any, ...] = ()
    """Strings, or floats: dates and times are days since 1970."""

    def comparisons(self) -> Iterator["Comparison"]:
        yield self

    def negated(self) -> "Comparison":
        return Comparison(self.name, _OPPOSITES[self.sign], self.kind, self.wanted)

    def decide(self, evaluator: Callable[["Comparison"], Verdicts]) -> Verdicts:
        return evaluator(self)

    def of_text(self, text: str) -> int:
        text = text.strip(values.BLANKS)
        if self.kind != Kind.TEXT:
            number = values.number(text) if self.kind == Kind.NUMBER else values.days(text)
            return int(self.of_numbers(np.array([number]))[0])
        if not (text and self.wanted):
            return YES * (self.sign == ("is not null" if text else "is null"))
        if self.sign in ORDERINGS:
            return YES * bool(ORDERINGS[self.sign](text, self.wanted[0]))
        return YES * ((text in self.wanted) == (self.sign == "in"))

    def of_numbers(self, numbers: Any) -> Verdicts:
        """NaN is empty, and infinity unreadable."""
        numbers, wanted = self._comparable(numbers)
        if self.sign in ORDERINGS:
            holds = ORDERINGS[self.sign](numbers, wanted[0])
        else:
            holds = np.isin(numbers, wanted, invert=self.sign != "in") & ~np.isnan(numbers)
        return np.where(np.abs(numbers) == math.inf, np.int8(MAYBE), holds * np.int8(YES))

    def of_range(self, bounds: Any) -> int:
        """NO where no value from the first bound to the second can satisfy it."""
        (lowest, highest), wanted = (
            (bounds, self.wanted) if self.kind == Kind.TEXT else self._comparable(bounds)
        )
        if self.sign in ORDERINGS:
            possible = ORDERINGS[self.sign](lowest if "<" in self.sign else highest, wanted[0])
        elif self.sign == "in":
            possible = any(lowest <= value <= highest for value in wanted)
        else:
            possible = not (lowest == highest and lowest in wanted)
        return MAYBE if possible else NO

    def _comparable(self, numbers: Any) -> tuple[Any, Any]:
        """A date stands for its whole day, and 0.1 for the nearest float of the column's width."""
        return np.floor(numbers) if self.kind == Kind.DAY else numbers, np.array(self.wanted, numbers.dtype)

    def misfit(self, text: str) -> str:
        like = "number" if self.kind == Kind.NUMBER else "date like 2027-01-31"
        return f"{self.name} is compared with a {self.kind}, and {text.strip()[:40]!r} is not a {like}"


@dataclass(frozen=True)
class Junction:
    every: bool
    """`and`, as opposed to `or`."""
    parts: tuple["Condition", ...]

    def comparisons(self) -> Iterator[Comparison]:
        for part in self.parts:
            yield from part.comparisons()

    def negated(self) -> "Junction":
        return Junction(not self.every, tuple(part.negated() for part in self.parts))

    def decide(self, evaluator: Callable[[Comparison], Verdicts]) -> Verdicts:
        return reduce(
            np.minimum if self.every else np.maximum, (part.decide(evaluator) for part in self.parts)
        )


Condition = Comparison | Junction


def decide(
    condition: Condition, keys: dict[str, str], evaluator: Callable[[Comparison], Verdicts]
) -> Verdicts:
    """Partition keys answer for their own names, and `evaluator` for the others."""
    return condition.decide(
        lambda part: part.of_text(keys[part.name]) if part.name in keys else evaluator(part)
    )


def names_in(condition: Condition) -> list[str]:
    return list(dict.fromkeys(part.name for part in condition.comparisons()))
