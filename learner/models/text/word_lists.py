"""Reading the word lists that options name. The driver does it, since workers may not reach the files."""

import io
from dataclasses import replace
from typing import Any

from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import DataError
from terafit.learner.models.settings import flag
from terafit.learner.models.spec import SettingsT, TrainingSpec
from terafit.learner.models.text.settings import PruningSettings

_MAX_BYTES = 16 << 20
_LISTS = (list, tuple, set, frozenset)


def load_word_lists(spec: TrainingSpec[SettingsT]) -> TrainingSpec[SettingsT]:
    """Returns the spec with each file of words read into a list.

    If the user gave a list instead of a file, the spec's `origin` records only its length.
    """
    values = {name: getattr(spec.settings, name, None) for name in PruningSettings.FILE_SETTINGS}
    lists: dict[str, Any] = {name: _load_list(name, v) for name, v in values.items() if v is not None}
    lengths = {name: f"{len(lists[name]):,} words" for name in lists if isinstance(values[name], _LISTS)}
    origin = spec.origin | {"options": spec.origin["options"] | lengths}
    return replace(spec, settings=replace(spec.settings, **lists), origin=origin)


def _load_list(name: str, given: Any) -> tuple[str, ...]:
    if isinstance(given, _LISTS):
        return tuple(map(str, given if isinstance(given, list | tuple) else sorted(given)))
    with explained("read", str(given)), storage_of(uri := absolute(str(given))).open(uri) as stream:
        text = stream.read(_MAX_BYTES + 1)
    if len(text) > _MAX_BYTES:
        raise DataError(f"{flag(name)} {given} is past the limit of {_MAX_BYTES >> 20} MiB")
    try:
        lines = io.TextIOWrapper(io.BytesIO(text), "utf-8-sig").read().rstrip().split("\n")
    except UnicodeDecodeError as error:
        raise DataError(f"{flag(name)} {given} must be UTF-8 text, a word on each line: {error}") from None
    return tuple(line.strip() for line in lines)
