"""LDA by collapsed Gibbs sampling, spread over workers as in AD-LDA (Newman, Asuncion, Smyth and Welling 2009).

A sweep is a few *steps*. Within a step all threads draw from one fixed table, and then move its counts, so the result
does not depend on their number. The workers sum their count changes once a sweep, while the next sweep's first half
is sampled (Smola and Narayanamurthy 2010). The estimate is a mean of the sweeps' counts that favours the later ones.
The priors start large and cool over half of the sweeps. Alpha then follows Minka's leave-one-out fixed
point ("Estimating a Dirichlet distribution", 2000).
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.dataset.cache import Cache
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.lda import dense_sampler, sparse_sampler
from terafit.learner.models.lda.corpus import Corpus
from terafit.learner.models.lda.counts import (
    ONE_DRAW,
    Chances,
    Counts,
    Scratch,
    Tokens,
    Topics,
    blend,
    lined,
    recount,
    refresh,
)
from terafit.learner.models.lda.documents import Documents, even_ranges, regrouped, shares_of_work
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.reading import LONGEST_DOCUMENT
from terafit.learner.models.lda.settings import LARGEST_PRIOR, SMALLEST_PRIOR, SWEEPS, LdaSettings
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool
from terafit.learner.task import Context

MOST_DENSE_TOPICS = 256
"""Where the two samplers were equally fast on news articles."""
_STEPS = 4
"""Fewer make a word's occurrences move too much at once, which acts like a larger eta."""
_LONGEST_STEP = 1 << 22
_BYTES_A_TOKEN = 6
_SETTLING_SWEEPS = 10
"""To give the words their topics again, from an estimate."""
_MEMORY = 5
"""A sweep's weight in the mean grows as its number to this power."""
_LIKELY_ALPHA = 0.1
"""It weighs as much as one draw. A handful of documents would otherwise let alpha drift upwards without end."""
_HOT, _COOL = 0.25, 0.06
"""Priors, as shares of the mean count that they are added to."""


class _Step:
    """Some documents, with a topic for each of their words; in memory, or in the cache."""

    def __init__(self, documents: Documents, settings: LdaSettings, cache: Cache | None) -> None:
        lengths, rows = documents.lengths().astype(np.int64), documents.rows
        starts, words = (
            np.append(0, lengths.cumsum()),
            np.repeat(documents.words, documents.counts.astype(np.intp)),
        )
        places = np.repeat(rows * LONGEST_DOCUMENT - starts[:-1], lengths) + np.arange(len(words))
        topics = (uniform_draws(places, settings.seed + 1) * settings.k).astype(np.uint16)
        self.lengths = np.unique(lengths[lengths > 0], return_counts=True)
        self._cache = cache
        if cache:  # It would narrow integers to the largest that they hold now, and leaves floats alone.
            self._entries = cache.store((starts, words, rows)), cache.store((topics.view(np.float16),))
        else:
            self._tokens = Tokens(starts, words, topics, rows)

    def read(self) -> Tokens:
        if not self._cache:
            return self._tokens
        (starts, words, rows), (topics,) = map(self._cache.fetch, self._entries)
        return Tokens(starts, words, topics.view(np.uint16), rows)

    def write(self, topics: NDArray[Any]) -> None:
        if self._cache:
            self._cache.replace(self._entries[1], topics)
        else:
            self._tokens = self._tokens._replace(topics=topics)


