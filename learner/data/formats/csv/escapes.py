"""Tells whether a file escapes quotes with backslashes, as Spark does, or doubles them, as RFC 4180 does.

The two conventions differ only at a backslash before a quote or before another backslash. Where one occurs, the
file is read in both ways, and the way that breaks fewer of its own rules is taken.
"""

import re
from collections.abc import Iterable
from itertools import product

from terafit.learner.data.formats.csv.tokeniser import NO_ESCAPE, Dialect, check_quoting, find_escapes
from terafit.learner.data.formats.lines import Lines
from terafit.learner.data.parsing.characters import BACKSLASH

_CONVENTIONS = NO_ESCAPE, BACKSLASH


def written_by_spark(uri: str) -> bool:
    """Returns whether the file has a name that Spark's CSV writer gives."""
    return bool(re.search(r"/part-\d+-[^/]*[0-9a-f]{12}[^/]*[-.]c\d{3}\.csv[^/]*$", uri))


def shows_quoting(head: Lines, dialect: Dialect) -> bool:
    """Returns whether the first lines of a TSV file have no stray quote, and cells that were quoted for a reason.

    One reason is a quote within the cell. Excel also quotes every cell that has a comma.
    """
    text = head.tobytes()
    if b'"' not in text:
        return False
    escaped = re.search(rb'(?m)(^|\t)"[^"\t\n]*(""|\\")[^\t\n]*"(\t|\r?$)', text)
    by_excel = b"," in text and b"," not in re.sub(rb'(?<![^\t\n])"[^"]*"(?![^\t\r\n])', b"", text)
    return bool((escaped or by_excel) and possible_escapes(head, dialect, starts_inside=(False,)))


def escape_matters(rows: Lines, dialect: Dialect) -> bool:
    """Returns whether the two conventions read these whole rows differently."""
    before_quote, doubled = find_escapes(rows.text, rows.size, dialect.quote)
    escaping = dialect._replace(escape=BACKSLASH)
    return before_quote or (doubled and check_quoting(rows.text, rows.size, *escaping, False)[1] > 0)


def shown_escape(buffers: Iterable[Lines], dialect: Dialect) -> int | None:
    """Returns the escape under which these lines have fewer quoting errors, or None if there is no difference.

    The buffers must be consecutive, and the first must start at the start of a row.
    """
    inside = dict.fromkeys(_CONVENTIONS, False)
    for lines in buffers:
        faults = []
        for escape in _CONVENTIONS:
            reading = dialect._replace(escape=escape)
            count, _, inside[escape] = check_quoting(lines.text, lines.size, *reading, inside[escape])
            faults.append(count + (lines.final and inside[escape]))
        if faults[0] != faults[1]:
            return _CONVENTIONS[faults[1] < faults[0]]
    return None


def possible_escapes(
    lines: Lines, dialect: Dialect, starts_inside: Iterable[bool] = (False, True)
) -> set[int]:
    """Returns the escapes under which these lines have no quoting error. The lines may start inside a quoted cell."""
    return {
        escape
        for escape, inside in product(_CONVENTIONS, starts_inside)
        if not check_quoting(lines.text, lines.size, *dialect._replace(escape=escape), inside)[0]
    }
