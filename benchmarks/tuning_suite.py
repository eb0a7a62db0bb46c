"""Benchmark cases for `terafit tune`: a regularisation path against separate runs, and Hyperband against
random search.
"""

import json
import math
import sys
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from statistics import fmean

import numpy as np

from benchmarks.harness import Comparisons, Harness, Json, Measurement, comparison
from benchmarks.measure import Run, run
from benchmarks.tools import TERAFIT
from benchmarks.workloads import REAL, REAL_DATA

PENALTIES = [f"{l2:.3g}" for l2 in np.geomspace(0.1, 1000, 20)]
SEEDS = 5
_CLICK_ROWS = 1_000_000
_LOSS_MARGIN = 1.001
_HIGGS = "higgs-sample.train.tsv.gz", "--no-header", "--label", 1
SEARCHES = {
    "boosting": ("boosting, higgs", *_HIGGS, "--model", "boosting"),
    "kernel": ("kernel SVM, mnist38", "mnist38.test.libsvm.gz", "--model", "kernel-svm"),
    "online": (
        "online solver, criteo",
        "criteo.train.tsv.gz",
        "--no-header",
        "--label",
        1,
        "--solver",
        "online",
    ),
}


def _summaries(log: str) -> list[Json]:
    return [json.loads(text) for text in log.splitlines() if text.startswith("{")]


def _lacks_data() -> bool:
    if not REAL_DATA.is_dir():
        print(f"  skipped: there is no {REAL_DATA}", file=sys.stderr)
    return not REAL_DATA.is_dir()


def penalties(harness: Harness, name: str) -> Comparisons:
    """Compares one search with separate runs. Those are made once, stop early if the held-out loss rises, and do not
    refit.
    """
    if name in REAL and _lacks_data():
        return
    workload = harness.workload(name)
    data = workload.head(int(_CLICK_ROWS * harness.scale)) if name == "clicks" else workload.text()
    shared = data, "-o", harness.scratch / "model", *workload.flags, "--holdout", 0.2, "--json"

    def evaluate(measurement: Measurement) -> dict[str, float]:
        found = (each.get("tuning", each) for each in _summaries(measurement.runs[0].log))
        return {"held_out_loss": min(each["validation"]["log_loss"] for each in found)}

    ours = Measurement(
        "terafit tune", [[*TERAFIT, "tune", *shared, "--l2", ",".join(PENALTIES)]], lambda: evaluate(ours)
    )
    separate = [[*TERAFIT, "train", *shared, "--l2", l2] for l2 in PENALTIES]
    theirs = Measurement("20 separate runs", separate, lambda: evaluate(theirs))
    run(separate[:1], harness.scratch / "run.log")  # Or compiling would have all twenty made again.
    harness.run_repeats(ours)
    harness.run_once(theirs)
    as_good = ours.quality["held_out_loss"] <= _LOSS_MARGIN * theirs.quality["held_out_loss"]
    yield comparison(f"20 values of `--l2`, {name}", ours, theirs, 5, quality_ok=as_good)


def hyperband(harness: Harness, name: str) -> Comparisons:
    """Compares Hyperband with the shortest random search that does three times its work, for each seed."""
    if _lacks_data():
        return
    title, file, *options = SEARCHES[name]

    def search(seed: int, *more: object) -> Json:
        command = "tune", REAL_DATA / str(file), "-o", harness.scratch / "model", "--no-refit", "--json"
        done = run([[*TERAFIT, *command, *options, "--seed", seed, *more]], harness.scratch / "run.log")
        return _summaries(done.log)[0]

    search(0, "--search", "random", "--trials", 2)  # Compiling is no trial's time.
    ours, theirs, each_trial = [], [], 0.0
    for seed in range(max(round(SEEDS * min(harness.scale, 1)), 1)):
        quick = search(seed, "--search", "hyperband")
        tuning = quick["tuning"]
        ours.append((tuning["validation"][tuning["metric"]], tuning["work"], sum(quick["trial_seconds"])))
        wanted, trials = 3 * tuning["work"], []
        each_trial = each_trial or max(work for trial in tuning["trials"] for work, _ in trial["rungs"])
        while sum(work for _, work, _ in trials) < wanted:
            count = math.ceil(1.1 * wanted / each_trial)
            trials = _trials(search(seed, "--search", "random", "--trials", count))
            each_trial = fmean(work for _, work, _ in trials)
        count = 1 + sum(work < wanted for work in accumulate(work for _, work, _ in trials))
        losses, works, seconds = zip(*trials[:count], strict=True)
        theirs.append((min(losses), sum(works), sum(seconds)))
        print(f"  seed {seed}: {ours[-1]} beside {theirs[-1]}, {count} trials", file=sys.stderr, flush=True)
    hyper, random = _mean_of("Hyperband", ours), _mean_of("random search", theirs)
    wins = sum(a[0] <= b[0] for a, b in zip(ours, theirs, strict=True))
    yield comparison(
        f"Work to a held-out loss, {title}",
        hyper,
        random,
        3,
        target="a third of the work, loss no worse",
        ratio=random.quality["work"] / hyper.quality["work"],
        quality_ok=hyper.quality["held_out_loss"] <= random.quality["held_out_loss"],
        note=f"no worse with {wins} of {len(ours)} seeds",
    )


def _trials(summary: Json) -> list[tuple[float, float, float]]:
    """Returns the loss, work and seconds of each trial of a random search, in order. A fit to all rows
    counts as 100.
    """
    trials = sorted(summary["tuning"]["trials"], key=lambda trial: trial["trial"])
    return [
        (loss, work or 100, seconds)
        for trial, seconds in zip(trials, summary["trial_seconds"], strict=True)
        for work, loss in trial["rungs"]
    ]


def _mean_of(name: str, searches: list[tuple[float, float, float]]) -> Measurement:
    loss, work, seconds = map(fmean, zip(*searches, strict=True))
    return Measurement(name, runs=[Run(seconds, 0, "")], quality={"held_out_loss": loss, "work": work})


CASES: dict[str, Callable[[Harness], Comparisons]] = {
    **{f"tune-l2-{name}": partial(penalties, name=name) for name in ("a9a", "dense", "clicks")},
    **{f"tune-hyperband-{name}": partial(hyperband, name=name) for name in SEARCHES},
}
