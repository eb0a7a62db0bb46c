"""Sorts the flat options of the command line and of Python into those of the input, the model and the runner."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from terafit.jobs.where import Where
from terafit.learner.data.features.options import FAMILY_FIELDS, Features, parse_namespaces
from terafit.learner.errors import OptionError
from terafit.learner.models.registry import FAMILIES, Family, family_named
from terafit.learner.models.settings import Settings, flag

if TYPE_CHECKING:
    from terafit.learner.data.filters.partitions import PartitionFilter

_ROLE_OPTIONS = ("label", "weight", "id", "text", "categorical", "numeric", "date", "bucket", "drop")
_SYNTAX_OPTIONS = ("header", "delimiter", "quote", "escape", "decimal", "encoding", "skip_rows", "na")
_INTERACTION_ORDERS = {"quadratic": 2, "q": 2, "cubic": 3}


class Options:
    """The user's options, which callers remove as they use them. A value of None or () means "not given"."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self._left = {name: value for name, value in given.items() if value is not None and value != ()}
        self._known: set[str] = set()

    def take(self, name: str, default: Any = None) -> Any:
        """Removes an option and returns its value."""
        self._known.add(name)
        return self._left.pop(name, default)

    def take_all(self, names: Iterable[str]) -> dict[str, Any]:
        """Removes these options, and returns the ones that were given."""
        return {name: value for name in names if (value := self.take(name)) is not None}

    def take_fields(self, dataclass: Any) -> dict[str, Any]:
        """Removes and returns the options that are named after the fields of a dataclass."""
        return self.take_all(field.name for field in fields(dataclass))

    def where(self) -> Where:
        return Where.from_options(self.take_all(Where.option_names()))

    def family(self) -> Family:
        """Returns the family that `model` names, and refuses options that only other families have."""
        family = family_named(self.take("model"))
        for name in sorted(self._left.keys() - _option_names(family)):
            if others := ", ".join(each.name for each in FAMILIES.values() if name in _option_names(each)):
                raise OptionError(f"{flag(name)} does not apply to a {family.name} model: it is for {others}")
        return family

    def settings(self, family: str, initial: Settings | None = None) -> Settings:
        """Returns the family's settings from the options. The `INHERITED` ones default to the initial model's."""
        inherited = {name: getattr(initial, name) for name in initial.INHERITED} if initial else {}
        return FAMILIES[family].settings.from_options(inherited | self.take_fields(FAMILIES[family].settings))

    def peek_syntax(self) -> dict[str, Any]:
        """Returns the options that describe the files' syntax without removing them. A second input shares them."""
        names = "format", "no_header", *_SYNTAX_OPTIONS
        return {name: self._left[name] for name in names if name in self._left}

    def table(self) -> dict[str, Any]:
        """Returns the options that say how a table is read."""
        if self.take("no_header"):
            self._left["header"] = False
        return self.take_all(_ROLE_OPTIONS + _SYNTAX_OPTIONS)

    def features(self) -> dict[str, Any]:
        """Returns the fields of `Features` that the user set, with `-q` and `--cubic` among the interactions."""
        given = {}
        for field in fields(Features):
            if field.name not in ("columns", *FAMILY_FIELDS) and (value := self.take(field.name)) is not None:
                given[field.name] = _strings(value) if field.default == () else value
        for name, order in _INTERACTION_ORDERS.items():
            for term in _strings(self.take(name, ())):
                if len(parse_namespaces(term)) != order:
                    raise OptionError(
                        f"{'-q' if order == 2 else '--cubic'} takes {order} first letters, or {order} full names "
                        f"with commas between, not {term!r}; --interactions takes any number"
                    )
                given["interactions"] = (*given.get("interactions", ()), term)
        return given

    def selection(self, name: str = "where") -> "PartitionFilter | None":
        """Returns the parsed conditions of `--where`, or of another option like it."""
        if (conditions := self.take(name, [])) == []:
            return None
        from terafit.learner.data.filters.partitions import PartitionFilter

        return PartitionFilter(_strings(conditions), flag(name))

    def max_bad_rows(self) -> int:
        allowed = self.take("max_bad_rows", 0)
        if not isinstance(allowed, int) or allowed < 0:
            raise OptionError(f"--max-bad-rows must be a whole number from 0, not {allowed!r}")
        return allowed

    def refuse_rest(self) -> None:
        """Raises `OptionError` if any option was not taken, and suggests the closest known name."""
        for name in self._left:
            close = difflib.get_close_matches(name, self._known, n=1)
            hint = f"; is it {close[0]!r}?" if close else ""
            raise OptionError(f"there is no option {name!r} here{hint}")


def recorded_options(given: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that a model file records, as JSON. Those that say where it was fitted are left out."""
    names = sorted(given.keys() - {*Where.option_names(), "report"})
    kept = {name: given[name] for name in names if given[name] is not None}
    plain = json.loads(json.dumps(kept, default=str, skipkeys=True))
    return {name: value for name, value in plain.items() if value != []}


def _option_names(family: Family) -> set[str]:
    return {field.name for field in fields(family.settings)} | family.settings.WARM_START_HELP.keys()


def _strings(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list | tuple) else (str(value),)
