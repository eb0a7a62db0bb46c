"""Type inference: the role of each column that no option names, and the file's decimal mark."""

import math
import re
import shlex
from collections import defaultdict
from itertools import islice, product

from pyarrow import types

from terafit.learner.data.block import MAX_MAGNITUDE
from terafit.learner.data.schema.columns import Role, Shape
from terafit.learner.data.schema.inference.sample import ColumnSample, Sample
from terafit.learner.data.schema.names import listed, shell_list
from terafit.learner.data.tables import arrays, values
from terafit.learner.errors import DataError, OptionError

_ROW_NUMBERS = r"unnamed_\d+|__index_level_\d+__"
_FORMATTED_NUMBER = r"[-+(]?\s?([$€£¥]\s?)?-?(\d{1,3}([.,'\u2019\s]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥)-]?"
"""A number with a currency sign, a percent sign or thousands separators."""
_ANY_NUMBER = (
    r"[-+\u2212]?(\d{1,3}([.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}([.,]\d+)?|\d*[.,]?\d+([eE][-+]?\d+)?)"
)
_IP_ADDRESS = r"([01]?\d?\d|2[0-5]\d)(\.([01]?\d?\d|2[0-5]\d)){3}"
_LOCAL_DATE = (
    r"(\d{1,2}[./-]\d{1,2}[./-]\d{4}|\d{1,2}/\d{1,2}/\d\d|\d\d\.\d\d\.\d\d|\d{4}[./-]\d{1,2}[./-]\d{1,2}"
    r"|\d{1,2}[ -][^\W\d]{3,9}\.?[ -]\d{2,4}|[^\W\d]{3,9}\.? \d{1,2},? \d{4})([ T,]+\d{1,2}:.*)?"
)
_WRITTEN_NUMBER = r"[-+]?([0-9]*MARK[0-9]+([eE][-+]?[0-9]+)?|[0-9]{1,37}([eE][-+][0-9]+)?)"
"""A number as programs write it. 1e5234, with neither a mark nor a sign, is more likely a hexadecimal id."""
_PROSE_WORDS = 4
"""The mean word count from which mostly distinct strings are prose. A lower one would refuse more names."""

_AMBIGUITIES = {
    "unreadable": "values that cannot be features: add --drop {0}",
    "prose": "prose: add --text {0} to split it into words, or --categorical {0} or --drop {0}",
    "formatted": "numbers with units or another decimal mark: save them plain, "
    "or add --decimal, --categorical {0} or --drop {0}",
    "local date": "dates in a local spelling: add {1}, or --categorical {0} or --drop {0}",
    "huge": f"numbers past the limit of ±{MAX_MAGNITUDE:g}: scale them down, "
    "or add --categorical {0} or --drop {0}",
    "quoted": "numbers stored as strings: add --numeric {0}, or --categorical {0}",
}
"""The message for each kind of column that needs a flag from the user. {0} is the columns, and {1} date flags."""


def infer_roles(sample: Sample, names: list[str], decimal: str) -> dict[str, Role]:
    """Infers the roles of the named columns. One error lists all the columns that are too ambiguous for that."""
    roles, ambiguous = {}, defaultdict(list)
    for name in names:
        guess = _infer_role(name, sample, decimal)
        if isinstance(guess, Role):
            roles[name] = guess
        else:
            ambiguous[guess].append(name)
    if ambiguous:
        raise OptionError(
            "\n".join(
                _ambiguity_message(sample, found, _AMBIGUITIES[kind]) for kind, found in ambiguous.items()
            )
        )
    return roles


def _ambiguity_message(sample: Sample, names: list[str], template: str) -> str:
    texts, error = sample.columns[names[0]].texts, sample.columns[names[0]].error
    example = next((text for text in texts if not text.isdigit()), "")
    shown = f" ({error})" if error else f" ({example[:40]!r}{'…' * (len(example) > 40)})" if example else ""
    subject = f"columns {listed(names)}{shown} hold" if names[1:] else f"column {names[0]}{shown} holds"
    formats = _date_flags(sample, names) if "{1}" in template else ""
    return f"{sample.origin}: the {subject} {template.format(shell_list(names), formats)}"


