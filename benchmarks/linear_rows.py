"""The rows of the linear learner."""

import json
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.calibration import judged, reached, to_gap
from benchmarks.contest import COMPILING, Bench, Entry, Lines, line
from benchmarks.measure import Run, run
from benchmarks.peers import CORES
from benchmarks.scoring import Quality, prediction_loss, quality
from benchmarks.tools import TERAFIT, Liblinear, ScikitLearn, SnapMl, Spark, Terafit, TerafitFit, Tool, Vw
from benchmarks.workloads import MAIN, REAL, REAL_DATA, SHAPES, Workload

_ONLINE = "--solver", "online"
_LOSS_MARGIN = 1.005
_LEAST_MEMORY = 900 << 20
_TIMED: dict[tuple[Workload, bool], Entry] = {}
"""terafit's runs to the gap. They serve again beside a peer that is stopped, and so takes no turns."""


def _pair(bench: Bench, name: str) -> tuple[Terafit, Vw]:
    return Terafit(bench.workload(name), bench.scratch), Vw(bench.workload(name), bench.scratch)


def _tested(tool: Tool) -> Callable[[], Quality]:
    return lambda: quality(tool.model(), tool.workload, objective=False)


def _as_good(ours: Entry, other: Entry, measure: str = "test_loss") -> bool:
    return ours.quality[measure] <= _LOSS_MARGIN * other.quality[measure]


def _hybrid(bench: Bench, tool: Terafit, *options: object, name: str = "terafit") -> Entry:
    return Entry(name, [tool.train("--l2", tool.l2, *options)], partial(judged, bench, tool))


def online(bench: Bench, name: str, least: float | None = None, *, gzipped: bool = False) -> Lines:
    terafit, vw = _pair(bench, name)
    data = terafit.workload.gzipped() if gzipped else None
    ours = Entry("terafit", [terafit.train(*_ONLINE, data=data)], _tested(terafit))
    theirs = Entry("VW", [vw.online(data=data)], _tested(vw))
    bench.contest(ours, theirs)
    work = f"One online pass, {name}{' as gzip' * gzipped}"
    yield line(work, ours, theirs, least, holds=_as_good(ours, theirs))


def batch(bench: Bench, name: str, peers: list[type[Tool]], least: float | None = None) -> Lines:
    workload, fit_only = bench.workload(name), peers[0].fit_only
    terafit = (TerafitFit if fit_only else Terafit)(workload, bench.scratch)
    initial_model = _TIMED.get((workload, fit_only))
    ours = initial_model or to_gap(bench, terafit)
    cap = bench.cap(ours, 0.5 if fit_only else 1)
    others = [to_gap(bench, peer(workload, bench.scratch), cap) for peer in peers]
    if initial_model and any(map(reached, others)):
        ours = to_gap(bench, terafit)
    bench.contest(ours, *filter(reached, others))
    _TIMED[workload, fit_only] = ours
    for other in others:
        note = "" if other.stopped or reached(other) else f"{other.name} ends short of the gap"
        work = f"{'`fit` in memory to' if fit_only else 'To'} within 1e-3, {name}"
        yield line(work, ours, other, least, holds=reached(ours), note=note)


def untuned(bench: Bench, name: str) -> Lines:
    """VW and LIBLINEAR fit many classes one against all, which is another objective."""
    if name in REAL and not REAL_DATA.is_dir():
        print(f"  skipped: there is no {REAL_DATA}", file=sys.stderr)
        return
    yield from online(bench, name)
    yield from batch(
        bench, name, [Vw, Liblinear] if bench.workload(name).recipe.classes == 2 else [ScikitLearn]
    )


def defaults(bench: Bench) -> Lines:
    terafit, vw = _pair(bench, "clicks")
    ours = _hybrid(bench, terafit)
    theirs = Entry("VW", vw.hybrid("--passes", 1000), partial(judged, bench, vw), "online + bfgs")
    bench.contest(ours, theirs)
    no_worse = ours.quality["objective"] <= theirs.quality["objective"]
    yield line("Default tolerances, clicks", ours, theirs, 3, target="3x, objective no worse", holds=no_worse)
    yield line("Peak memory of the same", ours, theirs, 3, target="a third", ratio=theirs.peak / ours.peak)


