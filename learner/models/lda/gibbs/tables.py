"""The tables of collapsed Gibbs sampling, and the kernels that update them.

A token of word w in document d takes topic k with a probability proportional to (n_dk + alpha_k) phi_wk, where
phi_wk = (n_wk + eta) / (n_k + V eta), V is the number of words, and no count n includes the token itself.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.runtime.arrays import Float32s, Int32s, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import F32, I64, U64, inline, kernel, vectorised
from terafit.learner.runtime.intrinsics import prefetch
from terafit.learner.runtime.simd import aligned_zeros, padded

Topics = NDArray[np.uint16]

LINE = 16
"""The number of float32 values in a cache line."""
DRAW_UNIT = 1 << 20
"""Fractions of a draw are counted in integer multiples of 1 / `DRAW_UNIT`, so that their sum has no rounding."""
_MAX_PREFETCHED = 32 * LINE
_BUFFER = 512
"""Moves are prefetched this many tokens at a time, which keeps their cache lines in the first levels of cache."""


def topic_rows(rows: int, topics: int) -> Float32s:
    """Returns a table of zeros whose rows start on a cache line, and are padded to fill whole ones."""
    return aligned_zeros(rows, padded(topics))


class TopicTables(NamedTuple):
    """The probabilities that all threads read, and none changes, while a batch is sampled."""

    phi: Float32s
    """Each word's probability in each topic, shape (words, topics), from `topic_rows`."""
    prior_mass: Float32s
    """The sum over k of alpha_k phi_wk, for each word."""
    alpha: Float32s
    unit: Float32s
    """What one token adds to its topic's phi: 1 / (n_k + V eta)."""
    counted: float = 1.0
    """It is 1 if phi includes the tokens that are being sampled, and otherwise 0."""


class Tokens(NamedTuple):
    """A batch of documents in CSR layout, with a word and a topic for each occurrence of a word."""

    starts: Int64s
    words: UInt32s
    seeds: UInt64s
    """The seed of each document's random numbers in this sweep."""
    topics: Topics
    drawn: Topics
    """The sampler writes each token's new topic here."""


class Scratch(NamedTuple):
    """One thread's workspace and partial sums."""

    size_changes: Int64s
    """The tokens that each topic has gained, less those that it has lost."""
    prior_draws: Int64s
    """The draws of each topic that were due to alpha, in units of 1 / `DRAW_UNIT`."""
    present: UInt32s
    """The topics that occur in the current document."""
    n_dk: Float32s
    """The count of each of the `present` topics, followed by zeros."""
    position: Int32s
    """Each topic's index in `present`, or -1."""
    sums: Float32s
    moved: UInt32s

    @classmethod
    def allocate(cls, topics: int) -> "Scratch":
        size = topics + 2 * LINE  # Also keeps two threads' arrays out of each other's cache lines.
        size_changes, prior_draws = np.zeros((2, size), np.int64)
        present, moved = np.zeros(size, np.uint32), np.zeros(_BUFFER, np.uint32)
        n_dk, sums = np.zeros((2, size), np.float32)
        return cls(size_changes, prior_draws, present, n_dk, np.full(size, -1, np.int32), sums, moved)


@inline
def leave_one_out(tables: TopicTables, phi: Any, topic: Any) -> Any:
    """Returns the factor that removes a token's own count from phi of its word and current topic."""
    unit = tables.unit[topic] * F32(tables.counted)
    return max(phi - unit, phi * F32(1e-7)) / (phi * max(F32(1) - unit, F32(1e-7)))


@inline
def next_uniform(state: Any) -> tuple[Any, Any]:
    """Returns the next state of Knuth's MMIX generator, and a uniform number in [0, 1)."""
    state = state * U64(6364136223846793005) + U64(1442695040888963407)
    return state, F32(I64(state >> U64(40))) * F32(2.0**-24)


@inline
def prefetch_row(phi: Float32s, word: Any) -> None:
    for offset in range(0, min(phi.shape[1], _MAX_PREFETCHED), LINE):
        prefetch(phi, I64(word) * phi.shape[1] + offset)


@kernel
def move_counts(tokens: Tokens, low: int, high: int, scratch: Scratch, counts: Int32s) -> None:
    """Moves the counts of the words in [low, high) to their drawn topics. It buffers the moves in order to prefetch."""
    words, old, drawn, moved = tokens.words, tokens.topics, tokens.drawn, scratch.moved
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
def _update_word(counts: Int32s, eta: Any, tables: TopicTables, phi: Float32s) -> Any:
    total = F32(0)
    for k in range(len(counts)):
        phi[k] = p = (F32(counts[k]) + eta) * tables.unit[k]
        total += p * tables.alpha[k]
    return total


@kernel
def update_phi(counts: Int32s, eta: float, low: int, high: int, tables: TopicTables) -> None:
    """Recomputes phi and the prior mass of the words in [low, high) from their counts."""
    for word in range(low, high):
        tables.prior_mass[word] = _update_word(counts[word], F32(eta), tables, tables.phi[word])


@kernel
def moving_average(mean: Float32s, counts: Int32s, rate: float, out: Float32s) -> None:
    """Writes mean + rate·(counts - mean) to `out`. Tiny means become 0, since subnormal floats are slow."""
    for i in range(len(mean)):
        value = mean[i] + F32(rate) * (F32(counts[i]) - mean[i])
        out[i] = value if value > F32(1e-6) else F32(0)