def _date_flags(sample: Sample, names: list[str]) -> str:
    """Returns each `--date` flag that parses the sample of these columns. 1/2/2024, being ambiguous, gives two."""
    texts = [text for name in names for text in islice(sample.columns[name].texts, 200)]
    orders = "%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y", "%d %B %Y"
    dates = [order.replace(" ", mark) for order in orders for mark in "/.- "] + ["%b %d, %Y", "%B %d, %Y"]
    times = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
    forms = map("".join, product(dates, times))
    fitting = [form for form in forms if all(math.isfinite(values.days(text, form)) for text in texts)]
    flags = [f"--date {shlex.quote(','.join(names) + '=' + form)}" for form in fitting]
    return " or ".join(flags) or "--date COLUMN=FORMAT with their format, such as %d/%m/%Y"


def _infer_role(name: str, sample: Sample, decimal: str) -> Role | str:
    """Returns a column's role, or the key in `_AMBIGUITIES` that says why it cannot be inferred."""
    column = sample.columns[name]
    kind = column.kind
    if column.key or column.index or re.fullmatch(_ROW_NUMBERS, name):
        return Role.DROP
    if column.error:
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
    return _infer_from_text(column, sample.declares_text(column), decimal)


def _infer_from_text(column: ColumnSample, declared: bool, decimal: str) -> Role | str:
    texts, scalar = column.texts, column.shape == Shape.SCALAR
    if not texts:  # Should words come later, they are refused; numbers taken for words would not be.
        return Role.CATEGORY if declared else Role.NUMBER
    if column.has_codes_only() or (decimal == "," and column.mostly_like(_IP_ADDRESS)):
        return Role.CATEGORY
    if column.mostly_numbers(decimal):
        if declared:
            return (
                "quoted"
                if any(re.search(r"[.,]\d*[1-9]|\d[^\d.eE]\d{3}", text) for text in texts)
                else Role.CATEGORY
            )
        return Role.CATEGORY if column.shape == Shape.LIST and column.mostly_like(r"-?\d+") else Role.NUMBER
    if column.mostly_like(_WRITTEN_NUMBER.replace("MARK", re.escape(decimal))):
        return "huge"
    if scalar and column.mostly_dates():
        return Role.DATE
    if scalar and column.mostly_like(_LOCAL_DATE):
        return "local date"
    if scalar and column.mostly_like(_FORMATTED_NUMBER) and not column.mostly_like(r"\d+(\.\d+){3}"):
        return "formatted"
    words = sum(len(text.split()) for text in texts) / len(texts)
    return "prose" if words >= _PROSE_WORDS and 2 * len(texts) > texts.total() else Role.CATEGORY


def is_label_numeric(column: ColumnSample, decimal: str) -> bool:
    words = {text.lower() for text in column.texts}
    return not words or (not words & values.TRUTHS.keys() and column.mostly_numbers(decimal))


def infer_decimal(sample: Sample, names: list[str], usual: str | None) -> str | None:
    """Returns the decimal mark that most numbers in the named text columns use, or `usual` if none shows it.

    A cell like 1,234 could be read either way, so it is refused unless other cells or `usual` decide.
    """
    votes, unsure = {".": 0, ",": 0}, {}
    for name in names:
        column = sample.columns[name]
        if not arrays.is_text(column.kind) or (column.plain_numbers and votes["."] > 1000):
            continue
        if column.short_digits or not column.mostly_like(_ANY_NUMBER) or column.mostly_like(_IP_ADDRESS):
            continue
        for text in column.texts:
            if values.has_either_mark(text):
                unsure[text[-4]] = name, text
            elif mark := re.fullmatch(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?", text):
                votes[mark[1]] += 1
            elif not text.isdigit():
                readable = [mark for mark in votes if math.isfinite(values.number(text, mark))]
                for shown in readable if len(readable) == 1 and text[-1].isdigit() else ():
                    votes[shown] += 1
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    if usual == "," and "." in unsure:  # Any program may write 2.125, whatever wrote the training data.
        usual = None
    if not usual and (example := unsure.get(",") or (sample.semicolons and unsure.get("."))):
        raise DataError(f"{sample.origin}: {ambiguous_mark(*example)}")
    return usual


def ambiguous_mark(name: str, text: str) -> str:
    mark, other = (",", ".") if text[-4] == "," else (".", ",")
    return (
        f"{text} in the column {name} may have a decimal mark or a thousands separator: "
        f"add --decimal {mark} if it is the first, or --decimal {other} if it is the second"
    )
