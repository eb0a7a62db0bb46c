"""Assigns each column its role, from the options and a sample, or by matching a trained model's columns."""

from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from terafit.learner.data.features.options import Features
from terafit.learner.data.schema.column_options import option_items, pick, resolve_features
from terafit.learner.data.schema.columns import (
    FEATURES,
    LABELS,
    LAYOUT_VERSION,
    OPEN_SCHEMA,
    Column,
    Role,
    Shape,
)
from terafit.learner.data.schema.inference import column_types, new_columns
from terafit.learner.data.schema.inference.collisions import without_collisions
from terafit.learner.data.schema.inference.hints import describe, hints
from terafit.learner.data.schema.inference.imputation import with_means, with_origins
from terafit.learner.data.schema.inference.sample import ColumnSample, Sample
from terafit.learner.data.schema.names import listed, normalise_name, require, shared_names
from terafit.learner.data.source import Note, Source
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.dates import zone_of
from terafit.learner.errors import DataError, OptionError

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


def inherited_layout(trained: Source | None, options: dict[str, Any]) -> dict[str, Any]:
    """Returns the part of a table's layout that is known before any row is read."""
    given = options.get("na", [])
    words = [str(word).strip() for word in (given if isinstance(given, list | tuple | set) else [given])]
    na = sorted({*words, *(trained.schema.na if trained else ())} - {""})
    layout: dict[str, Any] = {"na": na} if na else {}
    if not trained:
        return layout | {"version": LAYOUT_VERSION}
    return layout | {"version": trained.schema.version, "shared_names": trained.schema.shared_names}


def infer_schema(
    wanted: Source, sample: Sample, options: dict[str, Any], trained: Source | None, note: Note
) -> Source:
    """Returns `wanted` with its schema. With `trained`, the feature columns are those of that model."""
    if trained and OPEN_SCHEMA in trained.layout:
        if sample.json:
            _add_absent_keys(sample, options | {"date": []}, [], note)
        trained = new_columns.extended(trained, wanted, sample, options, note, infer_schema)
    known, features = trained.schema.columns if trained else [], wanted.features
    formats = _date_formats(options, [column.name for column in known] or list(sample.columns))
    options = options | {"date": list(formats)}
    for column in (column for column in known if column.optional):
        sample.columns.setdefault(column.name, ColumnSample(column.title))
    if sample.json:
        _add_absent_keys(sample, options, known, note)
    explicit = _explicit_roles(sample, options, known)
    if options.get("only_named"):
        explicit = dict.fromkeys(sample.columns, Role.DROP) | explicit
    roles = {column.name: column.role for column in known} | explicit
    decimal = _decimal(sample, options, roles, _trained_decimal(wanted, trained))
    titles = [column.title for column in sample.columns.values()]
    layout = {"shared_names": shared_names(titles)} | wanted.layout
    layout |= {"decimal": decimal or ".", "decimal_in_doubt": sample.semicolons and not decimal}
    layout |= {"decimal_known": bool(decimal)}
    layout |= {"training": not trained, "order": [name for name, e in sample.columns.items() if not e.key]}
    decimal = decimal or "."

    if trained:
        columns = _match_trained(sample, known, explicit, formats, decimal)
    else:
        unnamed = [name for name in sample.columns if name not in explicit]
        roles = explicit | column_types.infer_roles(sample, unnamed, decimal)
        columns = [_column(name, roles[name], sample) for name in sample.columns]
        if not any(column.role in FEATURES for column in columns):
            present = listed(list(sample.columns))
            raise DataError(f"{sample.origin}: no column is left as a feature; it has {present}")
        columns = [
            _complete(c, sample, explicit, formats.get(c.name, ""), features, decimal) for c in columns
        ]
        if features.missing_indicators:
            columns = with_origins(columns, sample, decimal)
        columns, features = without_collisions(columns, features, note)
        describe(columns, sample, note)
        inferred = [column for column in columns if column.name not in explicit]
        for hint in hints(sample, inferred, decimal, hashed=not features.dense):
            note(hint)
    layout["columns"] = [column.to_json() for column in columns]
    return Source(wanted.format, resolve_features(features, known or columns), layout)


def _date_formats(options: dict[str, Any], names: list[str]) -> dict[str, str]:
    """Returns each column's format, from `--date COLUMNS=FORMAT` or from a dictionary given in Python."""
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


def _trained_decimal(wanted: Source, trained: Source | None) -> str | None:
    """Returns the model's decimal mark if that is known, and the input has the format and delimiter of its data."""
    if not trained or not trained.layout.get("decimal_known"):
        return None
    kinds = {(source.format, *source.layout.get("syntax", ())[:1]) for source in (wanted, trained)}
    return trained.schema.decimal if len(kinds) == 1 else None


def _decimal(
    sample: Sample, options: dict[str, Any], roles: dict[str, Role], usual: str | None
) -> str | None:
    others = Role.ID, Role.CATEGORY, Role.TEXT, Role.DROP, Role.DATE
    numeric = [name for name in sample.columns if roles.get(name) not in others]
    decimal: str | None = options.get("decimal") or column_types.infer_decimal(sample, numeric, usual)
    if decimal not in (".", ",", None):
        raise OptionError(f"--decimal takes . or , and not {decimal!r}")
    return decimal


def _add_absent_keys(sample: Sample, options: dict[str, Any], known: list[Column], note: Note) -> None:
    """Adds the columns that the model or the options name and the sample lacks, since JSON omits empty cells."""
    for column in known:
        if column.gaps and column.role in FEATURES:
            sample.columns.setdefault(column.name, ColumnSample(column.title))
    items = [item for option in _SEVERAL for item in option_items(options.get(option, []))]
    for part in [part for item in items for part in item.split(",")] if not known else ():
        try:
            pick("", part, list(sample.columns))
        except OptionError:
            if not get_close_matches(normalise_name(part), sample.columns, 1, cutoff=0.75):
                note(f"no key is called {part.strip()!r} in the first rows; it is taken to come later")
                sample.columns[normalise_name(part)] = ColumnSample(part.strip())


