"""LDA by online variational Bayes (Hoffman, Blei and Bach 2010).

An update splits the words of a random batch of documents over the topics, sums these counts over the workers, scales
them to the whole corpus, and moves the estimate towards them by the rate 1 / sqrt(updates + 1).
"""

import math
from collections.abc import Iterator
from itertools import chain, islice, repeat

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.lda.corpus import Corpus
from terafit.learner.models.lda.documents import Documents, even_ranges, regrouped, shares_of_work
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.inference import Effort, add_counts, expect, infer
from terafit.learner.models.lda.settings import LdaSettings
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool
from terafit.learner.task import Context

_ALPHA_SUM = 3.0
_TILT = 0.2
"""Of a topic's first counts. With few topics it is less: two starts on one subject would then cost too much."""
_LEAST_ETA = 0.3
"""While words are split. exp(digamma) all but erases smaller counts, and a word would stay in its first topic."""
_EFFORT = Effort(20, 0.005)
_LARGEST_BATCH = 4096
_SHUFFLED_ENTRIES = 1 << 22
_MOST_CELLS = 1 << 22
"""Of documents by topics, held at once."""


def _batches(corpus: Corpus, updates: int, seed: int) -> Iterator[Documents | None]:
    """As many on every rank. Records come in random order, and a few dozen at a time are shuffled together."""
    windows = regrouped(corpus.learnt.stream(seed), lambda some: np.diff(some.starts) + 1, _SHUFFLED_ENTRIES)
    shuffled = (window.taken(uniform_draws(window.rows, seed).argsort()) for window in windows)
    batches = regrouped(shuffled, lambda some: np.ones(some.size), corpus.own_documents / updates)
    return islice(chain(batches, repeat(None)), updates)


class _Splitter:
    """Splits words over the topics, on all threads."""

    def __init__(self, estimate: Estimate, pool: ThreadPool) -> None:
        self._alpha, self._eta = estimate.alpha.astype(np.float32), max(estimate.eta, _LEAST_ETA)
        self._pool = pool
        self._phi = np.empty_like(estimate.counts)
        self._ranges = even_ranges(len(self._phi), pool.size)
        self.logs = self.words = 0.0
        """The weighted log likelihood of the words so far, and their number."""

    def counts(self, documents: Documents | None, counts: Float32s) -> Float32s:
        found = np.zeros(counts.shape, np.float32)
        if documents:
            sizes = counts.sum(axis=0) + len(counts) * self._eta
            scale = (1 / np.maximum(sizes - 0.5, sizes / 2)).astype(
                np.float32
            )  # exp(digamma) of a large sum.
            self._pool.map(lambda words, _: expect(counts, self._eta, scale, *words, self._phi), self._ranges)
            for first, last in even_ranges(documents.size, documents.size * len(scale) // _MOST_CELLS + 1):
                self._add(documents.part(first, last), found)
        return found

    def _add(self, documents: Documents, found: Float32s) -> None:
        phi, alpha = self._phi, self._alpha
        gamma, weights = np.empty((2, documents.size, len(alpha)), np.float32)
        ratios = np.empty_like(documents.counts)

        def split(share: tuple[int, int], _: int) -> None:
            infer(documents, *share, phi, alpha, True, _EFFORT, np.zeros_like(alpha), gamma, weights, ratios)

        self._pool.map(split, shares_of_work(documents.starts, 4 * self._pool.size))
        self._pool.map(
            lambda words, _: add_counts(documents, phi, weights, ratios, *words, found), self._ranges
        )
        sizes = np.diff(documents.starts)
        amounts = documents.counts * np.repeat(documents.weights, sizes)
        chances = documents.counts / ratios / np.repeat(weights.sum(axis=1), sizes)
        self.logs += float((amounts * np.log(chances.clip(1e-35))).sum())
        self.words += float(amounts.sum())


def _first_estimate(communicator: Communicator, corpus: Corpus, settings: LdaSettings) -> Estimate:
    """Nearly flat topics, each tilted towards a random document."""
    words, k = len(corpus.words.keys), settings.k
    counts = np.zeros((words, k), np.float32)
    if not communicator.rank:
        counts += np.random.default_rng(settings.seed).uniform(0.8, 1.2, counts.shape)
    topics, tilt = range(communicator.rank, k, communicator.size), _TILT * min(k / 100, 1) ** 2
    if some := next(_batches(corpus, max(corpus.own_documents // k, 1), settings.seed)):
        for place, topic in enumerate(topics[: some.size]):
            one = some.part(place, place + 1)
            counts[one.words, topic] += one.counts * (tilt * words / max(one.counts.sum(), 1))
    alpha = np.full(k, float(settings.alpha or _ALPHA_SUM / k))
    return Estimate(0, communicator.allreduce(counts), alpha, float(settings.eta))


def learn(
    communicator: Communicator,
    corpus: Corpus,
    settings: LdaSettings,
    context: Context,
    pool: ThreadPool,
    start: Estimate | None,
) -> Iterator[tuple[Estimate, float]]:
    """After each pass: the estimate, and the perplexity of each batch before its update."""
    updates = math.ceil(
        corpus.documents / (settings.batch_size or min(corpus.documents // 10 + 1, _LARGEST_BATCH))
    )
    passes = settings.passes or min(max(200 // updates, 2), 20)
    # The prior is a count, so the weights' unit must not matter.
    mean_weight = corpus.weight / corpus.documents
    estimate = start or _first_estimate(communicator, corpus, settings)
    for done in range(estimate.passes, passes):
        splitter, counts = _Splitter(estimate, pool), estimate.counts.copy()
        for update, documents in enumerate(_batches(corpus, updates, settings.seed + (done + 1 << 32))):
            context.on_read(0)
            found = communicator.allreduce(splitter.counts(documents, counts))
            (size,) = allreduce_scalars(communicator, documents.size if documents else 0)
            rate = 1 / math.sqrt(done * updates + update + 2)
            if size:
                counts *= np.float32(1 - rate)
                counts += np.multiply(
                    found, np.float32(rate * corpus.documents / size / mean_weight), out=found
                )
        counts[counts < 1e-12] = 0  # They would decay into slow, subnormal floats.
        logs, words = allreduce_scalars(communicator, splitter.logs, splitter.words)
        estimate = estimate._replace(passes=done + 1, counts=counts)
        yield estimate, math.exp(-logs / words)
