"""The inner loops that find documents' topics while the topics themselves stay fixed."""

from typing import Any, NamedTuple

import numpy as np

from terafit.learner.models.lda.documents import Documents
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import inline, kernel, vectorised
from terafit.learner.runtime.intrinsics import I64, U64, count_ones

F32: Any = np.float32


class Effort(NamedTuple):
    rounds: int
    tolerance: float
    """A document is done once a round moves less than this share of its words to other topics."""


@vectorised
def exp_digamma(x: Any) -> Any:
    """Within 2e-4 of itself, and never below 1e-11, so that products of two stay normal floats.

    digamma(x) = digamma(x + 2) - 1/x - 1/(x + 1). The exponential is a power, since a call would not be vectorised.
    """
    y = x + F32(1.5)
    inverse = F32(1) / y
    t = min((x + x + F32(1)) / (x * (x + F32(1))), F32(25)) * F32(-1 / 64)
    power = F32(1) + t * (F32(1) + t * (F32(1 / 2) + t * (F32(1 / 6) + t * (F32(1 / 24) + t * F32(1 / 120)))))
    for _ in range(6):
        power *= power
    return (y + inverse * (F32(1 / 24) - inverse * inverse * F32(37 / 5760))) * power


@vectorised
def _dot(a: Float32s, b: Float32s) -> Any:
    total = F32(1e-35)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@vectorised
def _add_scaled(total: Float32s, factor: Any, row: Float32s) -> None:
    for k in range(len(total)):
        total[k] += factor * row[k]


@vectorised
def _add_fours(
    documents: Documents, at: int, phi: Float32s, weights: Float32s, ratios: Float32s, pull: Float32s
) -> None:
    """Four words at once, so that their sums do not wait for one another."""
    words, counts = documents.words[at:], documents.counts[at:]
    a, b, c, d = phi[words[0]], phi[words[1]], phi[words[2]], phi[words[3]]
    p = q = r = s = F32(1e-35)
    for k in range(len(pull)):
        p += a[k] * weights[k]
        q += b[k] * weights[k]
        r += c[k] * weights[k]
        s += d[k] * weights[k]
    p, q, r, s = counts[0] / p, counts[1] / q, counts[2] / r, counts[3] / s
    ratios[at], ratios[at + 1], ratios[at + 2], ratios[at + 3] = p, q, r, s
    for k in range(len(pull)):
        pull[k] += p * a[k] + q * b[k] + r * c[k] + s * d[k]


@vectorised
def _reweigh(gamma: Float32s, variational: bool, weights: Float32s) -> None:
    for k in range(len(gamma)):
        weights[k] = exp_digamma(gamma[k]) if variational else gamma[k]


@vectorised
def _update(gamma: Float32s, alpha: Float32s, weights: Float32s, pull: Float32s) -> Any:
    moved = F32(0)
    for k in range(len(gamma)):
        new = alpha[k] + weights[k] * pull[k]
        moved += abs(new - gamma[k])
        gamma[k], pull[k] = new, 0
    return moved


@kernel
def infer(
    documents: Documents,
    first: int,
    last: int,
    phi: Float32s,
    alpha: Float32s,
    variational: bool,
    effort: Effort,
    pull: Float32s,
    gamma: Float32s,
    weights: Float32s,
    ratios: Float32s,
) -> None:
    """Gives each document's `gamma`: alpha, plus its words in each topic. `pull` is scratch, and must be 0.

    An entry's count is split over the topics as its ratio times `weights` times its word's phi.
    """
    for document in range(first, last):
        begin, end = documents.starts[document], documents.starts[document + 1]
        length, own = np.float32(0), weights[document]
        for count in documents.counts[begin:end]:  # An array's `sum` would have numba import scipy.linalg.
            length += count
        for k in range(len(alpha)):
            gamma[document, k] = alpha[k] + length / len(alpha)
        for _ in range(effort.rounds):
            _reweigh(gamma[document], variational, own)
            for i in range(begin, end - 3, 4):
                _add_fours(documents, i, phi, own, ratios, pull)
            for i in range(end - (end - begin) % 4, end):
                ratios[i] = documents.counts[i] / _dot(phi[documents.words[i]], own)
                _add_scaled(pull, ratios[i], phi[documents.words[i]])
            if _update(gamma[document], alpha, own, pull) <= 2 * effort.tolerance * length:
                break


@vectorised
def _add_product(total: Float32s, factor: Any, a: Float32s, b: Float32s) -> None:
    for k in range(len(total)):
        total[k] += factor * (a[k] * b[k])


@kernel
def add_counts(
    documents: Documents,
    phi: Float32s,
    weights: Float32s,
    ratios: Float32s,
    low: int,
    high: int,
    counts: Float32s,
) -> None:
    """Adds up how `infer` split the words from `low` up to `high`."""
    for document in range(len(documents.rows)):
        for i in range(documents.starts[document], documents.starts[document + 1]):
            word = documents.words[i]
            if low <= word < high:
                factor = F32(documents.weights[document]) * ratios[i]
                _add_product(counts[word], factor, weights[document], phi[word])


@kernel
def expect(counts: Float32s, eta: float, scale: Float32s, low: int, high: int, phi: Float32s) -> None:
    for word in range(low, high):
        _expect_word(counts[word], F32(eta), scale, phi[word])


@vectorised
def _expect_word(counts: Float32s, eta: Any, scale: Float32s, phi: Float32s) -> None:
    for k in range(len(phi)):
        phi[k] = exp_digamma(counts[k] + eta) * scale[k]


@kernel
def predict_words(documents: Documents, phi: Float32s, shares: Float32s, chances: Floats) -> None:
    for document in range(len(documents.rows)):
        for i in range(documents.starts[document], documents.starts[document + 1]):
            chances[i] = _dot(phi[documents.words[i]], shares[document])


@inline
def _mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> U64(27))) * U64(0x94D049BB133111EB)
    return bits ^ (bits >> U64(31))


@kernel
def halve(documents: Documents, halves: Float32s) -> None:
    """Tosses a coin for each occurrence. The tosses follow from the document's words, in whatever order."""
    for document in range(len(documents.rows)):
        begin, end = documents.starts[document], documents.starts[document + 1]
        seed = U64(0)
        for i in range(begin, end):
            seed += _mix(U64(documents.words[i]) + U64(1))
        for i in range(begin, end):
            left, bits = documents.counts[i], _mix(seed + U64(documents.words[i]))
            heads = (left - np.floor(left)) * F32(bits & U64(1))
            for done in range(0, I64(left), 63):
                bits = _mix(bits + U64(0x9E3779B97F4A7C15))
                heads += count_ones(bits >> U64(64 - min(I64(left) - done, 63)))
            halves[i] = heads
