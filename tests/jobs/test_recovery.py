"""Workers that die, freeze, straggle or come back."""

import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from terafit.jobs.runners import local
from terafit.jobs.runners.local import LocalRunner
from terafit.learner.errors import ClusterError, ResourceError
from tests.jobs.faulty import processes_under, wait_until
from tests.jobs.odd_runners import CRAMPED, DISTANT, SPARE_LAST, Distant
from tests.jobs.toy import Recorder

PHASES = [
    {"at": "build", "task": 0},
    {"at": "read", "task": 1},
    {"at": "loaded", "split": 7},
    {"at": "start", "rank": 0},
    {"at": "round", "rank": 0, "round": 3},
    {"at": "round", "rank": 2, "round": 3},
    {"at": "end", "rank": 1},
    {"at": "write"},
]


def name(phase):
    return "-".join(map(str, phase.values()))


@pytest.mark.parametrize("phase", PHASES, ids=name)
def test_a_killed_worker_is_noticed_without_any_timeout_and_retried(numbers, model, phase):
    result = numbers.run(
        phase | {"do": "kill"}, workers=3, output=model, timeout=3600, settings={"width": 10**5}
    )
    numbers.check(result)
    assert np.fromfile(model)[-1] == result.summary["guess"]
    assert (result.workers, result.recoveries) == (3, 1)
    assert [note[:11] for note in numbers.heard.notes] == ["lost worker"]


@pytest.mark.parametrize("phase", [PHASES[1], PHASES[4], PHASES[7]], ids=name)
def test_a_frozen_worker_is_given_up_after_the_timeout(numbers, model, phase):
    numbers.check(numbers.run(phase | {"do": "freeze"}, workers=3, output=model, timeout=2))
    assert "silent for 2 s" in numbers.heard.notes[0]
    assert list(model.parent.iterdir()) == [model]


def test_survivors_keep_their_caches_and_go_on_from_the_last_round(numbers, monkeypatch):
    monkeypatch.setattr(local, "MAX_ATTEMPTS", 1)
    count_loads = {"at": "load", "do": "sleep", "with": 0, "times": 99}
    result = numbers.run({"at": "round", "rank": 0, "round": 4, "do": "kill"}, count_loads, workers=4)
    numbers.check(result)
    assert result.summary["first_round"] in (3, 4)
    assert (result.workers, numbers.strikes) == (3, 1 + 8 + 2)
    assert "running on 3 of the 4 workers asked for" in numbers.heard.notes


def test_a_spare_takes_over_the_whole_share(numbers, monkeypatch):
    monkeypatch.setattr(local, "MAX_ATTEMPTS", 1)
    result = numbers.run(
        {"at": "round", "rank": 0, "round": 2, "do": "kill"},
        workers=2,
        spares=1,
        runner=SPARE_LAST,
        settings={"round_seconds": 0.5},
    )
    numbers.check(result)
    assert [report.input_bytes for report in result.reports] == [4 * numbers.splits[0].size] * 2


def test_losses_during_a_recovery(numbers):
    faults = [
        {"at": "round", "rank": 0, "round": 3, "do": "kill"},
        {"at": "load", "retry": 1, "do": "kill"},
        {"at": "resume", "rank": 0, "do": "kill"},
    ]
    result = numbers.run(*faults, workers=3)
    numbers.check(result)
    assert numbers.strikes == result.recoveries == 3
    assert result.summary["first_round"] >= 2


def test_a_split_that_kills_every_reader_is_named(numbers):
    with pytest.raises(ClusterError, match=r"4 workers failed while reading .*005\.txt"):
        numbers.run({"at": "load", "split": 5, "do": "kill", "times": None}, workers=2)


def test_a_run_whose_workers_all_keep_dying_ends_with_the_cause(numbers):
    with pytest.raises(ClusterError, match=r"no worker is left.*signal 9"):
        numbers.run({"at": "start", "do": "kill", "times": None}, runner="local")


def test_workers_that_cannot_start_are_quoted(numbers, monkeypatch):
    monkeypatch.setattr(LocalRunner, "command", lambda *_: ["sh", "-c", "echo no numpy >&2; exit 3"])
    with pytest.raises(ClusterError, match="status 3, after writing: no numpy"):
        numbers.run(workers=2)


def test_a_worker_that_freezes_before_reaching_the_driver_is_retried(numbers, monkeypatch):
    commands = iter([["sh", "-c", "kill -STOP $$"]])
    true_command = LocalRunner.command
    monkeypatch.setattr(LocalRunner, "registration_wait", 3)
    monkeypatch.setattr(LocalRunner, "command", lambda *both: next(commands, true_command(*both)))
    numbers.check(numbers.run(runner="local", timeout=3))


def test_a_worker_killed_for_its_memory_is_not_retried(numbers, monkeypatch):
    for module in ("runners.local", "failures"):
        monkeypatch.setattr(f"terafit.jobs.{module}.oom_kills", lambda: numbers.strikes)
    with pytest.raises(ResourceError, match="killed worker 1 for using too much memory"):
        numbers.run({"at": "start", "rank": 1, "do": "kill", "times": 9}, workers=2)
    assert numbers.strikes == 1


