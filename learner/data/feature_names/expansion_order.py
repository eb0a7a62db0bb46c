"""Maps a feature's index in an expanded row back to the input features of its n-gram or interaction."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate, groupby, pairwise

from terafit.learner.data.features.expansion_plan import ExpansionPlan

Gram = tuple[int, ...]
"""The indices in the input row of one feature, or of the words of an n-gram."""


class ExpansionOrder:
    """The order in which `expand` emits the features of a row that has these groups."""

    def __init__(self, plan: ExpansionPlan, groups: list[int]) -> None:
        grouped: list[list[int]] = [[] for _ in plan.linear]
        for index, position in enumerate(plan.number_of[groups].tolist()):
            if position >= 0:
                grouped[position].append(index)
        shapes = [plan.shape_offsets[a:b].tolist() for a, b in pairwise(plan.shape_starts)]
        self._grams: list[list[Gram]] = [
            [
                tuple(indices[first + offset] for offset in shape)
                for shape in [[0], *shapes[a:b]]
                for first in range(len(indices) - shape[-1])
            ]
            for indices, (a, b) in zip(grouped, pairwise(plan.shapes_of), strict=True)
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

    def factors(self, index: int) -> list[Gram]:
        """Returns the factors of the feature at this index: one for a linear feature, several for an interaction."""
        term = bisect_right(self._starts, index) - 1
        index -= self._starts[term]
        factors: list[Gram] = []
        for group, length in reversed(self._runs[term]):
            grams = self._grams[group]
            index, rank = divmod(index, _multisets(len(grams), length))
            factors[:0] = [grams[i] for i in _multiset(len(grams), length, rank)]
        return factors


def _multisets(choices: int, length: int) -> int:
    return math.comb(choices + length - 1, length)


def _multiset(choices: int, length: int, rank: int) -> list[int]:
    """Returns the multiset of this rank in the order of `combinations_with_replacement`."""
    if length == 1:
        return [rank]
    from_end = _multisets(choices, length) - rank
    left = bisect_left(range(choices + 1), from_end, key=lambda left: _multisets(left, length))
    first = choices - left
    return [first, *(first + i for i in _multiset(left, length - 1, _multisets(left, length) - from_end))]