def predict(bench: Bench) -> Lines:
    terafit, vw = _pair(bench, "clicks")
    data, output = terafit.workload.text(), bench.scratch / "predictions.txt"
    run([terafit.train(*_ONLINE), vw.online()], bench.scratch / "run.log")

    def judge() -> Quality:
        return {"loss": prediction_loss(output, terafit.workload.matrix().labels)}

    ours, theirs = (Entry(tool.name, [tool.predict(data, output)], judge) for tool in (terafit, vw))
    bench.contest(ours, theirs)
    yield line("`predict` to a file, clicks", ours, theirs, 4, holds=_as_good(ours, theirs, "loss"))


def tables(bench: Bench) -> Lines:
    terafit, output = _pair(bench, "clicks")[0], bench.scratch / "predictions.txt"

    def judge(form: str) -> Quality:
        run([terafit.predict(terafit.workload.table(form, "test"), output)], bench.scratch / "reading.log")
        return {"test_loss": prediction_loss(output, terafit.workload.matrix("test").labels)}

    text, entries = Entry("terafit on VW text", [terafit.train(*_ONLINE)], _tested(terafit)), {}
    for form in "CSV", "Parquet":
        command = terafit.train(*_ONLINE, "--label", "click", data=terafit.workload.table(form.lower()))
        entries[form] = Entry("terafit", [command], partial(judge, form.lower()))
    bench.contest(text, *entries.values())
    for form, ours in entries.items():
        yield line(f"One online pass, clicks as {form}", ours, text, 1, holds=_as_good(ours, text))


def allreduce(bench: Bench) -> Lines:
    length = max(int(bench.scale * (1 << 24)), 1 << 16)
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
        rank = sys.executable, "-P", Path(__file__).with_name("ranks.py"), length, 3 * bench.repeats
        log = run([[*launch, *rank]], bench.scratch / "run.log").log
        mpi, dense, sparse = (
            Entry(name if name == "Open MPI" else "terafit", runs=[Run(seconds, 0, "") for seconds in times])
            for name, times in json.loads(re.search(r"(?m)^\{.*", log)[0]).items()
        )
        work = f"AllReduce of {length / 2**18:.3g} MB, {size} ranks"
        yield line(work, dense, mpi, 1)
        yield line(f"{work}, a tenth of the slots in use", sparse, mpi, 2)


def cores(bench: Bench) -> Lines:
    terafit = _pair(bench, "clicks")[0]
    ways = {
        "one core": ("--threads", 1),
        "threads": ("--threads", 2),
        "workers": ("--workers", 2, "--threads", 1),
    }
    whole, starts = {}, {}
    for way, options in ways.items():
        allowed = sorted(os.sched_getaffinity(0))[: 1 if way == "one core" else 2]
        pinned = ["taskset", "-c", ",".join(map(str, allowed))]
        whole[way] = _hybrid(bench, terafit, *options, name=f"terafit, {way}")
        whole[way].steps = [[*pinned, *whole[way].steps[0]]]
        brief = terafit.train("--l2", terafit.l2, "--passes", 3, *options, data=terafit.workload.head(1000))
        starts[way] = Entry(f"start-up, {way}", [[*pinned, *brief]])
    bench.contest(*starts.values(), *whole.values())
    net = {way: whole[way].seconds - starts[way].seconds for way in ways}
    for way in "threads", "workers":
        note = f"start-up aside: {net[way]:.1f} s against {net['one core']:.1f} s"
        ratio = net["one core"] / net[way]
        yield line(
            f"The hybrid on two {way}, clicks", whole[way], whole["one core"], 1.8, ratio=ratio, note=note
        )


