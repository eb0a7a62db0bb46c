"""Settling each column's role, once, from the options and a sample, or from the model that will read it."""

from collections.abc import Callable
from dataclasses import asdict, replace
from difflib import get_close_matches
from typing import Any

from terafit.learner.data.features import WILDCARD, Features, gram_option, members
from terafit.learner.data.source import Source
from terafit.learner.data.tables import guesses
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.data.tables.columns import (
    FEATURES,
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
    suggestion,
    version_of,
)
from terafit.learner.data.tables.sample import Evidence, Sample
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError, OptionError

Note = Callable[[str], None]

_SINGLE = {"label": Role.LABEL, "weight": Role.WEIGHT, "id": Role.ID}
_SEVERAL = {
    "text": Role.TEXT,
    "categorical": Role.CATEGORY,
    "numeric": Role.NUMBER,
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


def settle_batch(
    features: Features, batch: RecordBatch, options: dict[str, Any], trained: Source | None, note: Note
) -> Source:
    """Like `Reader.settle`, for the first rows of a table in memory. `Encoder` takes the result."""
    sample = Sample("the table")
    sample.add(Table.in_memory(batch))
    return settle_roles(Source("parquet", features), sample, options, trained, note)


def settle_roles(
    wanted: Source, sample: Sample, options: dict[str, Any], trained: Source | None, note: Note
) -> Source:
    known = columns_of(trained.layout) if trained else []
    if sample.json:
        _admit_absent_keys(sample, options, known, note)
    told = _told_roles(sample, options, known)
    if not trained and "label" not in options and "label" in sample.columns:
        told.setdefault("label", Role.LABEL)
    if options.get("only_named"):
        told = dict.fromkeys(sample.columns, Role.DROP) | told
    roles = {column.name: column.role for column in known} | told
    numeric = [
        name
        for name in sample.columns
        if roles.get(name) not in (Role.ID, Role.CATEGORY, Role.TEXT, Role.DROP)
    ]
    decimal = options.get("decimal") or guesses.guess_decimal(sample, numeric)
    if decimal not in (".", ","):
        raise OptionError(f"--decimal takes . or , and not {decimal!r}")
    layout = wanted.layout | {"decimal": decimal, "training": not trained}
    layout["version"] = version_of(trained.layout) if trained else LAYOUT_VERSION
    layout["order"] = [name for name, evidence in sample.columns.items() if not evidence.key]

    if trained:
        columns, features = _matched(sample, known, told), _named_features(wanted.features, known)
    else:
        roles = told | guesses.guess_roles(
            sample, [name for name in sample.columns if name not in told], decimal
        )
        columns = [_column(name, roles[name], sample) for name in sample.columns]
        if not any(column.role in FEATURES for column in columns):
            raise DataError(
                f"{sample.origin}: no column is left as a feature; it has {listed(list(sample.columns))}"
            )
        features = _named_features(wanted.features, columns)
    columns = [_label_kind(column, sample, decimal) for column in columns]
    if not trained:
        _describe(columns, note)
        guessed = [column for column in columns if column.name not in told]
        for hint in guesses.hints(sample, guessed, decimal, hashed=not features.dense):
            note(hint)
    return Source(wanted.format, features, layout | {"columns": [asdict(column) for column in columns]})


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


def _column(name: str, role: Role, sample: Sample) -> Column:
    evidence = sample.columns[name]
    if evidence.shape != Shape.SCALAR and role not in (Role.NUMBER, Role.CATEGORY, Role.TEXT, Role.DROP):
        raise OptionError(f"{_FLAGS[role]} needs single values, and each {name} is a {evidence.shape}")
    if role == Role.NUMBER and evidence.shape == Shape.SCALAR and evidence.mostly_dates():
        role = Role.DATE
    gaps = evidence.filled_rows < sample.rows or evidence.gaps
    return Column(name, role, evidence.shape, evidence.title, gaps)


def _label_kind(column: Column, sample: Sample, decimal: str) -> Column:
    if column.role == Role.LABEL and not guesses.is_label_numeric(sample.columns[column.name], decimal):
        return replace(column, role=Role.CLASS)
    return column


def _matched(sample: Sample, known: list[Column], told: dict[str, Role]) -> list[Column]:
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
    kept = {column.name: column for column in features}
    return [
        kept.get(name) or _column(name, extras.get(name, Role.DROP), sample)
        for name in _in_order(sample, known)
    ]


def _in_order(sample: Sample, known: list[Column]) -> list[str]:
    """The model's order fixes that of a row's features, and so the last digits of its score."""
    return list(
        dict.fromkeys([*(column.name for column in known if column.name in sample.columns), *sample.columns])
    )


def _describe(columns: list[Column], note: Note) -> None:
    for role in Role:
        if names := [column.name for column in columns if column.role == role]:
            count = f" ({len(names):,})" if len(names) > 3 else ""
            note(f"{_HEADINGS.get(role, role)}{count}: {listed(names, 40)}")


def _named_features(features: Features, columns: list[Column]) -> Features:
    """Makes the feature options speak of columns by their exact names."""
    names = [column.name for column in columns]
    used = [column.name for column in columns if column.role in FEATURES]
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
