"""Kernels that infer documents' topic proportions for fixed topics, for prediction, online training and perplexity."""

from typing import Any, NamedTuple

import numpy as np

from terafit.learner.dataset.sparse import Csr
from terafit.learner.models.text.documents import Documents
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import F32, I64, U64, inline, kernel, vectorised
from terafit.learner.runtime.intrinsics import count_ones


class Method(NamedTuple):
    """How a document's topic proportions are inferred: by variational Bayes or by EM, and for how long."""

    variational: bool
    max_rounds: int
    tolerance: float
    """A document is done once a round moves less than this share of its words to other topics."""


class Posterior(NamedTuple):
    """The variational parameters that `infer` writes for a batch of documents.

    Entry i, of word w in document d, gives topic k the expected count `ratios[i] * weights[d, k] * phi[w, k]`.
    """

    gamma: Float32s
    """Alpha plus the expected count of each topic, shape (documents, topics)."""
    weights: Float32s
    ratios: Float32s

    @classmethod
    def allocate(cls, bags: Csr, k: int) -> "Posterior":
        gamma, weights = np.empty((2, bags.n_rows, k), np.float32)
        return cls(gamma, weights, np.empty_like(bags.values))


@vectorised
def exp_digamma(x: Any) -> Any:
    """Returns exp(digamma(x)) to a relative 2e-4. It is never below 1e-11, so that products of two stay normal floats.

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
def _add_four_words(
    bags: Csr, at: int, phi: Float32s, weights: Float32s, ratios: Float32s, totals: Float32s
) -> None:
    """Adds four words' ratios times phi to `totals`. The four sums need not wait for one another."""
    words, counts = bags.indices[at:], bags.values[at:]
    a, b, c, d = phi[words[0]], phi[words[1]], phi[words[2]], phi[words[3]]
    p = q = r = s = F32(1e-35)
    for k in range(len(totals)):
        p += a[k] * weights[k]
        q += b[k] * weights[k]
        r += c[k] * weights[k]
        s += d[k] * weights[k]
    p, q, r, s = counts[0] / p, counts[1] / q, counts[2] / r, counts[3] / s
    ratios[at], ratios[at + 1], ratios[at + 2], ratios[at + 3] = p, q, r, s
    for k in range(len(totals)):
        totals[k] += p * a[k] + q * b[k] + r * c[k] + s * d[k]


@vectorised
def _topic_weights(gamma: Float32s, variational: bool, weights: Float32s) -> None:
    for k in range(len(gamma)):
        weights[k] = exp_digamma(gamma[k]) if variational else gamma[k]


@vectorised
def _update(gamma: Float32s, alpha: Float32s, weights: Float32s, totals: Float32s) -> Any:
    """Recomputes gamma, resets `totals`, and returns the L1 norm of gamma's change."""
    moved = F32(0)
    for k in range(len(gamma)):
        new = alpha[k] + weights[k] * totals[k]
        moved += abs(new - gamma[k])
        gamma[k], totals[k] = new, 0
    return moved


@kernel
def infer(
    bags: Csr,
    rows: tuple[int, int],
    phi: Float32s,
    alpha: Float32s,
    method: Method,
    out: Posterior,
    totals: Float32s,
) -> None:
    """Computes the posterior of a range of documents. `totals` is scratch for each topic, and must be 0."""
    gamma, weights, ratios = out
    for document in range(rows[0], rows[1]):
        begin, end = bags.starts[document], bags.starts[document + 1]
        length, theta = np.float32(0), weights[document]
        for count in bags.values[begin:end]:  # An array's `sum` would have numba import scipy.linalg.
            length += count
        for k in range(len(alpha)):
            gamma[document, k] = alpha[k] + length / len(alpha)
        for _ in range(method.max_rounds):
            _topic_weights(gamma[document], method.variational, theta)
            for i in range(begin, end - 3, 4):
                _add_four_words(bags, i, phi, theta, ratios, totals)
            for i in range(end - (end - begin) % 4, end):
                ratios[i] = bags.values[i] / _dot(phi[bags.indices[i]], theta)
                _add_scaled(totals, ratios[i], phi[bags.indices[i]])
            if _update(gamma[document], alpha, theta, totals) <= 2 * method.tolerance * length:
                break


@vectorised
def _add_product(total: Float32s, factor: Any, a: Float32s, b: Float32s) -> None:
    for k in range(len(total)):
        total[k] += factor * (a[k] * b[k])


@kernel
def add_counts(
    documents: Documents, posterior: Posterior, phi: Float32s, low: int, high: int, counts: Float32s
) -> None:
    """Adds to `counts` the weighted topic counts that `infer` found for the words in [low, high)."""
    bags, row_weights, weights, ratios = (
        documents.bags,
        documents.weights,
        posterior.weights,
        posterior.ratios,
    )
    for document in range(len(row_weights)):
        for i in range(bags.starts[document], bags.starts[document + 1]):
            word = bags.indices[i]
            if low <= word < high:
                factor = F32(row_weights[document]) * ratios[i]
                _add_product(counts[word], factor, weights[document], phi[word])


@kernel
def expected_phi(counts: Float32s, eta: float, scale: Float32s, low: int, high: int, phi: Float32s) -> None:
    """Computes exp(E[log phi]) for the words in [low, high). `scale` is 1 / exp(digamma) of each topic's total."""
    for word in range(low, high):
        _expected_word(counts[word], F32(eta), scale, phi[word])


@vectorised
def _expected_word(counts: Float32s, eta: Any, scale: Float32s, phi: Float32s) -> None:
    for k in range(len(phi)):
        phi[k] = exp_digamma(counts[k] + eta) * scale[k]


@kernel
def predict_words(bags: Csr, phi: Float32s, proportions: Float32s, out: Floats) -> None:
    """Writes each entry's probability, given its document's topic proportions, to `out`."""
    for document in range(len(bags.starts) - 1):
        for i in range(bags.starts[document], bags.starts[document + 1]):
            out[i] = _dot(phi[bags.indices[i]], proportions[document])


@inline
def _mix(bits: Any) -> Any:
    """Returns the SplitMix64 hash of some bits."""
    bits = (bits ^ (bits >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> U64(27))) * U64(0x94D049BB133111EB)
    return bits ^ (bits >> U64(31))


@kernel
def split_counts(bags: Csr, halves: Float32s) -> None:
    """Writes a random half of each count to `halves`. The draws depend on a document's words, not their order."""
    for document in range(len(bags.starts) - 1):
        begin, end = bags.starts[document], bags.starts[document + 1]
        seed = U64(0)
        for i in range(begin, end):
            seed += _mix(U64(bags.indices[i]) + U64(1))
        for i in range(begin, end):
            left, bits = bags.values[i], _mix(seed + U64(bags.indices[i]))
            heads = (left - np.floor(left)) * F32(bits & U64(1))
            for done in range(0, I64(left), 63):
                bits = _mix(bits + U64(0x9E3779B97F4A7C15))
                heads += count_ones(bits >> U64(64 - min(I64(left) - done, 63)))
            halves[i] = heads
