"""Makes flags from the families' settings. The help lists each flag under the models that it applies to."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import click

from terafit.cli.options.decorators import Decorator, list_under
from terafit.learner.models.registry import Family
from terafit.learner.models.settings import flag, option_of, value_types

_METAVARS: dict[Any, str] = {int: "INTEGER", float: "FLOAT", str: "TEXT"}


class _Variant(NamedTuple):
    """An option as one family declares it. Families may give the same name different help, types or choices."""

    name: str
    usage: str
    help: str
    types: frozenset[Any]
    flags: tuple[str, ...]
    choices: tuple[str, ...] = ()
    tunable: bool = False


def family_flag(families: Sequence[Family], name: str = "--model") -> Decorator:
    """Returns the flag that chooses among these families."""
    names = [family.name for family in families]
    return click.option(name, type=click.Choice(names), help=f"The kind of model. Default: {names[0]}.")


def model_flags(
    families: Sequence[Family], chooser: str = "--model", *, searchable: bool = False
) -> Decorator:
    """Returns a decorator that adds a flag for each setting. `chooser` is the flag that selects the family.

    If `searchable`, values stay text, so that they can be lists or ranges.
    """
    users: dict[_Variant, list[str]] = {}
    for family in families:
        for variant in _variants(family):
            users.setdefault(variant, []).append(family.name)

    def heading(names: list[str]) -> str:
        return "The model" if len(names) == len(families) else f"With {chooser} {', '.join(names)}"

    def decorate(command: Any) -> Any:
        shared_first = sorted(users, key=lambda variant: len(users[variant]) < len(families))
        for name in reversed(dict.fromkeys(variant.name for variant in shared_first)):
            variants = [variant for variant in users if variant.name == name]
            command = _click_option(variants, searchable and any(each.tunable for each in variants))(command)
            sections = ((heading(users[each]), each.usage, each.help) for each in variants)
            list_under(command.__click_params__[-1], *sections)
        return command

    return decorate


def _variants(family: Family) -> Iterator[_Variant]:
    settings = family.settings
    for setting in fields(settings):
        option, types, default = option_of(setting), value_types(setting), setting.default
        flags, text = option.flags or (flag(setting.name),), option.help
        if default and "Default:" not in text:
            text = f"{text} Default: {f'{default:g}' if isinstance(default, float) else default}.".strip()
        metavar = option.metavar or "|".join(option.choices) or _METAVARS.get(next(iter(types)), "")
        usage, tunable = f"{', '.join(flags)} {metavar}".strip(), setting.name not in settings.UNTUNABLE
        yield _Variant(setting.name, usage, text, types, flags, option.choices, tunable)
    for name, text in settings.WARM_START_HELP.items():
        yield _Variant(name, f"{flag(name)} MODEL", text, frozenset([str]), (flag(name),))


def _click_option(variants: list[_Variant], as_text: bool) -> Decorator:
    """Returns an option that only converts its value. The settings check it, so that Python gets the same errors."""
    types = frozenset().union(*(each.types for each in variants))
    parsing: dict[str, Any]
    if dict in types:
        parsing = {"multiple": True, "callback": _parse_pairs}
    elif types == {bool}:
        parsing = {"is_flag": True, "default": None}
    elif as_text:
        parsing = {"multiple": True}
    elif all(each.choices for each in variants):
        parsing = {"type": click.Choice(dict.fromkeys(word for each in variants for word in each.choices))}
    elif len(types) == 1:
        parsing = {"type": next(iter(types))}
    else:
        parsing = {"type": _int_float_or_word if int in types else _float_or_word}
    flags = dict.fromkeys(text for each in variants for text in each.flags)
    return click.option(*flags, variants[0].name, **parsing)


def _float_or_word(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return float(text)
    return text


def _int_float_or_word(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return int(text)
    return _float_or_word(text)


def _parse_pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Parses a repeated flag's NAME=VALUE texts into a dictionary. A single word without `=` is returned as it is."""
    if not texts[1:] and "=" not in "".join(texts):
        return texts[0] if texts else None
    return {name: _float_or_word(value) for name, _, value in (text.rpartition("=") for text in texts)}
