"""LDA by collapsed Gibbs sampling, spread over workers as in AD-LDA (Newman, Asuncion, Smyth and Welling 2009).

A sweep is a few *steps*. Within a step all threads draw from one fixed table, and then move its counts, so the result
does not depend on their number. The workers sum their count changes once a sweep, while the next sweep's first half
is sampled (Smola and Narayanamurthy 2010). The estimate is a mean of the sweeps' counts that favours the later ones.
Both priors follow Minka's leave-one-out fixed point ("Estimating a Dirichlet distribution", 2000).
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Floats
from terafit.learner.data.cache import Cache, Entry
from terafit.learner.data.sampling import draws
from terafit.learner.task import Context
from terafit.learner.threads import in_lanes
from terafit.learner.topics.corpus import Corpus
from terafit.learner.topics.documents import Documents, even_ranges, regrouped, shares_of_work
from terafit.learner.topics.estimate import Estimate
from terafit.learner.topics.reading import LONGEST_DOCUMENT
from terafit.learner.topics.sampler import (
    Chances,
    Counts,
    Scratch,
    Tokens,
    Topics,
    blend,
    recount,
    refresh,
    resample,
)
from terafit.learner.topics.settings import LARGEST_PRIOR, SMALLEST_PRIOR, SWEEPS, LdaSettings


_STEPS = 2
_LONGEST_STEP = 1 << 22
_BYTES_A_TOKEN = 6
_SETTLING_SWEEPS = 10
"""To give the words their topics again, from an estimate."""
_MEMORY = 5
"""A sweep's weight in the mean grows as its number to this power."""
_FIRST_ALPHA, _FIRST_ETA = 0.1, 0.05
_BURN_IN = 5
_ETA_EVERY = 5


class _Step:
    """Some documents, with a topic for each of their words; in memory, or in the cache."""

    def __init__(self, documents: Documents, settings: LdaSettings, cache: Cache | None) -> None:
        self.rows, self._cache = documents.rows, cache
        lengths = documents.lengths().astype(np.int64)
        starts, words = (
            np.append(0, lengths.cumsum()),
            np.repeat(documents.words, documents.counts.astype(np.intp)),
        )
        places = np.repeat(documents.rows * LONGEST_DOCUMENT - starts[:-1], lengths) + np.arange(len(words))
        topics = (draws(places, settings.seed + 1) * settings.k).astype(np.uint16)
        self.lengths = np.unique(lengths[lengths > 0], return_counts=True)
        self._held: Tokens | tuple[Entry, Entry] = Tokens(starts, words, topics)
        if cache:  # It would narrow integers to the largest that they hold now, and leaves floats alone.
            self._held = cache.store((starts, words, self.rows)), cache.store((topics.view(np.float16),))
            self.rows = self.rows[:0]

    def read(self) -> tuple[Tokens, np.ndarray]:
        if isinstance(self._held, Tokens):
            return self._held, self.rows
        assert self._cache
        (starts, words, rows), (topics,) = map(self._cache.fetch, self._held)
        return Tokens(starts, words, topics.view(np.uint16)), rows

    def write(self, topics: Topics) -> None:
        if isinstance(self._held, Tokens):
            self._held = self._held._replace(topics=topics)
        elif self._cache:
            self._cache.replace(self._held[1], topics)  # type: ignore[arg-type]


