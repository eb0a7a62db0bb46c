"""Benchmark cases for k-means and spectral clustering."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cluster_inputs import Sample
from benchmarks.harness import Comparisons, Harness, Json, Measurement, comparison
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT
from benchmarks.topic_corpora import AP
from terafit.learner.models.model_file import load_model

_PEER = sys.executable, "-W", "ignore", Path(__file__).with_name("cluster_peers.py")
_INERTIA_MARGIN, _NMI_MARGIN = 1.005, 0.02
_SAME_PASSES = 25
"""The iterations that every tool makes from the same initial centres. It is faiss's default."""
_MAX_REPEATED_SECONDS = 8.0
"""A peer that takes longer runs only once."""


def _peer(
    harness: Harness,
    name: str,
    tool: str,
    k: int,
    data: Path,
    evaluate: Callable[..., Quality],
    **options: Json,
) -> Measurement:
    output, fit_only = harness.scratch / "result.npy", data.suffix in (".npy", ".npz")
    setting = (
        options.get("algorithm") or options.get("solver") or "SuperKmeans" * options.get("pruning", False)
    )
    command = [*_PEER, tool, k, data, output, json.dumps(options)]
    return Measurement(name, [command], lambda: evaluate(np.load(output)), setting, fit_only)


def _run_all(
    harness: Harness, ours: Measurement, others: list[Measurement], cap: Callable[[], float] | None = None
) -> None:
    harness.run_once(ours)
    for other in others:
        harness.run_once(other, *([cap()] if cap else []))
    harness.run_repeats(ours, *(other for other in others if other.seconds < _MAX_REPEATED_SECONDS))


def _evaluator(sample: Sample) -> Callable[[np.ndarray], Quality]:
    return lambda centres: {"inertia": sample.inertia(centres)}


def _inertia_as_low(ours: Measurement, other: Measurement) -> bool:
    return other.stopped or ours.quality["inertia"] <= _INERTIA_MARGIN * other.quality["inertia"]


def _libraries(harness: Harness, sample: Sample, k: int, data: Path, **options: Json) -> list[Measurement]:
    """Returns the peers for an input, each with the algorithm that suits it."""
    peer = partial(_peer, harness, k=k, data=data, evaluate=_evaluator(sample), **options)
    algorithm = "elkan" if sample.rows.shape[0] > 10_000 and (k == 10 or not sample.dense) else "lloyd"
    measurements = [peer("scikit-learn", "scikit_learn", algorithm=algorithm)]
    return measurements + ([peer("faiss", "faiss", pruning=k > 100 and not options)] if sample.dense else [])


def _comparisons(
    work: str, ours: Measurement, others: list[Measurement], min_ratio: float | None
) -> Comparisons:
    for other in others:
        target = min_ratio and (5 if other.name == "Spark" else min_ratio)
        yield comparison(work, ours, other, target, quality_ok=_inertia_as_low(ours, other))