class _Chain:
    """This worker's view of the counts: those last agreed, and its own changes since."""

    def __init__(self, corpus: Corpus, settings: LdaSettings, context: Context, pool: ThreadPool) -> None:
        words, k = len(corpus.words.keys), settings.k
        self._pool, self._seed, self._context = pool, settings.seed, context
        self._scratch = [Scratch.fresh(k) for _ in range(self._pool.size)]
        self._ranges = even_ranges(words, self._pool.size)
        self.counts, self._sizes = np.zeros((words, k), np.int32), np.zeros(k, np.int64)
        self.alpha, self.eta = np.ones(k), float(settings.eta)
        self._chances = Chances(lined(words, k), *(np.empty(size, np.float32) for size in (words, k, k)))
        self._resample = (dense_sampler if k <= MOST_DENSE_TOPICS else sparse_sampler).resample
        self._logs = 0.0

        size, cache = corpus.own_tokens * _BYTES_A_TOKEN, None
        if size > max(context.memory // 4, context.row_memory):
            cache = Cache(context.scratch, exact=True)
            cache.require_room(size)
        longest = max(_LONGEST_STEP, self.counts.size // 8)  # Each step also goes through the whole table.
        count = max(_STEPS, math.ceil(corpus.own_tokens / longest))
        groups = regrouped(corpus.learnt.stream(), Documents.lengths, corpus.own_tokens // count + 1)
        self.steps = [_Step(documents, settings, cache) for documents in groups]

    def settle(self, start: Estimate) -> None:
        """Draws the words' topics anew, with the topics themselves held as estimated."""
        self.alpha = start.alpha
        self.add(np.rint(start.counts).astype(np.int32))
        for step in self.steps:
            for sweep in range(_SETTLING_SWEEPS):
                step.write(self._draw(step, -1 - sweep, counted=0.0)[1])
        self.counts[:] = self._sizes[:] = 0
        self.take_tallies()

    def own_counts(self) -> Counts:
        counts = np.zeros_like(self.counts)
        for tokens in map(_Step.read, self.steps):
            np.add.at(
                counts.reshape(-1),
                tokens.words.astype(np.intp) * len(self.alpha) + tokens.topics,
                np.int32(1),
            )
        return counts

    def add(self, counts: Counts) -> None:
        self.counts += counts
        self._sizes += counts.sum(axis=0, dtype=np.int64)

    def sample(self, steps: list[_Step], sweep: int) -> None:
        for step in steps:
            tokens, drawn = self._draw(step, sweep, counted=1.0)
            step.write(drawn)
            self._move_counts(tokens, drawn)

    def _draw(self, step: _Step, sweep: int, counted: float) -> tuple[Tokens, Topics]:
        self._context.on_read(0)  # It raises once the run has been given up.
        chances, tokens = self._chances, step.read()
        chances.alpha[:], chances.unit[:] = self.alpha, 1 / (self._sizes + len(self.counts) * self.eta)
        self._pool.map(lambda words, _: refresh(self.counts, self.eta, *words, chances), self._ranges)
        seeds = uniform_draws(tokens.rows, self._seed + (sweep << 32)).view(np.uint64)
        drawn, logs = np.empty_like(tokens.topics), np.zeros(self._pool.size)

        def draw(share: tuple[int, int], member: int) -> None:
            logs[member] += self._resample(
                tokens, *share, seeds, chances, counted, self._scratch[member], drawn
            )

        self._pool.map(draw, shares_of_work(tokens.starts, 4 * self._pool.size))
        self._logs += logs.sum()
        return tokens, drawn

    def _move_counts(self, tokens: Tokens, drawn: Topics) -> None:
        def move(words: tuple[int, int], member: int) -> None:
            recount(tokens, drawn, *words, self._scratch[member], self.counts)

        self._pool.map(move, self._ranges)
        for scratch in self._scratch:
            self._sizes += scratch.gained[: len(self._sizes)]
            scratch.gained[:] = 0

    def take_tallies(self) -> Floats:
        """Since the last call: the log likelihood, the draws expected of an alpha of 1, and those of each alpha."""
        from_prior = np.sum([scratch.from_prior[: len(self.alpha)] for scratch in self._scratch], axis=0)
        likelihood, expected, self._logs = self._logs, 0.0, 0.0
        for lengths, documents in (step.lengths for step in self.steps):
            others = lengths - 1 + self.alpha.sum()
            likelihood -= (documents * lengths * np.log(others)).sum()
            expected += (documents * lengths / others).sum()
        for scratch in self._scratch:
            scratch.from_prior[:] = 0
        return np.array([likelihood, expected, *from_prior / ONE_DRAW])


def _priors(corpus: Corpus, settings: LdaSettings, sweeps: int) -> Floats:
    """Alpha and eta for each sweep. Cooled slowly, two true topics seldom freeze into one."""
    each = corpus.words.tokens.sum() / settings.k / np.array([corpus.documents, len(corpus.words.keys)])
    cool = np.array([settings.alpha or _COOL * each[0], settings.eta])
    heat = 1 - np.arange(1, sweeps + 1)[:, None] / sweeps
    return np.array(cool * np.maximum(_HOT * each / cool, 1) ** heat)


def _rate(sweep: int) -> float:
    """This sweep's weight in the mean so far."""
    return (_MEMORY + 1) / (_MEMORY + sweep)


def sample(
    communicator: Communicator,
    corpus: Corpus,
    settings: LdaSettings,
    context: Context,
    pool: ThreadPool,
    start: Estimate | None,
) -> Iterator[tuple[Estimate, float]]:
    """After each sweep: the estimate, and the perplexity of each word given all the others."""
    sweeps, done = settings.passes or SWEEPS, start.passes if start else 0
    if done >= sweeps:
        return
    chain, cooling = _Chain(corpus, settings, context, pool), sweeps // 2 + 1
    priors = communicator.broadcast(_priors(corpus, settings, cooling)).tolist()
    if start:
        chain.settle(start)
    chain.add(communicator.allreduce(chain.own_counts()))
    alone, half = communicator.size == 1, len(chain.steps) // 2
    agreed = chain.counts if alone else chain.counts.copy()
    mean, mean_alpha = start.counts if start else agreed.astype(np.float32), chain.alpha
    with ThreadPoolExecutor(1, "exchange") as courier:
        for sweep in range(done + 1, sweeps + 1):
            if sweep <= cooling:
                alpha, chain.eta = priors[sweep - 1]
                chain.alpha = np.full(settings.k, alpha)
            if alone:
                chain.sample(chain.steps, sweep)
            else:
                changes = chain.counts - agreed
                exchange = courier.submit(communicator.allreduce, changes.copy())
                chain.sample(chain.steps[:half], sweep)
                agreed += exchange.result()
                chain.add(np.subtract(exchange.result(), changes, out=changes))
                chain.sample(chain.steps[half:], sweep)
                if sweep == sweeps:
                    agreed += communicator.allreduce(chain.counts - agreed)
            tallies = communicator.allreduce(chain.take_tallies())
            if sweep >= cooling and not settings.alpha:
                chain.alpha = np.clip(
                    (tallies[2:] + 1) / (tallies[1] + 1 / _LIKELY_ALPHA), SMALLEST_PRIOR, LARGEST_PRIOR
                )
            mean_alpha = mean_alpha + _rate(max(sweep - cooling, 1)) * (chain.alpha - mean_alpha)
            before, mean = mean, np.empty_like(mean)
            blend(before.reshape(-1), agreed.reshape(-1), _rate(sweep), mean.reshape(-1))
            perplexity = math.exp(-tallies[0] / corpus.words.tokens.sum())
            yield Estimate(sweep, mean, mean_alpha, float(settings.eta)), perplexity