class _Chain:
    """This worker's view of the counts: those last agreed, and its own changes since."""

    def __init__(self, corpus: Corpus, settings: LdaSettings, context: Context) -> None:
        words, k = len(corpus.words.keys), settings.k
        self._threads, self._seed, self._alive = context.threads, settings.seed, partial(context.on_read, 0)
        self._scratch = [Scratch.fresh(k) for _ in range(self._threads)]
        self._ranges = even_ranges(words, self._threads)
        self.counts, self.sizes = np.zeros((words, k), np.int32), np.zeros(k, np.int64)
        self.alpha, self.eta = np.full(k, float(settings.alpha or _FIRST_ALPHA)), settings.eta or _FIRST_ETA
        self._chances = Chances(*(np.empty(shape, np.float32) for shape in ((words, k), words, k, k)))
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
        self.alpha, self.eta = start.alpha, start.eta
        self.counts[:] = np.rint(start.counts)
        self.sizes = self.counts.sum(axis=0, dtype=np.int64)
        self.move_counts()
        for step in self.steps:
            for sweep in range(_SETTLING_SWEEPS):
                step.write(self._draw(step, start.passes - sweep, counted=0.0)[1])

    def count(self) -> None:
        """From this worker's own words alone."""
        self.counts[:] = 0
        for step in self.steps:
            tokens, _ = step.read()
            np.add.at(
                self.counts.reshape(-1),
                tokens.words.astype(np.intp) * len(self.sizes) + tokens.topics,
                np.int32(1),
            )
        self.take_tallies()

    def sample(self, steps: list[_Step], sweep: int) -> None:
        for step in steps:
            tokens, drawn = self._draw(step, sweep, counted=1.0)
            step.write(drawn)
            for scratch in self._scratch:
                self.sizes += scratch.gained[: len(self.sizes)]
            self.move_counts(tokens, drawn)

    def _draw(self, step: _Step, sweep: int, counted: float) -> tuple[Tokens, Topics]:
        self._alive()
        tokens, rows = step.read()
        seeds = draws(rows, self._seed + (sweep << 32)).view(np.uint64)
        drawn, logs = np.empty_like(tokens.topics), np.zeros(self._threads)

        def draw(share: tuple[int, int], lane: int) -> None:
            logs[lane] += resample(tokens, *share, seeds, self._chances, counted, self._scratch[lane], drawn)

        for scratch in self._scratch:
            scratch.gained[:] = 0
        in_lanes(shares_of_work(tokens.starts, 4 * self._threads), self._threads, draw)
        self._logs += logs.sum()
        return tokens, drawn

    def move_counts(self, tokens: Tokens | None = None, drawn: Topics | None = None) -> None:
        """And brings the chances up to date."""
        self._chances.alpha[:] = self.alpha
        self._chances.unit[:] = 1 / (self.sizes + len(self.counts) * self.eta)

        def move(words: tuple[int, int], lane: int) -> None:
            if tokens and drawn is not None:
                recount(tokens, drawn, *words, self._scratch[lane], self.counts)
            refresh(self.counts, float(self.eta), *words, self._chances)

        in_lanes(self._ranges, self._threads, move)

    def take_tallies(self) -> Floats:
        """Since the last call: the log likelihood, what a unit of alpha would have drawn, and what each did."""
        from_prior = sum(scratch.from_prior for scratch in self._scratch)[: len(self.sizes)]
        likelihood, expected, self._logs = self._logs, 0.0, 0.0
        for lengths, documents in (step.lengths for step in self.steps):
            others = lengths - 1 + self.alpha.sum()
            likelihood -= (documents * lengths * np.log(others)).sum()
            expected += (documents * lengths / others).sum()
        for scratch in self._scratch:
            scratch.from_prior[:] = 0
        return np.array([likelihood, expected, *from_prior])


def _learnt_eta(counts: Counts, eta: float) -> float:
    used, sizes = counts[counts > 0], counts.sum(axis=0, dtype=np.int64)
    sizes = sizes[sizes > 0]
    for _ in range(2):
        drawn = (used / (used + (eta - 1))).sum() / (sizes / (sizes - 1 + len(counts) * eta)).sum()
        eta = float(np.clip(eta * drawn / len(counts), SMALLEST_PRIOR, LARGEST_PRIOR))
    return eta


def sample(
    communicator: Communicator,
    corpus: Corpus,
    settings: LdaSettings,
    context: Context,
    start: Estimate | None,
) -> Iterator[tuple[Estimate, float]]:
    """After each sweep: the estimate, and the perplexity of each word given all the others."""
    sweeps, done = settings.passes or SWEEPS, start.passes if start else 0
    if done >= sweeps:
        return
    chain = _Chain(corpus, settings, context)
    if start:
        chain.settle(start)
    chain.count()
    communicator.allreduce(chain.counts)
    chain.sizes = chain.counts.sum(axis=0, dtype=np.int64)
    chain.move_counts()
    alone, half = communicator.size == 1, (len(chain.steps) + 1) // 2
    agreed = chain.counts if alone else chain.counts.copy()
    mean = start.counts if start else agreed.astype(np.float32)
    tokens = float(corpus.words.tokens.sum())

    def merge(own: Counts, summed: Counts) -> None:
        np.add(agreed, summed, out=agreed)
        chain.counts += np.subtract(summed, own, out=own)
        chain.sizes += own.sum(axis=0, dtype=np.int64)
        chain.move_counts()

    with ThreadPoolExecutor(1, "exchange") as courier:
        for sweep in range(done + 1, sweeps + 1):
            if alone:
                chain.sample(chain.steps, sweep)
            else:
                changes = chain.counts - agreed
                summed = courier.submit(communicator.allreduce, changes.copy())
                chain.sample(chain.steps[:half], sweep)
                merge(changes, summed.result())
                chain.sample(chain.steps[half:], sweep)
                if sweep == sweeps:
                    agreed += communicator.allreduce(chain.counts - agreed)
            tallies = communicator.allreduce(chain.take_tallies())
            if sweep >= _BURN_IN and not settings.alpha:
                chain.alpha = np.clip((tallies[2:] + 1) / tallies[1], SMALLEST_PRIOR, LARGEST_PRIOR)
            if sweep >= _BURN_IN and not settings.eta and sweep % _ETA_EVERY == 0:
                chain.eta = float(communicator.broadcast(np.array([_learnt_eta(agreed, chain.eta)]))[0])
            before, mean = mean, np.empty_like(mean)
            blend(before.reshape(-1), agreed.reshape(-1), (_MEMORY + 1) / (_MEMORY + sweep), mean.reshape(-1))
            yield Estimate(sweep, mean, chain.alpha, chain.eta), math.exp(-tallies[0] / tokens)
