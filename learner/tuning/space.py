"""Drawing trials' settings from ranges and lists. Light to import."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import islice, product
from random import Random
from typing import Any

from terafit.learner.settings import Range, Settings, Space, option_of

Values = dict[str, Any]
Point = list[float]
"""A place in the space: for each setting, a share of the way through its range or list."""

_MOST_LISTED = 20_000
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
    sizes = []
    for span in space.values():
        if isinstance(span, Range) and (span.log or not _is_whole(span)):
            return None
        sizes.append(int(span.high - span.low + 1) if isinstance(span, Range) else len(span))
    if math.prod(sizes) > _MOST_LISTED:
        return None
    points = map(list, product(*([(i + 0.5) / size for i in range(size)] for size in sizes)))
    return list({identity(values_at(space, point, settings)): point for point in points}.values())


def spread(dimensions: int, count: int, random: Random) -> list[Point]:
    """A Latin hypercube: each point is uniform, and each setting's values cover its range evenly."""
    columns = [
        shuffled([(i + random.random()) / count for i in range(count)], random) for _ in range(dimensions)
    ]
    return [list(point) for point in zip(*columns, strict=True)]


def shuffled(items: Sequence[Any], random: Random) -> list[Any]:
    """Of `Random`'s methods, only `random` is promised to give the same in every version of Python."""
    return sorted(items, key=lambda _: random.random())


def draw(space: Space, settings: Settings, counts: Sequence[int]) -> Iterator[list[Point]]:
    """So many points for each bracket. None comes twice, where that could be likely."""
    random = Random(settings.seed)
    listed = grid(space, settings)
    unused = iter(shuffled(listed, random)) if listed else None
    for count in counts:
        yield list(islice(unused, count)) if unused else spread(len(space), count, random)
