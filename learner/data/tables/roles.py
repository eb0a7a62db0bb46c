"""Settling each column's role, once, from the options and a sample, or from the model that will read it."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from terafit.learner.data.features import Features
from terafit.learner.data.source import Source
from terafit.learner.data.tables import arrays, guesses, values
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.data.tables.columns import (
    FEATURES,
    LABELS,
    LAYOUT_VERSION,
    Column,
    Role,
    Shape,
    columns_of,
    listed,
    namespace,
    option_items,
    pick,
    require,
    shared_names,
    version_of,
)
from terafit.learner.data.tables.dates import zone_of
from terafit.learner.data.tables.feature_options import named_features
from terafit.learner.data.tables.named_slots import without_collisions
from terafit.learner.data.tables.numbers import with_origins
from terafit.learner.data.tables.sample import Evidence, Sample
from terafit.learner.data.tables.table import Table
from terafit.learner.data.tables.vectors import with_means
from terafit.learner.errors import DataError, OptionError

Note = Callable[[str], None]

_SINGLE = {"label": Role.LABEL, "weight": Role.WEIGHT, "id": Role.ID}
_SEVERAL = {
    "text": Role.TEXT,
    "categorical": Role.CATEGORY,
    "numeric": Role.NUMBER,
    "date": Role.DATE,
    "bucket": Role.BUCKET,
    "drop": Role.DROP,
}
_FLAGS = {role: f"--{option}" for option, role in (_SINGLE | _SEVERAL).items()} | {Role.CLASS: "--label"}
_HEADINGS = {
    Role.CLASS: "label",
    Role.NUMBER: "numbers",
    Role.DATE: "dates",
    Role.BUCKET: "buckets",
    Role.CATEGORY: "categories",
    Role.DROP: "left out",
}


def inherited_layout(trained: Source | None) -> dict[str, Any]:
    """The part of a layout that is known before any row is read."""
    if not trained:
        return {"version": LAYOUT_VERSION}
    return {"version": version_of(trained.layout), "shared_names": trained.layout.get("shared_names", [])}


def settle_batch(
    features: Features, batch: RecordBatch, options: dict[str, Any], trained: Source | None, note: Note
) -> Source:
    """Like `Reader.settle`, for the first rows of a table in memory. `Encoder` takes the result."""
    layout = inherited_layout(trained)
    sample = Sample("the table", schema=batch.schema, shared_names=layout.get("shared_names", ()))
    sample.add(Table.in_memory(batch))
    return settle_roles(Source("parquet", features, layout), sample, options, trained, note)


def settle_roles(
    wanted: Source, sample: Sample, options: dict[str, Any], trained: Source | None, note: Note
) -> Source:
    known, features = columns_of(trained.layout) if trained else [], wanted.features
    formats = _date_formats(options, [column.name for column in known] or list(sample.columns))
    options = options | {"date": list(formats)}
    if sample.json:
        _admit_absent_keys(sample, options, known, note)
    told = _told_roles(sample, options, known)
    if options.get("only_named"):
        told = dict.fromkeys(sample.columns, Role.DROP) | told
    decimal = _decimal(sample, options, {column.name: column.role for column in known} | told)
    layout = {
        "shared_names": shared_names(column.title for column in sample.columns.values())
    } | wanted.layout
    layout |= {"decimal": decimal or ".", "decimal_in_doubt": sample.semicolons and not decimal}
    layout |= {"training": not trained, "order": [name for name, e in sample.columns.items() if not e.key]}
    decimal = decimal or "."

    if trained:
        columns = _matched(sample, known, told, formats, decimal)
    else:
        untold = [name for name in sample.columns if name not in told]
        roles = told | guesses.guess_roles(sample, untold, decimal)
        columns = [_column(name, roles[name], sample) for name in sample.columns]
        if not any(column.role in FEATURES for column in columns):
            raise DataError(
                f"{sample.origin}: no column is left as a feature; it has {listed(list(sample.columns))}"
            )
        columns = [_completed(column, sample, told, formats, features, decimal) for column in columns]
        if features.missing_indicators:
            columns = with_origins(columns, sample, decimal)
        columns, features = without_collisions(columns, features, note)
        _describe(columns, sample, note)
        guessed = [column for column in columns if column.name not in told]
        for hint in guesses.hints(sample, guessed, decimal, hashed=not features.dense):
            note(hint)
    layout["columns"] = [column.to_json() for column in columns]
    return Source(wanted.format, named_features(features, known or columns), layout)


def _date_formats(options: dict[str, Any], names: list[str]) -> dict[str, str]:
    """By column, from `--date COLUMNS=FORMAT`. Python may give a dictionary."""
    given = options.get("date", [])
    pairs = given.items() if isinstance(given, dict) else (i.partition("=")[::2] for i in option_items(given))
    formats: dict[str, str] = {}
    for columns, date_format in pairs:
        if date_format and not values.is_date_format(date_format):
            raise OptionError(
                f"--date {columns}: {date_format!r} is not a format of strptime, as in --date hour=%y%m%d%H"
            )
        formats |= dict.fromkeys(pick("--date", str(columns), names), date_format)
    return formats


def _decimal(sample: Sample, options: dict[str, Any], roles: dict[str, Role]) -> str | None:
    others = Role.ID, Role.CATEGORY, Role.TEXT, Role.DROP, Role.DATE
    numeric = [name for name in sample.columns if roles.get(name) not in others]
    decimal: str | None = options.get("decimal") or guesses.guess_decimal(sample, numeric)
    if decimal not in (".", ",", None):
        raise OptionError(f"--decimal takes . or , and not {decimal!r}")
    return decimal


def _admit_absent_keys(sample: Sample, options: dict[str, Any], known: list[Column], note: Note) -> None:
    """JSON leaves empty cells out, so a key may be missing from the first rows."""
    for column in known:
        if column.gaps and column.role in FEATURES:
            sample.columns.setdefault(column.name, Evidence(column.title))
    items = [item for option in _SEVERAL for item in option_items(options.get(option, []))]
    for part in [part for item in items for part in item.split(",")] if not known else ():
        try:
            pick("", part, list(sample.columns))
        except OptionError:
            if not get_close_matches(namespace(part), sample.columns, 1, cutoff=0.75):
                note(f"no key is called {part.strip()!r} in the first rows; it is taken to come later")
                sample.columns[namespace(part)] = Evidence(part.strip())


def _told_roles(sample: Sample, options: dict[str, Any], known: list[Column]) -> dict[str, Role]:
    present = list(sample.columns)
    told: dict[str, Role] = {}
    for option, role in (_SINGLE | _SEVERAL).items():
        flag = f"--{option}"
        names = [column.name for column in known] if known and option in _SEVERAL else present
        picked = [name for item in option_items(options.get(option, [])) for name in pick(flag, item, names)]
        if option == "label" and _has_default_label(options, present, known):
            picked = ["label"]
        if option in _SINGLE and len(picked) > 1:
            raise OptionError(f"{flag} takes one column, not {listed(picked)}")
        for name in picked:
            before = told.setdefault(name, role)
            if before == Role.LABEL and role == Role.CATEGORY:
                told[name] = Role.CLASS
            # A range or a pattern may sweep over the label, the weight and the id.
            elif before != role and not (before in _SINGLE.values() and len(picked) > 1):
                raise OptionError(f"the column {name} is given to both {_FLAGS[before]} and {flag}")
    return told


def _has_default_label(options: dict[str, Any], present: list[str], known: list[Column]) -> bool:
    """A column called label is the label, unless an option other than `--categorical` names it alone."""
    others = [option for option in _SINGLE | _SEVERAL if option != "categorical"]
    named = {namespace(item) for option in others for item in option_items(options.get(option, []))}
    return not known and "label" not in options and "label" in present and "label" not in named


def _column(name: str, role: Role, sample: Sample) -> Column:
    evidence = sample.columns[name]
    if evidence.shape != Shape.SCALAR and role not in (Role.NUMBER, Role.CATEGORY, Role.TEXT, Role.DROP):
        raise OptionError(f"{_FLAGS[role]} needs single values, and each {name} is a {evidence.shape}")
    if role == Role.NUMBER and evidence.shape == Shape.SCALAR and evidence.mostly_dates():
        role = Role.DATE
    gaps = evidence.filled_rows < sample.rows or evidence.gaps
    return Column(
        name, role, evidence.shape, evidence.title, gaps, width=evidence.width * (role == Role.NUMBER)
    )


def _completed(
    column: Column,
    sample: Sample,
    told: dict[str, Role],
    formats: dict[str, str],
    features: Features,
    decimal: str,
) -> Column:
    """With the rules for reading its cells that the options and the sample decide."""
    evidence = sample.columns[column.name]
    strings = sample.declares_text(evidence)
    if column.role in LABELS:
        literal = column.role == Role.CLASS or (strings and features.exact_labels)
        words = literal or not guesses.is_label_numeric(evidence, decimal)
        return replace(column, role=Role.CLASS if words else Role.LABEL, literal=literal, strings=strings)
    if column.role == Role.CATEGORY:
        # Beside another spelling of an empty cell, NA among words is more likely Namibia.
        ambiguous = len(evidence.nulls) > 1 and not evidence.mostly_numbers(decimal)
        return replace(column, literal=strings or ambiguous)
    if column.role == Role.DATE:
        wanted = features.calendar and told.get(column.name) != Role.NUMBER
        parts = [part for part in values.PARTS if wanted and f"{column.name}.{part}" not in sample.columns]
        zone = (
            zone_of(evidence.kind, () if arrays.is_date(evidence.kind) else evidence.texts) if parts else ""
        )
        return replace(column, date_format=formats.get(column.name, ""), parts=tuple(parts), zone=zone)
    return with_means(column, evidence, decimal) if features.impute else column


def _matched(
    sample: Sample, known: list[Column], told: dict[str, Role], formats: dict[str, str], decimal: str
) -> list[Column]:
    """The model's features, which must all be there, and whichever of its label, weight and id are."""
    features = [column for column in known if column.role in FEATURES]
    require(features, list(sample.columns), sample.origin)
    trained = {column.name: column for column in known}
    for name, role in told.items():
        was = trained[name].role if name in trained else Role.DROP
        if (was in FEATURES or role in FEATURES) and role != was and (role, was) != (Role.NUMBER, Role.DATE):
            raise OptionError(
                f"{_FLAGS[role]} {name}: the model has settled its columns, and this one is: {was}"
            )
    replaced = {_FLAGS[role] for role in told.values()}
    extras = {
        c.name: c.role for c in known if c.role not in FEATURES and _FLAGS[c.role] not in replaced
    } | told
    kept = {c.name: replace(c, date_format=formats.get(c.name, c.date_format)) for c in features}
    label = next((column for column in known if column.role in LABELS), Column("", Role.LABEL))

    def extra(name: str) -> Column:
        column = _column(name, extras.get(name, Role.DROP), sample)
        if column.role not in LABELS:
            return column
        words = Role.CLASS in (column.role, label.role)
        words = words or not guesses.is_label_numeric(sample.columns[name], decimal)
        role = Role.CLASS if words else Role.LABEL
        return replace(column, role=role, literal=label.literal, strings=label.strings)

    return [kept.get(name) or extra(name) for name in _in_order(sample, known)]


def _in_order(sample: Sample, known: list[Column]) -> list[str]:
    """The model's order fixes that of a row's features, and so the last digits of its score."""
    return list(
        dict.fromkeys([*(column.name for column in known if column.name in sample.columns), *sample.columns])
    )


def _describe(columns: list[Column], sample: Sample, note: Note) -> None:
    for role in Role:
        if names := [column.name for column in columns if column.role == role]:
            count = f" ({len(names):,})" if len(names) > 3 else ""
            note(f"{_HEADINGS.get(role, role)}{count}: {listed(names, 40)}")
    for column in (column for column in columns if column.role == Role.CLASS and not column.literal):
        if nulls := sorted(sample.columns[column.name].nulls - {""}):
            flag = f"--categorical {shlex.quote(column.name)}"
            note(f"rows whose label is {' or '.join(nulls)} have no label; to make that a class, add {flag}")
