"""Benchmark cases for logistic regression, prediction, AllReduce and start-up."""

import json
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.calibration import evaluate_tool, reached_gap, run_to_gap
from benchmarks.harness import COMPILING, Comparisons, Harness, Measurement, comparison
from benchmarks.measure import Run, run
from benchmarks.peers import CORES
from benchmarks.scoring import Quality, prediction_loss, quality
from benchmarks.tools import TERAFIT, Liblinear, ScikitLearn, SnapMl, Spark, Terafit, TerafitFit, Tool, Vw
from benchmarks.workloads import MAIN, REAL, REAL_DATA, SHAPES, Workload

_ONLINE = "--solver", "online"
_LOSS_MARGIN = 1.005
_TABLE_TARGETS = dict.fromkeys(("CSV", "Parquet"), ("VW text", 1.0)) | dict.fromkeys(
    ("ORC", "Delta", "Iceberg"), ("Parquet", 1 / 1.3)
)
"""For each form of table, the form that it is compared with and the ratio that it should reach."""
_MIN_MEMORY_CAP = 900 << 20
_TIMED: dict[tuple[Workload, bool], Measurement] = {}
"""terafit's measurements by workload and `fit_only`. They are reused against peers that are stopped at the cap."""


def _pair(harness: Harness, name: str) -> tuple[Terafit, Vw]:
    return Terafit(harness.workload(name), harness.scratch), Vw(harness.workload(name), harness.scratch)


def _test_evaluator(tool: Tool) -> Callable[[], Quality]:
    return lambda: quality(tool.model(), tool.workload, objective=False)


def _as_good(ours: Measurement, other: Measurement, measure: str = "test_loss") -> bool:
    return ours.quality[measure] <= _LOSS_MARGIN * other.quality[measure]


def _hybrid(harness: Harness, tool: Terafit, *options: object, name: str = "terafit") -> Measurement:
    return Measurement(name, [tool.train("--l2", tool.l2, *options)], partial(evaluate_tool, harness, tool))


def online(
    harness: Harness, name: str, min_ratio: float | None = None, *, gzipped: bool = False
) -> Comparisons:
    terafit, vw = _pair(harness, name)
    data = terafit.workload.gzipped() if gzipped else None
    ours = Measurement("terafit", [terafit.train(*_ONLINE, data=data)], _test_evaluator(terafit))
    theirs = Measurement("VW", [vw.online(data=data)], _test_evaluator(vw))
    harness.run_repeats(ours, theirs)
    work = f"One online pass, {name}{' as gzip' * gzipped}"
    yield comparison(work, ours, theirs, min_ratio, quality_ok=_as_good(ours, theirs))


def batch(
    harness: Harness, name: str, peers: list[type[Tool]], min_ratio: float | None = None
) -> Comparisons:
    workload, fit_only = harness.workload(name), peers[0].fit_only
    terafit = (TerafitFit if fit_only else Terafit)(workload, harness.scratch)
    previous = _TIMED.get((workload, fit_only))
    ours = previous or run_to_gap(harness, terafit)
    cap = harness.cap(ours, 0.5 if fit_only else 1)
    others = [run_to_gap(harness, peer(workload, harness.scratch), cap) for peer in peers]
    if previous and any(map(reached_gap, others)):
        ours = run_to_gap(harness, terafit)
    harness.run_repeats(ours, *filter(reached_gap, others))
    _TIMED[workload, fit_only] = ours
    for other in others:
        note = "" if other.stopped or reached_gap(other) else f"{other.name} ends short of the gap"
        work = f"{'`fit` in memory to' if fit_only else 'To'} within 1e-3, {name}"
        yield comparison(work, ours, other, min_ratio, quality_ok=reached_gap(ours), note=note)


def untuned(harness: Harness, name: str) -> Comparisons:
    """Compares on data that terafit was not tuned on.

    Many classes are compared with scikit-learn, because the one-against-all of VW and LIBLINEAR is another objective.
    """
    if name in REAL and not REAL_DATA.is_dir():
        print(f"  skipped: there is no {REAL_DATA}", file=sys.stderr)
        return
    yield from online(harness, name)
    yield from batch(
        harness, name, [Vw, Liblinear] if harness.workload(name).spec.classes == 2 else [ScikitLearn]
    )


def defaults(harness: Harness) -> Comparisons:
    terafit, vw = _pair(harness, "clicks")
    ours = _hybrid(harness, terafit)
    theirs = Measurement(
        "VW", vw.hybrid("--passes", 1000), partial(evaluate_tool, harness, vw), "online + bfgs"
    )
    harness.run_repeats(ours, theirs)
    no_worse = ours.quality["objective"] <= theirs.quality["objective"]
    yield comparison(
        "Default tolerances, clicks", ours, theirs, 3, target="3x, objective no worse", quality_ok=no_worse
    )
    yield comparison(
        "Peak memory of the same", ours, theirs, 3, target="a third", ratio=theirs.peak / ours.peak
    )