@pytest.mark.parametrize("action", ["sleep", "compute"])
def test_a_busy_worker_is_never_taken_for_dead_even_if_it_holds_the_gil(numbers, action):
    busy = {"at": "round", "rank": 0, "round": 2, "do": action, "with": 4}
    result = numbers.run(busy, workers=2, timeout=2, settings={"width": 10**6})
    numbers.check(result)
    assert (result.recoveries, numbers.strikes) == (0, 1)


def test_a_worker_that_answers_but_does_nothing_is_given_up_and_not_its_waiting_peer(numbers):
    result = numbers.run(
        {"at": "round", "rank": 1, "round": 2, "do": "sleep", "with": 3600}, workers=2, timeout=1
    )
    numbers.check(result)
    assert (
        "worker 1" in numbers.heard.notes[0]
        and "did nothing for 10 s while in round 2" in numbers.heard.notes[0]
    )


def test_a_worker_that_wakes_after_being_replaced_changes_nothing(numbers, model, scratch):
    listener = Recorder()

    def wake_on_loss(text):
        listener.notes.append(text)
        if text.startswith("lost"):
            before = set(processes_under(scratch))
            for process in before:
                os.kill(process, signal.SIGCONT)
            wait_until(lambda: before - set(processes_under(scratch)))
            assert model.read_bytes() == b"earlier"

    listener.note = wake_on_loss
    frozen = {"at": "write", "do": "freeze"}
    result = numbers.run(frozen, workers=2, runner=DISTANT, timeout=2, output=model, listener=listener)
    numbers.check(result)
    assert np.fromfile(model) == result.summary["guess"]
    assert result.recoveries == 1


@pytest.mark.parametrize("seconds", [2, 3600], ids=["slow", "stuck"])
def test_a_straggling_reader_is_beaten_by_a_speculative_attempt(numbers, seconds):
    slow = {"at": "read", "task": 0, "do": "sleep", "with": seconds, "times": None}
    result = numbers.run(slow, workers=2, runner=SPARE_LAST, spares=1)
    numbers.check(result)
    assert "worker 0 on" in numbers.heard.notes[0] and "reads slowly" in numbers.heard.notes[0]
    assert not any(report.name.startswith("worker 0") for report in result.reports)


def test_an_owner_that_sticks_in_a_later_split_does_not_hold_up_the_tree(numbers):
    result = numbers.run(
        {"at": "load", "split": 7, "do": "sleep", "with": 3600}, workers=2, spares=1, timeout=2
    )
    numbers.check(result)
    assert any("is stuck" in note for note in numbers.heard.notes)


def test_a_rank_that_stays_slow_is_replaced(numbers):
    slow = {"at": "round", "task": 1, "do": "sleep", "with": 0.4, "times": None}
    settings = {"rounds": 30, "round_seconds": 0.02}
    result = numbers.run(slow, workers=2, spares=1, runner=SPARE_LAST, settings=settings)
    numbers.check(result, rounds=30)
    assert any("worker 1 on" in note and "stays slow" in note for note in numbers.heard.notes)
    assert sorted(report.name.split()[1] for report in result.reports) == ["0", "2"]


def test_a_rank_with_more_work_by_design_is_kept(numbers):
    busy = {"at": "round", "task": 1, "do": "sleep", "with": 0.4, "times": None}
    result = numbers.run(busy, workers=2, spares=1, runner=SPARE_LAST, settings={"rounds": 8, "even": False})
    numbers.check(result, rounds=8)
    assert result.recoveries == 0


def test_a_cluster_with_too_few_containers_runs_on_those_that_registered(numbers):
    result = numbers.run(workers=50, runner=CRAMPED)
    numbers.check(result)
    assert f"running on {result.workers} of the 50 workers asked for" in numbers.heard.notes


def test_a_cluster_that_grants_nothing_is_given_up(numbers, monkeypatch):
    monkeypatch.setattr(Distant, "start", lambda self, *_: setattr(self, "start_timeout", 0.3))
    with pytest.raises(ClusterError, match=r"no worker reached the driver in 0\.3 s"):
        numbers.run(workers=2, runner=DISTANT)


def cut_tree_links(task):
    """Shuts this process's connections that have keep-alive on, which only the tree's have."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with (
            suppress(OSError),
            socket.fromfd(int(descriptor.name), socket.AF_INET, socket.SOCK_STREAM) as link,
        ):
            if link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE):
                link.shutdown(socket.SHUT_RDWR)


CUT = {"at": "round", "round": 1, "do": "call", "with": "tests.jobs.test_recovery:cut_tree_links"}


def test_a_link_that_breaks_once_costs_no_worker(numbers):
    result = numbers.run(CUT | {"task": 2}, workers=3)
    numbers.check(result)
    assert result.recoveries == 1
    assert [note[:12] for note in numbers.heard.notes] == ["a link broke"]
