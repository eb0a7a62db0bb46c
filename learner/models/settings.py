"""The base class of every family's hyperparameters.

A field is declared once, with `option`, and is then a flag, a Python option and a line of help. The command line's
help imports every family's settings, so they must import nothing heavy.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast, get_args, get_origin

from terafit.learner.data.features.options import Features
from terafit.learner.errors import OptionError

Value = TypeVar("Value")


class Option(NamedTuple):
    """How a setting appears to users."""

    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    """The setting's flags, where they differ from its name."""
    only: Mapping[str, tuple[Any, ...]] = {}
    """The values that other settings must have for this one to have an effect."""


class Range(NamedTuple):
    """The interval that a search draws a setting from, with both ends included. Integer ends give integers."""

    low: float
    high: float
    log: bool = False


SearchSpace = Mapping[str, Range | list[Any]]
"""A search space: for each setting's name, a range or a list of values."""


class Budget(NamedTuple):
    """The resource of successive halving: a setting that gives a trial more work, and its range."""

    setting: str
    minimum: int
    maximum: int
    is_limit: bool = False
    """Whether the setting only caps a fit that stops by itself, so that the last rung runs without it."""


def option(default: Value, help: str, **more: Any) -> Value:
    """Declares a field of a settings class. `more` holds further fields of `Option`.

    The help ends with the default, unless that is falsy or the text already says "Default:".
    """
    return field(default=default, metadata={"option": Option(help, **more)})


def option_of(setting: Field[Any]) -> Option:
    """Returns what `option` recorded about a field."""
    return cast(Option, setting.metadata["option"])


def value_types(setting: Field[Any]) -> frozenset[Any]:
    """Returns the types that a field's annotation allows, other than None."""
    types = get_args(setting.type) or [setting.type]
    return frozenset(get_origin(each) or each for each in types) - {type(None)}


def flag(name: str) -> str:
    """Returns the command-line flag of an option: `--max-df` for `max_df`, and `-k` for `k`."""
    return "-" * min(len(name), 2) + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A family's hyperparameters, which are checked on construction. `dataclasses.asdict` of them is JSON.

    The class variables and methods tell the commands and the hyperparameter search how to treat the family.
    """

    seed: int = option(0, "The seed of all random draws, such as which rows are held out. Default: 0.")
    holdout: float = option(0.0, "Use this share of the rows as --validation.", metavar="FRACTION")

    NEEDS_LABELS: ClassVar[bool] = False
    """Whether the rows must have labels, in training and in evaluation."""
    READS_DOCUMENTS: ClassVar[bool] = False
    """Whether rows are bags of words from a vocabulary that the model keeps.

    Once the user names some columns of a table, the others are then left out, and no values are sampled for
    drift checks.
    """
    FILE_SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The settings that may name an input file, which no output may replace and a cluster must reach."""
    JSON_ONLY: ClassVar[tuple[str, ...]] = ()
    """The keys of the fit's summary that the command line prints only with `--json`."""
    CONVERGENCE_REMEDY: ClassVar[str] = "Raise --passes or --tol"
    """The advice to a user whose fit did not converge."""
    WARM_START_HELP: ClassVar[Mapping[str, str]] = {}
    """The help of `--init` and `--prior`, by option name, if the family can start from an earlier model."""
    INHERITED: ClassVar[tuple[str, ...]] = ()
    """The settings that a fit takes from its initial model, unless the user gives them."""
    UNTUNABLE: ClassVar[tuple[str, ...]] = ("holdout", "seed")
    """The settings that all trials of a search must share for their losses to be comparable."""
    INGEST_SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The settings that decide how parsed rows are stored. A trial that changes one ingests the rows again."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            choices, value = option_of(setting).choices, getattr(self, setting.name)
            holds = not choices or value in choices or value is setting.default
            self._require(setting.name, holds, f"one of {', '.join(choices)}")
        self._require("seed", in_range(self.seed, 0, 2**32), "from 0 to below 2^32")
        self._require("holdout", in_range(self.holdout, 0, 1), "from 0 to below 1")

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        """Builds the settings from the user's options, and refuses any option that would have no effect."""
        settings = cls(**options)
        for setting in (setting for setting in fields(cls) if setting.name in options):
            for other, values in option_of(setting).only.items():
                if getattr(settings, other) not in values:
                    allowed = " or ".join(map(str, values))
                    raise OptionError(f"{flag(setting.name)} applies only with {flag(other)} {allowed}")
        return settings

    @classmethod
    def explain_nonconvergence(cls, summary: Mapping[str, Any]) -> str:
        """Returns how far an unconverged fit got, in words that follow "did not converge:"."""
        passes, gap = summary["passes"], summary["gap"]
        return f"after {passes:,} passes the objective may be {gap:.2g} of itself above the optimum"

    @property
    def exact_labels(self) -> bool:
        """Whether a table's labels are read as names of classes, so that `01` and `1` differ."""
        return True

    def unused_settings(self) -> list[str]:
        """Returns the names of the settings that played no part in the fit, which `inspect` leaves out."""
        return []

    def adapt_features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        """Returns the feature options that this family needs in place of `wanted`.

        `given` holds those that the user set. Any that the family cannot support raises `OptionError`.
        """
        return wanted

    def budget(self) -> Budget | None:
        """Returns the resource for successive halving, or None to use the number of rows.

        A fit that is given more of it, with the state of its last round, must continue from there.
        """
        return None

    def search_space(self) -> SearchSpace:
        """Returns the space that a search covers when the user gives no list or range."""
        return {}

    def ranking_metric(self) -> str:
        """Returns the held-out metric that ranks trials by default. "loss" stands for the model's own loss metric."""
        return "loss"

    def other_ranking_metrics(self) -> list[str]:
        """Returns the further metrics that `--metric` may choose, besides "loss" and `ranking_metric`."""
        return []

    def trial_overrides(self) -> Mapping[str, Any]:
        """Returns values that make trials quicker than the defaults do, and are still good enough to rank them."""
        return {}

    def options_to_reproduce(self) -> Mapping[str, Any]:
        """Returns the options that a plain fit needs, besides those that the search chose, to reproduce a trial."""
        return {}

    def overrides_for_budget(self, share: float) -> Mapping[str, Any]:
        """Returns values that make a fit with this share of the full budget a better guide to the full fit."""
        return {}

    def overrides_for_subsample(self, share: float) -> Mapping[str, Any]:
        """Returns the settings to change, such as `min_leaf`, when a trial trains on only this share of the rows."""
        return {}

    def tie_break(self) -> float:
        """Returns a small bonus to a trial's score, which breaks ties between trials."""
        return 0.0

    def path_position(self) -> float | None:
        """Returns the position on a regularisation path, or None if `Trainer.warm_start` would not help.

        Trials run in increasing order of position, and each starts from the solution of the one before.
        """
        return None

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        """Raises `OptionError` for the setting `name` unless `holds`. `wanted` describes its valid values."""
        if not holds:
            raise OptionError(f"{flag(name)} must be {wanted}, not {getattr(self, name)!r}")


def in_range(value: object, low: float, high: float = math.inf) -> bool:
    """Returns whether the value is a number in the half-open interval [low, high)."""
    return isinstance(value, int | float) and low <= value < high


def int_in_range(value: object, low: int, high: float = math.inf) -> bool:
    """Returns whether the value is an integer in the closed interval [low, high]."""
    return isinstance(value, int) and low <= value <= high
