"""The role that a column takes when no option names it, and the doubts that the user should hear of."""

import math
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from pyarrow import types

from terafit.learner.data.block import LARGEST_VALUE
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.columns import Column, Role, Shape, listed
from terafit.learner.data.tables.sample import Evidence, Sample
from terafit.learner.errors import DataError, OptionError

_ROW_NUMBERS = r"unnamed_\d+|__index_level_\d+__"
_DRESSED_NUMBER = r"[-+(]?\s?([$€£¥]\s?)?-?(\d{1,3}([.,'\u2019\s]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥)-]?"
_LOCAL_DATE = (
    r"(\d{1,2}[./-]\d{1,2}[./-]\d{4}|\d{1,2}/\d{1,2}/\d\d|\d\d\.\d\d\.\d\d|\d{4}[./-]\d{1,2}[./-]\d{1,2}"
    r"|\d{1,2}[ -][^\W\d]{3,9}\.?[ -]\d{2,4}|[^\W\d]{3,9}\.? \d{1,2},? \d{4})([ T,]+\d{1,2}:.*)?"
)
_CODE_NAME = (
    r"(.*[_.])?(id|code|key|type|kind|class|category|zip|postcode|store|region|month|weekday|dow)"
    r"|.*(of_?week|[a-z]{3}code)|(user|item|product|customer|site|app|ad|campaign|movie)id"
)
_WRITTEN_NUMBER = r"[-+]?([0-9]*MARK[0-9]+([eE][-+]?[0-9]+)?|[0-9]{1,37}([eE][-+][0-9]+)?)"
"""As programs write them. 1e5234, with neither a mark nor a sign, is more likely a hexadecimal id."""
_PROSE_WORDS = 4

_DOUBTS = {
    "unreadable": "values that cannot be features: add --drop {0}",
    "prose": "prose: add --text {0} to split it into words, or --categorical {0} or --drop {0}",
    "dressed": "numbers with units, thousands separators or another decimal mark: save them plain, "
    "or add --decimal, --categorical {0} or --drop {0}",
    "local date": "dates in a local spelling: add {1}, or --categorical {0} or --drop {0}",
    "huge": f"numbers past the limit of ±{LARGEST_VALUE:g}: scale them down, "
    "or add --categorical {0} or --drop {0}",
    "quoted": "numbers stored as strings: add --numeric {0}, or --categorical {0}",
}


def _flag(names: list[str]) -> str:
    return shlex.quote(",".join(names))


def guess_roles(sample: Sample, names: list[str], decimal: str) -> dict[str, Role]:
    """Refuses, all at once, the columns that any guess might misread."""
    roles, doubts = {}, defaultdict(list)
    for name in names:
        guess = _guess(name, sample, decimal)
        if isinstance(guess, Role):
            roles[name] = guess
        else:
            doubts[guess].append(name)
    if doubts:
        raise OptionError("\n".join(_doubt(sample, found, _DOUBTS[kind]) for kind, found in doubts.items()))
    return roles


def _doubt(sample: Sample, names: list[str], doubt: str) -> str:
    texts, fault = sample.columns[names[0]].texts, sample.columns[names[0]].fault
    example = next((text for text in texts if not text.isdigit()), "")
    shown = f" ({fault})" if fault else f" ({example[:40]!r}{'…' * (len(example) > 40)})" if example else ""
    subject = (
        f"the column {names[0]}{shown} holds"
        if len(names) == 1
        else f"the columns {listed(names)}{shown} hold"
    )
    formats = _date_flags(sample, names) if "{1}" in doubt else ""
    return f"{sample.origin}: {subject} {doubt.format(_flag(names), formats)}"


def _date_flags(sample: Sample, names: list[str]) -> str:
    """Each `--date` that reads the first rows of these columns. There are two where 1/2/2024 is ambiguous."""
    texts = [text for name in names for text in islice(sample.columns[name].texts, 200)]
    orders = "%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y", "%d %B %Y"
    dates = [order.replace(" ", mark) for order in orders for mark in "/.- "] + ["%b %d, %Y", "%B %d, %Y"]
    times = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
    fitting = [
        form
        for form in map("".join, product(dates, times))
        if all(math.isfinite(values.days(text, form)) for text in texts)
    ]
    flags = [f"--date {shlex.quote(','.join(names) + '=' + form)}" for form in fitting]
    return " or ".join(flags) or "--date COLUMN=FORMAT with their format, such as %d/%m/%Y"


def _guess(name: str, sample: Sample, decimal: str) -> Role | str:
    column = sample.columns[name]
    kind = column.kind
    if column.key or column.index or re.fullmatch(_ROW_NUMBERS, name):
        return Role.DROP
    if column.fault:
        return "unreadable"
    if column.vector:
        return Role.NUMBER
    if column.categorical:
        return Role.CATEGORY
    scalar = column.shape == Shape.SCALAR
    if arrays.is_date(kind):
        return Role.DATE if scalar else Role.CATEGORY
    if types.is_integer(kind) and column.shape != Shape.MAP:
        return Role.NUMBER if scalar and not column.has_codes_only() else Role.CATEGORY
    if types.is_fixed_size_binary(kind):
        return Role.CATEGORY
    if not arrays.is_text(kind):
        return Role.CATEGORY if types.is_decimal(kind) and column.has_codes_only() else Role.NUMBER
    return _guess_from_text(column, sample.declares_text(column), decimal)


