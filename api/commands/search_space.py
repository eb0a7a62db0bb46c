"""Parses the lists and ranges that `tune` takes in place of a setting's value, and checks them."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import Field
from functools import partial
from itertools import islice, product
from typing import Any

from terafit.learner.errors import OptionError
from terafit.learner.models.settings import Range, SearchSpace, Settings, flag, option_of, value_types
from terafit.learner.task import Json
from terafit.learner.tuning.search import MAX_TRIALS
from terafit.learner.tuning.space import with_effect

MIN_LOG_RATIO = 20
"""A range whose ends differ by this factor is logarithmic by default, as even draws would neglect its low end."""
_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}


def parse_values(setting: Field[Any], value: Any, *, tunable: bool) -> Range | list[Any]:
    """Returns the values to try for a setting, from one value, a list, or text such as "1,10" or "1:10:log"."""
    types, name = value_types(setting), flag(setting.name)
    if not tunable and types & {str, tuple} and not option_of(setting).choices:  # Free text may have commas.
        return [value]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if items == [str(items[0])] and ":" in items[0] and types & {int, float}:
        values: Range | list[Any] = _parse_range(name, items[0], float if float in types else int)
    else:
        words = [part for item in items for part in (item.split(",") if isinstance(item, str) else [item])]
        parsed = (_parse_value(setting, word.strip()) if isinstance(word, str) else word for word in words)
        try:  # The round trip drops duplicates, and gives the values as the workers will get them.
            values = list(map(json.loads, dict.fromkeys(map(json.dumps, parsed))))
        except TypeError:
            message = f"{name} takes plain values, a list of them or a terafit.Range, not {value!r}"
            raise OptionError(message) from None
    if not tunable and (isinstance(values, Range) or values[1:]):
        raise OptionError(f"{name} takes one value: trials that differ in it cannot be compared")
    return values


def _parse_value(setting: Field[Any], word: str) -> Any:
    """Converts a word to one of the setting's types if it can. The settings refuse it later if it cannot."""
    types = value_types(setting)
    for convert in (convert for convert in (int, float) if convert in types):
        with suppress(ValueError):
            return convert(word)
    if word == "none" and setting.default is None and word not in option_of(setting).choices:
        return None
    return _BOOLEANS.get(word, word) if bool in types else word


def _parse_range(name: str, text: str, convert: type[float] | type[int]) -> Range:
    numbers = "whole numbers" if convert is int else "numbers"
    try:
        first, second, *scale = text.split(":")
        low, high = convert(first), convert(second)
        if scale not in ([], ["log"], ["linear"]) or not -math.inf < low < high < math.inf:
            raise ValueError
    except ValueError:
        raise OptionError(
            f"a range of {name} is LOW:HIGH, in rising {numbers}, and then :log or :linear if you like; not {text!r}"
        ) from None
    if scale == ["log"] and low <= 0:
        raise OptionError(f"a log range of {name} must start above 0, not at {low:g}")
    return Range(low, high, scale == ["log"] if scale else 0 < low * MIN_LOG_RATIO <= high)


def largest_defaults(settings_class: type[Settings], fixed: Json) -> Json:
    """Returns the upper end of each integer range in the default search space, so that containers fit any trial."""
    space = settings_class.from_options(fixed).search_space()
    ranges = {name: span for name, span in space.items() if name not in fixed and isinstance(span, Range)}
    return {name: span.high for name, span in ranges.items() if isinstance(span.high, int)}


def valid_point(settings_class: type[Settings], fixed: Json, space: SearchSpace, *, inherits: bool) -> Json:
    """Returns the values of one valid trial, and refuses any value that is wrong whatever the others are.

    `fixed` holds the settings that are not searched. `inherits` says that an initial model will supply others.
    """
    ends = {name: list(span[1::-1] if isinstance(span, Range) else span) for name, span in space.items()}

    def first_valid(choices: dict[str, list[Any]], check: Callable[[Json], object]) -> Json:
        errors = []
        for combination in islice(product(*choices.values()), MAX_TRIALS):
            try:
                check(values := dict(zip(choices, combination, strict=True)))
                return values
            except OptionError as error:
                errors.append(error)
        raise errors[0]

    def effective(values: Json) -> Json:
        return with_effect(values, settings_class(**fixed | values))

    def check_effect(values: Json, needed: str | None = None) -> None:
        settings_class.from_options(fixed | effective(values) | ({needed: values[needed]} if needed else {}))

    for name, extremes in ends.items():
        for value in extremes:
            first_valid(ends | {name: [value]}, lambda values: settings_class(**fixed | values))
    if inherits:  # Which settings have an effect depends on that model, which is not loaded yet.
        return {name: extremes[0] for name, extremes in ends.items()}
    for name in ends:
        first_valid(ends, partial(check_effect, needed=name))
    return dict.fromkeys(space) | effective(first_valid(ends, check_effect))
