"""The rows of forests and boosting."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import tree_peers
from benchmarks.contest import Bench, Entry, Json, Lines, line
from benchmarks.measure import DEADLINE, Command, run
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT
from benchmarks.tree_tables import MAIN, UNTUNED, Sheet

_SIZES = {
    "boosting": {"rossmann": (200, 8), "covtype": (100, 6), "dense": (100, 6)},
    "forest": {"rossmann": (20, 12), "covtype": (100, 14), "dense": (6, 10)},
}
"""Trees and depth."""
_SPARK_SIZES = {"rossmann": (10, 6), "covtype": (40, 8), "dense": (10, 6)}
_UNTUNED_SIZES = {"boosting": (300, 6), "forest": (200, 20)}
_NAMES = {
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
    "scikit_learn": "scikit-learn",
    "spark": "Spark MLlib",
}
_ERROR_MARGIN = 1.01
_RUN_ONCE_FROM = 2.5
"""Seconds."""
_LONGEST_SPARK = 60.0
_PARTITIONS = 1, 2, 5, 10, 20, 50, 100


class _Match:
    """One table and one size of model."""

    def __init__(self, bench: Bench, family: str, name: str, size: tuple[int, int] | None = None) -> None:
        self.bench, self.sheet = bench, Sheet(name, bench.scale, bench.folder)
        recipe, (trees, depth) = self.sheet.recipe, size or _SIZES[family].get(name, _UNTUNED_SIZES[family])
        self.job = {"family": family, "trees": trees, "depth": depth, "codes": list(recipe.codes)}
        self.job |= {"label": recipe.label, "classes": recipe.classes}
        self.title = f"{name}, {trees} trees of depth {depth}"

    def command(self, tool: str, part: str = "train", *more: object, predicts: bool = False) -> Command:
        """`tool` is a function of tree_peers, or else our command line."""
        job, data, model = self.job, self.sheet.file(part), self.bench.scratch / f"{tool}.model"
        output = [self._output(tool)] * predicts
        if hasattr(tree_peers, tool):
            return [sys.executable, "-P", tree_peers.__file__, tool, json.dumps(job), data, model, *output]
        if predicts:
            return [
                *TERAFIT,
                "predict",
                model,
                data,
                "-o",
                *output,
                *["--probabilities"] * (job["classes"] > 2),
            ]
        options = [
            "--model",
            job["family"],
            "--trees",
            job["trees"],
            "--depth",
            job["depth"],
            "--label",
            job["label"],
        ]
        options += ["--loss", "squared"] * (not job["classes"]) + [
            f"--categorical={name}" for name in job["codes"]
        ]
        options += ["--min-leaf", 1, "--l2", 1] * (job["family"] == "boosting")
        return [*TERAFIT, "train", data, "-o", model, *options, *more]

    def quality(self, tool: str) -> Quality:
        run([self.command(tool, "test", predicts=True)], self.bench.scratch / "reading.log")
        return self.sheet.quality(self._output(tool))

    def play(self, entry: Entry, cap: float = DEADLINE) -> Entry:
        """A slow entry runs once."""
        self.bench.play(entry, cap)
        if entry.seconds < _RUN_ONCE_FROM:
            self.bench.contest(entry)
        return entry

    def training(self, tool: str, cap: float = DEADLINE, *more: object) -> Entry:
        entry = Entry(
            _NAMES.get(tool, "terafit"), [self.command(tool, "train", *more)], partial(self.quality, tool)
        )
        return self.play(entry, cap)

    def predicting(self, tool: str) -> Entry:
        """On the training rows, which are the most."""
        return self.play(Entry(_NAMES.get(tool, "terafit"), [self.command(tool, predicts=True)]))

    def _output(self, tool: str) -> Path:
        return self.bench.scratch / f"{tool}.parquet"


def _call_alone(entry: Entry) -> Entry:
    """Of the same runs: the time of the library's call on rows in memory."""
    runs = [done._replace(seconds=float(done.log.split("fitted in ")[1].split()[0])) for done in entry.runs]
    return Entry(entry.name, runs=runs, quality=entry.quality)


def _versus(work: str, ours: Entry, other: Entry, least: float | None, target: str = "") -> Json:
    shared = ours.quality.keys() & other.quality.keys() & {"rmse", "brier"}
    as_good = all(ours.quality[name] <= _ERROR_MARGIN * other.quality[name] for name in shared)
    return line(work, ours, other, least, target=target, holds=as_good)


def _fastest(entries: list[Entry]) -> Entry:
    return min(entries, key=lambda entry: entry.seconds)


def contest(bench: Bench, family: str, name: str) -> Lines:
    match = _Match(bench, family, name)
    if not match.sheet.available:
        print("  skipped: there is no real data", file=sys.stderr)
        return
    boosts, main, heading = family == "boosting", name in MAIN, f"{family.title()}, {match.title}"
    tools = ["lightgbm", "xgboost"] if boosts else ["scikit_learn"]
    goal = (1, "1x; aim 2x") if boosts else (3, "")
    ours, peers = match.training("ours"), [match.training(tool) for tool in tools]
    yield _versus(heading, ours, _fastest(peers), *goal)
    fitted = _call_alone(match.training("terafit"))
    yield _versus(f"`fit`: {heading}", fitted, _fastest(list(map(_call_alone, peers))), *goal)
    if main:
        ours, peers = match.predicting("ours"), [match.predicting(tool) for tool in tools]
        yield _versus(f"Predicting, file to file: {heading}", ours, _fastest(peers), 2)
        called = _call_alone(match.predicting("terafit"))
        yield _versus(f"`predict`: {heading}", called, _fastest(list(map(_call_alone, peers))), 2)


def beside_spark(bench: Bench, name: str) -> Lines:
    """With smaller forests, so that Spark ends and its model can be judged."""
    match = _Match(bench, "forest", name, _SPARK_SIZES[name])
    if match.sheet.available:
        ours, spark = match.training("ours"), match.training("spark", _LONGEST_SPARK)
        yield _versus(f"Forest, {match.title}", ours, spark, 5)
        if not spark.stopped:
            work = f"Predicting, file to file: Forest, {match.title}"
            yield _versus(work, match.predicting("ours"), match.predicting("spark"), 2)


def partitions(bench: Bench) -> Lines:
    """What `--strategy partition` trades. The parts do not depend on the workers, so one worker shows it."""
    match, whole = _Match(bench, "forest", "rossmann", (100, 8)), None
    for count in _PARTITIONS if match.sheet.available else ():
        command = match.command("ours", "train", "--strategy", "partition", "--partitions", count)
        bench.play(entry := Entry("terafit", [command], partial(match.quality, "ours"), f"{count} of them"))
        yield line(f"Forest, {match.title}, partitions: {count}", entry, whole, None)
        whole = whole or Entry("terafit on all rows", runs=entry.runs, quality=entry.quality)


ROWS: dict[str, Callable[[Bench], Lines]] = {
    **{
        f"{family}-{name}": partial(contest, family=family, name=name)
        for family in _SIZES
        for name in MAIN | UNTUNED
    },
    **{f"forest-spark-{name}": partial(beside_spark, name=name) for name in MAIN},
    "forest-partitions": partitions,
}
