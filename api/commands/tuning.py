"""From the options of `tune` to a search. Any setting may be given as a list or a range."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import Field, asdict, dataclass, fields, replace
from functools import partial
from itertools import islice, product
from typing import Any

from terafit.commands.options import Options, recorded
from terafit.learner.errors import OptionError
from terafit.learner.models.registry import Family
from terafit.learner.models.settings import Budget, Range, Settings, Space, flag, kinds_of, option_of, whole
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.task import Json, TaskSpec
from terafit.learner.tuning.brackets import bracket_sizes, rungs
from terafit.learner.tuning.search import METRICS, MOST_TRIALS, PARALLEL, ROWS, STRATEGIES, Search
from terafit.learner.tuning.space import Point, grid, values_at, with_effect

HOLDOUT = 0.2
RANDOM_TRIALS = 20
WHOLE_GRID = 100
"""Lists with up to this many combinations are tried in full."""
_LOG_FROM = 20
_WORTH_SKIPPING = 8 << 20
_OWN = ("search", "trials", "budget", "factor", "metric", "refit", "parallel")
_WORDS = {"yes": True, "true": True, "no": False, "false": False}


@dataclass(frozen=True)
class Request:
    given: Json
    own: Json
    space: Space
    """As the user gave it."""
    options: Json
    """For a plain fit, which stands for all trials while the input is checked."""

    @classmethod
    def read(cls, given: Json) -> "Request":
        options = Options(given)
        own, family = options.take_all(_OWN), Options(given).family()
        _check(own)
        plain = {name: value for name, value in given.items() if name not in _OWN}
        space: dict[str, Range | list[Any]] = {}
        for setting in fields(family.settings):
            if (value := options.take(setting.name)) is not None:
                span = _span(setting, value, tunable=setting.name not in family.settings.UNTUNABLE)
                if isinstance(span, Range) or span[1:]:
                    space[setting.name] = span
                else:
                    plain[setting.name] = span[0]
        if not any(plain.get(name) for name in ("validation", "validation_where")):
            if plain.get("holdout") == 0:
                raise OptionError(
                    "trials are judged on held-out rows: give --validation, or --holdout above 0"
                )
            plain["holdout"] = plain.get("holdout") or HOLDOUT
        return cls(
            given,
            own,
            space,
            plain | (_example(family, plain, space) if space else _stand_ins(family, plain)),
        )

    def spec(self, spec: TrainingSpec[Any], input_bytes: int, note: Callable[[str], None]) -> TaskSpec:
        search = self._search(spec.settings, input_bytes)
        note(_announcement(search))
        options = recorded(self.given) | {
            name: value for name, value in spec.origin["options"].items() if name in spec.settings.UNTUNABLE
        }
        spec = replace(spec, many_fits=True, origin=spec.origin | {"options": options})
        return TaskSpec("terafit.learner.tuning.task:TuningTask", asdict(spec) | {"search": search.to_json()})

    def _search(self, settings: Settings, input_bytes: int) -> Search:
        own, fixed = self.own, set(Options(self.given).take_all(self.given))
        if own.get("refit") and not settings.holdout:
            raise OptionError("--refit is for --holdout: the rows of --validation are never learnt from")
        budget, factor = self._budget(settings, fixed), own.get("factor", 3)
        space = self.space or _default_space(settings, fixed | {budget.setting})
        converges = budget.is_limit and budget.setting != ROWS.setting
        strategy, trials = self._extent(
            grid(space, settings), len(rungs(budget, factor)) - 1, factor, converges
        )
        typical = (
            settings if self.space else replace(settings, **values_at(space, [0.5] * len(space), settings))
        )
        along_paths = strategy == "random" and typical.path_position() is not None
        skipping = len(space) == 1 and input_bytes > _WORTH_SKIPPING and "trials" not in own
        return Search(
            strategy=strategy,
            trials=trials,
            space=space,
            default_space=not self.space,
            budget=None if strategy == "random" and budget.setting == ROWS.setting else budget,
            factor=factor,
            metric=_metric(own.get("metric", settings.ranking_metric()), settings),
            refit=bool(own.get("refit", settings.holdout)),
            parallel=own.get("parallel", "auto"),
            trial_settings={
                name: value for name, value in settings.trial_overrides().items() if name not in fixed
            },
            along_paths=along_paths,
            gives_up=along_paths and skipping,
            input_bytes=input_bytes,
        )

    def _extent(self, listed: list[Point] | None, top: int, factor: int, converges: bool) -> tuple[str, int]:
        """The strategy and the number of trials. Fits that converge are quick from each other's optimum."""
        own, count = self.own, len(listed) if listed else MOST_TRIALS
        by_rungs = own.keys() & {"budget", "factor"} or not (converges or count <= WHOLE_GRID)
        strategy = own.get("search", "hyperband" if by_rungs else "random")
        usual = sum(bracket_sizes(strategy, top, factor))
        if strategy == "random":
            usual = count if count <= WHOLE_GRID else RANDOM_TRIALS
        return strategy, min(own.get("trials", usual), count, MOST_TRIALS)

    def _budget(self, settings: Settings, fixed: set[str]) -> Budget:
        """The family's setting, unless that is searched; a value that the user gave it is the most."""
        usual = settings.budget()
        usual = usual if usual and usual.setting not in self.space else ROWS
        if "budget" in self.own:
            return self._given_budget(settings, usual, fixed)
        if usual.setting not in fixed:
            return usual
        most = getattr(settings, usual.setting)
        return usual._replace(least=max(min(usual.least, most * usual.least // usual.most), 1), most=most)

    def _given_budget(self, settings: Settings, usual: Budget, fixed: set[str]) -> Budget:
        text = self.own["budget"]
        name, _, ends = (
            ":".join(map(str, text)) if isinstance(text, list | tuple) else str(text)
        ).rpartition("=")
        name, (least, _, most) = name.replace("-", "_") or usual.setting, ends.partition(":")
        if not (least.isdecimal() and most.isdecimal() and 0 < int(least) <= int(most)):
            raise OptionError(f"--budget takes [NAME=]LEAST:MOST, in whole numbers from 1, not {text!r}")
        if name == ROWS.setting:
            if int(most) != ROWS.most:
                raise OptionError("a budget of rows is a percentage, and ends at 100")
            return ROWS._replace(least=int(least))
        counts = [each.name for each in fields(settings) if kinds_of(each) == {int}]
        if name not in (counts := [each for each in counts if each not in settings.UNTUNABLE]):
            raise OptionError(f"a budget is one of {', '.join([ROWS.setting, *counts])}, not {name!r}")
        if name in fixed:
            raise OptionError(f"{flag(name)} is the budget, which --budget sets: leave it out")
        for end in least, most:
            replace(settings, **{name: int(end)})
        return Budget(name, int(least), int(most))


def _check(own: Json) -> None:
    for name, choices in ("search", STRATEGIES), ("metric", METRICS), ("parallel", PARALLEL):
        if own.get(name, choices[0]) not in choices:
            raise OptionError(f"{flag(name)} must be one of {', '.join(choices)}, not {own[name]!r}")
    for name, least, most in ("trials", 1, MOST_TRIALS), ("factor", 2, 100):
        if not whole(own.get(name, least), least, most):
            raise OptionError(f"{flag(name)} is a whole number from {least} to {most:,}, not {own[name]!r}")
    if "factor" in own and own.get("search") == "random":
        raise OptionError("--factor is for --search halving or hyperband")


def _span(setting: Field[Any], value: Any, *, tunable: bool) -> Range | list[Any]:
    """From a value, a list of them, or the text of a list or a range."""
    kinds, name = kinds_of(setting), flag(setting.name)
    if not tunable and kinds & {str, tuple} and not option_of(setting).choices:  # Commas are the user's own.
        return [value]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if items == [str(items[0])] and ":" in items[0] and kinds & {int, float}:
        span: Range | list[Any] = _range(name, items[0], float if float in kinds else int)
    else:
        words = [part for item in items for part in (item.split(",") if isinstance(item, str) else [item])]
        values = (_value(setting, word.strip()) if isinstance(word, str) else word for word in words)
        try:  # As they will reach the workers, and each of them once.
            span = list(map(json.loads, dict.fromkeys(map(json.dumps, values))))
        except TypeError:
            raise OptionError(
                f"{name} takes plain values, a list of them or a terafit.Range, not {value!r}"
            ) from None
    if not tunable and (isinstance(span, Range) or span[1:]):
        raise OptionError(f"{name} takes one value: trials that differ in it cannot be compared")
    return span


def _value(setting: Field[Any], word: str) -> Any:
    """The settings check it."""
    kinds = kinds_of(setting)
    for kind in (kind for kind in (int, float) if kind in kinds):
        with suppress(ValueError):
            return kind(word)
    if word == "none" and setting.default is None and word not in option_of(setting).choices:
        return None
    return _WORDS.get(word, word) if bool in kinds else word


def _range(name: str, text: str, kind: type[float] | type[int]) -> Range:
    numbers = "whole numbers" if kind is int else "numbers"
    try:
        first, second, *scale = text.split(":")
        low, high = kind(first), kind(second)
        if scale not in ([], ["log"], ["linear"]) or not -math.inf < low < high < math.inf:
            raise ValueError
    except ValueError:
        raise OptionError(
            f"a range of {name} is LOW:HIGH, in rising {numbers}, and then :log or :linear if you like; not {text!r}"
        ) from None
    if scale == ["log"] and low <= 0:
        raise OptionError(f"a log range of {name} must start above 0, not at {low:g}")
    return Range(low, high, scale == ["log"] if scale else 0 < low * _LOG_FROM <= high)


def _settings_among(family: Family, options: Json) -> Json:
    return Options(options).take_all(setting.name for setting in fields(family.settings))


def _stand_ins(family: Family, plain: Json) -> Json:
    """Of the family's own ranges, the top of each that counts something: containers are sized by it."""
    fixed = _settings_among(family, plain)
    space = (
        family.settings.given(fixed).search_space() if not (plain.get("init") or plain.get("prior")) else {}
    )
    return {
        name: span.high
        for name, span in space.items()
        if name not in fixed and isinstance(span, Range) and isinstance(span.high, int)
    }


def _example(family: Family, plain: Json, space: Space) -> Json:
    """One trial's values. Refuses any value that is wrong whatever the others are."""
    fixed = {name: value for name, value in _settings_among(family, plain).items() if name not in space}
    ends = {name: list(span[1::-1] if isinstance(span, Range) else span) for name, span in space.items()}

    def first_sound(choices: dict[str, list[Any]], make: Callable[[Json], object]) -> Json:
        errors = []
        for combination in islice(product(*choices.values()), MOST_TRIALS):
            try:
                make(values := dict(zip(choices, combination, strict=True)))
                return values
            except OptionError as error:
                errors.append(error)
        raise errors[0]

    for name, extremes in ends.items():
        for value in extremes:
            first_sound(ends | {name: [value]}, lambda values: family.settings(**fixed | values))
    if plain.get("init") or plain.get("prior"):  # What that model hands down is not known yet.
        return {name: extremes[0] for name, extremes in ends.items()}
    for name in ends:
        first_sound(ends, partial(_given, family, fixed, needed=name))
    example = first_sound(ends, partial(_given, family, fixed))
    return dict.fromkeys(space) | with_effect(example, family.settings(**fixed | example))


def _given(family: Family, fixed: Json, values: Json, needed: str | None = None) -> Settings:
    effective = with_effect(values, family.settings(**fixed | values))
    return family.settings.given(fixed | effective | ({needed: values[needed]} if needed else {}))


def _default_space(settings: Settings, fixed: set[str]) -> Space:
    usual = settings.search_space()
    if not (space := {name: span for name, span in usual.items() if name not in fixed}):
        advice = f"; or leave out {' or '.join(map(flag, usual))}" if usual else ""
        raise OptionError(
            f"there is nothing to search: give a setting as a list A,B,C or a range LOW:HIGH{advice}"
        )
    return space


def _metric(name: str, settings: Settings) -> str:
    fitting = {"loss": True, settings.ranking_metric(): True}
    fitting |= dict.fromkeys(settings.other_ranking_metrics(), True)
    if isinstance(settings, SupervisedSettings):  # Until the family's hook lands.
        fitting |= {"auc": settings.binary, "accuracy": settings.classifies, "rmse": not settings.classifies}
    if not fitting.get(name):
        raise OptionError(f"--metric {name} cannot judge a model of this kind, or of this loss")
    return name


def _announcement(search: Search) -> str:
    text = f"searching {', '.join(map(flag, search.space))}: {search.trials:,} trials by {search.strategy}"
    if not search.budget or search.strategy == "random":
        return f"{text} search"
    amounts = ", ".join(map(str, rungs(search.budget, search.factor)))
    return f"{text}, with {amounts}{'% of the rows' if search.by_rows else ' ' + search.budget.setting}"
