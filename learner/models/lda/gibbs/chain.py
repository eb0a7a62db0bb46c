"""LDA by collapsed Gibbs sampling, spread over workers as in AD-LDA (Newman, Asuncion, Smyth and Welling 2009).

A sweep takes the documents in a few batches. Within a batch all threads draw from one fixed table, and then update
its counts, so the result does not depend on their number. The workers sum their count changes once a sweep, while the
next sweep's first half is sampled (Smola and Narayanamurthy 2010). The estimate is a mean of the sweeps' counts that
favours the later ones. The priors start large and are annealed over half of the sweeps. Alpha then follows Minka's
leave-one-out fixed point ("Estimating a Dirichlet distribution", 2000).
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.sparse import starts_of
from terafit.learner.dataset.store import Chunk, RowStore
from terafit.learner.models.lda.corpus import Corpus
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.gibbs import dense_sampler, sparse_sampler, tables
from terafit.learner.models.lda.gibbs.tables import DRAW_UNIT, Scratch, Tokens, TopicTables
from terafit.learner.models.lda.reading import MAX_DOCUMENT_LENGTH
from terafit.learner.models.lda.settings import DEFAULT_SWEEPS, MAX_PRIOR, MIN_PRIOR, LdaSettings
from terafit.learner.models.text.documents import Documents, balanced_ranges, even_ranges, regroup
from terafit.learner.runtime.arrays import Floats, Indices, Int32s, UInt32s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool

MAX_DENSE_TOPICS = 256
"""The dense sampler is used up to here, where the two samplers were equally fast on news articles."""
_MIN_BATCHES = 4
"""With fewer batches a sweep, too many of a word's occurrences move at once, which acts like a larger eta."""
_MAX_BATCH_TOKENS = 1 << 22
"""This bounds the memory of a batch that is read from disk."""
_BYTES_PER_TOKEN = 6
_BURN_IN_SWEEPS = 10
"""A checkpoint lacks the tokens' topics. This many sweeps draw them again from its estimate."""
_RECENCY_POWER = 5
"""A sweep's weight in the mean grows as its number to this power. A lower one would keep more of the burn-in."""
_ALPHA_HYPERPRIOR = 0.1
"""Alpha is pulled to this with the weight of one draw. On few documents it would otherwise grow without end."""
_HOT, _COOL = 0.25, 0.06
"""Annealing starts both priors at `_HOT`, and ends alpha at `_COOL`, times the mean count that each is added to."""


