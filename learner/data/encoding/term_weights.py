"""Term weighting for text columns: sublinear term frequency, length normalisation and IDF."""

import math

import numpy as np

from terafit.learner.data.features.options import Features
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.compiled import U64, kernel

CELL_NORM = 10.0
"""The L2 norm of a text. Words then have values near 1, like a category or an n-gram that may share their slot."""


def term_weights(starts: Indices, hashes: Floats, features: Features) -> Floats:
    """Returns each word's value, given where each cell's words start and their hashes.

    With `Features.term_weights`, a word counts 1 + log(occurrences), and each cell is scaled to `CELL_NORM`. The
    first occurrence has that value and the others 0, unless n-grams need them all, in which case they share it.
    """
    values = np.ones(len(hashes))
    if features.term_weights:
        firsts = np.full(4 << int(np.diff(starts).max(initial=0)).bit_length(), -1)
        _weigh_terms(starts, hashes, bool(features.ngram), firsts, np.empty(len(hashes), np.int64), values)
    return values


def smoothed_idf(shares: Floats, rows: float) -> Floats:
    """Returns scikit-learn's smoothed inverse document frequency of words that occur in these shares of the rows."""
    return np.asarray(1 + np.log((1 + rows) / (1 + shares * rows)))


@kernel
def _weigh_terms(
    starts: Indices, hashes: Floats, spread: bool, firsts: Indices, origins: Indices, values: Floats
) -> None:
    """Fills `values`. `firsts` is a hash table of first occurrences, in which earlier cells' entries count as free."""
    mask = U64(len(firsts) - 1)
    for cell in range(len(starts) - 1):
        begin, end = starts[cell], starts[cell + 1]
        for i in range(begin, end):
            at = U64(hashes[i]) & mask
            while firsts[at] >= begin and hashes[firsts[at]] != hashes[i]:
                at = (at + U64(1)) & mask
            if firsts[at] < begin:
                firsts[at] = i
            else:
                values[firsts[at]] += 1
            origins[i] = firsts[at]
        square = 0.0
        for i in range(begin, end):
            if origins[i] == i:
                count = values[i]
                value = 1 + math.log(count) if count > 1 else 1.0
                square += value * value
                values[i] = value / count if spread else value
        factor = CELL_NORM / math.sqrt(square)
        for i in range(begin, end):
            values[i] = values[i] * factor if origins[i] == i else values[origins[i]] * spread
