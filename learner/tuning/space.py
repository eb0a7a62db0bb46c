"""Drawing trials' settings from ranges and lists. Light to import."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import product
from random import Random
from typing import Any

from terafit.learner.models.settings import Range, Settings, Space, option_of

Values = dict[str, Any]
Point = list[float]
"""A place in the space: for each setting, a share of the way through its range or list."""

_MOST_LISTED = 20_000
_MOST_LOG_LISTED = 50
"""A list is drawn from evenly, which would not do for a longer log range."""
_DIGITS = 3


def _is_whole(span: Range) -> bool:
    return isinstance(span.low, int) and isinstance(span.high, int)


def value_at(span: Range | list[Any], share: float) -> Any:
    """Numbers are rounded, so that they are short to pin and alike on every processor."""
    if not isinstance(span, Range):
        return span[min(int(share * len(span)), len(span) - 1)]
    low, high = span.low, span.high + _is_whole(span)
    value = low * (high / low) ** share if span.log else low + share * (high - low)
    if _is_whole(span):
        return min(int(value + 1e-9), span.high)
    narrowness = math.log10(max(abs(low), abs(high)) / (high - low)) if high > low else 0
    return float(min(max(float(f"{value:.{_DIGITS + max(int(narrowness), 0)}g}"), low), high))


def values_at(space: Space, point: Point, settings: Settings) -> Values:
    values = {name: value_at(span, share) for (name, span), share in zip(space.items(), point, strict=True)}
    return with_effect(values, settings)


def with_effect(values: Values, settings: Settings) -> Values:
    """Leaves out those that the others make pointless, as an RBF kernel does a degree."""
    conditions = {setting.name: option_of(setting).only for setting in fields(settings)}
    return {
        name: value
        for name, value in values.items()
        if all(
            values.get(other, getattr(settings, other)) in some for other, some in conditions[name].items()
        )
    }


def identity(values: Mapping[str, Any]) -> str:
    return json.dumps(values, sort_keys=True)


def grid(space: Space, settings: Settings) -> list[Point] | None:
    """Every distinct trial, where the space has few enough to list."""
    sizes = [
        len(span) if isinstance(span, list) else int(span.high - span.low + 1) for span in space.values()
    ]
    for span, size in zip(space.values(), sizes, strict=True):
        if isinstance(span, Range) and (not _is_whole(span) or (span.log and size > _MOST_LOG_LISTED)):
            return None
    if math.prod(sizes) > _MOST_LISTED:
        return None
    points = map(list, product(*map(_middles, space.values(), sizes)))
    return list({identity(values_at(space, point, settings)): point for point in points}.values())


def _middles(span: Range | list[Any], size: int) -> list[float]:
    if isinstance(span, Range) and span.log:
        return [math.log(1 + (i + 0.5) / span.low, (span.high + 1) / span.low) for i in range(size)]
    return [(i + 0.5) / size for i in range(size)]


def spread(dimensions: int, count: int, random: Random) -> list[Point]:
    """A Latin hypercube: each point is uniform, and each setting's values cover its range evenly."""
    columns = [
        shuffled([(i + random.random()) / count for i in range(count)], random) for _ in range(dimensions)
    ]
    return [list(point) for point in zip(*columns, strict=True)]


def shuffled(items: Sequence[Any], random: Random) -> list[Any]:
    """Of `Random`'s methods, only `random` is promised to give the same in every version of Python."""
    return sorted(items, key=lambda _: random.random())


def near(space: Space, leaders: Sequence[Point], reach: float, random: Random) -> Point:
    """A point near the line from a good trial through the best, often beyond it. Choices come from either."""
    other, onward = leaders[int(random.random() * len(leaders))], 1.5 * random.random() - 0.5
    point = []
    for span, best, second in zip(space.values(), leaders[0], other, strict=True):
        if isinstance(span, Range):
            share = best + onward * (best - second) + reach * (random.random() - random.random())
            point.append(abs(1 - abs(1 - abs(share))))  # Mirrored at the ends.
        else:
            point.append((best, best, second, random.random())[int(4 * random.random())])
    return point