def predict(harness: Harness) -> Comparisons:
    terafit, vw = _pair(harness, "clicks")
    data, output = terafit.workload.text(), harness.scratch / "predictions.txt"
    run([terafit.train(*_ONLINE), vw.online()], harness.scratch / "run.log")

    def evaluate() -> Quality:
        return {"loss": prediction_loss(output, terafit.workload.matrix().labels)}

    ours, theirs = (Measurement(tool.name, [tool.predict(data, output)], evaluate) for tool in (terafit, vw))
    harness.run_repeats(ours, theirs)
    yield comparison(
        "`predict` to a file, clicks", ours, theirs, 4, quality_ok=_as_good(ours, theirs, "loss")
    )


def tables(harness: Harness) -> Comparisons:
    terafit, output = _pair(harness, "clicks")[0], harness.scratch / "predictions.txt"

    def evaluate() -> Quality:
        """Scores the same file for every form, since a table's writer may reorder the rows."""
        run([terafit.predict(terafit.workload.table("csv", "test"), output)], harness.scratch / "reading.log")
        return {"test_loss": prediction_loss(output, terafit.workload.matrix("test").labels)}

    runs = {"VW text": Measurement("terafit on VW text", [terafit.train(*_ONLINE)], _test_evaluator(terafit))}
    for form in _TABLE_TARGETS:
        command = terafit.train(*_ONLINE, "--label", "click", data=terafit.workload.table(form.lower()))
        runs[form] = Measurement(f"terafit on {form}", [command], evaluate)
    harness.run_repeats(*runs.values())
    for form, (baseline, min_ratio) in _TABLE_TARGETS.items():
        ours, other = runs[form], runs[baseline]
        work = f"One online pass, clicks as {form}"
        yield comparison(work, ours, other, min_ratio, quality_ok=_as_good(ours, other))


def small_files(harness: Harness) -> Comparisons:
    """Measures the cost of a file, from the same rows in files of ten rows and in one file."""
    terafit, files = _pair(harness, "clicks")[0], max(int(20_000 * harness.scale), 2)
    for form in "VW", "CSV", "Parquet", "ORC":
        options = *_ONLINE, *(() if form == "VW" else ("--label", "click"))
        many, one = (
            Measurement(
                name, [terafit.train(*options, data=terafit.workload.parts(form.lower(), n, 10 * files))]
            )
            for name, n in (("terafit", files), ("terafit on one file", 1))
        )
        harness.run_repeats(many, one)
        each = 1000 * (many.seconds - one.seconds) / files
        work, note = f"Clicks in {files:,} small {form} files", f"{each:.2f} ms a file"
        yield comparison(work, many, one, None, target="0.3 ms a file", quality_ok=each <= 0.3, note=note)


