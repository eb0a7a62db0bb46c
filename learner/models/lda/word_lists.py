"""Lists of words that options name. They travel in the order, since a cluster's workers may not reach the files."""

import io
from dataclasses import replace
from typing import Any

from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import DataError
from terafit.learner.models.lda.settings import WORD_LISTS
from terafit.learner.models.settings import flag
from terafit.learner.models.spec import SettingsT, TrainingSpec

_LONGEST_LIST = 16 << 20
_LISTS = (list, tuple, set, frozenset)


def with_word_lists(spec: TrainingSpec[SettingsT]) -> TrainingSpec[SettingsT]:
    """The order with words in place of file names. The model's record gets only the length of a given list."""
    given = {name: value for name in WORD_LISTS if (value := getattr(spec.settings, name, None)) is not None}
    lists: dict[str, Any] = {name: _word_list(name, value) for name, value in given.items()}
    lengths = {
        name: f"{len(lists[name]):,} words" for name, value in given.items() if isinstance(value, _LISTS)
    }
    origin = spec.origin | {"options": spec.origin["options"] | lengths}
    return replace(spec, settings=replace(spec.settings, **lists), origin=origin)


def _word_list(name: str, given: Any) -> tuple[str, ...]:
    if isinstance(given, _LISTS):
        return tuple(map(str, given if isinstance(given, list | tuple) else sorted(given)))
    with explained("read", str(given)), storage_of(uri := absolute(str(given))).open(uri) as stream:
        text = stream.read(_LONGEST_LIST + 1)
    if len(text) > _LONGEST_LIST:
        raise DataError(f"{flag(name)} {given} is past the limit of {_LONGEST_LIST >> 20} MiB")
    try:
        lines = io.TextIOWrapper(io.BytesIO(text), "utf-8-sig").read().rstrip().split("\n")
    except UnicodeDecodeError as error:
        raise DataError(f"{flag(name)} {given} must be UTF-8 text, a word on each line: {error}") from None
    return tuple(line.strip() for line in lines)
