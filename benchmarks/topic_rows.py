"""The rows of topic models. A peer makes a set number of passes, and terafit the fewest that match its perplexity."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import topic_peers
from benchmarks.contest import Bench, Entry, Lines, line
from benchmarks.measure import Command, run
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT, VW
from benchmarks.topic_corpora import AP, TOPICS, Corpus
from terafit import load_model

_LADDERS = {"gibbs": (3, 6, 10, 15, 25, 40, 60, 80, 100, 150, 200, 300), "online": (1, 2, 3, 5, 10, 20)}
_PEER_PASSES = {
    "AP": {"tomotopy": (100, 1000), "gensim": (2, 10), "VW": (2, 10)},
    "generated": {"tomotopy": (100,), "gensim": (3,), "VW": (3,)},
}
_LEAST_RATIOS = {"tomotopy": 1, "gensim": 2, "VW": 2}
_MARGIN = 1.02
_LONGEST_REPEATED = 4.0
"""Seconds. What takes longer is run once."""


@dataclass
class _Contest:
    bench: Bench
    corpus: Corpus
    ours: dict[tuple[str, int], Entry] = field(default_factory=dict)
    fits: dict[tuple[str, int], Entry] = field(default_factory=dict)

    @property
    def model(self) -> Path:
        return self.bench.scratch / "topics.npz"

    def timed(self, entry: Entry) -> Entry:
        if not entry.runs:
            self.bench.play(entry)
        if entry.seconds < _LONGEST_REPEATED:
            self.bench.contest(entry)
        return entry

    def command(self, setting: str, *options: object) -> Entry:
        def judge() -> Quality:
            model = load_model(self.model).fitted
            topics = model.mixer.phi[model.slots.argsort()].T
            return {"perplexity": self.corpus.perplexity(topics, model.estimate.alpha)}

        every_word = "--min-df", 1, "--max-df", 1
        step = [*TERAFIT, "topics", self.corpus.file("ldac"), "-k", TOPICS, *every_word, "-o", self.model]
        return Entry("terafit", [[*step, *options]], judge, setting)

    def as_good(self, peer: Entry, solver: str) -> tuple[str, int]:
        for passes in _LADDERS[solver]:
            if (key := (solver, passes)) not in self.ours:
                self.ours[key] = self.command(
                    f"{solver}, {passes} passes", "--solver", solver, "--passes", passes
                )
                self.bench.play(self.ours[key])
            if _matches(self.ours[key], peer):
                break
        return key

    def fit(self, solver: str, passes: int) -> Entry:
        entry = self.library("terafit", passes, self.corpus.file("npz"), solver)
        return self.fits.setdefault((solver, passes), replace(entry, fit_only=True))

    def library(self, tool: str, passes: int, *inputs: object) -> Entry:
        def judge() -> Quality:
            with np.load(self.model) as saved:
                return {"perplexity": self.corpus.perplexity(saved["topics"], saved["alpha"])}

        step = [sys.executable, "-P", topic_peers.__file__, tool, TOPICS, passes, self.model, *inputs]
        return Entry(tool, [step], judge, f"{passes} passes")

    def vw(self, passes: int) -> Entry:
        (documents, words), scratch = self.corpus.matrices[0].shape, self.bench.scratch

        def judge() -> Quality:
            (nothing := scratch / "nothing.vw").touch()
            listing = [*VW, "-i", self.model, "-d", nothing, "-t", "--readable_model", scratch / "topics.txt"]
            run([listing], scratch / "listing.log")
            rows = [
                row for row in (scratch / "topics.txt").read_text().splitlines() if row.count(" ") >= TOPICS
            ]
            topics = np.loadtxt(rows[:words])[:, 1:].T
            return {"perplexity": self.corpus.perplexity(topics, np.full(TOPICS, topic_peers.ALPHA))}

        batch = min(256, documents // 7)  # VW crashes with only a few batches to a pass.
        step: Command = [
            *(*VW, "-d", self.corpus.file("vw"), "--lda", TOPICS, "-b", words.bit_length()),
            *("--lda_alpha", topic_peers.ALPHA, "--lda_rho", topic_peers.ETA, "--lda_D", documents),
            *("--minibatch", batch, "--power_t", 0.5, "--initial_t", 1, "--passes", passes, "--holdout_off"),
            *("-k", "--cache_file", scratch / "topics.cache", "-f", self.model, "--quiet"),
        ]
        return Entry("VW", [step], judge, f"{passes} passes")

    def beside(self, peer: Entry, solver: str) -> Lines:
        key, least = self.as_good(peer, solver), _LEAST_RATIOS[peer.name]
        work = f"{self.corpus.name}, {key[0]}, {key[1]} passes"
        ours = self.timed(self.ours[key])
        yield line(f"Command line, {work}", ours, peer, least, holds=_matches(ours, peer))
        if peer.name != "VW":  # It has no fit from memory.
            fits = [
                done._replace(seconds=float(re.search(r"fitted in (\S+)", done.log)[1])) for done in peer.runs
            ]
            ours = self.timed(self.fit(*key))
            yield line(f"`fit`, {work}", ours, replace(peer, runs=fits), least, holds=_matches(ours, peer))


def _matches(ours: Entry, peer: Entry, margin: float = 1) -> bool:
    return ours.quality["perplexity"] <= margin * peer.quality["perplexity"]


def topics(bench: Bench, name: str) -> Lines:
    if name == "AP" and not AP.exists():
        print(f"  skipped: there is no {AP}", file=sys.stderr)
        return
    contest, peers = _Contest(bench, Corpus(name, bench.scale, bench.folder)), []
    for tool, budgets in _PEER_PASSES[name].items():
        for passes in budgets:
            entry = (
                contest.vw(passes)
                if tool == "VW"
                else contest.library(tool, passes, contest.corpus.file("ldac"))
            )
            peers.append(peer := contest.timed(entry))
            yield from contest.beside(peer, "gibbs")
            if tool != "tomotopy" and passes == budgets[-1]:  # Their own algorithm.
                yield from contest.beside(peer, "online")
    best = min(peers, key=lambda peer: peer.quality["perplexity"])
    for workers in (1, 4) if name == "AP" else ():
        bench.play(ours := contest.command("defaults", "--workers", workers))
        work = f"AP, default passes, {workers} worker{'s' * (workers > 1)}"
        note = f"{best.name} ({best.setting}) has {best.quality['perplexity']:.5g}"
        holds = _matches(ours, best, _MARGIN)
        yield line(work, ours, None, None, target="within 2% of the best peer", holds=holds, note=note)


ROWS: dict[str, Callable[[Bench], Lines]] = {
    f"topics-{name.lower()}": partial(topics, name=name) for name in _PEER_PASSES
}
