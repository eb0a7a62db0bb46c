"""Resolves the columns that `-q`, `--ngram`, `--ignore` and the like name in a table."""

from dataclasses import replace

from terafit.learner.data.features import WILDCARD, Features, gram_option, members
from terafit.learner.data.tables.columns import Column, Role, namespace, pick, suggestion, with_parts
from terafit.learner.errors import OptionError


def named_features(features: Features, columns: list[Column]) -> Features:
    """Makes the feature options speak of columns by their exact names."""
    used = [column.name for column in with_parts(columns)]
    names = list(dict.fromkeys([*(column.name for column in columns), *used]))
    texts = [column.name for column in columns if column.role == Role.TEXT]

    def resolved(flag: str, part: str) -> list[str]:
        found = pick(flag, part, names)
        if unused := [name for name in found if name not in used]:
            raise OptionError(f"{flag}: the column {unused[0]} is not a feature")
        return found

    def is_letters(text: str) -> bool:
        """VW's way: each letter stands for the columns that start with it."""
        initials = {WILDCARD, *(name.encode()[0] for name in used)}
        return "," not in text and namespace(text) not in names and initials.issuperset(members(text))

    def term(text: str) -> str:
        if is_letters(text):
            return text
        if "," not in text:
            raise OptionError(
                f"-q {text}: give columns between commas, as in -q a,b; {suggestion(text, used)}"
            )
        parts = [
            [":"] if part.strip() == ":" else resolved("-q", part) for part in text.split(",") if part.strip()
        ]
        if any(len(part) > 1 for part in parts):
            raise OptionError(f"-q {text}: each member must be one column")
        return ",".join(part[0] for part in parts)

    def sets(flag: str, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            text if len(text) == 1 and is_letters(text) else ",".join(resolved(flag, text)) + ","
            for text in given
        )

    def grams(flag: str, given: tuple[str, ...]) -> tuple[str, ...]:
        spelt: list[str] = []
        for text in given:
            chosen, size = gram_option(text)
            if not chosen and not texts:
                raise OptionError(f"{flag} {text} applies to the columns of --text, and there are none")
            if chosen and "," not in text:
                spelt.append(text)
            else:
                spelt += [
                    f"{name},{size}"
                    for name in (resolved(flag, text.rpartition(",")[0]) if chosen else texts)
                ]
        return tuple(spelt)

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
