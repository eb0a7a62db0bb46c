"""A tree is the same on any threads and ranks, and whether its rows are in memory or on disk."""

import signal
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import terafit
from terafit.commands.dispatch import Commands
from terafit.commands.planning import plan_training
from terafit.jobs import driver, output
from terafit.learner.dataset.paged import PagedArrays
from terafit.learner.errors import ResourceError
from terafit.learner.models.model_file import load_model
from terafit.learner.models.trees.binning import dataset
from terafit.learner.models.trees.growing import parallel_learner
from tests.jobs.faulty import faulty
from tests.jobs.toy import Recorder
from tests.learner.models.trees.samples import TASKS, assert_same_trees, fit_on_ranks, houses, write_houses

MODELS = {
    "tree": {"model": "tree", "depth": 12},
    "forest": {"model": "forest", "trees": 4, "depth": 9, "strategy": "distribute", "column_share": 0.4},
    "boosting": {"model": "boosting", "trees": 4, "row_share": 0.8, "column_share": 0.7, "l1": 0.5},
}


@pytest.fixture
def path(tmp_path):
    return write_houses(tmp_path / "houses.csv")


@pytest.fixture
def always_parallel(monkeypatch):
    """Makes the threads share work that is too small to be worth it."""
    for name in "_MIN_PARALLEL_CELLS", "_MIN_PARALLEL_BINS", "_CELLS_PER_BIN":
        monkeypatch.setattr(parallel_learner, name, 0)
    monkeypatch.setattr(dataset, "_MIN_PAGE_CELLS", 1)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", MODELS)
def test_ranks_and_threads_grow_the_trees_of_one(path, model, task, always_parallel):
    options = MODELS[model] | TASKS[task] | {"holdout": 0.1}
    alone, _ = fit_on_ranks(path, 1, **options)
    assert len(alone.ensemble.values) > 60
    for ranks, threads in (1, 4), (3, 2):
        together, _ = fit_on_ranks(path, ranks, threads=threads, **options)
        assert_same_trees(alone, together)
        assert together.summary["validation"] == pytest.approx(alone.summary["validation"])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("ranks", [1, 2])
def test_rows_that_do_not_fit_in_memory_give_the_same_trees(path, model, ranks, monkeypatch):
    options, released = MODELS[model] | TASKS["number"] | {"depth": 7, "weight": "area"}, []
    resident, _ = fit_on_ranks(path, 1, **options)
    release = PagedArrays.release
    monkeypatch.setattr(PagedArrays, "release", lambda self: (released.append(self.resident), release(self)))
    monkeypatch.setattr(dataset, "_MIN_PAGE_CELLS", 1)
    monkeypatch.setattr(dataset, "_MAPPED_PAGE_BYTES", 50_000)
    assert_same_trees(resident, fit_on_ranks(path, ranks, memory=600_000, **options)[0])
    assert released and not any(released)


@pytest.mark.parametrize("depth", [1, 3, 10])
def test_scores_added_while_growing_are_those_of_the_finished_trees(path, depth, always_parallel):
    options = {"model": "boosting", "trees": 4, "depth": depth, "min_gain": 20} | TASKS["three classes"]
    for threads in 1, 4:
        assert_same_trees(
            fit_on_ranks(path, 1, threads=threads, **options)[0], fit_on_ranks(path, 2, **options)[0]
        )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", MODELS)
def test_histograms_summed_by_columns_give_the_same_trees(path, model, task, always_parallel, monkeypatch):
    options = MODELS[model] | TASKS[task] | {"depth": 5, "bins": 60}
    alone, _ = fit_on_ranks(path, 1, **options)
    for ranks, memory in (1, 0), (2, 30_000):
        monkeypatch.setattr(
            parallel_learner.ParallelTreeLearner, "_histogram_memory", lambda *_, memory=memory: memory
        )
        assert_same_trees(alone, fit_on_ranks(path, ranks, threads=2, **options)[0])


