"""Choosing the columns of a table that a topic model reads its words from."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from terafit.learner.data.features.options import MAX_NAMED_GROUPS
from terafit.learner.data.schema.column_options import option_items, pick
from terafit.learner.data.schema.columns import FEATURES, Column, Role, Shape
from terafit.learner.data.schema.names import listed
from terafit.learner.data.source import Source
from terafit.learner.errors import OptionError


def select_word_columns(source: Source, given: Mapping[str, Any], note: Callable[[str], None]) -> Source:
    """Returns the source with only the columns that hold words.

    Those are the columns that options name; or else the lists and maps; or else, if all are numbers, all of them.
    """
    columns = source.schema.columns
    names = [column.name for column in columns]
    features = [column for column in columns if column.role in FEATURES]
    named = {
        name
        for option in ("text", "categorical", "numeric", "bucket")
        for item in option_items(given.get(option) or [])
        for name in pick(f"--{option}", item, names)
    }
    chosen = (
        [column for column in features if column.name in named]
        or [column for column in features if column.shape != Shape.SCALAR and _holds_words(column)]
        or (features if all(column.role == Role.NUMBER for column in features) else [])
    )
    if not chosen:
        likely = [column.name for column in features if column.role == Role.CATEGORY] or ["COLUMN"]
        raise OptionError(
            f"name the columns that hold the words, as in --text {likely[-1]}; "
            f"there are {listed([column.name for column in features])}"
        )
    for column in chosen:
        if not _holds_words(column):
            raise OptionError(f"the column {column.name} holds neither words nor counts: --drop it")
    if len(chosen) > MAX_NAMED_GROUPS:
        limit = f"{MAX_NAMED_GROUPS:,} columns"
        raise OptionError(f"topics take up to {limit}: give the counts as a map, or LIBSVM")
    if len(chosen) < len(features):
        note(f"topics come from {listed([column.name for column in chosen])} alone")
    return keep_columns(source, [column.name for column in chosen])


def _holds_words(column: Column) -> bool:
    if column.role == Role.CATEGORY:
        return column.shape != Shape.MAP
    return column.role in (Role.TEXT, Role.NUMBER)


def keep_columns(source: Source, names: Collection[str]) -> Source:
    """Returns the source with all other feature columns dropped, so that later inputs need not have them."""
    if not source.is_table:
        return source
    kept = set(names)
    columns = [
        fields | {"role": Role.DROP} if fields["role"] in FEATURES and fields["name"] not in kept else fields
        for fields in source.layout["columns"]
    ]
    features = replace(source.features, columns=tuple(names))
    return Source(source.format, features, source.layout | {"columns": columns})
