"""Flags from the families' settings. The help lists each under the models that it applies to."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, fields
from typing import Any, NamedTuple

import click

from terafit.cli.decorators import Command, list_under
from terafit.learner.models.registry import Family
from terafit.learner.models.settings import Option, flag, kinds_of, option_of

_METAVARS: dict[Any, str] = {int: "INTEGER", float: "FLOAT", str: "TEXT"}


class _Use(NamedTuple):
    """An option, as one family has it."""

    name: str
    spelling: str
    help: str
    kinds: frozenset[Any]
    flags: tuple[str, ...]
    choices: tuple[str, ...] = ()
    tunable: bool = False


def model_flags(
    families: Sequence[Family], chooser: str = "--model", *, spans: bool = False
) -> Callable[[Command], Command]:
    """With `spans`, values stay text, which may be a list or a range."""
    users: dict[_Use, list[str]] = {}
    for family in families:
        for use in _uses(family):
            users.setdefault(use, []).append(family.name)

    def heading(names: list[str]) -> str:
        return "The model" if len(names) == len(families) else f"With {chooser} {', '.join(names)}"

    def decorate(command: Command) -> Command:
        widest_first = sorted(users, key=lambda use: len(users[use]) < len(families))
        for name in reversed(dict.fromkeys(use.name for use in widest_first)):
            uses = [use for use in users if use.name == name]
            command = _click_option(uses, spans and any(use.tunable for use in uses))(command)
            sections = ((heading(users[use]), use.spelling, use.help) for use in uses)
            list_under(vars(command)["__click_params__"][-1], *sections)
        return command

    return decorate


def _uses(family: Family) -> Iterator[_Use]:
    for setting in fields(family.settings):
        described = option_of(setting)
        flags, kinds = described.flags or (flag(setting.name),), kinds_of(setting)
        metavar = described.metavar or "|".join(described.choices) or _METAVARS.get(next(iter(kinds)), "")
        yield _Use(
            setting.name,
            f"{', '.join(flags)} {metavar}".strip(),
            _help(setting, described),
            kinds,
            flags,
            described.choices,
            setting.name not in family.settings.UNTUNABLE,
        )
    for name, text in family.settings.WARM_START_HELP.items():
        yield _Use(name, f"{flag(name)} MODEL", text, frozenset([str]), (flag(name),))


def _help(setting: Field[Any], described: Option) -> str:
    default = setting.default
    if not default or "Default:" in described.help:
        return described.help
    return f"{described.help} Default: {f'{default:g}' if isinstance(default, float) else default}.".strip()


def _click_option(uses: list[_Use], spans: bool) -> Callable[[Command], Command]:
    """The settings check the values, for Python's sake too, so a flag only gives them their type."""
    kinds = frozenset().union(*(use.kinds for use in uses))
    parsing: dict[str, Any]
    if dict in kinds:
        parsing = {"multiple": True, "callback": _pairs}
    elif kinds == {bool}:
        parsing = {"is_flag": True, "default": None}
    elif spans:
        parsing = {"multiple": True}
    elif all(use.choices for use in uses):
        parsing = {"type": click.Choice(dict.fromkeys(choice for use in uses for choice in use.choices))}
    elif len(kinds) == 1:
        parsing = {"type": next(iter(kinds))}
    else:
        parsing = {"type": _whole_or_other if int in kinds else _number_or_word}
    return click.option(*dict.fromkeys(text for use in uses for text in use.flags), uses[0].name, **parsing)


def _number_or_word(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return float(text)
    return text


def _whole_or_other(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return int(text)
    return _number_or_word(text)


def _pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    """NAME=VALUE, any number of times; or one word."""
    if not texts[1:] and "=" not in "".join(texts):
        return texts[0] if texts else None
    return {name: _number_or_word(value) for name, _, value in (text.rpartition("=") for text in texts)}
