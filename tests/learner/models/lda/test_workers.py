"""Several ranks, the disk, lost workers and checkpoints."""

import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from terafit.commands.dispatch import Commands
from terafit.commands.planning import plan_training
from terafit.jobs import driver, output
from terafit.learner.errors import ResourceError
from terafit.learner.models.model_file import load_model
from terafit.learner.task import Context
from tests.allreduce.ranks import on_ranks
from tests.jobs.faulty import faulty
from tests.jobs.toy import Recorder
from tests.learner.models.lda.planted import K, bags, documents, matched, occurrences, write_vw

OPTIONS = {"model": "lda", "k": K, "max_df": 1}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_vw(tmp_path_factory.mktemp("planted") / "a.vw", documents(2000)[0])


def fit_on_ranks(path, size, state=None, memory=1 << 30, **options):
    """The model, and the state of each round. Of four ranks, the last has no rows."""
    job = plan_training(path, path.with_name("model"), OPTIONS | options | {"workers": 3}, print)

    def work(communicator):
        task = job.spec.build(Context(path.parent, 1, memory, lambda _: None, print))
        for split in job.splits[communicator.rank :: min(size, 3)] if communicator.rank < 3 else ():
            task.load(split)
        states = [done.state for done in task.rounds(communicator, state)]
        return task.model, states

    results = on_ranks(size, work)
    assert len({model.to_archive().checksum() for model, _ in results}) == 1
    return results[0]


@pytest.mark.parametrize(("solver", "passes"), [("gibbs", 60), ("online", 6)])
def test_ranks_find_the_topics_and_go_on_from_any_round(path, solver, passes):
    options = {"solver": solver, "passes": passes, "holdout": 0.1}
    alone, _ = fit_on_ranks(path, 1, **options)
    shared, states = fit_on_ranks(path, 4, **options)
    resumed, later = fit_on_ranks(path, 2, states[passes * 2 // 3], **options)
    assert len(later) == passes // 3 - 1 and not fit_on_ranks(path, 1, states[-1], **options)[1]
    for model in shared, resumed:
        assert model.words == alone.words and matched(model)[1] < 0.07
        assert model.summary["validation"] == pytest.approx(alone.summary["validation"], 0.02)


def test_ranks_lose_no_count_and_prune_by_the_whole_input(path):
    each = bags(documents(2000)[0])
    spread, totals = Counter(word for bag in each for word in bag), sum(map(Counter, each), Counter())
    model, _ = fit_on_ranks(path, 3, passes=4, min_df=4, max_df=0.4)
    assert occurrences(model) == {word: totals[word] for word, count in spread.items() if 4 <= count <= 800}
    assert len(model.words) < sum(count >= 4 for count in spread.values()) < len(spread)


def test_assignments_on_disk_change_nothing(path):
    spacious, tight = (
        fit_on_ranks(path, 1, memory=memory, passes=4, k=300)[0] for memory in (1 << 30, 2 << 20)
    )
    assert_array_equal(tight.estimate.counts, spacious.estimate.counts)
    with pytest.raises(ResourceError, match="lower -k or --max-words"):
        fit_on_ranks(path, 1, memory=1 << 20, k=1000)


def test_a_lost_worker_costs_only_time(path, tmp_path):
    job = plan_training(path, model := str(tmp_path / "model"), OPTIONS | {"workers": 2, "passes": 60}, print)
    spec = faulty(job.spec, tmp_path / "marks", {"at": "round", "rank": 0, "round": 40, "do": "kill"})
    assert driver.run(spec, job.splits, job.where, output=model, listener=Recorder()).recoveries == 1
    assert matched(load_model(model))[1] < 0.05


def test_an_interrupted_run_resumes(path, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    model, stopping, resuming = tmp_path / "model", Recorder(), Recorder()
    stopping.round = lambda _: (
        Path(f"{model}.terafit-checkpoint").exists() and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        Commands(stopping).train(path, model, **OPTIONS)
    Commands(resuming).train(path, model, resume=True, **OPTIONS)
    assert resuming.rounds[0]["passes"] > 1
    assert matched(load_model(str(model)))[1] < 0.05
    assert np.isclose(load_model(str(model)).estimate.counts.sum(), 120_000, rtol=1e-3)
