"""Inferring documents' topic proportions under a fitted model, and its perplexity on words that it has not seen.

Perplexity is measured by document completion: a random half of each document's words gives its proportions, and
these predict the other half.
"""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.sparse import Csr
from terafit.learner.metrics.accumulator import Accumulator
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.inference import Method, Posterior, infer, predict_words, split_counts
from terafit.learner.models.text.documents import Documents, even_ranges
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.task import Json

_METHOD = Method(variational=False, max_rounds=20, tolerance=0.001)
"""More rounds of EM would fit a document's observed words better, and predict its other words worse."""
_MAX_CELLS = 1 << 20
"""At most this many values of documents by topics are held at once."""


class FixedTopics(NamedTuple):
    """A fitted model's topics as probabilities, ready for inference."""

    phi: Float32s
    """Each word's probability in each topic, shape (words, topics)."""
    alpha: Float32s
    unigram: Floats
    """Each word's probability without topics."""

    @classmethod
    def of(cls, estimate: Estimate) -> "FixedTopics":
        smoothed = estimate.counts + np.float32(estimate.eta)
        unigram = estimate.counts.sum(axis=1, dtype=np.float64) + estimate.eta
        smoothed /= smoothed.sum(axis=0, dtype=np.float64).astype(np.float32)
        return cls(smoothed, estimate.alpha.astype(np.float32), unigram / unigram.sum())

    def proportions(self, bags: Csr) -> Float32s:
        """Returns each document's topic proportions, shape (documents, topics)."""
        gamma, _, _ = posterior = Posterior.allocate(bags, len(self.alpha))
        infer(bags, (0, bags.n_rows), self.phi, self.alpha, _METHOD, posterior, np.zeros_like(self.alpha))
        gamma /= gamma.sum(axis=1, keepdims=True)
        return gamma

    def completion_sums(self, documents: Documents) -> Floats:
        """Returns these documents' part of the sums of `Perplexity`."""
        bags, weights, _ = documents
        seen, probabilities = np.empty_like(bags.values), np.empty(len(bags.values))
        split_counts(bags, seen)
        observed = bags._replace(values=seen).filter_entries(seen > 0)
        for first, last in even_ranges(documents.size, documents.size * len(self.alpha) // _MAX_CELLS + 1):
            proportions = self.proportions(observed.take(rows := slice(first, last)))
            predict_words(bags.take(rows), self.phi, proportions, probabilities[bags.starts[first] :])
        predicted = (bags.values - seen) * np.repeat(weights, np.diff(bags.starts))
        logs = (predicted * np.log([probabilities, self.unigram[bags.indices]])).sum(axis=1)
        return np.array([np.count_nonzero(weights), predicted.sum(), *logs])


class Perplexity(Accumulator):
    """Sums the rows, the predicted words, and their log likelihood with topics and under the unigram model."""

    def __init__(self) -> None:
        super().__init__(4)

    def metrics(self) -> Json:
        rows, words, *logs = self.sums.tolist()
        model, unigram = (math.exp(-total / words) if words else None for total in logs)
        return {"rows": int(rows), "perplexity": model, "unigram_perplexity": unigram}
