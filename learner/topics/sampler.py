"""The inner loops of collapsed Gibbs sampling.

A word w in a document d takes topic k with a chance in proportion to (n_dk + alpha_k) phi_wk, where
phi_wk = (n_wk + eta) / (n_k + V eta) and no count includes the word itself. As in SparseLDA (Yao, Mimno and McCallum
2009), that is split in two. The part with n_dk needs only the few topics that the document has. The part with alpha_k
is summed beforehand for each word, and is searched only when a draw falls into it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.compiled import inline, kernel, vectorised
from terafit.learner.intrinsics import I64, U64, prefetch

Singles = NDArray[np.float32]
Counts = NDArray[np.int32]
Topics = NDArray[np.uint16]
F32: Any = np.float32

_AHEAD = 3
_LINE = 16
"""Floats in a cache line."""
_MOST_PREFETCHED = 12 * _LINE
_BUFFER = 1024


class Chances(NamedTuple):
    """What all threads read, and none changes, during a step."""

    phi: Singles
    """Shape (words, topics)."""
    prior: Singles
    """For each word, the sum of alpha_k phi_wk."""
    alpha: Singles
    unit: Singles
    """What one word adds to its topic's phi: 1 / (n_k + V eta)."""


class Tokens(NamedTuple):
    """Documents with an entry for each occurrence of a word."""

    starts: NDArray[np.int64]
    words: NDArray[np.uint32]
    topics: Topics


class Scratch(NamedTuple):
    """A thread's own. Its tallies grow from call to call."""

    present: NDArray[np.uint32]
    """The topics that the document has."""
    held: Singles
    """Their counts; 0 past the end."""
    place: Counts
    """Each topic's place in `present`, or -1."""
    sums: Singles
    gained: NDArray[np.int64]
    from_prior: NDArray[np.int64]
    moved: NDArray[np.uint32]

    @classmethod
    def fresh(cls, topics: int) -> "Scratch":
        size = topics + 4 * _LINE  # Also keeps two threads' arrays out of each other's cache lines.
        present, moved = np.zeros(size, np.uint32), np.zeros(_BUFFER, np.uint32)
        held, sums = np.zeros((2, size), np.float32)
        gained, from_prior = np.zeros((2, size), np.int64)
        return cls(present, held, np.full(size, -1, np.int32), sums, gained, from_prior, moved)


@kernel
def resample(
    tokens: Tokens,
    first: int,
    last: int,
    seeds: NDArray[np.uint64],
    chances: Chances,
    counted: float,
    scratch: Scratch,
    drawn: Topics,
) -> float:
    """Draws new topics for these documents. `counted` is 1 if phi includes their words, and otherwise 0.

    Returns the sum of the logarithms of each draw's total mass.
    """
    present, held, place = scratch.present, scratch.held, scratch.place
    topics, logs, product = chances.phi.shape[1], 0.0, 1.0
    for document in range(first, last):
        begin, end = U64(tokens.starts[document]), U64(tokens.starts[document + 1])
        size, state = 0, seeds[document]
        for i in range(begin, end):
            size = _admit(scratch, tokens.topics[i], size)
            held[U64(place[tokens.topics[i]])] += F32(1)
        for i in range(begin, end):
            coming = I64(tokens.words[U64(min(I64(i) + _AHEAD, len(tokens.words) - 1))]) * topics
            for offset in range(0, min(topics + _LINE - 1, _MOST_PREFETCHED), _LINE):
                prefetch(chances.phi, coming + offset)
            word, old = tokens.words[i], tokens.topics[i]
            phi, at = chances.phi[word], U64(place[old])
            unit = chances.unit[old] * F32(counted)
            without = max(phi[old] - unit, phi[old] * F32(1e-7)) / (F32(1) - unit)
            excess, left = chances.alpha[old] * (phi[old] - without), held[at] - F32(1)
            held[at] = left * (without / phi[old])
            own = _accumulate(scratch, phi, size)
            mass = own + max(chances.prior[word] - excess, chances.prior[word] * F32(1e-7))
            state = state * U64(6364136223846793005) + U64(1442695040888963407)
            target = F32(I64(state >> U64(40))) * F32(2.0**-24) * mass
            if target < own:
                chosen = _among_present(scratch, phi, size, target)
                new = I64(present[chosen])
            else:
                new = _among_all(chances.alpha, phi, target - own, I64(old), excess)
                scratch.from_prior[U64(new)] += 1
                size = _admit(scratch, new, size)
                chosen = U64(place[U64(new)])
            held[at] = left
            held[chosen] += F32(1)
            if held[at] == 0:
                size -= 1
                present[at], held[at] = present[U64(size)], held[U64(size)]
                place[present[at]], place[old], held[U64(size)] = at, -1, 0
            drawn[i] = new
            scratch.gained[old] -= 1
            scratch.gained[U64(new)] += 1
            product *= mass
            if not 1e-250 < product < 1e250:
                logs, product = logs + math.log(product), 1.0
        for j in range(size):
            place[present[j]], held[j] = -1, 0
    return logs + math.log(product)


