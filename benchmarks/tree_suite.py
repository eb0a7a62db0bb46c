"""Benchmark cases for forests and boosting."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import tree_peers
from benchmarks.harness import Comparisons, Harness, Json, Measurement, comparison
from benchmarks.measure import DEADLINE, Command, run
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT
from benchmarks.tree_tables import MAIN, UNTUNED, TreeTable

_SIZES = {
    "boosting": {"rossmann": (200, 8), "covtype": (100, 6), "dense": (100, 6)},
    "forest": {"rossmann": (20, 12), "covtype": (100, 14), "dense": (6, 10)},
}
"""The number of trees and the depth, by family and table."""
_SPARK_SIZES = {"rossmann": (10, 6), "covtype": (40, 8), "dense": (10, 6)}
_UNTUNED_SIZES = {"boosting": (300, 6), "forest": (200, 20)}
_NAMES = {
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
    "scikit_learn": "scikit-learn",
    "spark": "Spark MLlib",
}
_ERROR_MARGIN = 1.01
_MAX_REPEATED_SECONDS = 2.5
"""A tool that takes longer runs only once."""
_MAX_SPARK_SECONDS = 60.0
_PARTITIONS = 1, 2, 5, 10, 20, 50, 100


class _Case:
    """The commands and measurements for one table and one size of model."""

    def __init__(self, harness: Harness, family: str, name: str, size: tuple[int, int] | None = None) -> None:
        self.harness, self.data_set = harness, TreeTable(name, harness.scale, harness.folder)
        spec, (trees, depth) = (
            self.data_set.spec,
            size or _SIZES[family].get(name, _UNTUNED_SIZES[family]),
        )
        self.job = {"family": family, "trees": trees, "depth": depth, "codes": list(spec.codes)}
        self.job |= {"label": spec.label, "classes": spec.classes}
        self.title = f"{name}, {trees} trees of depth {depth}"

    def command(self, tool: str, part: str = "train", *more: object, predicts: bool = False) -> Command:
        """Returns the command of a tool, which is a function of `tree_peers` or else terafit's command line."""
        job, data, model = self.job, self.data_set.file(part), self.harness.scratch / f"{tool}.model"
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
        run([self.command(tool, "test", predicts=True)], self.harness.scratch / "reading.log")
        return self.data_set.quality(self._output(tool))

    def run_once(self, measurement: Measurement, cap: float = DEADLINE) -> Measurement:
        """Runs a tool, and repeats the run only if it was short."""
        self.harness.run_once(measurement, cap)
        if measurement.seconds < _MAX_REPEATED_SECONDS:
            self.harness.run_repeats(measurement)
        return measurement

    def training(self, tool: str, cap: float = DEADLINE, *more: object) -> Measurement:
        measurement = Measurement(
            _NAMES.get(tool, "terafit"), [self.command(tool, "train", *more)], partial(self.quality, tool)
        )
        return self.run_once(measurement, cap)

    def predicting(self, tool: str) -> Measurement:
        """Times prediction on the training rows, because there are more of them than test rows."""
        return self.run_once(Measurement(_NAMES.get(tool, "terafit"), [self.command(tool, predicts=True)]))

    def _output(self, tool: str) -> Path:
        return self.harness.scratch / f"{tool}.parquet"


def _call_alone(measurement: Measurement) -> Measurement:
    """Returns the same runs, with the times of the library's call on rows in memory."""
    runs = [
        done._replace(seconds=float(done.log.split("fitted in ")[1].split()[0])) for done in measurement.runs
    ]
    return Measurement(measurement.name, runs=runs, quality=measurement.quality)


def _compare_quality(
    work: str, ours: Measurement, other: Measurement, min_ratio: float | None, target: str = ""
) -> Json:
    shared = ours.quality.keys() & other.quality.keys() & {"rmse", "brier"}
    as_good = all(ours.quality[name] <= _ERROR_MARGIN * other.quality[name] for name in shared)
    return comparison(work, ours, other, min_ratio, target=target, quality_ok=as_good)


def _fastest(measurements: list[Measurement]) -> Measurement:
    return min(measurements, key=lambda measurement: measurement.seconds)


def compare_with_libraries(harness: Harness, family: str, name: str) -> Comparisons:
    case = _Case(harness, family, name)
    if not case.data_set.available:
        print("  skipped: there is no real data", file=sys.stderr)
        return
    boosts, main, heading = family == "boosting", name in MAIN, f"{family.title()}, {case.title}"
    tools = ["lightgbm", "xgboost"] if boosts else ["scikit_learn"]
    goal = (1, "1x; aim 2x") if boosts else (3, "")
    ours, peers = case.training("ours"), [case.training(tool) for tool in tools]
    yield _compare_quality(heading, ours, _fastest(peers), *goal)
    fitted = _call_alone(case.training("terafit"))
    yield _compare_quality(f"`fit`: {heading}", fitted, _fastest(list(map(_call_alone, peers))), *goal)
    if main:
        ours, peers = case.predicting("ours"), [case.predicting(tool) for tool in tools]
        yield _compare_quality(f"Predicting, file to file: {heading}", ours, _fastest(peers), 2)
        called = _call_alone(case.predicting("terafit"))
        yield _compare_quality(f"`predict`: {heading}", called, _fastest(list(map(_call_alone, peers))), 2)


def compare_with_spark(harness: Harness, name: str) -> Comparisons:
    """Compares smaller forests, so that Spark finishes and its model can be evaluated."""
    case = _Case(harness, "forest", name, _SPARK_SIZES[name])
    if case.data_set.available:
        ours, spark = case.training("ours"), case.training("spark", _MAX_SPARK_SECONDS)
        yield _compare_quality(f"Forest, {case.title}", ours, spark, 5)
        if not spark.stopped:
            work = f"Predicting, file to file: Forest, {case.title}"
            yield _compare_quality(work, case.predicting("ours"), case.predicting("spark"), 2)


def partitions(harness: Harness) -> Comparisons:
    """Measures the speed and accuracy of `--strategy partition`. The subsets do not depend on the number of workers."""
    case, whole = _Case(harness, "forest", "rossmann", (100, 8)), None
    for count in _PARTITIONS if case.data_set.available else ():
        command = case.command("ours", "train", "--strategy", "partition", "--partitions", count)
        harness.run_once(
            measurement := Measurement(
                "terafit", [command], partial(case.quality, "ours"), f"{count} of them"
            )
        )
        yield comparison(f"Forest, {case.title}, partitions: {count}", measurement, whole, None)
        whole = whole or Measurement(
            "terafit on all rows", runs=measurement.runs, quality=measurement.quality
        )


CASES: dict[str, Callable[[Harness], Comparisons]] = {
    **{
        f"{family}-{name}": partial(compare_with_libraries, family=family, name=name)
        for family in _SIZES
        for name in MAIN | UNTUNED
    },
    **{f"forest-spark-{name}": partial(compare_with_spark, name=name) for name in MAIN},
    "forest-partitions": partitions,
}