def _guess_from_text(column: Evidence, declared: bool, decimal: str) -> Role | str:
    texts, scalar = column.texts, column.shape == Shape.SCALAR
    if not texts:  # Should words come later, they are refused; numbers taken for words would not be.
        return Role.CATEGORY if declared else Role.NUMBER
    if column.has_codes_only():
        return Role.CATEGORY
    if column.mostly_numbers(decimal):
        if declared:
            return "quoted" if any(re.search(r"[.,]\d*[1-9]", text) for text in texts) else Role.CATEGORY
        return Role.CATEGORY if column.shape == Shape.LIST and column.mostly_like(r"-?\d+") else Role.NUMBER
    if column.mostly_like(_WRITTEN_NUMBER.replace("MARK", re.escape(decimal))):
        return "huge"
    if scalar and column.mostly_dates():
        return Role.DATE
    if scalar and column.mostly_like(_LOCAL_DATE):
        return "local date"
    if scalar and column.mostly_like(_DRESSED_NUMBER) and not column.mostly_like(r"\d+(\.\d+){3}"):
        return "dressed"
    words = sum(len(text.split()) for text in texts) / len(texts)
    return "prose" if words >= _PROSE_WORDS and 2 * len(texts) > texts.total() else Role.CATEGORY


def is_label_numeric(column: Evidence, decimal: str) -> bool:
    words = {text.lower() for text in column.texts}
    return not words or (not words & values.TRUTHS.keys() and column.mostly_numbers(decimal))


def guess_decimal(sample: Sample, names: list[str]) -> str | None:
    """The decimal mark of the named columns of text, if they have any.

    1,234 alone could be read either way, and is refused.
    """
    votes, unsure = {".": 0, ",": 0}, {}
    for name in names:
        column = sample.columns[name]
        if not arrays.is_text(column.kind) or (column.plain_numbers and votes["."] > 1000):
            continue
        if column.short_digits:
            continue
        if not column.mostly_like(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?"):
            continue
        for text in column.texts:
            if grouped := re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", text):
                unsure[grouped[1]] = name, text
            elif mark := re.fullmatch(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?", text):
                votes[mark[1]] += 1
    if not any(votes.values()) and (example := unsure.get(",") or (sample.semicolons and unsure.get("."))):
        raise DataError(f"{sample.origin}: {ambiguous_mark(*example)}")
    return "," if votes[","] > votes["."] else "." if votes["."] else None


def ambiguous_mark(name: str, text: str) -> str:
    return (
        f"{text} in the column {name} may have a decimal mark or a thousands separator: "
        f"add --decimal {text[-4]} if it is the first, or save the numbers without separators"
    )


def hints(sample: Sample, guessed: list[Column], decimal: str, *, hashed: bool) -> Iterator[str]:
    """About columns whose role is a guess that the user may want to overrule."""
    found = defaultdict(list)
    for column in guessed:
        evidence = sample.columns[column.name]
        if column.role == Role.DROP:
            found["key" if evidence.key else "index" if evidence.index else "unnamed"].append(column.name)
        elif column.shape == Shape.SCALAR and (hint := _hint(column, evidence, decimal)):
            found[hint].append(column.name)
    for hint, names in found.items():
        if text := (_HINTS if hashed else _HINTS | _DENSE_HINTS)[hint]:
            yield text.format(_flag(names))


_DENSE_HINTS = {
    "counts": "",
    "spellings": "categories that differ only in letter case or Unicode form stay apart, in {}",
}
_HINTS = {
    "key": "partition keys are features only on request, as in --categorical {}",
    "index": "a data frame's index is left out, unless named, as in --numeric {0} or --categorical {0}",
    "unnamed": "columns without a name are left out, unless named, as in --numeric {}",
    "empty": "columns empty in the first rows are taken for numbers; for words, add --categorical {}",
    "codes": "some whole numbers look like codes; if they are not amounts, add --categorical {}",
    "counts": "some counts have heavy tails, and may fit better with --bucket {}",
    "digits": "some strings of digits are taken for categories; if they are amounts, add --numeric {}",
    "spellings": "categories that differ only in letter case or Unicode form stay apart; to merge, --text {}",
    "unique": "some categories never repeat in the first rows; if they name the row, use --id or --drop {}",
}


def _hint(column: Column, evidence: Evidence, decimal: str) -> str | None:
    if column.role == Role.CATEGORY:
        texts = evidence.texts
        if len(texts) == texts.total() >= 100:
            return "unique"
        if len({unicodedata.normalize("NFKC", text).lower() for text in texts}) < len(texts):
            return "spellings"
        digits = evidence.mostly_like(r"-?\d+")
        return "digits" if digits and not (evidence.categorical or evidence.has_codes_only()) else None
    if column.role != Role.NUMBER:
        return None
    if types.is_null(evidence.kind) or (arrays.is_text(evidence.kind) and not evidence.texts):
        return "empty"
    numbers = evidence.whole_numbers(decimal)
    if not len(numbers) or numbers.max() <= 1:
        return None
    if re.fullmatch(_CODE_NAME, column.name) or _spread_like_codes(numbers):
        return "codes"
    return (
        "counts" if len(numbers) >= 100 and numbers.max() > 20 * max(np.percentile(numbers, 75), 1) else None
    )


def _spread_like_codes(numbers: np.ndarray) -> bool:
    """Codes repeat, and count evenly from 0 or 1, or all have one length. Amounts trail off."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 3 or len(numbers) < 4 * len(distinct) or distinct[0] < 0:
        return False
    if distinct[0] <= 1:
        return bool(2 * len(distinct) > distinct[-1] and 0.35 < numbers.mean() / distinct[-1] < 0.7)
    return bool(
        distinct[0] >= 100 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}") and counts.min() > 1
    )
