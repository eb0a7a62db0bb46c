"""Runs in which nothing fails but the task or its options."""

import errno
import logging
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from terafit.jobs import child, driver
from terafit.jobs.failures import TaskError
from terafit.jobs.resources import machine_memory
from terafit.jobs.where import Where
from terafit.learner.errors import ClusterError, DataError, OptionError, ResourceError, StorageError
from terafit.learner.task import TaskSpec
from tests.conftest import ROOT
from tests.jobs.toy import MEAN, Numbers, Recorder


class OwnError(DataError):
    pass


@pytest.mark.parametrize("where", [{}, {"runner": "local"}, {"workers": 3}, {"workers": 2, "spares": 1}])
def test_every_runner_publishes_the_right_model(numbers, model, where, capfd):
    result = numbers.run(output=model, **where)
    numbers.check(result)
    assert np.fromfile(model) == result.summary["guess"]
    assert list(model.parent.iterdir()) == [model]
    assert (result.summary["pid"] == os.getpid()) == (not where)
    total = sum(split.size for split in numbers.splits)
    assert numbers.heard.readings[-1] == (total, total)
    assert numbers.heard.rounds == [{"round": number} for number in range(1, 6)]
    assert sum(report.input_bytes for report in result.reports) == total
    assert capfd.readouterr() == ("", "")


def test_a_lone_worker_reads_in_input_order_with_the_whole_machine(numbers):
    (numbers.folder / "005.txt").write_text("1\n" * 9999)
    result = numbers.run(threads=3)
    assert result.summary["order"] == list(range(8))
    assert (result.summary["threads"], result.summary["memory"]) == (3, machine_memory())
    assert (result.workers, result.recoveries, result.local_share) == (1, 0, None)


def test_a_local_run_repeats_bit_for_bit_whoever_is_late(numbers):
    late = [{"at": "build", "task": task, "do": "sleep", "with": 1, "times": None} for task in (0, 2)]
    first, second = (numbers.run(fault, workers=3) for fault in late)
    assert first.summary | {"pid": 0} == second.summary | {"pid": 0}
    assert [report.name for report in first.reports] == [report.name for report in second.reports]
    assert first.summary["memory"] == machine_memory() // 3


@pytest.mark.parametrize("files", [0, 2])
def test_workers_may_outnumber_the_splits(numbers, files):
    result = driver.run(TaskSpec(MEAN, {}), numbers.splits[:files], Where(workers=3), listener=Recorder())
    assert (result.rows, result.workers) == (100 * files, 3)


def test_each_workers_time_and_traffic_is_reported(numbers):
    slow = {"at": "round", "rank": 1, "round": 1, "do": "sleep", "with": 0.5}
    first, second = numbers.run(slow, settings={"read_seconds": 0.05, "width": 10_000}, workers=2).reports
    assert min(first.reading, second.reading) >= 0.2
    assert second.computing >= 0.5 and first.waiting > 0.1
    assert first.bytes_sent == second.bytes_sent >= 5 * 80_000


def test_the_same_note_from_many_workers_is_shown_once(numbers):
    note = {"at": "build", "do": "note", "with": "compiling", "times": None}
    numbers.run(note, {"at": "end", "do": "call", "with": f"{__name__}:warn", "times": None}, workers=2)
    assert numbers.heard.notes == ["compiling", "logged"]


def warn(_):
    logging.getLogger("library").warning("logged")


@pytest.mark.parametrize("where", [{}, {"workers": 2}, {"call": child.run}])
def test_bad_data_ends_the_run_with_its_own_error_and_spares_the_old_model(numbers, model, where):
    (numbers.folder / "005.txt").write_text("five")
    with pytest.raises(DataError) as caught:
        numbers.run(output=model, **where)
    assert str(caught.value) == f"{numbers.folder}/005.txt: not a number"
    assert model.read_bytes() == b"earlier"
    assert list(model.parent.iterdir()) == [model]


@pytest.mark.parametrize("phase", ["build", "load", "round", "write"])
@pytest.mark.parametrize(
    ("raised", "expected", "words"),
    [
        (["terafit.learner.errors:OptionError", "no"], OptionError, "^no$"),
        (["builtins:MemoryError"], ResourceError, "ran out of memory. Make the model smaller"),
        (["builtins:OSError", errno.ENOSPC, "full"], ResourceError, "no room for its cache.*TMPDIR"),
        (["builtins:KeyError", "bug"], TaskError, "(?s)Traceback.*faulty.py.*KeyError: 'bug'"),
    ],
)
def test_errors_that_would_recur_are_explained_and_not_retried(
    numbers, model, phase, raised, expected, words
):
    with pytest.raises(expected, match=words):
        numbers.run({"at": phase, "do": "raise", "with": raised, "times": 9}, output=model)
    assert numbers.strikes == 1
    assert model.read_bytes() == b"earlier"


def test_an_error_does_not_wait_for_the_other_workers(numbers):
    faults = [
        {"at": "load", "task": 0, "do": "sleep", "with": 3600},
        {"at": "load", "task": 1, "do": "raise", "with": ["tests.jobs.test_driver:OwnError", "mine"]},
    ]
    with pytest.raises(OwnError, match=r"^mine$"):
        numbers.run(*faults, workers=2)


