"""Searches as jobs: on several workers, through faults, and resumed."""

import threading

import numpy as np
import pytest

from terafit.commands.planning import plan_tuning
from terafit.jobs import driver, output
from terafit.learner.data.formats.sparse_text.reader import VwReader
from terafit.learner.errors import OptionError
from terafit.learner.models.linear.training import LinearTrainer
from terafit.learner.models.model_file import load_model
from terafit.learner.tuning import pool
from tests.jobs.faulty import faulty
from tests.jobs.toy import Recorder
from tests.running import write_lines

SEARCH = {"l2": "0.3,1,3,10,30,100", "tol": 1e-7, "threads": 1}


def tune(path, folder, *faults, listener=None, **options):
    listener = listener or Recorder()
    job = plan_tuning(path, folder / "model", options, listener.note)
    spec = faulty(job.spec, folder / "marks", *faults) if faults else job.spec
    return driver.run(spec, job.splits, job.where, output=str(folder / "model"), listener=listener)


def losses(result):
    trials = result.summary["tuning"]["trials"]
    return {trial["trial"]: trial["validation"].get("log_loss", 0) for trial in trials}


@pytest.fixture(scope="module")
def clean(clicks, tmp_path_factory):
    return tune(clicks / "test.vw", tmp_path_factory.mktemp("clean"), **SEARCH)


def require_same(result, clean):
    assert losses(result) == pytest.approx(losses(clean), rel=1e-3)
    assert result.summary["objective"] == pytest.approx(clean.summary["objective"], rel=1e-6)
    assert result.rows == result.summary["rows"] == 5000


def test_the_input_is_parsed_once(clicks, tmp_path, monkeypatch):
    parse, sizes = VwReader.parse, []

    def counted(*arguments, **options):
        sizes.append(len((block := parse(*arguments, **options)).positions))
        return block

    options = {
        "solver": "online",
        "passes": 1,
        "learning_rate": "0.1:1",
        "budget": "rows=30:100",
        "threads": 2,
    }
    job = plan_tuning(clicks / "test.vw", tmp_path / "model", options, print)
    monkeypatch.setattr(VwReader, "parse", counted)
    result = driver.run(job.spec, job.splits, job.where, listener=Recorder())
    assert sum(sizes) == 5000 and result.summary["trials_at_once"] == 2


@pytest.mark.parametrize(("parallel", "at_once", "round"), [("trials", 2, 2), ("rows", 1, 25)])
def test_a_search_outlives_its_first_worker(clicks, clean, tmp_path, parallel, at_once, round):
    kill = {"at": "round", "round": round, "rank": 0, "do": "kill"}
    result = tune(clicks / "test.vw", tmp_path, kill, workers=2, parallel=parallel, **SEARCH)
    require_same(result, clean)
    assert result.recoveries == 1 and result.summary["trials_at_once"] == at_once


def test_parallel_workers_make_the_trials_of_one(clicks, tmp_path):
    options = {"solver": "online", "passes": 9, "trials": 14, "threads": 1}
    one, two = (tune(clicks / "test.vw", tmp_path, workers=workers, **options) for workers in (1, 2))
    assert losses(two) == pytest.approx(losses(one), rel=1e-9) and two.summary["trials_at_once"] == 2
    assert sum(worker.input_bytes for worker in two.reports) == (clicks / "test.vw").stat().st_size


def test_parallel_workers_agree_on_the_words(tmp_path):
    random = np.random.default_rng(0)
    lines = [f"| {' '.join(f'w{row // 500}x{n}' for n in random.integers(0, 30, 12))}" for row in range(2000)]
    data, options = write_lines(tmp_path / "words.vw", lines), {"model": "lda", "k": "1,6", "passes": 10}
    one, two = (tune(data, tmp_path, workers=workers, threads=1, **options) for workers in (1, 2))
    assert two.summary["trials_at_once"] == 2 and all(worker.input_bytes for worker in two.reports)
    first, second = ([each["validation"] for each in run.summary["tuning"]["trials"]] for run in (one, two))
    assert second[1] == pytest.approx(first[1]) and second[0]["perplexity"] < first[1]["perplexity"] / 2


def break_one_trial(task):
    fit = LinearTrainer.fit

    def broken(self, communicator, stats, settings, state):
        for done in (rounds := Returning(fit(self, communicator, stats, settings, state))):
            if settings.l2 == 100:
                raise MemoryError
            yield done
        return rounds.value

    LinearTrainer.fit = broken


class Returning:
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        self.value = yield from self.generator


def test_a_trial_that_fails_on_one_worker_is_given_up_by_all(clicks, clean, tmp_path):
    fault = {"at": "start", "rank": 1, "do": "call", "with": f"{__name__}:break_one_trial"}
    result = tune(clicks / "test.vw", tmp_path, fault, workers=2, parallel="rows", **SEARCH)
    failed = result.summary["tuning"]["trials"][-1]
    assert (failed["options"], failed["error"], result.recoveries) == ({"l2": 100}, "out of memory", 0)
    assert losses(result) == pytest.approx(losses(clean) | {failed["trial"]: 0}, rel=1e-3)


def hang_in_trials(task):
    fit = LinearTrainer.fit
    LinearTrainer.fit = lambda self, *rest: threading.Event().wait() if self.is_trial else fit(self, *rest)


def be_impatient(task):
    pool.OVERDUE_SECONDS = 0


def test_a_trial_that_hangs_on_one_worker_is_made_by_another(clicks, clean, tmp_path):
    faults = (
        {"at": "build", "do": "call", "with": f"{__name__}:be_impatient", "times": None},
        {"at": "start", "rank": 1, "do": "call", "with": f"{__name__}:hang_in_trials"},
    )
    require_same(tune(clicks / "test.vw", tmp_path, *faults, workers=2, parallel="trials", **SEARCH), clean)


@pytest.mark.parametrize(("threads", "stage"), [(1, "tuning"), (2, "tuning"), (1, "online")])
def test_a_resumed_search_keeps_its_trials(clicks, tmp_path, monkeypatch, threads, stage):
    """`online` is the stage of the last fit."""
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(output, "MAX_CHECKPOINT_SHARE", 1e9)
    options = {"solver": "online", "passes": 9, "early_stop": 0, "trials": 9, "threads": threads}
    data, checkpoint = clicks / "test.vw", tmp_path / "model.terafit-checkpoint"
    whole, first, second = tune(data, tmp_path, **options), Recorder(), Recorder()

    def interrupt(progress):
        if progress["stage"] == stage and progress.get("fits", 9) > 5 and checkpoint.exists():
            raise KeyboardInterrupt

    first.round = interrupt
    with pytest.raises(KeyboardInterrupt):
        tune(data, tmp_path, listener=first, **options)
    with pytest.raises(OptionError, match="trials was 9 and is now 10"):
        tune(data, tmp_path, resume=True, **options | {"trials": 10})
    resumed = tune(data, tmp_path, listener=second, resume=True, **options)
    assert second.rounds[0].get("fits", 99) > 0 and not checkpoint.exists()
    assert losses(resumed) == pytest.approx(losses(whole), rel=1e-6)
    assert load_model(str(tmp_path / "model")).summary["tuning"]["best"] == whole.summary["tuning"]["best"]
