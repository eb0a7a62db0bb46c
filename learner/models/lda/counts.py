"""The tables of collapsed Gibbs sampling, and the inner loops that keep them.

A word w in a document d takes topic k with a chance in proportion to (n_dk + alpha_k) phi_wk, where
phi_wk = (n_wk + eta) / (n_k + V eta) and no count includes the word itself.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.compiled import inline, kernel, vectorised
from terafit.learner.runtime.intrinsics import I64, U64, prefetch

Counts = NDArray[np.int32]
Topics = NDArray[np.uint16]
F32: Any = np.float32

LINE = 16
"""Floats in a cache line."""
ONE_DRAW = 1 << 20
"""Draws are tallied in whole parts, so that the order of their sum does not matter."""
_MOST_PREFETCHED = 32 * LINE
_BUFFER = 512


def lined(rows: int, topics: int) -> Float32s:
    """Zeros, with each row padded to fill whole cache lines."""
    width = -(-topics // LINE) * LINE
    room = np.zeros(rows * width + LINE, np.float32)
    return room[-room.ctypes.data // 4 % LINE :][: rows * width].reshape(rows, width)


class Chances(NamedTuple):
    """What all threads read, and none changes, during a step."""

    phi: Float32s
    """A `lined` row for each word."""
    prior: Float32s
    """For each word, the sum of alpha_k phi_wk."""
    alpha: Float32s
    unit: Float32s
    """What one word adds to its topic's phi: 1 / (n_k + V eta)."""


class Tokens(NamedTuple):
    """Documents with an entry for each occurrence of a word."""

    starts: NDArray[np.int64]
    words: NDArray[np.uint32]
    topics: Topics
    rows: NDArray[np.int64]
    """Each document's place in the whole input."""


class Scratch(NamedTuple):
    """A thread's own."""

    gained: NDArray[np.int64]
    """A tally of the words that each topic has won, less those lost."""
    from_prior: NDArray[np.int64]
    """A tally of the draws that each topic owes to alpha."""
    present: NDArray[np.uint32]
    """The topics that the document has."""
    held: Float32s
    """Their counts; 0 past the end."""
    place: Counts
    """Each topic's place in `present`, or -1."""
    sums: Float32s
    moved: NDArray[np.uint32]

    @classmethod
    def fresh(cls, topics: int) -> "Scratch":
        size = topics + 2 * LINE  # Also keeps two threads' arrays out of each other's cache lines.
        gained, from_prior = np.zeros((2, size), np.int64)
        present, moved = np.zeros(size, np.uint32), np.zeros(_BUFFER, np.uint32)
        held, sums = np.zeros((2, size), np.float32)
        return cls(gained, from_prior, present, held, np.full(size, -1, np.int32), sums, moved)


@inline
def less_own(chances: Chances, phi: Any, topic: Any, counted: float) -> Any:
    """The share of a word's phi in its present topic that would be left without it."""
    unit = chances.unit[topic] * F32(counted)
    return max(phi - unit, phi * F32(1e-7)) / (phi * max(F32(1) - unit, F32(1e-7)))


@inline
def next_draw(state: Any) -> tuple[Any, Any]:
    """The next state of Knuth's MMIX generator, and a number from 0 to below 1."""
    state = state * U64(6364136223846793005) + U64(1442695040888963407)
    return state, F32(I64(state >> U64(40))) * F32(2.0**-24)


@inline
def prefetch_row(phi: Float32s, word: Any) -> None:
    for offset in range(0, min(phi.shape[1], _MOST_PREFETCHED), LINE):
        prefetch(phi, I64(word) * phi.shape[1] + offset)


@kernel
def recount(tokens: Tokens, drawn: Topics, low: int, high: int, scratch: Scratch, counts: Counts) -> None:
    """Moves the counts of the words from `low` up to `high` to their new topics."""
    words, old, moved = tokens.words, tokens.topics, scratch.moved
    for first in range(0, len(words), _BUFFER):
        size = 0
        for i in range(U64(first), U64(min(first + _BUFFER, len(words)))):
            moved[U64(size)] = i
            size += (old[i] != drawn[i]) & (U64(words[i] - low) < U64(high - low))
        for i in moved[:size]:
            prefetch(counts, I64(words[i]) * counts.shape[1] + old[i])
            prefetch(counts, I64(words[i]) * counts.shape[1] + drawn[i])
        for i in moved[:size]:
            counts[words[i], old[i]] -= 1
            counts[words[i], drawn[i]] += 1


@vectorised
def _refresh_word(counts: Counts, eta: Any, chances: Chances, phi: Float32s) -> Any:
    total = F32(0)
    for k in range(len(counts)):
        phi[k] = chance = (F32(counts[k]) + eta) * chances.unit[k]
        total += chance * chances.alpha[k]
    return total


@kernel
def refresh(counts: Counts, eta: float, low: int, high: int, chances: Chances) -> None:
    for word in range(low, high):
        chances.prior[word] = _refresh_word(counts[word], F32(eta), chances, chances.phi[word])


@kernel
def blend(mean: Float32s, counts: Counts, rate: float, blended: Float32s) -> None:
    """Tiny means are dropped, before they decay into slow, subnormal floats."""
    for i in range(len(mean)):
        value = mean[i] + F32(rate) * (F32(counts[i]) - mean[i])
        blended[i] = value if value > F32(1e-6) else F32(0)
