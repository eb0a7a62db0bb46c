"""What the user may ask of a model. A field is declared once, and is then a flag, a Python option and a line of help.

Light to import, as every family's settings must be: the command line's help reads them.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, get_args, get_origin

from terafit.learner.data.features import Features
from terafit.learner.errors import OptionError

Value = TypeVar("Value")


class Option(NamedTuple):
    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    """Where they are not just the field's name."""
    only: Mapping[str, tuple[Any, ...]] = {}
    """The values that other settings must have for this one to be given."""


class Range(NamedTuple):
    """Values that a search draws from, both ends included. Whole ends give whole values."""

    low: float
    high: float
    log: bool = False


Space = Mapping[str, Range | list[Any]]
"""By setting: a range, or the values to choose among."""


class Budget(NamedTuple):
    """The setting that buys a fit more work, and the least and most of it that a search gives a trial."""

    setting: str
    least: int
    most: int
    is_limit: bool = False
    """Whether fits end by themselves, so that those of the last rung need none."""


def option(default: Value, help: str, **more: Any) -> Value:
    """A field of some settings. The help gains the default, unless that is None or nothing."""
    return field(default=default, metadata={"option": Option(help, **more)})


def option_of(setting: Field[Any]) -> Option:
    described: Option = setting.metadata["option"]
    return described


def kinds_of(setting: Field[Any]) -> frozenset[Any]:
    """The types of its values, other than None."""
    return frozenset(get_origin(kind) or kind for kind in get_args(setting.type) or [setting.type]) - {
        type(None)
    }


def flag(name: str) -> str:
    return "-" * min(len(name), 2) + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`dataclasses.asdict` of it is JSON."""

    seed: int = option(0, "Decides the random draws, such as which rows are held out. Default: 0.")
    holdout: float = option(0.0, "Use this share of the rows as --validation.", metavar="FRACTION")

    WARM_START_HELP: ClassVar[Mapping[str, str]] = {}
    """The help of `init` and `prior`, if the family can start from an earlier model."""
    INHERITED: ClassVar[tuple[str, ...]] = ()
    """What a fit takes over from that model, unless told otherwise."""
    UNTUNABLE: ClassVar[tuple[str, ...]] = ("holdout", "seed")
    """What all trials of a search must share, or their losses would not compare."""
    INGEST_SETTINGS: ClassVar[tuple[str, ...]] = ()
    """What decides how parsed rows are taken in. A trial that changes it takes them in again."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            choices, value = option_of(setting).choices, getattr(self, setting.name)
            holds = not choices or value in choices or value is setting.default
            self._require(setting.name, holds, f"one of {', '.join(choices)}")
        self._require("seed", within(self.seed, 0, 2**32), "from 0 to below 2^32")
        self._require("holdout", within(self.holdout, 0, 1), "from 0 to below 1")

    @classmethod
    def given(cls, options: dict[str, Any]) -> Self:
        """From the user's own options, of which none may be without effect."""
        settings = cls(**options)
        for setting in (setting for setting in fields(cls) if setting.name in options):
            for other, values in option_of(setting).only.items():
                if getattr(settings, other) not in values:
                    raise OptionError(
                        f"{flag(setting.name)} applies only with {flag(other)} {' or '.join(map(str, values))}"
                    )
        return settings

    def features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        """How this family needs rows hashed. It refuses any `given` feature option that it cannot serve."""
        return wanted

    def budget(self) -> Budget | None:
        """Given more of it and its last round's state, a fit goes on from there."""
        return None

    def search_space(self) -> Space:
        """What a search varies, unless the user names something. Settings that the user gave stay as given."""
        return {}

    def ranking_metric(self) -> str:
        """The held-out figure by which a search ranks trials. `loss` stands for the model's `loss_name`."""
        return "loss"

    def trial_overrides(self) -> Mapping[str, Any]:
        """Values that are good enough to rank trials by, and quicker than the defaults."""
        return {}

    def pinned(self) -> Mapping[str, Any]:
        """Values that a plain fit must be given, beside those that a search chose, to repeat a trial."""
        return {}

    def shortened(self, share: float) -> Mapping[str, Any]:
        """Values with which a fit to this share of its budget says more of how a whole one would do."""
        return {}

    def thinned(self, share: float) -> Mapping[str, Any]:
        """Values that are to this share of the rows as these settings are to all of them."""
        return {}

    def preference(self) -> float:
        """A little that counts in a trial's favour, to decide ties."""
        return 0.0

    def path_position(self) -> float | None:
        """Where `Training.warm_start` helps: trials run in the order of this, each from the one before."""
        return None

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise OptionError(f"{flag(name)} must be {wanted}, not {getattr(self, name)!r}")


def within(value: object, lowest: float, above_highest: float = math.inf) -> bool:
    return isinstance(value, int | float) and lowest <= value < above_highest


def whole(value: object, lowest: int, highest: float = math.inf) -> bool:
    return isinstance(value, int) and lowest <= value <= highest