def k_means(harness: Harness, name: str, k: int, min_ratio: float | None = 2) -> Comparisons:
    if name == "AP" and not AP.exists():
        print(f"  skipped: there is no {AP}", file=sys.stderr)
        return
    sample, work = Sample(name, harness.scale, harness.folder), f"{name}, k {k}"
    evaluate, matrix = _evaluator(sample), sample.file("npy" if sample.dense else "npz")

    ours, others = (
        _peer(harness, "terafit", "terafit", k, matrix, evaluate),
        _libraries(harness, sample, k, matrix),
    )
    _run_all(harness, ours, others, lambda: harness.cap(ours, 2.5))
    yield from _comparisons(f"`fit`, {work}", ours, others, min_ratio)
    if name == "Fashion-MNIST" and k == 10:
        sampling = _peer(harness, "faiss", "faiss", k, matrix, evaluate, all_rows=False)
        sampling.setting = "256 rows a centre"
        harness.run_repeats(sampling)
        worse = sampling.quality["inertia"] / ours.quality["inertia"] - 1
        yield comparison(
            f"`fit`, {work}", ours, sampling, None, note=f"its inertia is {worse:+.1%} from ours"
        )
    if min_ratio:
        same = {"start": str(sample.start(k)), "passes": _SAME_PASSES}
        ours, others = (
            _peer(harness, "terafit", "terafit", k, matrix, evaluate, **same),
            _libraries(harness, sample, k, matrix, **same),
        )
        _run_all(harness, ours, others)
        yield from _comparisons(
            f"`fit` of {_SAME_PASSES} passes from one start, {work}", ours, others, min_ratio
        )

    data, model = sample.file("csv" if sample.dense else "libsvm"), harness.scratch / "model"
    ours = Measurement(
        "terafit",
        [[*TERAFIT, "cluster", data, "-k", k, "--scale", "none", "-o", model]],
        lambda: evaluate(_centres(model, sample)),
    )
    others = _libraries(harness, sample, k, data)
    if min_ratio:
        options = {"columns": sample.rows.shape[1], "scratch": str(harness.scratch)}
        others.append(_peer(harness, "Spark", "spark", k, data, evaluate, **options))
    _run_all(harness, ours, others, lambda: harness.cap(ours, 1.2))
    yield from _comparisons(f"From {data.suffix[1:].upper()}, {work}", ours, others, min_ratio)


def _centres(path: Path, sample: Sample) -> np.ndarray:
    """Returns the centres of a saved model, shape (k, columns), in the column order of the sample."""
    from terafit.families.cluster.description import table
    from terafit.families.feature_names import NameFinder

    columns = table(load_model(str(path)), None, NameFinder()).to_pydict()
    positions = [int(name[1:]) if sample.dense else int(name) - 1 for name in columns.pop("name")]
    del columns["slot"]
    centres = np.zeros((len(columns), sample.rows.shape[1]))
    centres[:, positions] = list(columns.values())
    return centres


def spectral(harness: Harness, name: str, k: int) -> Comparisons:
    sample, model = Sample(name, harness.scale, harness.folder, 30_000), harness.scratch / "model"
    matrix, table, work = (
        sample.file("npy"),
        sample.file("csv"),
        f"spectral, {len(sample.rows):,} rows of {name}",
    )

    def evaluate(clusters: np.ndarray) -> Quality:
        return {"nmi": sample.nmi(clusters)}

    def saved() -> Quality:
        fitted = load_model(str(model))
        return evaluate(
            np.square(fitted.embedding.vectors[:, None] - fitted.embedded_centres).sum(axis=2).argmin(axis=1)
        )

    peer = partial(_peer, harness, k=k, evaluate=evaluate)
    command = [*TERAFIT, "cluster", table, "-k", k, "--method", "spectral", "--scale", "none", "-o", model]
    solver = "amg" if name == "moons" else "lobpcg"
    for title, ours, data in (
        ("`fit`", peer("terafit", "terafit_spectral", data=matrix), matrix),
        ("From CSV", Measurement("terafit", [command], saved), table),
    ):
        other = peer("scikit-learn", "scikit_learn_spectral", data=data, solver=solver)
        _run_all(harness, ours, [other])
        quality_ok = ours.quality["nmi"] >= other.quality["nmi"] - _NMI_MARGIN
        yield comparison(
            f"{title}, {work}", ours, other, 2, target="2x, NMI within 0.02", quality_ok=quality_ok
        )
        if data == matrix:
            harness.run_repeats(rough := peer("terafit", "terafit_spectral", data=matrix, affinity="nystrom"))
            yield comparison(f"`fit` by Nyström, {work}", rough, other, None)


CASES = {
    "kmeans-10": partial(k_means, name="Fashion-MNIST", k=10),
    "kmeans-256": partial(k_means, name="Fashion-MNIST", k=256),
    "kmeans-text": partial(k_means, name="text", k=50),
    "kmeans-ap": partial(k_means, name="AP", k=20, min_ratio=None),
    "spectral-fashion": partial(spectral, name="Fashion-MNIST", k=10),
    "spectral-moons": partial(spectral, name="moons", k=2),
}
