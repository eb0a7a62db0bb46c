"""The real learner through faults. These are the short versions of `chaos` and `hosts`."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from terafit.jobs import output
from tests.conftest import ROOT, unavailable
from tests.jobs.chaos import one_run
from tests.jobs.hosts import UNSHARE
from tests.jobs.problem import Problem
from tests.jobs.toy import Recorder


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return Problem(tmp_path_factory.mktemp("problem"))


def test_random_kills_and_freezes_leave_the_right_model_and_nothing_else(problem, scratch, tmp_path):
    counts = sum((one_run(problem, seed, tmp_path)[0] for seed in range(6)), Counter())
    assert counts["kill"] and counts["freeze"] and counts["recoveries"]


def test_training_resumes_on_another_number_of_workers(problem, scratch, model, monkeypatch):
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    first, second = Recorder(), Recorder()
    first.round = lambda _: (
        Path(f"{model}.terafit-checkpoint").exists() and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        problem.train(model, first, workers=2)
    problem.check(model, problem.train(model, second, workers=3, resume=True))
    assert second.notes[0].startswith("resuming after round")
    assert second.rounds[0]["stage"] == "L-BFGS"


def test_hosts_in_network_namespaces_train_through_partitions():
    if subprocess.run(["env", *UNSHARE, "ip", "link", "add", "probe", "type", "veth"]).returncode:
        unavailable("cannot make network namespaces: this needs unshare and ip")
    command = [sys.executable, "-m", "tests.jobs.hosts", "--hosts", "4"]
    shown = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "it was silent" in shown and "its links keep failing" in shown