def _explicit_roles(sample: Sample, options: dict[str, Any], known: list[Column]) -> dict[str, Role]:
    """Returns the roles that the user's options give, and refuses a column that is given two."""
    present = list(sample.columns)
    explicit: dict[str, Role] = {}
    for option, role in (_SINGLE | _SEVERAL).items():
        flag = f"--{option}"
        names = [column.name for column in known] if known and option in _SEVERAL else present
        picked = [name for item in option_items(options.get(option, [])) for name in pick(flag, item, names)]
        if option == "label" and _has_default_label(options, present, known):
            picked = ["label"]
        if option in _SINGLE and len(picked) > 1:
            raise OptionError(f"{flag} takes one column, not {listed(picked)}")
        for name in picked:
            before = explicit.setdefault(name, role)
            if before == Role.LABEL and role == Role.CATEGORY:
                explicit[name] = Role.CLASS
            # A range or a pattern may also match the label, the weight and the id.
            elif before != role and not (before in _SINGLE.values() and len(picked) > 1):
                raise OptionError(f"the column {name} is given to both {_FLAGS[before]} and {flag}")
    return explicit


def _has_default_label(options: dict[str, Any], present: list[str], known: list[Column]) -> bool:
    """Returns whether a new model's label defaults to the column `label`, which no option gives another role."""
    others = [option for option in _SINGLE | _SEVERAL if option != "categorical"]
    named = {normalise_name(item) for option in others for item in option_items(options.get(option, []))}
    return not known and "label" not in options and "label" in present and "label" not in named


def _column(name: str, role: Role, sample: Sample) -> Column:
    sampled = sample.columns[name]
    if sampled.shape != Shape.SCALAR and role not in (Role.NUMBER, Role.CATEGORY, Role.TEXT, Role.DROP):
        raise OptionError(f"{_FLAGS[role]} needs single values, and each {name} is a {sampled.shape}")
    if role == Role.NUMBER and sampled.shape == Shape.SCALAR and sampled.mostly_dates():
        role = Role.DATE
    gaps = sampled.filled_rows < sample.rows or sampled.has_blanks
    width = sampled.width if role == Role.NUMBER else 0
    return Column(name, role, sampled.shape, sampled.title, gaps, width=width)


def _complete(
    column: Column, sample: Sample, explicit: dict[str, Role], form: str, features: Features, decimal: str
) -> Column:
    """Returns the column with the parsing rules that depend on its role, such as a date's format and parts."""
    sampled = sample.columns[column.name]
    strings = sample.declares_text(sampled)
    if column.role in LABELS:
        literal = column.role == Role.CLASS or (strings and features.exact_labels)
        words = literal or not column_types.is_label_numeric(sampled, decimal)
        return replace(column, role=Role.CLASS if words else Role.LABEL, literal=literal, strings=strings)
    if column.role == Role.CATEGORY:
        # If the column also writes missing values in another way, NA among words is more likely Namibia.
        ambiguous = len(sampled.nulls - values.ERRORS) > 1 and not sampled.mostly_numbers(decimal)
        return replace(column, literal=strings or ambiguous)
    if column.role == Role.DATE:
        wanted = features.calendar and explicit.get(column.name) != Role.NUMBER
        parts = [part for part in values.PARTS if wanted and f"{column.name}.{part}" not in sample.columns]
        texts = sampled.texts if parts and not arrays.is_date(sampled.kind) else ()
        zone = zone_of(sampled.kind, texts) if parts else ""
        return replace(column, date_format=form, parts=tuple(parts), zone=zone)
    return with_means(column, sampled, decimal) if features.impute else column


def _match_trained(
    sample: Sample, known: list[Column], explicit: dict[str, Role], formats: dict[str, str], decimal: str
) -> list[Column]:
    """Returns the input's columns with a trained model's roles. Only the model's feature columns must be present."""
    features = [column for column in known if column.role in FEATURES]
    require(features, list(sample.columns), sample.origin)
    trained = {column.name: column for column in known}
    for name, role in explicit.items():
        was = trained[name].role if name in trained else Role.DROP
        if (was in FEATURES or role in FEATURES) and role != was and (role, was) != (Role.NUMBER, Role.DATE):
            cause = f"the model has settled its columns, and this one is: {was}"
            raise OptionError(f"{_FLAGS[role]} {name}: {cause}; only a new model can give it another role")
    replaced = {_FLAGS[role] for role in explicit.values()}
    extras = {c.name: c.role for c in known if c.role not in FEATURES and _FLAGS[c.role] not in replaced}
    extras |= explicit
    kept = {c.name: replace(c, date_format=formats.get(c.name, c.date_format)) for c in features}
    label = next((column for column in known if column.role in LABELS), Column("", Role.LABEL))

    def extra(name: str) -> Column:
        column = _column(name, extras.get(name, Role.DROP), sample)
        if column.role not in LABELS:
            return column
        words = Role.CLASS in (column.role, label.role)
        words = words or not column_types.is_label_numeric(sample.columns[name], decimal)
        role = Role.CLASS if words else Role.LABEL
        return replace(column, role=role, literal=label.literal, strings=label.strings)

    # The model's order comes first: it fixes the order of a row's features, and so the last digits of its score.
    order = dict.fromkeys([*(name for name in trained if name in sample.columns), *sample.columns])
    return [kept.get(name) or extra(name) for name in order]
