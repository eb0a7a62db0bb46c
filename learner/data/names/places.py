"""Which of a row's features an n-gram or an interaction was made of, told by its place in the expanded row."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate, groupby, pairwise

from terafit.learner.data.terms import Recipe

Gram = tuple[int, ...]
"""Places in the row as it was read: one, or those of an n-gram's members."""


class Layout:
    """The order in which `expand` emits the features of a row with these groups."""

    def __init__(self, plan: Recipe, groups: list[int]) -> None:
        members: list[list[int]] = [[] for _ in plan.linear]
        for place, number in enumerate(plan.number_of[groups].tolist()):
            if number >= 0:
                members[number].append(place)
        shapes = [plan.shape_offsets[a:b].tolist() for a, b in pairwise(plan.shape_starts)]
        self._grams: list[list[Gram]] = [
            [
                tuple(places[first + offset] for offset in shape)
                for shape in [[0], *shapes[a:b]]
                for first in range(len(places) - shape[-1])
            ]
            for places, (a, b) in zip(members, pairwise(plan.shapes_of), strict=True)
        ]
        terms = [[group] for group, linear in enumerate(plan.linear) if linear]
        terms += [plan.term_groups[a:b].tolist() for a, b in pairwise(plan.term_starts)]
        # A run of one group gives each multiset of its grams once, unless all permutations are wanted.
        self._runs = [
            [(g, 1) for g in term] if plan.permutations else [(g, len(list(run))) for g, run in groupby(term)]
            for term in terms
        ]
        sizes = (math.prod(_multisets(len(self._grams[g]), n) for g, n in runs) for runs in self._runs)
        self._starts = [0, *accumulate(sizes)]

    def factors(self, place: int) -> list[Gram]:
        """One gram, or those that an interaction crosses."""
        term = bisect_right(self._starts, place) - 1
        place -= self._starts[term]
        factors: list[Gram] = []
        for group, length in reversed(self._runs[term]):
            grams = self._grams[group]
            place, rank = divmod(place, _multisets(len(grams), length))
            factors[:0] = [grams[i] for i in _multiset(len(grams), length, rank)]
        return factors


def _multisets(choices: int, length: int) -> int:
    return math.comb(choices + length - 1, length)


def _multiset(choices: int, length: int, rank: int) -> list[int]:
    """The one of this rank, in the order of `combinations_with_replacement`."""
    if length == 1:
        return [rank]
    from_end = _multisets(choices, length) - rank
    left = bisect_left(range(choices + 1), from_end, key=lambda left: _multisets(left, length))
    first = choices - left
    return [first, *(first + i for i in _multiset(left, length - 1, _multisets(left, length) - from_end))]
