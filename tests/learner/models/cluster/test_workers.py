"""Several ranks, the disk, lost workers and checkpoints."""

import gzip
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

from terafit.commands.dispatch import Commands
from terafit.commands.planning import plan_training
from terafit.jobs import driver, output
from terafit.learner.errors import ResourceError
from terafit.learner.models.cluster.spectral import neighbours
from terafit.learner.models.model_file import load_model
from tests.jobs.faulty import faulty
from tests.jobs.toy import Recorder
from tests.learner.models.cluster.samples import blobs, sparse_rows
from tests.learner.models.trees.samples import fit_on_ranks
from tests.running import write_matrix


def write_rows(folder, rows, name="rows.libsvm"):
    return write_matrix(folder / name, rows, np.zeros(rows.shape[0]))


def assert_same_clusters(one, other):
    assert_array_equal(one.sizes, other.sizes)
    assert_allclose(one.centres, other.centres, atol=1e-9)


@pytest.mark.parametrize("rows", [blobs(2000, 40), sparse_rows(2000, 500)], ids=["dense", "sparse"])
def test_any_ranks_and_any_memory_give_scikit_learns_result(tmp_path, rows):
    path, start = write_rows(tmp_path, rows), write_rows(tmp_path, rows[:8], "start.libsvm")
    theirs = KMeans(8, init=rows[:8] if isinstance(rows, np.ndarray) else rows[:8].toarray(), n_init=1).fit(
        rows
    )
    for ranks, memory in (1, 1 << 30), (3, 1 << 30), (1, 500_000), (2, 400_000):
        model = fit_on_ranks(path, ranks, threads=2, memory=memory, model="kmeans", centres=str(start))[0]
        assert_allclose(model.centres, theirs.cluster_centers_, atol=1e-9)
        assert model.summary["passes"] == theirs.n_iter_
    with pytest.raises(ResourceError, match="lower -k"):
        fit_on_ranks(path, 1, memory=100_000, model="kmeans", k=100)


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (3, {"model": "kmeans", "holdout": 0.1}),
        (3, {"model": "kmeans", "restarts": 3, "tol": 0}),
        (3, {"model": "spectral", "restarts": 2}),
        (12, {"model": "spectral", "restarts": 2, "holdout": 0.1}),
        (12, {"model": "spectral", "restarts": 2, "landmarks": 100}),
    ],
)
def test_seeded_runs_agree_and_go_on_from_any_round(tmp_path, monkeypatch, width, options):
    monkeypatch.setattr(neighbours, "_TILES_PER_ROUND", 2)
    path = write_rows(tmp_path, blobs(4000, width))
    alone, states = fit_on_ranks(path, 1, k=3, **options)
    states = [state for state in states if state]
    for ranks, state in (3, None), (2, states[0]), (2, states[len(states) // 2]), (1, states[-1]):
        model = fit_on_ranks(path, ranks, state=state, k=3, **options)[0]
        assert_same_clusters(model, alone)
        assert model.summary.get("validation", {}) == pytest.approx(alone.summary.get("validation", {}), 1e-4)


@pytest.mark.parametrize("family", ["kmeans", "spectral"])
def test_a_rank_may_have_no_rows(tmp_path, family):
    path = write_rows(tmp_path, blobs(60, 12), "rows.libsvm")
    (whole := tmp_path / "whole.libsvm.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert_same_clusters(*(fit_on_ranks(whole, ranks, model=family, k=3)[0] for ranks in (1, 2)))


def test_nystrom_takes_over_from_a_graph_that_does_not_fit(tmp_path):
    path, options = write_rows(tmp_path, blobs(1500, 12)), {"model": "spectral", "k": 3, "restarts": 1}
    tight = fit_on_ranks(path, 1, memory=150_000, **options)[0]
    assert_same_clusters(tight, fit_on_ranks(path, 1, affinity="nystrom", **options)[0])
    with pytest.raises(ResourceError, match="use --affinity nystrom"):
        fit_on_ranks(path, 1, memory=150_000, affinity="graph", **options)


@pytest.mark.parametrize(("family", "lost_at"), [("kmeans", 7), ("spectral", 1)])
def test_a_lost_worker_changes_nothing(tmp_path, family, lost_at):
    path, model, options = (
        write_rows(tmp_path, blobs(2000, 12)),
        str(tmp_path / "model"),
        {"model": family, "k": 12},
    )
    job = plan_training(path, model, options | {"workers": 2}, print)
    spec = faulty(job.spec, tmp_path / "marks", {"at": "round", "rank": 0, "round": lost_at, "do": "kill"})
    assert driver.run(spec, job.splits, job.where, output=model, listener=Recorder()).recoveries == 1
    assert_same_clusters(load_model(model), fit_on_ranks(path, 1, **options)[0])


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    path, model, options = (
        write_rows(tmp_path, blobs(2000, 4)),
        tmp_path / "model",
        {"model": "kmeans", "k": 9, "restarts": 40},
    )
    stopping, resuming = Recorder(), Recorder()
    stopping.round = lambda _: (
        Path(f"{model}.terafit-checkpoint").exists() and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        Commands(stopping).train(path, model, **options)
    Commands(resuming).train(path, model, resume=True, **options)
    whole, states = fit_on_ranks(path, 1, **options)
    assert len(resuming.rounds) < len(states)
    assert_same_clusters(load_model(str(model)), whole)
