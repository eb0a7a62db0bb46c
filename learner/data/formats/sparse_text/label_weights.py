"""Distinguishes XGBoost's `label:weight` from the first `index:value` of a LIBSVM row that has no label."""

import codecs
import re
from collections.abc import Callable
from itertools import pairwise

LAYOUT_KEY = "label_weights"
"""The key that a LIBSVM source's layout has if its rows are expected to start with `label:weight`."""
_MAX_LINES = 500
_MIN_ASCENDING_PAIRS = 8
"""The count of ascending index pairs that is taken to show that the file's indices are sorted."""
_INDEX = re.compile(rb"[ \t](\d{1,10}):")
_HEAD = re.compile(rb"([-+.\deE]+)(?::(\S+)(?:[ \t]+(qid:)?\S*?:?([^\s:]+)(?!\S))?)?")
"""Matches a line's label or first key; and after a key, its value, any `qid:` and the next value."""


def has_label_weights(text: bytes, could_be_labels: Callable[[set[int]], bool] | None = None) -> bool | None:
    """Returns whether a leading `a:b` in these lines is `label:weight`, or None if no line starts with a pair.

    It is if the leading pairs cannot be features, or if each `a` is the label of some other line. Where labels are
    expected, it is enough that the `a` values pass `could_be_labels` and occur nowhere else as indices, and that
    some `b` differs from the next value in its row, which rules out one-hot rows.
    """
    labels, starts, indices = set(), [], []
    for line in text.removeprefix(codecs.BOM_UTF8).split(b"\n", _MAX_LINES)[:_MAX_LINES]:
        if head := _HEAD.match(line):
            if head[2] is None:
                labels.add(head[1])
            else:
                starts.append(head)
                indices.append([int(index) for index in _INDEX.findall(line.partition(b"#")[0])])
    if not starts:
        return None
    keys = {head[1] for head in starts}
    if keys <= labels or any(head[3] or not head[1].isdigit() or len(head[1]) > 10 for head in starts):
        return True
    rows = [(int(head[1]), rest) for head, rest in zip(starts, indices, strict=True)]
    rising = [first < second for rest in indices for first, second in pairwise(rest)]
    if all(rising):  # Then a first feature would have the lowest index of its row.
        if any(key in rest for key, rest in rows):
            return True
        if len(rising) >= _MIN_ASCENDING_PAIRS and any(rest and key > rest[0] for key, rest in rows):
            return True
    # One-hot rows also start with indices that come nowhere else, but all their values are alike.
    firsts = {key for key, _ in rows}
    return bool(
        could_be_labels
        and could_be_labels(firsts)
        and firsts.isdisjoint(index for rest in indices for index in rest)
        and any(head[4] not in (None, head[2]) for head in starts)
    )
