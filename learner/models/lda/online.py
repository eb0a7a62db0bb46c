"""LDA by online variational Bayes (Hoffman, Blei and Bach 2010).

An update infers the topic counts of a random batch of documents, sums them over the workers, scales them to the
whole corpus, and moves the estimate towards them by the rate 1 / sqrt(updates + 1).
"""

import math
from collections.abc import Iterator
from itertools import chain, islice, repeat

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.lda.corpus import Corpus
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.inference import Method, Posterior, add_counts, expected_phi, infer
from terafit.learner.models.lda.settings import LdaSettings
from terafit.learner.models.text.documents import Documents, balanced_ranges, even_ranges, regroup
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.runtime.thread_pool import ThreadPool

_ALPHA_SUM = 3.0
"""The default alpha is this over the number of topics."""
_TILT = 0.2
"""The seed document's weight in a new topic. It is cut for few topics, where two seeds on one subject cost more."""
_MIN_ETA = 0.3
"""The E-step's floor on eta. exp(digamma) all but erases smaller counts, so a word would stay in its first topic."""
_METHOD = Method(variational=True, max_rounds=20, tolerance=0.005)
_MAX_BATCH = 4096
_SHUFFLED_ENTRIES = 1 << 22
"""The size of the window within which documents are shuffled, which bounds the memory."""
_MAX_CELLS = 1 << 22
"""The E-step holds at most this many values of documents by topics at once."""


def _batches(corpus: Corpus, updates: int, seed: int) -> Iterator[Documents | None]:
    """Yields a pass's shuffled batches. Every rank yields `updates` of them, with None once it has no more."""
    windows = regroup(corpus.training.stream(seed), lambda d: np.diff(d.bags.starts) + 1, _SHUFFLED_ENTRIES)
    shuffled = (window.take(uniform_draws(window.row_ids, seed).argsort()) for window in windows)
    batches = regroup(shuffled, lambda some: np.ones(some.size), corpus.local_documents / updates)
    return islice(chain(batches, repeat(None)), updates)


class _EStep:
    """Computes batches' expected topic counts on all threads, and sums their weighted log likelihood and words."""

    def __init__(self, estimate: Estimate, pool: ThreadPool) -> None:
        self._alpha, self._eta = estimate.alpha.astype(np.float32), max(estimate.eta, _MIN_ETA)
        self._pool = pool
        self._phi = np.empty_like(estimate.counts)
        self._ranges = even_ranges(len(self._phi), pool.size)
        self.log_likelihood = self.words = 0.0

    def counts(self, documents: Documents | None, counts: Float32s) -> Float32s:
        """Returns a batch's expected word-topic counts under the model's current `counts`, shape (words, topics)."""
        found = np.zeros(counts.shape, np.float32)
        if documents:
            sizes = counts.sum(axis=0) + len(counts) * self._eta
            # For a large sum, exp(digamma) is the sum less a half.
            scale = (1 / np.maximum(sizes - 0.5, sizes / 2)).astype(np.float32)
            self._pool.map(lambda at, _: expected_phi(counts, self._eta, scale, *at, self._phi), self._ranges)
            for first, last in even_ranges(documents.size, documents.size * len(scale) // _MAX_CELLS + 1):
                self._add(documents.take(slice(first, last)), found)
        return found

    def _add(self, documents: Documents, found: Float32s) -> None:
        phi, alpha, pool, bags = self._phi, self._alpha, self._pool, documents.bags
        out, ranges = Posterior.allocate(bags, len(alpha)), balanced_ranges(bags.starts, 4 * pool.size)
        pool.map(lambda rows, _: infer(bags, rows, phi, alpha, _METHOD, out, np.zeros_like(alpha)), ranges)
        pool.map(lambda words, _: add_counts(documents, out, phi, *words, found), self._ranges)
        sizes = np.diff(bags.starts)
        amounts = bags.values * np.repeat(documents.weights, sizes)
        probabilities = bags.values / out.ratios / np.repeat(out.weights.sum(axis=1), sizes)
        self.log_likelihood += float((amounts * np.log(probabilities.clip(1e-35))).sum())
        self.words += float(amounts.sum())


def _first_estimate(communicator: Communicator, corpus: Corpus, settings: LdaSettings) -> Estimate:
    """Returns nearly uniform topics, each tilted towards a random document."""
    words, k = len(corpus.words.keys), settings.k
    counts = np.zeros((words, k), np.float32)
    if not communicator.rank:
        counts += np.random.default_rng(settings.seed).uniform(0.8, 1.2, counts.shape)
    topics, tilt = range(communicator.rank, k, communicator.size), _TILT * min(k / 100, 1) ** 2
    if some := next(_batches(corpus, max(corpus.local_documents // k, 1), settings.seed)):
        for row, topic in enumerate(topics[: some.size]):
            seed = some.bags.take(slice(row, row + 1))
            counts[seed.indices, topic] += seed.values * (tilt * words / max(seed.values.sum(), 1))
    alpha = np.full(k, float(settings.alpha or _ALPHA_SUM / k))
    return Estimate(0, communicator.allreduce(counts), alpha, float(settings.eta))


def fit_online(
    communicator: Communicator, corpus: Corpus, settings: LdaSettings, pool: ThreadPool, last: Estimate | None
) -> Iterator[tuple[Estimate, float]]:
    """Yields each pass's estimate, and its batches' perplexity before their updates. It resumes from any `last`."""
    batch_size = settings.batch_size or min(corpus.n_documents // 10 + 1, _MAX_BATCH)
    updates = math.ceil(corpus.n_documents / batch_size)
    passes = settings.passes or min(max(200 // updates, 2), 20)
    # The prior is a count, so the weights' unit must not matter.
    mean_weight = corpus.weight / corpus.n_documents
    estimate = last or _first_estimate(communicator, corpus, settings)
    for done in range(estimate.passes, passes):
        e_step, counts = _EStep(estimate, pool), estimate.counts.copy()
        for update, documents in enumerate(_batches(corpus, updates, settings.seed + (done + 1 << 32))):
            corpus.training.shard.context.on_read(0)  # It raises if the run has been cancelled.
            found = communicator.allreduce(e_step.counts(documents, counts))
            (size,) = allreduce_scalars(communicator, documents.size if documents else 0)
            rate = 1 / math.sqrt(done * updates + update + 2)
            if size:
                counts *= np.float32(1 - rate)
                found *= np.float32(rate * corpus.n_documents / size / mean_weight)
                counts += found
        counts[counts < 1e-12] = 0  # They would decay into slow, subnormal floats.
        logs, words = allreduce_scalars(communicator, e_step.log_likelihood, e_step.words)
        estimate = estimate._replace(passes=done + 1, counts=counts)
        yield estimate, math.exp(-logs / words)
