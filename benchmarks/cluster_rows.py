"""The rows of k-means and spectral clustering."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cluster_inputs import Sample
from benchmarks.contest import Bench, Entry, Json, Lines, line
from benchmarks.scoring import Quality
from benchmarks.tools import TERAFIT
from benchmarks.topic_corpora import AP
from terafit.learner.models.model_file import load_model

_PEER = sys.executable, "-W", "ignore", Path(__file__).with_name("cluster_peers.py")
_INERTIA_MARGIN, _NMI_MARGIN = 1.005, 0.02
_SAME_PASSES = 25
"""faiss's default."""
_SLOW = 8.0
"""Seconds. A peer that takes longer runs once."""


def _peer(
    bench: Bench, name: str, tool: str, k: int, data: Path, judge: Callable[..., Quality], **options: Json
) -> Entry:
    output, fit_only = bench.scratch / "result.npy", data.suffix in (".npy", ".npz")
    setting = (
        options.get("algorithm") or options.get("solver") or "SuperKmeans" * options.get("pruning", False)
    )
    command = [*_PEER, tool, k, data, output, json.dumps(options)]
    return Entry(name, [command], lambda: judge(np.load(output)), setting, fit_only)


def _race(bench: Bench, ours: Entry, others: list[Entry], cap: Callable[[], float] | None = None) -> None:
    bench.play(ours)
    for other in others:
        bench.play(other, *([cap()] if cap else []))
    bench.contest(ours, *(other for other in others if other.seconds < _SLOW))


def _judge(sample: Sample) -> Callable[[np.ndarray], Quality]:
    return lambda centres: {"inertia": sample.inertia(centres)}


def _tight_as(ours: Entry, other: Entry) -> bool:
    return other.stopped or ours.quality["inertia"] <= _INERTIA_MARGIN * other.quality["inertia"]


def _libraries(bench: Bench, sample: Sample, k: int, data: Path, **options: Json) -> list[Entry]:
    """Each with the algorithm that suits this input."""
    peer = partial(_peer, bench, k=k, data=data, judge=_judge(sample), **options)
    algorithm = "elkan" if sample.rows.shape[0] > 10_000 and (k == 10 or not sample.dense) else "lloyd"
    entries = [peer("scikit-learn", "scikit_learn", algorithm=algorithm)]
    return entries + ([peer("faiss", "faiss", pruning=k > 100 and not options)] if sample.dense else [])


def _lines(work: str, ours: Entry, others: list[Entry], least: float | None) -> Lines:
    for other in others:
        target = least and (5 if other.name == "Spark" else least)
        yield line(work, ours, other, target, holds=_tight_as(ours, other))


def k_means(bench: Bench, name: str, k: int, least: float | None = 2) -> Lines:
    if name == "AP" and not AP.exists():
        print(f"  skipped: there is no {AP}", file=sys.stderr)
        return
    sample, work = Sample(name, bench.scale, bench.folder), f"{name}, k {k}"
    judge, matrix = _judge(sample), sample.file("npy" if sample.dense else "npz")

    ours, others = _peer(bench, "terafit", "terafit", k, matrix, judge), _libraries(bench, sample, k, matrix)
    _race(bench, ours, others, lambda: bench.cap(ours, 2.5))
    yield from _lines(f"`fit`, {work}", ours, others, least)
    if name == "Fashion-MNIST" and k == 10:
        sampling = _peer(bench, "faiss", "faiss", k, matrix, judge, all_rows=False)
        sampling.setting = "256 rows a centre"
        bench.contest(sampling)
        worse = sampling.quality["inertia"] / ours.quality["inertia"] - 1
        yield line(f"`fit`, {work}", ours, sampling, None, note=f"its inertia is {worse:+.1%} from ours")
    if least:
        same = {"start": str(sample.start(k)), "passes": _SAME_PASSES}
        ours, others = (
            _peer(bench, "terafit", "terafit", k, matrix, judge, **same),
            _libraries(bench, sample, k, matrix, **same),
        )
        _race(bench, ours, others)
        yield from _lines(f"`fit` of {_SAME_PASSES} passes from one start, {work}", ours, others, least)

    data, model = sample.file("csv" if sample.dense else "libsvm"), bench.scratch / "model"
    ours = Entry(
        "terafit",
        [[*TERAFIT, "cluster", data, "-k", k, "--scale", "none", "-o", model]],
        lambda: judge(_centres(model, sample)),
    )
    others = _libraries(bench, sample, k, data)
    if least:
        options = {"columns": sample.rows.shape[1], "scratch": str(bench.scratch)}
        others.append(_peer(bench, "Spark", "spark", k, data, judge, **options))
    _race(bench, ours, others, lambda: bench.cap(ours, 1.2))
    yield from _lines(f"From {data.suffix[1:].upper()}, {work}", ours, others, least)


def _centres(path: Path, sample: Sample) -> np.ndarray:
    """With the matrix's columns, in order."""
    from terafit.families.cluster.description import table

    columns = table(load_model(str(path))).to_pydict()
    places = [int(name[1:]) if sample.dense else int(name) - 1 for name in columns.pop("name")]
    del columns["slot"]
    centres = np.zeros((len(columns), sample.rows.shape[1]))
    centres[:, places] = list(columns.values())
    return centres


def spectral(bench: Bench, name: str, k: int) -> Lines:
    sample, model = Sample(name, bench.scale, bench.folder, 30_000), bench.scratch / "model"
    matrix, table, work = (
        sample.file("npy"),
        sample.file("csv"),
        f"spectral, {len(sample.rows):,} rows of {name}",
    )

    def judge(clusters: np.ndarray) -> Quality:
        return {"nmi": sample.nmi(clusters)}

    def saved() -> Quality:
        fitted = load_model(str(model))
        return judge(
            np.square(fitted.embedding.vectors[:, None] - fitted.embedded_centres).sum(axis=2).argmin(axis=1)
        )

    peer = partial(_peer, bench, k=k, judge=judge)
    command = [*TERAFIT, "cluster", table, "-k", k, "--method", "spectral", "--scale", "none", "-o", model]
    solver = "amg" if name == "moons" else "lobpcg"
    for title, ours, data in (
        ("`fit`", peer("terafit", "terafit_spectral", data=matrix), matrix),
        ("From CSV", Entry("terafit", [command], saved), table),
    ):
        other = peer("scikit-learn", "scikit_learn_spectral", data=data, solver=solver)
        _race(bench, ours, [other])
        holds = ours.quality["nmi"] >= other.quality["nmi"] - _NMI_MARGIN
        yield line(f"{title}, {work}", ours, other, 2, target="2x, NMI within 0.02", holds=holds)
        if data == matrix:
            bench.contest(rough := peer("terafit", "terafit_spectral", data=matrix, affinity="nystrom"))
            yield line(f"`fit` by Nyström, {work}", rough, other, None)


ROWS = {
    "kmeans-10": partial(k_means, name="Fashion-MNIST", k=10),
    "kmeans-256": partial(k_means, name="Fashion-MNIST", k=256),
    "kmeans-text": partial(k_means, name="text", k=50),
    "kmeans-ap": partial(k_means, name="AP", k=20, least=None),
    "spectral-fashion": partial(spectral, name="Fashion-MNIST", k=10),
    "spectral-moons": partial(spectral, name="moons", k=2),
}
