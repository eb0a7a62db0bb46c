"""Tells XGBoost's `label:weight` from the first feature of a LIBSVM row that has no label."""

import re
from collections.abc import Callable
from itertools import pairwise

LAYOUT_KEY = "label_weights"
"""In the layout of a LIBSVM source: set where its rows are expected to start with `label:weight`."""
_MOST_LINES = 500
_ENOUGH_IN_ORDER = 8
_INDEX = re.compile(rb"[ \t](\d{1,10}):")
_HEAD = re.compile(rb"([-+.\deE]+)(?::(\S+)(?:[ \t]+(qid:)?\S*?:?([^\s:]+)(?!\S))?)?")
"""A line's label or first key; and after a key, its value, any `qid:` and the next value."""


def has_label_weights(text: bytes, could_be_labels: Callable[[set[int]], bool] | None = None) -> bool | None:
    """Whether the pairs that start these lines are labels and weights; None if no line starts with a pair.

    They are if they cannot be features, or have the labels of other lines. Where labels are expected, it is
    enough that the first keys `could_be_labels`, and are no indices anywhere else.
    """
    labels, starts, indices = set(), [], []
    for line in text.removeprefix(b"\xef\xbb\xbf").split(b"\n", _MOST_LINES)[:_MOST_LINES]:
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
        if len(rising) >= _ENOUGH_IN_ORDER and any(rest and key > rest[0] for key, rest in rows):
            return True
    # One-hot rows also start with indices that come nowhere else, but all their values are alike.
    firsts = {key for key, _ in rows}
    return bool(
        could_be_labels
        and could_be_labels(firsts)
        and firsts.isdisjoint(index for rest in indices for index in rest)
        and any(head[4] not in (None, head[2]) for head in starts)
    )
