"""Turns the options of `tune` into a search: its strategy, its number of trials, its budget and its metric."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from terafit.commands.options import Options, recorded_options
from terafit.commands.search_space import largest_defaults, parse_values, valid_point
from terafit.learner.data.source import Note
from terafit.learner.errors import OptionError
from terafit.learner.models.settings import (
    Budget,
    Range,
    SearchSpace,
    Settings,
    flag,
    int_in_range,
    value_types,
)
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.task import Json, TaskSpec
from terafit.learner.tuning.brackets import bracket_sizes, rungs
from terafit.learner.tuning.search import MAX_TRIALS, METRICS, PARALLEL, ROWS, STRATEGIES, Search
from terafit.learner.tuning.space import Point, grid, values_at

_DEFAULT_HOLDOUT = 0.2
_DEFAULT_RANDOM_TRIALS = 20
_MAX_FULL_GRID = 100
"""Lists with up to this many combinations are tried in full."""
_MIN_BYTES_TO_CUT_PATH = 8 << 20
"""The input size from which a worsening regularisation path is cut short. Below it, trials cost too little."""
_SEARCH_OPTIONS = ("search", "trials", "budget", "factor", "metric", "refit", "parallel")


@dataclass(frozen=True)
class TuningRequest:
    """The parsed options of `tune`."""

    given: Json
    search_options: Json
    """The options of the search itself, such as `trials`."""
    space: SearchSpace
    """The settings that the user gave as lists or ranges."""
    options: Json
    """The options of a plain fit, which stands for all trials while the input is checked."""

    @classmethod
    def read(cls, given: Json) -> "TuningRequest":
        options = Options(given)
        search_options, settings_class = options.take_all(_SEARCH_OPTIONS), Options(given).family().settings
        _check_search_options(search_options)
        fixed: Json = {}
        space: dict[str, Range | list[Any]] = {}
        for setting in fields(settings_class):
            if (value := options.take(setting.name)) is not None:
                values = parse_values(setting, value, tunable=setting.name not in settings_class.UNTUNABLE)
                if isinstance(values, Range) or values[1:]:
                    space[setting.name] = values
                else:
                    fixed[setting.name] = values[0]
        if not (given.get("validation") or given.get("validation_where")):
            if fixed.get("holdout") == 0:
                raise OptionError("trials need held-out rows: give --validation, or --holdout above 0")
            fixed["holdout"] = fixed.get("holdout") or _DEFAULT_HOLDOUT
        plain = {name: value for name, value in given.items() if name not in _SEARCH_OPTIONS} | fixed
        fixed, inherits = Options(fixed).take_all(fixed), bool(given.get("init") or given.get("prior"))
        if space:
            plain |= valid_point(settings_class, fixed, space, inherits=inherits)
        elif not inherits:
            plain |= largest_defaults(settings_class, fixed)
        return cls(given, search_options, space, plain)

    def spec(self, spec: TrainingSpec[Any], input_bytes: int, note: Note) -> TaskSpec:
        """Returns the task that runs the search. `spec` is the training spec of a single fit with `self.options`."""
        search = self._search(spec.settings, input_bytes)
        note(_announcement(search))
        options, untunable = spec.origin["options"], spec.settings.UNTUNABLE
        shared = {name: value for name, value in options.items() if name in untunable}
        origin = spec.origin | {"options": recorded_options(self.given) | shared}
        settings = asdict(replace(spec, many_fits=True, origin=origin)) | {"search": search.to_json()}
        return TaskSpec("terafit.learner.tuning.task:TuningTask", settings)

    def _search(self, settings: Settings, input_bytes: int) -> Search:
        options, fixed = self.search_options, set(Options(self.given).take_all(self.given))
        if options.get("refit") and not settings.holdout:
            raise OptionError("--refit is for --holdout: the rows of --validation are never learnt from")
        budget, factor = self._budget(settings, fixed), options.get("factor", 3)
        space = self.space or _default_space(settings, fixed | {budget.setting})
        strategy, trials = self._strategy(grid(space, settings), budget, factor)
        midpoint = {} if self.space else values_at(space, [0.5] * len(space), settings)
        along_paths = strategy == "random" and replace(settings, **midpoint).path_position() is not None
        may_skip = len(space) == 1 and input_bytes > _MIN_BYTES_TO_CUT_PATH and "trials" not in options
        overrides = {name: value for name, value in settings.trial_overrides().items() if name not in fixed}
        return Search(
            strategy=strategy,
            trials=trials,
            space=space,
            default_space=not self.space,
            budget=None if strategy == "random" and budget.setting == ROWS.setting else budget,
            factor=factor,
            metric=_check_metric(options.get("metric", settings.ranking_metric()), settings),
            refit=bool(options.get("refit", settings.holdout)),
            parallel=options.get("parallel", "auto"),
            trial_settings=overrides,
            along_paths=along_paths,
            gives_up=along_paths and may_skip,
            input_bytes=input_bytes,
        )

    def _strategy(self, points: list[Point] | None, budget: Budget, factor: int) -> tuple[str, int]:
        """Returns the search strategy and its number of trials.

        The default is Hyperband, but small grids and fits that converge by themselves, and so warm-start well, need no
        halving and get random search.
        """
        options, count = self.search_options, len(points) if points else MAX_TRIALS
        converges = budget.is_limit and budget.setting != ROWS.setting
        halving = options.keys() & {"budget", "factor"} or not (converges or count <= _MAX_FULL_GRID)
        strategy = options.get("search", "hyperband" if halving else "random")
        default = sum(bracket_sizes(strategy, len(rungs(budget, factor)) - 1, factor))
        if strategy == "random":
            default = count if count <= _MAX_FULL_GRID else _DEFAULT_RANDOM_TRIALS
        return strategy, min(options.get("trials", default), count, MAX_TRIALS)

    def _budget(self, settings: Settings, fixed: set[str]) -> Budget:
        """Returns the resource that successive halving allots: `--budget`, or else the family's, such as trees.

        It is rows if the family has none or that setting is searched. A value given for the setting is the maximum.
        """
        default = settings.budget()
        default = default if default and default.setting not in self.space else ROWS
        if "budget" in self.search_options:
            return _parse_budget(self.search_options["budget"], settings, default.setting, fixed)
        if default.setting not in fixed:
            return default
        name, low, high, is_limit = default
        maximum = getattr(settings, name)
        return Budget(name, max(min(low, maximum * low // high), 1), maximum, is_limit)


def _parse_budget(value: Any, settings: Settings, default_name: str, fixed: set[str]) -> Budget:
    text = ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    name, _, ends = text.rpartition("=")
    name, (low, _, high) = name.replace("-", "_") or default_name, ends.partition(":")
    if not (low.isdecimal() and high.isdecimal() and 0 < int(low) <= int(high)):
        raise OptionError(f"--budget takes [NAME=]LEAST:MOST, in whole numbers from 1, not {value!r}")
    if name == ROWS.setting:
        if int(high) != 100:
            raise OptionError("a budget of rows is a percentage, and ends at 100")
        return Budget(name, int(low), 100, ROWS.is_limit)
    integers = [each.name for each in fields(settings) if value_types(each) == {int}]
    if name not in (allowed := [each for each in integers if each not in settings.UNTUNABLE]):
        raise OptionError(f"a budget is one of {', '.join([ROWS.setting, *allowed])}, not {name!r}")
    if name in fixed:
        raise OptionError(f"{flag(name)} is the budget, which --budget sets: leave it out")
    for end in low, high:
        replace(settings, **{name: int(end)})  # The settings refuse a value that is out of range.
    return Budget(name, int(low), int(high))


def _check_search_options(options: Json) -> None:
    for name, choices in ("search", STRATEGIES), ("metric", METRICS), ("parallel", PARALLEL):
        if options.get(name, choices[0]) not in choices:
            raise OptionError(f"{flag(name)} must be one of {', '.join(choices)}, not {options[name]!r}")
    for name, low, high in ("trials", 1, MAX_TRIALS), ("factor", 2, 100):
        if not int_in_range(options.get(name, low), low, high):
            raise OptionError(f"{flag(name)} is a whole number from {low} to {high:,}, not {options[name]!r}")
    if "factor" in options and options.get("search") == "random":
        raise OptionError("--factor is for --search halving or hyperband")


def _default_space(settings: Settings, fixed: set[str]) -> SearchSpace:
    """Returns the family's search space without the settings that the user fixed."""
    default = settings.search_space()
    if not (space := {name: span for name, span in default.items() if name not in fixed}):
        advice = f"; or leave out {' or '.join(map(flag, default))}" if default else ""
        raise OptionError(
            f"there is nothing to search: give a setting as a list A,B,C or a range LOW:HIGH{advice}"
        )
    return space


def _check_metric(name: str, settings: Settings) -> str:
    if name not in ("loss", settings.ranking_metric(), *settings.other_ranking_metrics()):
        raise OptionError(f"--metric {name} cannot rank a model of this kind, or of this loss")
    return name


def _announcement(search: Search) -> str:
    text = f"searching {', '.join(map(flag, search.space))}: {search.trials:,} trials by {search.strategy}"
    if not search.budget or search.strategy == "random":
        return f"{text} search"
    amounts = ", ".join(map(str, rungs(search.budget, search.factor)))
    return f"{text}, with {amounts}{'% of the rows' if search.by_rows else ' ' + search.budget.setting}"
