"""Reconciles a run's columns and feature options with those of the model that `--init` or `--prior` names."""

from dataclasses import replace

import numpy as np

from terafit.commands.inputs import Input
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.features.expansion_plan import exportable
from terafit.learner.data.features.options import Features, parse_namespaces
from terafit.learner.data.schema.columns import FEATURES, Role
from terafit.learner.data.schema.names import listed
from terafit.learner.data.source import Note, Source
from terafit.learner.errors import OptionError
from terafit.learner.models.model import Model
from terafit.learner.models.settings import Settings
from terafit.learner.runtime.arrays import Slots


def with_features_of(initial: Model, train: Input, settings: Settings, note: Note, *, prior: bool) -> Input:
    """Returns the input with the initial model's feature options, which the user may repeat but not change.

    With `prior`, the user may also add interactions, and n-grams of new columns.
    """
    old, source, wanted = initial.source.features, train.source, train.source.features
    features = old
    if prior:
        used = {column.name for column in source.schema.columns if column.role in FEATURES}
        if new := used - set(old.columns):
            from terafit.learner.data.schema.inference.new_columns import with_free_slots

            source = with_free_slots(source, new, initial.slots)
            features, wanted = _with_new_columns(old, wanted, new)
        source, wanted = (
            _with_absent_columns(initial.source, source),
            replace(wanted, interactions=old.interactions),
        )
    elif unseen := _unseen_columns(initial.source, source):
        note(f"--init leaves out the columns that its model has never seen: {listed(unseen)}")
    if features not in (exportable(wanted), wanted):
        flag = "--prior" if prior else "--init"
        raise OptionError(f"{flag} brings its own feature options, and those given differ: leave them out")
    if source.schema.has_text and not initial.source.schema.has_text:  # As in a fresh run.
        features = replace(features, term_weights=settings.adapt_features(features, {}).term_weights)
    if exportable(old) == old and exportable(features) != features:
        note("the new columns leave VW no name for a cross of the model: to export it, train without --prior")
    crosses = _new_crosses(old, train.source.features) if prior else ()
    train = replace(train, source=replace(source, features=features))
    train.require_known_features(initial.source, initial.slots)
    return _with_crosses(train, crosses, note) if crosses else train


def _unseen_columns(trained: Source, source: Source) -> list[str]:
    known = {column.name for column in trained.schema.columns}
    return [c.name for c in source.schema.columns if c.role == Role.DROP and c.name not in known]


def _with_absent_columns(trained: Source, source: Source) -> Source:
    """Adds the model's columns that this input lacks as dropped ones, so that no later run takes them for new."""
    if not source.is_table:
        return source
    present = {column.name for column in source.schema.columns}
    absent = [replace(c, role=Role.DROP) for c in trained.schema.columns if c.name not in present]
    layout = source.layout | {
        "training": True
    }  # A JSON key that comes after the sample is then refused, not lost.
    return replace(source, layout=layout).with_columns([*source.schema.columns, *absent])


def _with_new_columns(old: Features, wanted: Features, new: set[str]) -> tuple[Features, Features]:
    """Adds the new columns and their n-grams to the model's feature options, `old`.

    Also returns the user's options, `wanted`, with the same n-grams unless they conflict, so that the two compare.
    """
    features = replace(old, columns=wanted.columns)
    for field in "ngram", "skips":
        given, kept = getattr(wanted, field), getattr(old, field)
        added = tuple(text for text in given if text.rpartition(",")[0] in new)
        features = replace(features, **{field: kept + added})
        if set(given) <= {*kept, *added}:
            wanted = replace(wanted, **{field: kept + added})
    return features, wanted


def _new_crosses(old: Features, wanted: Features) -> tuple[str, ...]:
    """Returns the wanted interactions that the model lacks. One in another order is the same interaction."""

    def members(term: str) -> list[str]:
        return sorted(map(repr, parse_namespaces(term)))

    known = list(map(members, old.interactions))
    return tuple(term for term in exportable(wanted).interactions if members(term) not in known)


def _with_crosses(train: Input, crosses: tuple[str, ...], note: Note) -> Input:
    """Adds interactions to the input, and refuses any that would move the model's features to other slots.

    That can happen because the order of an interaction's members decides its hashes.
    """
    features = train.source.features
    features = replace(features, interactions=features.interactions + crosses)
    crossed = replace(train, source=replace(train.source, features=features))
    if train.source.features.needs_groups and not np.isin(_first_slots(train), _first_slots(crossed)).all():
        raise OptionError(
            f"crossing {' and '.join(crosses)} would give some of the model's features other slots: "
            "name only the crosses that it lacks, in the style of its own "
            f"({' and '.join(train.source.features.interactions) or 'by first letters'})"
        )
    note(f"new to the model, crosses: {' and '.join(crosses)}")
    return crossed


def _first_slots(rows: Input) -> Slots:
    """Returns the slots that the first block's features have, with their n-grams and interactions."""
    block = rows.first_block()
    batches = expand_block(block, rows.source.features) if block else ()
    return np.concatenate([np.empty(0, np.uint32), *(np.unique(batch.slots) for batch in batches)])
