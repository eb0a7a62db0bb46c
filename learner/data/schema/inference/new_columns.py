"""Adds to a trained model's schema the columns that it has never seen, as `--prior` does."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from terafit.learner.data.features.options import Features
from terafit.learner.data.schema.column_options import option_items, pick
from terafit.learner.data.schema.columns import Column, Role, Shape
from terafit.learner.data.schema.inference.collisions import MAX_POSITIONS, without_collisions
from terafit.learner.data.schema.inference.hints import describe, hints
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.names import listed, shell_list
from terafit.learner.data.source import Note, Source
from terafit.learner.errors import OptionError
from terafit.learner.runtime.arrays import Slots

InferSchema = Callable[[Source, Sample, dict[str, Any], Source | None, Note], Source]

_OPTIONS = {
    Role.TEXT: "text",
    Role.CATEGORY: "categorical",
    Role.NUMBER: "numeric",
    Role.DATE: "date",
    Role.BUCKET: "bucket",
    Role.DROP: "drop",
}


def extended(
    trained: Source, wanted: Source, sample: Sample, options: dict[str, Any], note: Note, infer: InferSchema
) -> Source:
    """Returns `trained` with the sample's new columns added, and any dropped ones that the options now give a role.

    `infer` decides these columns' roles, as in a fresh run in which the other columns have the model's roles.
    """
    known = {column.name: column for column in trained.schema.columns}
    singles = [item for option in ("label", "weight", "id") for item in option_items(options.get(option, []))]
    taken = {name for item in singles for name in _picked(item, list(sample.columns))}
    names = list(dict.fromkeys([*known, *sample.columns]))
    given = {option: _columns_of(option, options, names) for option in _OPTIONS.values()}
    named = {name for option, columns in given.items() if option != "drop" for name in columns}
    revived = {name for name in named if name in known and known[name].role == Role.DROP}
    new = dict.fromkeys(n for n in sample.columns if (n not in known or n in revived) and n not in taken)
    if not new:
        return trained

    roles = {
        option: {n: form for n, form in columns.items() if n in new} for option, columns in given.items()
    }
    for name in (name for name in sample.columns if name not in new):
        old = known.get(name, Column(name, Role.DROP))
        roles[_OPTIONS.get(old.role, "drop")][name] = old.date_format
    fresh_options = options | {"label": [], "weight": [], "id": [], "date": roles.pop("date")}
    fresh_options |= {option: list(columns) for option, columns in roles.items()}
    plain = replace(
        wanted.features, interactions=(), ngram=(), skips=(), ignore=(), keep=(), ignore_linear=()
    )
    fresh = infer(replace(wanted, features=plain), sample, fresh_options, None, lambda _: None).schema

    added = [replace(column, renamed={}) for column in fresh.columns if column.name in new]
    describe(added, sample, lambda text: note(f"new to the model, {text}"))
    inferred = [column for column in added if column.name not in named and column.name not in given["drop"]]
    for hint in hints(sample, inferred, fresh.decimal, hashed=True):
        note(hint)
    return trained.with_columns(list((known | {column.name: column for column in added}).values()))


def _picked(text: str, names: list[str]) -> list[str]:
    try:
        return pick("", text, names)
    except OptionError:  # It is reported when the options are matched with the whole schema.
        return []


def _columns_of(option: str, options: dict[str, Any], names: list[str]) -> dict[str, str]:
    """Returns the columns that an option names, each with its format if the option is `--date`."""
    given = options.get(option, [])
    items = [(item.partition("=")[::2] if option == "date" else (item, "")) for item in option_items(given)]
    pairs = given.items() if isinstance(given, dict) else items
    return {name: form for text, form in pairs for name in _picked(str(text), names)}


def with_free_slots(source: Source, new: Collection[str], weighted: Slots) -> Source:
    """Returns the source with each `new` numeric column in a slot that no other numeric column uses.

    No other slot moves. The new columns also avoid `weighted`, the slots that have weights, unless those fill a
    quarter of the hash space: a weight that suits a category could give a column of large numbers any score.
    """
    features, columns = source.features, source.schema.columns
    numeric = [column for column in columns if column.role in (Role.NUMBER, Role.DATE)]
    if not (added := [column for column in numeric if column.name in new]):
        return source
    if without_collisions(columns, features, lambda _: None)[1].bits > features.bits:
        names = [column.name for column in added]
        raise OptionError(
            f"the model's -b {features.bits} has no room for the numbers in {listed(names)}: "
            f"add --drop {shell_list(names)}, or train without --prior"
        )
    reserved = _slots_of([column for column in numeric if column.name not in new], features)
    if len(weighted) < features.mask // 4:
        reserved = np.append(reserved, weighted)
    placed = {c.name: c for c in without_collisions(added, features, lambda _: None, reserved)[0]}
    return source.with_columns([placed.get(column.name, column) for column in columns])


def _slots_of(numeric: list[Column], features: Features) -> Slots:
    """Returns the slots of these columns' numbers and indicators."""
    hashes: list[int] = []
    for column in (column for column in numeric if column.shape != Shape.MAP):
        names = [""] if column.is_number else map(str, range(min(column.width, MAX_POSITIONS)))
        hashes += [column.hash_of(name, features) for name in (*names, column.indicator)]
    return np.array(hashes, np.uint32) & np.uint32(features.mask)
