"""A document's topic shares, and how well a model predicts words that it has not seen.

Perplexity is measured by document completion: a random half of each document's words gives its shares, and these
predict the other half.
"""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.metrics.accumulator import Accumulator, PartialSums
from terafit.learner.models.lda.documents import Documents, even_ranges
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.inference import Effort, halve, infer, predict_words
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.task import Json

_EFFORT = Effort(20, 0.001)
"""Rounds of EM. More would fit a document's own words better, and predict its others worse."""
_MOST_CELLS = 1 << 20


class Mixer(NamedTuple):
    """Fixed topics."""

    phi: Float32s
    """Each word's probability in each topic."""
    alpha: Float32s
    unigram: Floats
    """Each word's probability without topics."""

    @classmethod
    def of(cls, estimate: Estimate) -> "Mixer":
        smoothed = estimate.counts + np.float32(estimate.eta)
        unigram = estimate.counts.sum(axis=1, dtype=np.float64) + estimate.eta
        smoothed /= smoothed.sum(axis=0, dtype=np.float64).astype(np.float32)
        return cls(smoothed, estimate.alpha.astype(np.float32), unigram / unigram.sum())

    def shares(self, documents: Documents) -> Float32s:
        gamma, weights = np.empty((2, documents.size, len(self.alpha)), np.float32)
        pull, ratios = np.zeros_like(self.alpha), np.empty_like(documents.counts)
        infer(
            documents, 0, documents.size, self.phi, self.alpha, False, _EFFORT, pull, gamma, weights, ratios
        )
        gamma /= gamma.sum(axis=1, keepdims=True)
        return gamma

    def completion(self, documents: Documents) -> PartialSums:
        """For `Perplexity`."""
        seen, chances = np.empty_like(documents.counts), np.empty(len(documents.counts))
        halve(documents, seen)
        starts: Indices = np.append(0, (seen > 0).cumsum())[documents.starts]
        known = documents._replace(starts=starts, words=documents.words[seen > 0], counts=seen[seen > 0])
        for first, last in even_ranges(documents.size, documents.size * len(self.alpha) // _MOST_CELLS + 1):
            shares = self.shares(known.part(first, last))
            predict_words(documents.part(first, last), self.phi, shares, chances[documents.starts[first] :])
        asked = (documents.counts - seen) * np.repeat(documents.weights, np.diff(documents.starts))
        logs = (asked * np.log([chances, self.unigram[documents.words]])).sum(axis=1)
        return PartialSums(np.array([np.count_nonzero(documents.weights), asked.sum(), *logs]))


class Perplexity(Accumulator):
    """Sums rows, predicted words, and their log likelihood with topics and without."""

    def __init__(self) -> None:
        super().__init__(4)

    def metrics(self) -> Json:
        rows, words, *logs = self.sums.tolist()
        model, unigram = (math.exp(-total / words) if words else None for total in logs)
        return {"rows": int(rows), "perplexity": model, "unigram_perplexity": unigram}