class _Chain:
    """This worker's part of the Markov chain: its tokens' topics, and its copy of the word-topic counts.

    That copy is the last sum over all workers, plus this worker's changes since.
    """

    def __init__(self, corpus: Corpus, settings: LdaSettings, pool: ThreadPool) -> None:
        n_words, k, shard = len(corpus.words.keys), settings.k, corpus.training.shard
        self._pool, self._seed, self._context = pool, settings.seed, shard.context
        self._scratch = [Scratch.allocate(k) for _ in range(pool.size)]
        self._word_ranges = even_ranges(n_words, pool.size)
        self.counts, self._topic_sizes = np.zeros((n_words, k), np.int32), np.zeros(k, np.int64)
        self.alpha, self.eta = np.ones(k), float(settings.eta)
        prior_mass, alpha, unit = (np.empty(size, np.float32) for size in (n_words, k, k))
        self._tables = TopicTables(tables.topic_rows(n_words, k), prior_mass, alpha, unit)
        self._resample = (dense_sampler if k <= MAX_DENSE_TOPICS else sparse_sampler).resample
        self._log_mass = 0.0
        self._length_counts: list[tuple[Indices, Indices]] = []

        limit = max(shard.context.memory // 4, shard.context.row_memory)
        self._store = RowStore[tuple[Indices, UInt32s, Indices]](shard.context, shard.budget, limit=limit)
        self._store.spill.require_room(corpus.local_tokens * _BYTES_PER_TOKEN - limit)
        max_tokens = max(
            _MAX_BATCH_TOKENS, self.counts.size // 8
        )  # Each batch also recomputes the whole table.
        count = max(_MIN_BATCHES, math.ceil(corpus.local_tokens / max_tokens))
        batches = regroup(corpus.training.stream(), Documents.lengths, corpus.local_tokens // count + 1)
        self.batches = list(map(self._store_batch, batches))

    def _store_batch(self, documents: Documents) -> Chunk:
        """Stores a token for each occurrence of a word. The chunk's state is their topics, at first random."""
        lengths, bags = documents.lengths().astype(np.int64), documents.bags
        starts, words = starts_of(lengths), np.repeat(bags.indices, bags.values.astype(np.intp))
        first_ids = documents.row_ids * MAX_DOCUMENT_LENGTH - starts[:-1]
        token_ids = np.repeat(first_ids, lengths) + np.arange(len(words))
        topics = (uniform_draws(token_ids, self._seed + 1) * len(self.alpha)).astype(np.uint16)
        self._length_counts.append(np.unique(lengths[lengths > 0], return_counts=True))
        self._store.reserve(batch := Chunk(documents.size), len(words) * _BYTES_PER_TOKEN)
        self._store.write(batch, (starts, words, documents.row_ids))
        self._store.set_state(batch, topics)
        return batch

    def restore_assignments(self, start: Estimate) -> None:
        """Redraws the tokens' topics from the fixed counts of `start` to resume, and leaves `self.counts` at 0."""
        self.alpha = start.alpha
        self.add(np.rint(start.counts).astype(np.int32))
        for batch in self.batches:
            for sweep in range(_BURN_IN_SWEEPS):
                self._draw(batch, -1 - sweep, counted=0.0)
        self.counts[:] = self._topic_sizes[:] = 0
        self.pop_statistics()

    def local_counts(self) -> Int32s:
        """Counts this worker's tokens, shape (words, topics)."""
        counts = np.zeros_like(self.counts)
        for batch in self.batches:
            cells = self._store.read(batch)[1].astype(np.intp) * len(self.alpha) + self._store.state(batch)
            np.add.at(counts.reshape(-1), cells, np.int32(1))
        return counts

    def add(self, counts: Int32s) -> None:
        self.counts += counts
        self._topic_sizes += counts.sum(axis=0, dtype=np.int64)

    def sample(self, batches: list[Chunk], sweep: int) -> None:
        for batch in batches:
            self._move_counts(self._draw(batch, sweep, counted=1.0))

    def _draw(self, batch: Chunk, sweep: int, counted: float) -> Tokens:
        """Draws and stores new topics for a batch, and returns its tokens with both the old and the new ones."""
        self._context.on_read(0)  # It raises if the run has been cancelled.
        table, pool = self._tables._replace(counted=counted), self._pool
        table.alpha[:], table.unit[:] = self.alpha, 1 / (self._topic_sizes + len(self.counts) * self.eta)
        pool.map(lambda words, _: tables.update_phi(self.counts, self.eta, *words, table), self._word_ranges)
        (starts, words, row_ids), topics = self._store.read(batch), self._store.state(batch)
        seeds = uniform_draws(row_ids, self._seed + (sweep << 32)).view(np.uint64)
        tokens, log_masses = Tokens(starts, words, seeds, topics, np.empty_like(topics)), np.zeros(pool.size)

        def draw(documents: tuple[int, int], thread: int) -> None:
            log_masses[thread] += self._resample(tokens, *documents, table, self._scratch[thread])

        pool.map(draw, balanced_ranges(starts, 4 * pool.size))
        self._log_mass += log_masses.sum()
        self._store.set_state(batch, tokens.drawn)
        return tokens

    def _move_counts(self, tokens: Tokens) -> None:
        def move(words: tuple[int, int], thread: int) -> None:
            tables.move_counts(tokens, *words, self._scratch[thread], self.counts)

        self._pool.map(move, self._word_ranges)
        for scratch in self._scratch:
            self._topic_sizes += scratch.size_changes[: len(self.alpha)]
            scratch.size_changes[:] = 0

    def pop_statistics(self) -> Floats:
        """Returns and resets the log likelihood, and the denominator and k numerators of alpha's fixed point."""
        prior_draws = np.sum([scratch.prior_draws[: len(self.alpha)] for scratch in self._scratch], axis=0)
        likelihood, denominator, self._log_mass = self._log_mass, 0.0, 0.0
        for lengths, documents in self._length_counts:
            others = lengths - 1 + self.alpha.sum()
            likelihood -= (documents * lengths * np.log(others)).sum()
            denominator += (documents * lengths / others).sum()
        for scratch in self._scratch:
            scratch.prior_draws[:] = 0
        return np.array([likelihood, denominator, *prior_draws / DRAW_UNIT])


def _annealed_priors(corpus: Corpus, settings: LdaSettings, sweeps: int) -> Floats:
    """Returns alpha and eta for each sweep, shape (sweeps, 2). Annealing keeps two true topics from merging."""
    sizes = np.array([corpus.n_documents, len(corpus.words.keys)])
    mean_counts = corpus.words.occurrences.sum() / settings.k / sizes
    cool = np.array([settings.alpha or _COOL * mean_counts[0], settings.eta])
    heat = 1 - np.arange(1, sweeps + 1)[:, None] / sweeps
    return np.array(cool * np.maximum(_HOT * mean_counts / cool, 1) ** heat)


def _averaging_rate(sweep: int) -> float:
    """Returns this sweep's weight in the mean of the sweeps so far."""
    return (_RECENCY_POWER + 1) / (_RECENCY_POWER + sweep)


def fit_gibbs(
    communicator: Communicator, corpus: Corpus, settings: LdaSettings, pool: ThreadPool, last: Estimate | None
) -> Iterator[tuple[Estimate, float]]:
    """Yields each sweep's estimate, and the perplexity of each token given all others. It resumes from any `last`."""
    sweeps, done = settings.passes or DEFAULT_SWEEPS, last.passes if last else 0
    if done >= sweeps:
        return
    chain, annealing = _Chain(corpus, settings, pool), sweeps // 2 + 1
    priors = communicator.broadcast(_annealed_priors(corpus, settings, annealing)).tolist()
    if last:
        chain.restore_assignments(last)
    chain.add(communicator.allreduce(chain.local_counts()))
    single_rank, half = communicator.size == 1, len(chain.batches) // 2
    agreed = chain.counts if single_rank else chain.counts.copy()
    mean, mean_alpha = last.counts if last else agreed.astype(np.float32), chain.alpha
    with ThreadPoolExecutor(1, "exchange") as background:
        for sweep in range(done + 1, sweeps + 1):
            if sweep <= annealing:
                alpha, chain.eta = priors[sweep - 1]
                chain.alpha = np.full(settings.k, alpha)
            if single_rank:
                chain.sample(chain.batches, sweep)
            else:
                changes = chain.counts - agreed
                exchange = background.submit(communicator.allreduce, changes.copy())
                chain.sample(chain.batches[:half], sweep)
                agreed += exchange.result()
                chain.add(np.subtract(exchange.result(), changes, out=changes))
                chain.sample(chain.batches[half:], sweep)
                if sweep == sweeps:
                    agreed += communicator.allreduce(chain.counts - agreed)
            sums = communicator.allreduce(chain.pop_statistics())
            if sweep >= annealing and not settings.alpha:
                chain.alpha = ((sums[2:] + 1) / (sums[1] + 1 / _ALPHA_HYPERPRIOR)).clip(MIN_PRIOR, MAX_PRIOR)
            mean_alpha = mean_alpha + _averaging_rate(max(sweep - annealing, 1)) * (chain.alpha - mean_alpha)
            before, mean = mean, np.empty_like(mean)
            tables.moving_average(before.ravel(), agreed.ravel(), _averaging_rate(sweep), mean.reshape(-1))
            perplexity = math.exp(-sums[0] / corpus.words.occurrences.sum())
            yield Estimate(sweep, mean, mean_alpha, float(settings.eta)), perplexity