def test_a_tree_of_a_thousand_classes_takes_little_memory_on_two_ranks(tmp_path):
    random = np.random.default_rng(0)
    y = np.arange(12_000) % 1000
    table = {f"x{i}": (y >> i) + random.random(len(y)) for i in range(10)} | {"label": y}
    parquet.write_table(pa.table(table), path := tmp_path / "rows.parquet", row_group_size=3000)
    options = {"model": "tree", "loss": "multinomial"}
    alone, _ = fit_on_ranks(path, 1, **options)
    for ranks, threads in (2, 1), (1, 2):
        tracemalloc.start()
        together, _ = fit_on_ranks(path, ranks, threads=threads, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_same_trees(alone, together)
        assert peak < 100e6  # One whole histogram takes 82 MB.


def test_ranks_find_the_same_quantiles(path):
    options = MODELS["boosting"] | TASKS["number"] | {"loss": "quantile", "tau": 0.8}
    assert_same_trees(fit_on_ranks(path, 1, **options)[0], fit_on_ranks(path, 3, **options)[0])


def test_a_rank_may_have_no_rows(tmp_path):
    path, options = write_houses(tmp_path / "few.csv", 300), MODELS["boosting"] | TASKS["two classes"]
    assert_same_trees(fit_on_ranks(path, 1, **options)[0], fit_on_ranks(path, 3, **options)[0])


def test_bins_from_a_sample_depend_on_neither_workers_nor_format(tmp_path, path, monkeypatch):
    monkeypatch.setattr("terafit.learner.models.trees.binning.value_counts._SAMPLE_ROWS", 700)
    options = MODELS["boosting"] | TASKS["number"]
    parquet.write_table(houses(), tmp_path / "houses.parquet", row_group_size=900)
    from_csv, _ = fit_on_ranks(path, 3, **options)
    assert_same_trees(from_csv, fit_on_ranks(tmp_path / "houses.parquet", 2, **options)[0])
    assert_same_trees(from_csv, terafit.train(houses(), **options).fitted)


def test_a_forest_of_copied_rows_is_that_of_shared_trees(path):
    options = MODELS["forest"] | TASKS["three classes"] | {"trees": 7}
    copied, _ = fit_on_ranks(path, 3, **options | {"strategy": "auto"})
    assert copied.summary["strategy"] == "replicate"
    assert_same_trees(copied, fit_on_ranks(path, 2, **options)[0])


@pytest.mark.parametrize("strategy", ["distribute", "partition", "replicate"])
def test_rows_that_are_sent_in_many_steps_give_the_same_trees(path, strategy, monkeypatch):
    options = MODELS["forest"] | TASKS["number"] | {"strategy": strategy}
    options |= {"partitions": 4} if strategy == "partition" else {}
    alone, _ = fit_on_ranks(path, 1, **options)
    monkeypatch.setattr(dataset, "_EXCHANGE_BYTES", 20_000)
    assert_same_trees(alone, fit_on_ranks(path, 3, **options)[0])


def test_a_forest_shares_its_trees_where_the_rows_do_not_fit(path):
    options = {"model": "forest", "trees": 2, "depth": 4, "memory": 1_500_000} | TASKS["number"]
    assert fit_on_ranks(path, 2, **options)[0].summary["strategy"] == "distribute"
    with pytest.raises(ResourceError, match="--strategy replicate needs about"):
        fit_on_ranks(path, 2, strategy="replicate", **options)


def test_partitions_are_random_though_the_file_is_sorted(path):
    options = {"model": "forest", "trees": 6, "depth": 1, "strategy": "partition"} | TASKS["number"]
    forest, _ = fit_on_ranks(path, 3, **options)
    assert_same_trees(forest, fit_on_ranks(path, 2, partitions=3, **options)[0])
    weights, values = forest.ensemble.weights.reshape(6, 2), forest.ensemble.values.reshape(6, 2)
    prices = houses()["price"].to_numpy()
    assert weights.sum(axis=1) == pytest.approx(len(prices) / 3, rel=0.1)
    means = np.average(values, axis=1, weights=weights) + forest.base
    assert means == pytest.approx(prices.mean(), abs=0.15 * prices.std())


@pytest.mark.parametrize("model", ["forest", "boosting"])
def test_a_fit_goes_on_from_any_round_with_other_ranks(path, model):
    options = MODELS[model] | TASKS["three classes"] | {"holdout": 0.2}
    whole, states = fit_on_ranks(path, 1, **options)
    for state in states[1], states[-1], fit_on_ranks(path, 1, **options | {"trees": 1})[1][-1]:
        assert_same_trees(whole, fit_on_ranks(path, 2, state=state, **options)[0])


def test_a_lost_worker_changes_nothing(path, tmp_path):
    options, model = MODELS["boosting"] | TASKS["number"], str(tmp_path / "model")
    job = plan_training(path, model, options | {"workers": 2}, print)
    spec = faulty(job.spec, tmp_path / "marks", {"at": "round", "rank": 1, "round": 2, "do": "kill"})
    assert driver.run(spec, job.splits, job.where, output=model, listener=Recorder()).recoveries == 1
    assert_same_trees(load_model(model), fit_on_ranks(path, 1, **options)[0])


def test_an_interrupted_run_resumes(path, tmp_path, monkeypatch):
    options, model = MODELS["forest"] | TASKS["number"] | {"trees": 300, "depth": 3}, tmp_path / "model"
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    listener = Recorder()
    listener.round = lambda _: (
        model.with_suffix(".terafit-checkpoint").exists() and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        Commands(listener).train(path, model, **options)
    Commands(recorder := Recorder()).train(path, model, resume=True, **options)
    assert any(note.startswith("resuming after round") for note in recorder.notes)
    assert_same_trees(load_model(str(model)), terafit.train(houses(), **options).fitted)


def test_a_model_that_outgrows_the_memory_is_stopped(path):
    with pytest.raises(ResourceError, match=r"outgrows.*lower --depth"):
        fit_on_ranks(path, 1, model="forest", memory=9_000_000, **TASKS["number"])
