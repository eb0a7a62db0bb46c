"""Reports the inferred schema to the user, with hints about the roles that they may want to override."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from pyarrow import types

from terafit.learner.data.schema.columns import Column, Role, Shape
from terafit.learner.data.schema.inference.sample import ColumnSample, Sample
from terafit.learner.data.schema.names import listed, shell_list
from terafit.learner.data.source import Note
from terafit.learner.data.tables import arrays

_CODE_NAME = (
    r"(.*[_.])?(id|code|key|type|kind|class|category|zip|postcode|store|region|month|weekday|dow)"
    r"|.*(of_?week|[a-z]{3}code)|(user|item|product|customer|site|app|ad|campaign|movie)id"
)
"""Column names which suggest that integers are identifiers, not amounts."""
_HINTS = {
    "key": "partition keys are features only on request, as in --categorical {}",
    "index": "a data frame's index is left out, unless named, as in --numeric {0} or --categorical {0}",
    "unnamed": "columns without a name are left out, unless named, as in --numeric {}",
    "empty": "columns empty in the first rows are taken for numbers; for words, add --categorical {}",
    "codes": "some whole numbers look like codes; if they are not amounts, add --categorical {}",
    "counts": "some counts have heavy tails, and may fit better with --bucket {}",
    "digits": "some strings of digits are taken for categories; if they are amounts, add --numeric {}",
    "variants": "categories that differ only in letter case or Unicode form stay apart; to merge, --text {}",
    "unique": "some categories never repeat in the first rows; if they name the row, use --id or --drop {}",
}
_DENSE_HINTS = {
    "counts": "",
    "variants": "categories that differ only in letter case or Unicode form stay apart, in {}",
}
"""Replacements for learners of dense blocks, such as trees, which gain nothing from bucketing."""
_HEADINGS = {
    Role.CLASS: "label",
    Role.NUMBER: "numbers",
    Role.DATE: "dates",
    Role.BUCKET: "buckets",
    Role.CATEGORY: "categories",
    Role.DROP: "left out",
}


def describe(columns: list[Column], sample: Sample, note: Note) -> None:
    """Reports the columns of each role, and the labels that are read as missing."""
    for role in Role:
        if names := [column.name for column in columns if column.role == role]:
            count = f" ({len(names):,})" if len(names) > 3 else ""
            note(f"{_HEADINGS.get(role, role)}{count}: {listed(names, 40)}")
    for column in (column for column in columns if column.role == Role.CLASS and not column.literal):
        if nulls := sorted(sample.columns[column.name].nulls - {""}):
            flag = f"--categorical {shlex.quote(column.name)}"
            note(f"rows whose label is {' or '.join(nulls)} have no label; to make that a class, add {flag}")


def hints(sample: Sample, inferred: list[Column], decimal: str, *, hashed: bool) -> Iterator[str]:
    """Yields a line of advice for each way in which an inferred role may be wrong."""
    found = defaultdict(list)
    for column in inferred:
        sampled = sample.columns[column.name]
        if column.role == Role.DROP:
            found["key" if sampled.key else "index" if sampled.index else "unnamed"].append(column.name)
        elif column.shape == Shape.SCALAR and (hint := _hint(column, sampled, decimal)):
            found[hint].append(column.name)
    for hint, names in found.items():
        if text := (_HINTS if hashed else _HINTS | _DENSE_HINTS)[hint]:
            yield text.format(shell_list(names))


def _hint(column: Column, sampled: ColumnSample, decimal: str) -> str | None:
    """Returns the key in `_HINTS` that applies to a column. Its thresholds affect only advice, never the fit."""
    if column.role == Role.CATEGORY:
        texts = sampled.texts
        if len(texts) == texts.total() >= 100:
            return "unique"
        if len({unicodedata.normalize("NFKC", text).lower() for text in texts}) < len(texts):
            return "variants"
        digits = sampled.mostly_like(r"-?\d+")
        return "digits" if digits and not (sampled.categorical or sampled.has_codes_only()) else None
    if column.role != Role.NUMBER:
        return None
    if types.is_null(sampled.kind) or (arrays.is_text(sampled.kind) and not sampled.texts):
        return "empty"
    numbers = sampled.whole_numbers(decimal)
    if not len(numbers) or numbers.max() <= 1:
        return None
    if re.fullmatch(_CODE_NAME, column.name) or _spread_like_codes(numbers):
        return "codes"
    heavy_tail = len(numbers) >= 100 and numbers.max() > 20 * max(np.percentile(numbers, 75), 1)
    return "counts" if heavy_tail else None


def _spread_like_codes(numbers: np.ndarray) -> bool:
    """Returns whether repeating integers look like codes: spread evenly from 0 or 1, or all of one length above 2."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 3 or len(numbers) < 4 * len(distinct) or distinct[0] < 0:
        return False
    if distinct[0] <= 1:  # Even codes have a mean near half the largest. Counts are skewed, and have less.
        return bool(2 * len(distinct) > distinct[-1] and 0.35 < numbers.mean() / distinct[-1] < 0.7)
    same_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    return bool(distinct[0] >= 100 and same_length and counts.min() > 1)