def tenfold(bench: Bench) -> Lines:
    """The same rows ten times over, with ten times the penalty, have the same vocabulary and the same optimum."""
    terafit = _pair(bench, "clicks")[0]
    rows = terafit.workload.rows() // 10
    few, many = (terafit.workload.head(rows, times) for times in (1, 10))
    cap, size = max(int(0.8 * many.stat().st_size), _LEAST_MEMORY), many.stat().st_size
    small, large = (
        Entry(name, [["prlimit", f"--data={cap}", *terafit.train("--l2", l2, data=data)]], _tested(terafit))
        for name, data, l2 in [("terafit on a tenth", few, terafit.l2), ("terafit", many, 10 * terafit.l2)]
    )
    bench.contest(small, large)
    ratio = large.seconds / small.seconds
    yield line(
        f"Ten times the rows: {10 * rows:,} against {rows:,}",
        large,
        small,
        None,
        target="at most 11x the time, memory within 10%",
        ratio=ratio,
        holds=ratio <= 11 and large.peak <= 1.1 * small.peak and cap < size,
        note=f"{size >> 20:,} MiB of data under a cap of {cap >> 20:,} MiB",
    )


def auto(bench: Bench) -> Lines:
    terafit = _pair(bench, "clicks")[0]
    ours, fixed, *grid = (
        Entry("terafit", [terafit.train("--l2", l2)], _tested(terafit), f"l2 {l2}")
        for l2 in ("auto", *(factor * terafit.l2 for factor in (1, 3, 10)))
    )
    bench.contest(ours, fixed)
    for entry in grid:
        bench.play(entry)
    best = min(fixed, *grid, key=lambda entry: entry.quality["test_loss"])
    ratio, chosen = ours.seconds / fixed.seconds, re.search(r"--l2 ([\d.e+-]*\d)", ours.runs[0].log)[1]
    tried = ", ".join(f"{entry.setting}: {entry.quality['test_loss']:.5f}" for entry in (fixed, *grid))
    target, holds = "at most 3x the time, loss within 0.5% of the best", ratio <= 3 and _as_good(ours, best)
    note = f"chose {chosen}; test loss at {tried}"
    yield line("`--l2 auto`, clicks", ours, fixed, None, target=target, ratio=ratio, holds=holds, note=note)


def startup(bench: Bench) -> Lines:
    data = bench.workload("clicks").head(1000)
    train = [*TERAFIT, "train", data, "-o", bench.scratch / "model"]
    kernels = bench.scratch / "kernels"
    first = [["rm", "-rf", kernels], ["env", f"TERAFIT_KERNELS={kernels}", *train]]
    cases = {
        "`--help`": (Entry("terafit", [[*TERAFIT, "--help"]]), 0.2),
        "`train` on 1,000 rows": (Entry("terafit", [train]), 1.5),
        "the first run after install": (Entry("terafit", first, setting=COMPILING), 20),
    }
    bench.contest(*(entry for entry, _ in cases.values()))
    for name, (entry, most) in cases.items():
        holds = entry.seconds <= most and entry.setting in entry.runs[0].log
        yield line(f"Start-up: {name}", entry, None, None, target=f"{most} s", holds=holds)


_BATCH_PEERS = {"vw": Vw, "liblinear": Liblinear, "sklearn": ScikitLearn, "spark": Spark}
ROWS: dict[str, Callable[[Bench], Lines]] = {
    **{
        f"online-{name}": partial(online, name=name, least=x)
        for name, x in zip(MAIN, (4, 2.5, 3), strict=True)
    },
    "defaults": defaults,
    **{
        f"{peer}-{name}": partial(batch, name=name, peers=[tool], least=5)
        for peer, tool in _BATCH_PEERS.items()
        for name in MAIN
    },
    **{f"snap-{name}": partial(batch, name=name, peers=[SnapMl], least=2) for name in MAIN},
    "predict": predict,
    "gzip": partial(online, name="clicks", least=3, gzipped=True),
    "tables": tables,
    "allreduce": allreduce,
    **({"cores": cores} if CORES > 1 else {}),
    "tenfold": tenfold,
    "auto": auto,
    "startup": startup,
    **{f"shape-{name}": partial(untuned, name=name) for name in SHAPES},
    **{f"real-{name}": partial(untuned, name=name) for name in REAL},
}
