"""Drivers that are stopped, and runs that go on from where they were."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from terafit.jobs import output
from terafit.jobs.checkpoint import read
from terafit.jobs.output import Output
from terafit.learner.errors import ClusterError, DataError, OptionError
from terafit.learner.task import TaskSpec
from tests.conftest import ROOT
from tests.jobs.faulty import processes_under, wait_until
from tests.jobs.toy import MEAN, Recorder

SETTINGS = {"rounds": 30, "round_seconds": 0.02}
DRIVER = """
import json, signal, sys
from terafit.jobs import driver, output
from tests.jobs.toy import *
signal.signal(signal.SIGINT, signal.default_int_handler)
output.CHECKPOINT_SECONDS = 0
folder, model, settings, workers = json.loads(sys.argv[1])
splits = [Split(i, file, 0, file.size) for i, file in enumerate(find_files([folder]))]
listener = Recorder()
listener.reading = lambda done, total: done == total and print(flush=True)
driver.run(TaskSpec(MEAN, settings), splits, Where(workers=workers), output=model, listener=listener)
"""


def checkpoint_of(model):
    return Path(f"{model}.terafit-checkpoint")


@contextmanager
def running_driver(numbers, model, settings, workers):
    argument = json.dumps([str(numbers.folder), str(model), settings, workers])
    command = [sys.executable, "-c", DRIVER, argument]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.fixture
def interrupted(numbers, model, monkeypatch):
    """The checkpoint of a run that was stopped."""
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    listener = Recorder()
    listener.round = lambda _: checkpoint_of(model).exists() and signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        numbers.run(settings=SETTINGS, output=model, listener=listener)
    assert "--resume goes on" in listener.notes[-1]
    return checkpoint_of(model)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_at_once_and_leaves_nothing(numbers, model, workers, number):
    with running_driver(numbers, model, {"round_seconds": 3600}, workers) as driver:
        (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
        assert driver.wait(30) in (-number, 128 + number)
    assert model.read_bytes() == b"earlier"
    assert list(model.parent.iterdir()) == [model]


def test_after_the_driver_is_killed_workers_exit_and_another_count_resumes(numbers, model, scratch):
    settings = {"rounds": 30, "round_seconds": 0.05}
    with running_driver(numbers, model, settings, 2):
        wait_until(checkpoint_of(model).exists)
    wait_until(lambda: not processes_under(scratch))
    assert list(scratch.rglob("cache-*")) == []
    assert model.read_bytes() == b"earlier"
    result = numbers.run(settings=settings | {"report": True}, output=model, workers=3, resume=True)
    numbers.check(result, rounds=30)
    assert f"resuming after round {result.summary['first_round']} " in numbers.heard.notes[0]
    assert not checkpoint_of(model).exists()


def test_resuming_refuses_other_settings_or_data(numbers, model, interrupted):
    with pytest.raises(OptionError, match="rounds was 30 and is now 31"):
        numbers.run(settings=SETTINGS | {"rounds": 31}, output=model, resume=True)
    os.utime(numbers.folder / "002.txt", (0, 0))
    with pytest.raises(OptionError, match="the data changed"):
        numbers.run(settings=SETTINGS, output=model, resume=True)
    assert interrupted.exists()


def test_a_damaged_checkpoint_is_refused_or_harmless(numbers, model, interrupted):
    whole = interrupted.read_bytes()
    random = np.random.default_rng(0)
    flipped = [
        whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :] for at in random.integers(0, len(whole), 150)
    ]
    with np.load(interrupted) as archive:
        expected = archive["state/guess"], archive["state/round"]

    refusals = 0
    for damaged in [b"", whole[:-30], *flipped]:
        interrupted.write_bytes(damaged)
        try:
            with interrupted.open("rb") as file:
                _, state = read(file, "it")
            assert (state["guess"], state["round"]) == expected
        except DataError:
            refusals += 1
    assert refusals > 75
    interrupted.write_bytes(whole.replace(expected[0].tobytes(), bytes(8)))
    with pytest.raises(DataError, match=r"is damaged.*without --resume"):
        numbers.run(settings=SETTINGS, output=model, resume=True)


def test_without_resume_or_without_a_checkpoint_a_run_starts_afresh(numbers, model, interrupted):
    assert numbers.run(output=model).summary["first_round"] == 0
    assert not interrupted.exists()
    assert numbers.run(output=model, resume=True).summary["first_round"] == 0
    assert "no checkpoint" in numbers.heard.notes[0]


def test_when_every_worker_dies_the_retries_go_on_from_the_checkpoint(numbers, model, monkeypatch):
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    result = numbers.run(
        {"at": "round", "round": 29, "do": "kill"}, runner="local", settings=SETTINGS, output=model
    )
    numbers.check(result, rounds=30)
    assert result.summary["first_round"] > 0


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(numbers, model, monkeypatch):
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    (checkpoint_of(model) / "in the way").mkdir(parents=True)
    numbers.check(numbers.run(settings=SETTINGS, output=model), rounds=30)
    assert "going on without a new checkpoint: cannot write" in numbers.heard.notes[0]


def test_checkpoints_are_spaced_by_what_they_cost(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(output, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    destination = Output("/model", TaskSpec(MEAN, {}), [])
    starts = []
    while clock[0] < 3600:
        clock[0] += 1
        if destination.checkpoint_is_due(1000):
            starts.append(clock[0])
            clock[0] += 7
            destination.record_checkpoint_attempt(starts[-1])
    assert starts[0] == 10
    assert 0.03 < 7 * len(starts) / 3600 < 0.05


def test_a_run_resumes_from_s3(numbers, s3, monkeypatch):
    monkeypatch.setattr(output, "CHECKPOINT_SECONDS", 0)
    listener = Recorder()

    def stop(_):
        if s3.keys():
            raise ClusterError("stopped")

    listener.round = stop
    settings = SETTINGS | {"round_seconds": 0.05}
    with pytest.raises(ClusterError):
        numbers.run(settings=settings, output=s3.uri("model"), listener=listener)
    result = numbers.run(settings=settings, output=s3.uri("model"), resume=True)
    numbers.check(result, rounds=30)
    assert result.summary["first_round"] > 0
    assert s3.keys() == ["model"]
    assert np.frombuffer(s3.get("model")) == result.summary["guess"]
