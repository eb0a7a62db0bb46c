"""Drawing trials' settings from a search space. The driver imports this module, so it imports nothing heavy."""

import json
import math
from collections.abc import Sequence
from dataclasses import fields
from itertools import product
from random import Random
from typing import Any

from terafit.learner.models.settings import Range, SearchSpace, Settings, option_of

Values = dict[str, Any]
Point = list[float]
"""A point in the unit cube. Each coordinate is the fraction of the way through one setting's range or list."""

_MAX_GRID = 20_000
_MAX_LOG_GRID = 50
"""A grid is sampled uniformly, which would distort a logarithmic range with more integers than this."""
_DIGITS = 3


def _is_integer(span: Range) -> bool:
    return isinstance(span.low, int) and isinstance(span.high, int)


def value_at(span: Range | list[Any], share: float) -> Any:
    """Returns the value at this fraction of a range or list. Floats are rounded, to be short and the same anywhere."""
    if not isinstance(span, Range):
        return span[min(int(share * len(span)), len(span) - 1)]
    low, high = span.low, span.high + _is_integer(span)
    value = low * (high / low) ** share if span.log else low + share * (high - low)
    if _is_integer(span):
        return min(int(value + 1e-9), span.high)
    narrowness = math.log10(max(abs(low), abs(high)) / (high - low)) if high > low else 0
    return float(min(max(float(f"{value:.{_DIGITS + max(int(narrowness), 0)}g}"), low), high))


def values_at(space: SearchSpace, point: Point, settings: Settings) -> Values:
    """Returns the settings' values at a point, without those that have no effect there."""
    values = {name: value_at(span, share) for (name, span), share in zip(space.items(), point, strict=True)}
    return with_effect(values, settings)


def with_effect(values: Values, settings: Settings) -> Values:
    """Returns only the values that have an effect given the others. Under an RBF kernel, say, `degree` is dropped."""
    conditions = {setting.name: option_of(setting).only for setting in fields(settings)}
    current = vars(settings) | values
    active = (
        name for name in values if all(current[other] in some for other, some in conditions[name].items())
    )
    return {name: values[name] for name in active}


def grid(space: SearchSpace, settings: Settings) -> list[Point] | None:
    """Returns a point for each distinct trial, or None if the space is continuous or too large to list."""
    sizes = [len(s) if isinstance(s, list) else int(s.high - s.low + 1) for s in space.values()]
    for span, size in zip(space.values(), sizes, strict=True):
        if isinstance(span, Range) and (not _is_integer(span) or (span.log and size > _MAX_LOG_GRID)):
            return None
    if math.prod(sizes) > _MAX_GRID:
        return None
    points = map(list, product(*map(_middles, space.values(), sizes)))
    distinct = {json.dumps(values_at(space, point, settings), sort_keys=True): point for point in points}
    return list(distinct.values())


def _middles(span: Range | list[Any], size: int) -> list[float]:
    """Returns, for each value of a list or an integer range, the middle of the fractions that `value_at` maps to it."""
    if isinstance(span, Range) and span.log:
        return [math.log(1 + (i + 0.5) / span.low, (span.high + 1) / span.low) for i in range(size)]
    return [(i + 0.5) / size for i in range(size)]


def latin_hypercube(dimensions: int, count: int, random: Random) -> list[Point]:
    """Returns a Latin hypercube sample of the unit cube: each axis has one point in each of `count` equal intervals."""
    columns = [
        shuffle([(i + random.random()) / count for i in range(count)], random) for _ in range(dimensions)
    ]
    return [list(point) for point in zip(*columns, strict=True)]


def shuffle(items: Sequence[Any], random: Random) -> list[Any]:
    """Returns a shuffled copy. Of `Random`'s methods, only `random` is promised to be the same in every Python."""
    return sorted(items, key=lambda _: random.random())


def draw_near(space: SearchSpace, leaders: Sequence[Point], radius: float, random: Random) -> Point:
    """Returns a point near the line from a good trial through the best one, often beyond the best.

    A value from a list is that of the best trial, that of the good one, or a random one.
    """
    other, onward = leaders[int(random.random() * len(leaders))], 1.5 * random.random() - 0.5
    point = []
    for span, best, second in zip(space.values(), leaders[0], other, strict=True):
        if isinstance(span, Range):
            share = best + onward * (best - second) + radius * (random.random() - random.random())
            point.append(abs(1 - abs(1 - abs(share))))  # Mirrored at the ends.
        else:
            point.append((best, best, second, random.random())[int(4 * random.random())])
    return point
