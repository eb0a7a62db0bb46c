"""Several ranks, lost workers and checkpoints."""

import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from terafit.commands.dispatch import Commands
from terafit.commands.planning import plan_training
from terafit.jobs import driver, output
from terafit.learner.models.model_file import load_model
from terafit.learner.task import Context
from tests.allreduce.ranks import on_ranks
from tests.jobs.faulty import faulty
from tests.jobs.toy import Recorder
from tests.learner.models.svm.shapes import objective, rings
from tests.running import train, write_matrix

OPTIONS = {"model": "kernel-svm", "C": 3, "gamma": 0.5}
SOLVERS = [{"tol": 1e-5}, {"solver": "icf", "rank": 100}, {"solver": "packed-sgd", "passes": 4}]


def write_rows(folder, rows, labels):
    """Writes three files sorted by class, so that a worker may have only one."""
    order = np.argsort(labels, kind="stable")
    for index, part in enumerate(np.array_split(order, 3)):
        write_matrix(folder / f"{index}.libsvm", rows[part], labels[part])
    return folder / "*.libsvm", rows[order], labels[order]


def fit_on_ranks(job, size, scratch, state=None):
    """Returns the model and the states of its rounds. With four ranks, one has no rows."""

    def work(communicator):
        task = job.spec.build(Context(scratch, 1, 1 << 30, lambda _: None, lambda _: None))
        for split in job.splits[::-1][communicator.rank :: size]:
            task.load(split)
        states = [done.state for done in task.rounds(communicator, state)]
        return task.model, states

    results = on_ranks(size, work)
    assert len({model.to_archive().checksum() for model, _ in results}) == 1
    return results[0]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", SOLVERS, ids=lambda options: options.get("solver", "exact"))
def test_any_ranks_reach_the_same_model_from_the_start_or_from_a_round(tmp_path, solver, classes):
    data = write_rows(tmp_path, *rings(3300 if classes == 3 and "tol" in solver else 600, classes))[0]
    job = plan_training(data, tmp_path / "model", OPTIONS | solver, print)
    alone, states = fit_on_ranks(job, 1, tmp_path)
    for size, state in (4, None), (2, states[(len(states) - 1) // 2]):
        model, later = fit_on_ranks(job, size, tmp_path, state)
        assert state is None or len(later) < len(states)
        assert model.summary["objective"] == pytest.approx(
            alone.summary["objective"], 0.03 if "rank" in solver else 1e-4
        )
        same = model.predictions(model.score_points(alone.support)) == alone.predictions(
            alone.score_points(alone.support)
        )
        assert same.mean() > 0.95


def test_small_pairs_are_divided_among_the_ranks(tmp_path):
    job = plan_training(write_rows(tmp_path, *rings(300, 3))[0], tmp_path / "model", OPTIONS, print)
    alone, shared = (fit_on_ranks(job, size, tmp_path)[0] for size in (1, 4))
    assert_allclose(shared.score_points(alone.support), alone.score_points(alone.support), atol=1e-2)


@pytest.mark.parametrize(("solver", "budget"), [("packed-sgd", "passes"), ("icf", "rank")])
def test_a_larger_budget_goes_on_from_the_last_round(tmp_path, solver, budget):
    data = write_rows(tmp_path, *rings(300, 3))[0]
    small, large = (
        plan_training(data, tmp_path / "model", OPTIONS | {"solver": solver, budget: amount}, print)
        for amount in (5, 15)
    )
    first, states = fit_on_ranks(small, 1, tmp_path)
    assert not fit_on_ranks(small, 1, tmp_path, states[-1])[1]
    second = fit_on_ranks(large, 1, tmp_path, states[-1])[0]
    assert second.summary["objective"] < first.summary["objective"]


def test_a_lost_worker_and_a_stopped_driver_cost_only_time(tmp_path, monkeypatch):
    data, rows, labels = write_rows(tmp_path, *rings(2500))
    options, path = OPTIONS | {"C": 1000, "tol": 1e-5}, tmp_path / "model"
    best = objective(train(data, tmp_path, **options), rows, labels)

    job = plan_training(data, path, options | {"workers": 2}, print)
    spec = faulty(job.spec, tmp_path / "marks", {"at": "round", "rank": 0, "round": 1, "do": "kill"})
    assert driver.run(spec, job.splits, job.where, output=str(path), listener=Recorder()).recoveries == 1
    assert objective(load_model(str(path)), rows, labels) == pytest.approx(best, 1e-4)

    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    options, checkpoint = OPTIONS | {"solver": "packed-sgd", "passes": 40}, Path(f"{path}.terafit-checkpoint")
    unbroken, stopping, resuming = train(data, tmp_path, **options), Recorder(), Recorder()
    stopping.round = lambda _: checkpoint.exists() and signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        Commands(stopping).train(data, path, **options)
    Commands(resuming).train(data, path, resume=True, **options)
    assert resuming.rounds[0]["passes"] > 1
    assert_allclose(load_model(str(path)).coefficients, unbroken.coefficients)
