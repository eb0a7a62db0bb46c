"""Benchmark cases for topic models.

A peer makes a fixed number of passes, and terafit makes the fewest that match the peer's perplexity.
"""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import topic_peers
from benchmarks.harness import Comparisons, Harness, Measurement, comparison
from benchmarks.measure import Command, run
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT, VW
from benchmarks.topic_corpora import AP, TOPICS, Corpus
from terafit import load_model

_PASS_COUNTS = {"gibbs": (3, 6, 10, 15, 25, 40, 60, 80, 100, 150, 200, 300), "online": (1, 2, 3, 5, 10, 20)}
_PEER_PASSES = {
    "AP": {"tomotopy": (100, 1000), "gensim": (2, 10), "VW": (2, 10)},
    "generated": {"tomotopy": (100,), "gensim": (3,), "VW": (3,)},
}
_MIN_RATIOS = {"tomotopy": 1, "gensim": 2, "VW": 2}
_MARGIN = 1.02
_MAX_REPEATED_SECONDS = 4.0
"""A tool that takes longer runs only once."""


@dataclass
class _Case:
    """The measurements on one corpus. terafit's are kept by solver and passes, and are reused against several peers."""

    harness: Harness
    corpus: Corpus
    ours: dict[tuple[str, int], Measurement] = field(default_factory=dict)
    fits: dict[tuple[str, int], Measurement] = field(default_factory=dict)

    @property
    def model(self) -> Path:
        return self.harness.scratch / "topics.npz"

    def timed(self, measurement: Measurement) -> Measurement:
        if not measurement.runs:
            self.harness.run_once(measurement)
        if measurement.seconds < _MAX_REPEATED_SECONDS:
            self.harness.run_repeats(measurement)
        return measurement

    def command(self, setting: str, *options: object) -> Measurement:
        def evaluate() -> Quality:
            model = load_model(self.model).fitted
            topics = model.fixed_topics.phi[model.slots.argsort()].T
            return {"perplexity": self.corpus.perplexity(topics, model.estimate.alpha)}

        every_word = "--min-df", 1, "--max-df", 1
        step = [*TERAFIT, "topics", self.corpus.file("ldac"), "-k", TOPICS, *every_word, "-o", self.model]
        return Measurement("terafit", [[*step, "--overwrite", *options]], evaluate, setting)

    def as_good(self, peer: Measurement, solver: str) -> tuple[str, int]:
        for passes in _PASS_COUNTS[solver]:
            if (key := (solver, passes)) not in self.ours:
                self.ours[key] = self.command(
                    f"{solver}, {passes} passes", "--solver", solver, "--passes", passes
                )
                self.harness.run_once(self.ours[key])
            if _matches(self.ours[key], peer):
                break
        return key

    def fit(self, solver: str, passes: int) -> Measurement:
        measurement = self.library("terafit", passes, self.corpus.file("npz"), solver)
        return self.fits.setdefault((solver, passes), replace(measurement, fit_only=True))

    def library(self, tool: str, passes: int, *inputs: object) -> Measurement:
        def evaluate() -> Quality:
            with np.load(self.model) as saved:
                return {"perplexity": self.corpus.perplexity(saved["topics"], saved["alpha"])}

        step = [sys.executable, "-P", topic_peers.__file__, tool, TOPICS, passes, self.model, *inputs]
        return Measurement(tool, [step], evaluate, f"{passes} passes")

    def vw(self, passes: int) -> Measurement:
        (documents, words), scratch = self.corpus.matrices[0].shape, self.harness.scratch

        def evaluate() -> Quality:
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
        return Measurement("VW", [step], evaluate, f"{passes} passes")

    def compare(self, peer: Measurement, solver: str) -> Comparisons:
        key, min_ratio = self.as_good(peer, solver), _MIN_RATIOS[peer.name]
        work = f"{self.corpus.name}, {key[0]}, {key[1]} passes"
        ours = self.timed(self.ours[key])
        yield comparison(f"Command line, {work}", ours, peer, min_ratio, quality_ok=_matches(ours, peer))
        if peer.name != "VW":  # It has no fit from memory.
            fits = [
                done._replace(seconds=float(re.search(r"fitted in (\S+)", done.log)[1])) for done in peer.runs
            ]
            ours = self.timed(self.fit(*key))
            yield comparison(
                f"`fit`, {work}", ours, replace(peer, runs=fits), min_ratio, quality_ok=_matches(ours, peer)
            )


def _matches(ours: Measurement, peer: Measurement, margin: float = 1) -> bool:
    return ours.quality["perplexity"] <= margin * peer.quality["perplexity"]


def topics(harness: Harness, name: str) -> Comparisons:
    if name == "AP" and not AP.exists():
        print(f"  skipped: there is no {AP}", file=sys.stderr)
        return
    case, peers = _Case(harness, Corpus(name, harness.scale, harness.folder)), []
    for tool, budgets in _PEER_PASSES[name].items():
        for passes in budgets:
            measurement = (
                case.vw(passes) if tool == "VW" else case.library(tool, passes, case.corpus.file("ldac"))
            )
            peers.append(peer := case.timed(measurement))
            yield from case.compare(peer, "gibbs")
            if tool != "tomotopy" and passes == budgets[-1]:  # Their own algorithm.
                yield from case.compare(peer, "online")
    best = min(peers, key=lambda peer: peer.quality["perplexity"])
    for workers in (1, 4) if name == "AP" else ():
        harness.run_once(ours := case.command("defaults", "--workers", workers))
        work = f"AP, default passes, {workers} worker{'s' * (workers > 1)}"
        note = f"{best.name} ({best.setting}) has {best.quality['perplexity']:.5g}"
        quality_ok = _matches(ours, best, _MARGIN)
        yield comparison(
            work, ours, None, None, target="within 2% of the best peer", quality_ok=quality_ok, note=note
        )


CASES: dict[str, Callable[[Harness], Comparisons]] = {
    f"topics-{name.lower()}": partial(topics, name=name) for name in _PEER_PASSES
}