def allreduce(harness: Harness) -> Comparisons:
    length = max(int(harness.scale * (1 << 24)), 1 << 16)
    loopback = {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
    settings = [word for pair in loopback.items() for word in ("--mca", *pair)]
    for size in 2, 4, 8:
        launch = (
            "mpirun",
            "--allow-run-as-root",
            "-n",
            size,
            "--oversubscribe",
            "--bind-to",
            "none",
            *settings,
        )
        rank = sys.executable, "-P", Path(__file__).with_name("ranks.py"), length, 3 * harness.repeats
        log = run([[*launch, *rank]], harness.scratch / "run.log").log
        mpi, dense, sparse = (
            Measurement(
                name if name == "Open MPI" else "terafit", runs=[Run(seconds, 0, "") for seconds in times]
            )
            for name, times in json.loads(re.search(r"(?m)^\{.*", log)[0]).items()
        )
        work = f"AllReduce of {length / 2**18:.3g} MB, {size} ranks"
        yield comparison(work, dense, mpi, 1)
        yield comparison(f"{work}, a tenth of the slots in use", sparse, mpi, 2)


def cores(harness: Harness) -> Comparisons:
    terafit = _pair(harness, "clicks")[0]
    ways = {
        "one core": ("--threads", 1),
        "threads": ("--threads", 2),
        "workers": ("--workers", 2, "--threads", 1),
    }
    whole, starts = {}, {}
    for way, options in ways.items():
        allowed = sorted(os.sched_getaffinity(0))[: 1 if way == "one core" else 2]
        pinned = ["taskset", "-c", ",".join(map(str, allowed))]
        whole[way] = _hybrid(harness, terafit, *options, name=f"terafit, {way}")
        whole[way].steps = [[*pinned, *whole[way].steps[0]]]
        brief = terafit.train("--l2", terafit.l2, "--passes", 3, *options, data=terafit.workload.head(1000))
        starts[way] = Measurement(f"start-up, {way}", [[*pinned, *brief]])
    harness.run_repeats(*starts.values(), *whole.values())
    net = {way: whole[way].seconds - starts[way].seconds for way in ways}
    for way in "threads", "workers":
        note = f"start-up aside: {net[way]:.1f} s against {net['one core']:.1f} s"
        ratio = net["one core"] / net[way]
        yield comparison(
            f"The hybrid on two {way}, clicks", whole[way], whole["one core"], 1.8, ratio=ratio, note=note
        )


def tenfold(harness: Harness) -> Comparisons:
    """Compares some rows with ten copies of them. Ten times the penalty keeps the optimum the same."""
    terafit = _pair(harness, "clicks")[0]
    rows = terafit.workload.rows() // 10
    few, many = (terafit.workload.head(rows, times) for times in (1, 10))
    cap, size = max(int(0.8 * many.stat().st_size), _MIN_MEMORY_CAP), many.stat().st_size
    small, large = (
        Measurement(
            name,
            [["prlimit", f"--data={cap}", *terafit.train("--l2", l2, data=data)]],
            _test_evaluator(terafit),
        )
        for name, data, l2 in [("terafit on a tenth", few, terafit.l2), ("terafit", many, 10 * terafit.l2)]
    )
    harness.run_repeats(small, large)
    ratio = large.seconds / small.seconds
    yield comparison(
        f"Ten times the rows: {10 * rows:,} against {rows:,}",
        large,
        small,
        None,
        target="at most 11x the time, memory within 10%",
        ratio=ratio,
        quality_ok=ratio <= 11 and large.peak <= 1.1 * small.peak and cap < size,
        note=f"{size >> 20:,} MiB of data under a cap of {cap >> 20:,} MiB",
    )


def auto(harness: Harness) -> Comparisons:
    terafit = _pair(harness, "clicks")[0]
    ours, fixed, *grid = (
        Measurement("terafit", [terafit.train("--l2", l2)], _test_evaluator(terafit), f"l2 {l2}")
        for l2 in ("auto", *(factor * terafit.l2 for factor in (1, 3, 10)))
    )
    harness.run_repeats(ours, fixed)
    for measurement in grid:
        harness.run_once(measurement)
    best = min(fixed, *grid, key=lambda measurement: measurement.quality["test_loss"])
    ratio, chosen = ours.seconds / fixed.seconds, re.search(r"--l2 ([\d.e+-]*\d)", ours.runs[0].log)[1]
    tried = ", ".join(
        f"{measurement.setting}: {measurement.quality['test_loss']:.5f}" for measurement in (fixed, *grid)
    )
    target, quality_ok = (
        "at most 3x the time, loss within 0.5% of the best",
        ratio <= 3 and _as_good(ours, best),
    )
    note = f"chose {chosen}; test loss at {tried}"
    yield comparison(
        "`--l2 auto`, clicks", ours, fixed, None, target=target, ratio=ratio, quality_ok=quality_ok, note=note
    )


def startup(harness: Harness) -> Comparisons:
    data = harness.workload("clicks").head(1000)
    train = [*TERAFIT, "train", data, "-o", harness.scratch / "model"]
    kernels = harness.scratch / "kernels"
    first = [["rm", "-rf", kernels], ["env", f"TERAFIT_KERNELS={kernels}", *train]]
    cases = {
        "`--help`": (Measurement("terafit", [[*TERAFIT, "--help"]]), 0.2),
        "`train` on 1,000 rows": (Measurement("terafit", [train]), 1.5),
        "the first run after install": (Measurement("terafit", first, setting=COMPILING), 20),
    }
    harness.run_repeats(*(measurement for measurement, _ in cases.values()))
    for name, (measurement, limit) in cases.items():
        quality_ok = measurement.seconds <= limit and measurement.setting in measurement.runs[0].log
        yield comparison(
            f"Start-up: {name}", measurement, None, None, target=f"{limit} s", quality_ok=quality_ok
        )


_BATCH_PEERS = {"vw": Vw, "liblinear": Liblinear, "sklearn": ScikitLearn, "spark": Spark}
CASES: dict[str, Callable[[Harness], Comparisons]] = {
    **{
        f"online-{name}": partial(online, name=name, min_ratio=x)
        for name, x in zip(MAIN, (4, 2.5, 3), strict=True)
    },
    "defaults": defaults,
    **{
        f"{peer}-{name}": partial(batch, name=name, peers=[tool], min_ratio=5)
        for peer, tool in _BATCH_PEERS.items()
        for name in MAIN
    },
    **{f"snap-{name}": partial(batch, name=name, peers=[SnapMl], min_ratio=2) for name in MAIN},
    "predict": predict,
    "gzip": partial(online, name="clicks", min_ratio=3, gzipped=True),
    "tables": tables,
    "small-files": small_files,
    "allreduce": allreduce,
    **({"cores": cores} if CORES > 1 else {}),
    "tenfold": tenfold,
    "auto": auto,
    "startup": startup,
    **{f"shape-{name}": partial(untuned, name=name) for name in SHAPES},
    **{f"real-{name}": partial(untuned, name=name) for name in REAL},
}
