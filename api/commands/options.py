"""Sorts the flat options of the command line and of Python into the settings of each layer."""

import difflib
import json
import os
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from terafit.jobs.where import Where
from terafit.learner.data.features import FAMILY_FIELDS, Features, members
from terafit.learner.errors import OptionError
from terafit.learner.models.registry import FAMILIES, Family, family_named
from terafit.learner.models.settings import Settings, flag

if TYPE_CHECKING:
    from terafit.learner.data.selection.files import Selection

TABLE_OPTIONS = (
    *("label", "weight", "id", "text", "categorical", "numeric", "date", "bucket", "drop"),
    *("header", "delimiter", "quote", "decimal"),
)
_NO_OPTIONS = ("columns", *FAMILY_FIELDS)
_CROSSES = {"quadratic": 2, "q": 2, "cubic": 3}


class Options:
    """Each part takes its own; whatever is left at the end is a mistake. None and () mean "not given"."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self._left = {name: value for name, value in given.items() if value is not None and value != ()}
        self._known: set[str] = set()

    def take(self, name: str, default: Any = None) -> Any:
        self._known.add(name)
        return self._left.pop(name, default)

    def take_all(self, names: Any) -> dict[str, Any]:
        return {name: value for name in names if (value := self.take(name)) is not None}

    def where(self) -> Where:
        return Where(**self.take_all(field.name for field in fields(Where)))

    def family(self) -> Family:
        """The model's. Options that only other families have are refused."""
        family = family_named(self.take("model"))
        for name in sorted(self._left.keys() - _names_of(family)):
            if others := [other.name for other in FAMILIES.values() if name in _names_of(other)]:
                raise OptionError(
                    f"{flag(name)} does not apply to a {family.name} model: it is for {', '.join(others)}"
                )
        return family

    def settings(self, family: Family, initial_model: Settings | None = None) -> Settings:
        """A fit that starts from an earlier model predicts the same thing, unless told otherwise."""
        inherited = (
            {name: getattr(initial_model, name) for name in initial_model.INHERITED} if initial_model else {}
        )
        return family.settings.given(
            inherited | self.take_all(field.name for field in fields(family.settings))
        )

    def peek_reading(self) -> dict[str, Any]:
        """The options that say how files are written, which hold for a second input too."""
        names = "format", "header", "no_header", "delimiter", "quote", "decimal"
        return {name: self._left[name] for name in names if name in self._left}

    def table(self) -> dict[str, Any]:
        if self.take("no_header"):
            self._left["header"] = False
        return self.take_all(TABLE_OPTIONS)

    def features(self) -> "GivenFeatures":
        given = self.take_all(field.name for field in fields(Features) if field.name not in _NO_OPTIONS)
        for field in fields(Features):
            if field.default == () and field.name in given:
                given[field.name] = _texts(given[field.name])
        for name, order in _CROSSES.items():
            for term in _texts(self.take(name, ())):
                if len(members(term)) != order:
                    raise OptionError(
                        f"{'-q' if order == 2 else '--cubic'} takes {order} first letters, or {order} full names "
                        f"with commas between, not {term!r}; --interactions takes any number"
                    )
                given["interactions"] = (*given.get("interactions", ()), term)
        return GivenFeatures(given)

    def selection(self, name: str = "where") -> "Selection | None":
        if (texts := self.take(name, [])) == []:
            return None
        from terafit.learner.data.selection.files import Selection

        return Selection(_texts(texts), "--" + name.replace("_", "-"))

    def max_bad_rows(self) -> int:
        allowed = self.take("max_bad_rows", 0)
        if not isinstance(allowed, int) or allowed < 0:
            raise OptionError(f"--max-bad-rows must be a whole number from 0, not {allowed!r}")
        return allowed

    def finish(self) -> None:
        for name in self._left:
            close = difflib.get_close_matches(name, self._known, n=1)
            raise OptionError(
                f"there is no option {name!r} here" + (f"; is it {close[0]!r}?" if close else "")
            )


@dataclass(frozen=True)
class GivenFeatures:
    given: dict[str, Any]

    def over(self, inherited: Features | None = None) -> Features:
        """The user's feature options, on top of those of an earlier model."""
        return replace(inherited or Features(), **self.given)


def recorded(given: dict[str, Any]) -> dict[str, Any]:
    """For the model's record: the options that shape it, as JSON. Where it was fitted is not among them."""
    left_out = {field.name for field in fields(Where)} | {"report"}
    kept = {name: given[name] for name in sorted(given.keys() - left_out) if given[name] is not None}
    plain = json.loads(json.dumps(kept, default=str, skipkeys=True))
    return {name: value for name, value in plain.items() if value != []}


def setting_files(given: dict[str, Any]) -> list[str]:
    """Returns the input files that the model's settings name, such as a list of stop words."""
    names = family_named(given.get("model")).settings.FILE_SETTINGS
    names += ("vocabulary", "stop_words", "centres")  # Until the families' hooks land.
    return [os.fspath(given[name]) for name in names if isinstance(given.get(name), str | os.PathLike)]


def _names_of(family: Family) -> set[str]:
    return {field.name for field in fields(family.settings)} | family.settings.WARM_START_HELP.keys()


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list | tuple) else (str(value),)
