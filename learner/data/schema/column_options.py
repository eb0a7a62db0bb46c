"""Resolves the column references in options: roles such as `--drop`, and feature options such as `-q`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from terafit.learner.data.features.options import WILDCARD, Features, gram_option, parse_namespaces
from terafit.learner.data.schema.columns import Column, Role, with_parts
from terafit.learner.data.schema.names import exact_name, normalise_name, suggestion
from terafit.learner.errors import OptionError


def option_items(option: Any) -> list[str]:
    """Returns an option's values as strings. It may have been given once or several times, or as a number."""
    return [str(item) for item in (option if isinstance(option, list | tuple) else [option])]


def pick(flag: str, text: str, names: Sequence[str]) -> list[str]:
    """Returns the columns that a comma-separated list of names, globs, 1-based numbers and ranges refers to."""
    if exact := _exact_match(text, names):
        return exact
    return [name for part in text.split(",") if part.strip() for name in _pick_part(flag, part, names)]


def _exact_match(text: str, names: Sequence[str]) -> list[str]:
    return [name for name in (exact_name(text), text.strip(), normalise_name(text)) if name in names][:1]


def _pick_part(flag: str, part: str, names: Sequence[str]) -> Sequence[str]:
    if called := _exact_match(part, names):
        return called
    wanted = normalise_name(part)
    if numbers := re.fullmatch(r"([0-9]{1,9})(-([0-9]{0,9}))?", wanted):
        first = int(numbers[1])
        last = int(numbers[3] or len(names)) if numbers[2] else first
        if not 1 <= first <= last <= len(names):
            raise OptionError(f"{flag} {wanted}: the columns are numbered from 1 to {len(names)}")
        return names[first - 1 : last]
    if found := [n for n in names if fnmatchcase(n.lower(), wanted) or n.startswith(wanted + ".")]:
        return found
    raise OptionError(f"{flag}: no column is called {part.strip()!r}; {suggestion(wanted, names)}")


def resolve_features(features: Features, columns: list[Column]) -> Features:
    """Returns the feature options for a table, with each column reference replaced by the column's exact name."""
    used = [column.name for column in with_parts(columns)]
    names = list(dict.fromkeys([*(column.name for column in columns), *used]))
    texts = [column.name for column in columns if column.role == Role.TEXT]

    def resolve(flag: str, part: str) -> list[str]:
        found = pick(flag, part, names)
        if unused := [name for name in found if name not in used]:
            raise OptionError(f"{flag}: the column {unused[0]} is not a feature")
        return found

    def is_letters(text: str) -> bool:
        """Returns whether the text is in VW's style, where each letter means the columns that start with it."""
        initials = {WILDCARD, *(name.encode()[0] for name in used)}
        return (
            "," not in text
            and normalise_name(text) not in names
            and initials.issuperset(parse_namespaces(text))
        )

    def term(text: str) -> str:
        if is_letters(text):
            return text
        if "," not in text:
            hint = suggestion(text, used)
            raise OptionError(f"-q {text}: give columns between commas, as in -q a,b; {hint}")
        given = [part for part in text.split(",") if part.strip()]
        parts = [[":"] if part.strip() == ":" else resolve("-q", part) for part in given]
        if any(len(part) > 1 for part in parts):
            raise OptionError(f"-q {text}: each member must be one column")
        return ",".join(part[0] for part in parts)

    def sets(flag: str, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            text if len(text) == 1 and is_letters(text) else ",".join(resolve(flag, text)) + ","
            for text in given
        )

    def grams(flag: str, given: tuple[str, ...]) -> tuple[str, ...]:
        rewritten: list[str] = []
        for text in given:
            chosen, size = gram_option(text)
            if not chosen and not texts:
                raise OptionError(f"{flag} {text} applies to the columns of --text, and there are none")
            if chosen and "," not in text:
                rewritten.append(text)
            else:
                targets = resolve(flag, text.rpartition(",")[0]) if chosen else texts
                rewritten += [f"{name},{size}" for name in targets]
        return tuple(rewritten)

    return replace(
        features,
        hash="all",  # VW's default would take 007 for 7, and put neighbouring ids in neighbouring slots.
        columns=tuple(used),
        interactions=tuple(map(term, features.interactions)),
        ngram=grams("--ngram", features.ngram),
        skips=grams("--skips", features.skips),
        ignore=sets("--ignore", features.ignore),
        keep=sets("--keep", features.keep),
        ignore_linear=sets("--ignore_linear", features.ignore_linear),
    )