@pytest.mark.parametrize("phase", ["loaded", "round"])
def test_a_storage_error_is_retried_a_few_times(numbers, phase):
    fault = {"at": phase, "do": "raise", "with": ["terafit.learner.errors:StorageError", "503"], "times": 2}
    result = numbers.run(fault)
    numbers.check(result)
    assert (result.recoveries, result.summary["order"]) == (2, list(range(8)))
    with pytest.raises(StorageError, match="503"):
        numbers.run(fault | {"times": None})


@pytest.mark.parametrize(("change", "words"), [(Path.unlink, "vanished"), (Path.touch, "changed")])
def test_an_input_that_changes_is_an_error(numbers, change, words):
    splits = numbers.splits
    os.utime(numbers.folder / "003.txt", (0, 0))
    change(numbers.folder / "003.txt")
    with pytest.raises(DataError, match=f"003.txt {words}"):
        driver.run(TaskSpec(MEAN, {}), splits, Where(), listener=Recorder())


@pytest.mark.parametrize(
    ("change", "words"),
    [({"rows": 799}, "800 rows were read, but worker 1"), ({"checksum": "x"}, "another model")],
)
def test_nothing_is_published_unless_all_ranks_agree(numbers, model, change, words):
    with pytest.raises(ClusterError, match=words):
        numbers.run({"at": "end", "rank": 1, "do": "change", "with": change}, workers=2, output=model)
    assert model.read_bytes() == b"earlier"


class Uneven:
    def __init__(self, settings, context):
        pass

    def load(self, split):
        return 0

    def rounds(self, communicator, state):
        if communicator.rank:
            communicator.allreduce(np.ones(1))
        yield from ()


def test_a_rank_that_makes_one_call_more_fails_instead_of_hanging(numbers):
    with pytest.raises(TaskError, match=r"in barrier.*rank 1 is in sum"):
        numbers.run(task="tests.jobs.test_driver:Uneven", workers=2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("models/model/below", StorageError), ("models", OptionError), ("numbers/000.txt", OptionError)],
)
def test_an_unfit_output_is_found_before_any_work(numbers, model, tmp_path, name, expected):
    with pytest.raises(expected, match=name):
        numbers.run({"at": "build", "do": "note", "with": "built"}, output=tmp_path / name)
    assert numbers.strikes == 0


def test_the_deadline_ends_a_run(numbers):
    with pytest.raises(ClusterError, match=r"deadline of 0\.5 s"):
        numbers.run(settings={"round_seconds": 3600}, workers=2, deadline=0.5)


@pytest.mark.parametrize("task", ["no.such:Task", "tests.jobs.toy:Absent", "absent.py:Task", "__main__:Task"])
def test_a_task_that_cannot_be_found_is_named(numbers, task):
    with pytest.raises(OptionError, match=task.partition(":")[0]):
        numbers.run(task=task)


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"workers": 1.5},
        {"workers": 10**6},
        {"spares": -1},
        {"threads": 0},
        {"runner": "spark"},
        {"runner": "inline", "workers": 2},
        {"deadline": 0},
        {"timeout": float("nan")},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        Where(**options)


def test_two_runs_on_one_host_do_not_meet(numbers, tmp_path):
    others = Numbers(tmp_path / "others", files=3, rows=7)
    with ThreadPoolExecutor() as pool:
        for run in [
            pool.submit(lambda n: n.check(n.run(workers=2, settings={"round_seconds": 0.1})), data)
            for data in (numbers, others)
        ]:
            run.result()


@pytest.mark.parametrize("call", [driver.run, child.run])
def test_the_callers_process_is_left_alone(numbers, call):
    def process_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGVTALRM)]
        return Path.cwd(), sys.stdout, sys.stderr, handlers, logging.root.handlers[:], dict(os.environ)

    before, during, on_term = process_state(), [], signal.getsignal(signal.SIGTERM)
    listener = Recorder()
    listener.round = lambda _: during.append(process_state())
    result = numbers.run(call=call, listener=listener, settings={"round_seconds": 0.01})
    numbers.check(result)
    assert during == [before] * 5
    assert signal.getsignal(signal.SIGTERM) == on_term
    assert (result.summary["pid"] == os.getpid()) == (call is driver.run)


@pytest.mark.parametrize("call", [driver.run, child.run])
def test_an_interrupt_in_the_listener_ends_the_run(numbers, call):
    listener = Recorder()
    listener.round = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        numbers.run(call=call, listener=listener, workers=2, settings={"rounds": 10**6, "round_seconds": 0.1})


def test_the_death_of_the_child_is_explained(numbers):
    with pytest.raises(ClusterError, match="ended by signal 9"):
        numbers.run({"at": "round", "do": "kill"}, call=child.run)


def test_the_documented_examples_run_in_a_folder_with_its_own_jobs_package(tmp_path, scratch):
    for package in ("jobs", "allreduce"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise ImportError('not ours')")
    page = (ROOT / "docs" / "guides" / "allreduce.md").read_text()
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", page, re.S):
        (tmp_path / name).write_text(code)
    sessions = re.findall(r"```console\n(.*?)```", page, re.S)
    assert len(sessions) == 2
    for session in sessions:
        lines = session.splitlines()
        script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        shown = subprocess.check_output(
            script, shell=True, cwd=tmp_path, text=True, env=os.environ | {"PATH": path}
        )
        assert shown.splitlines() == [line for line in lines if not line.startswith("$ ")]