@inline
def _admit(scratch: Scratch, topic: Any, size: int) -> int:
    if scratch.place[U64(topic)] < 0:
        scratch.place[U64(topic)], scratch.present[U64(size)] = size, topic
        size += 1
    return size


@inline
def _mass(scratch: Scratch, phi: Singles, at: int) -> Any:
    return scratch.held[U64(at)] * phi[scratch.present[U64(at)]]


@inline
def _accumulate(scratch: Scratch, phi: Singles, size: int) -> Any:
    """Keeps the running sum before each four topics: fewer additions then wait for one another."""
    total = F32(0)
    for group in range((size + 3) >> 2):
        scratch.sums[group], at = total, 4 * group
        front = _mass(scratch, phi, at) + _mass(scratch, phi, at + 1)
        total += front + (_mass(scratch, phi, at + 2) + _mass(scratch, phi, at + 3))
    return total


@inline
def _among_present(scratch: Scratch, phi: Singles, size: int, target: Any) -> Any:
    """It counts where it could stop early, since a random stop would be mispredicted."""
    group = 0
    for later in range(1, (size + 3) >> 2):
        group = later if scratch.sums[later] <= target else group
    at, rest = 4 * group, target - scratch.sums[U64(group)]
    one = _mass(scratch, phi, at)
    two = one + _mass(scratch, phi, at + 1)
    three = two + _mass(scratch, phi, at + 2)
    return U64(min(at + I64(one <= rest) + I64(two <= rest) + I64(three <= rest), size - 1))


@vectorised
def _line_of(alpha: Singles, phi: Singles, first: int) -> Any:
    total = F32(0)
    for k in range(_LINE):
        total += alpha[U64(first + k)] * phi[U64(first + k)]
    return total


@inline
def _among_all(alpha: Singles, phi: Singles, target: Any, old: int, excess: Any) -> int:
    first = 0
    while first + _LINE < len(phi):
        mass = _line_of(alpha, phi, first) - (excess if first <= old < first + _LINE else F32(0))
        if target < mass:
            break
        target -= mass
        first += _LINE
    found = first
    for k in range(first, min(first + _LINE, len(phi)) - 1):
        target -= alpha[U64(k)] * phi[U64(k)] - (excess if k == old else F32(0))
        found += target >= 0
    return found


@kernel
def recount(tokens: Tokens, drawn: Topics, low: int, high: int, scratch: Scratch, counts: Counts) -> None:
    """Moves the counts of the words from `low` up to `high` to their new topics."""
    words, old, moved = tokens.words, tokens.topics, scratch.moved
    for first in range(0, len(words), _BUFFER):
        size = 0
        for i in range(U64(first), U64(min(first + _BUFFER, len(words)))):
            moved[U64(size)] = i
            size += (old[i] != drawn[i]) & (words[i] >= low) & (words[i] < high)
        for i in moved[:size]:
            counts[words[i], old[i]] -= 1
            counts[words[i], drawn[i]] += 1


@vectorised
def _refresh_word(counts: Counts, eta: Any, chances: Chances, phi: Singles) -> Any:
    total = F32(0)
    for k in range(len(phi)):
        phi[k] = chance = (F32(counts[k]) + eta) * chances.unit[k]
        total += chance * chances.alpha[k]
    return total


@kernel
def refresh(counts: Counts, eta: float, low: int, high: int, chances: Chances) -> None:
    for word in range(low, high):
        chances.prior[word] = _refresh_word(counts[word], F32(eta), chances, chances.phi[word])


@kernel
def blend(mean: Singles, counts: Counts, rate: float, blended: Singles) -> None:
    for i in range(len(mean)):
        value = mean[i] + F32(rate) * (F32(counts[i]) - mean[i])
        blended[i] = value if value > F32(1e-6) else F32(0)
