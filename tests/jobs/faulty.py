"""A wrapper that makes any task fail on cue, and the means to see what a run leaves behind."""

import os
import pkgutil
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from terafit.learner.task import TaskSpec


def hold_the_gil(seconds):
    """Computes in one call to C, during which no other thread of the process runs."""
    started = time.process_time()
    sum(range(10**6))
    sum(range(int(seconds / (time.process_time() - started) * 10**6)))


def faulty(spec, marks, *faults):
    """A fault has a phase (`at`) and an action (`do`). It may name a `task`, `rank`, `round` or `times`."""
    Path(marks).mkdir(exist_ok=True)
    settings = {"factory": spec.factory, "settings": spec.settings, "marks": str(marks), "faults": faults}
    return TaskSpec("tests.jobs.faulty:Faulty", settings)


class Faulty:
    def __init__(self, settings, context):
        self.settings = settings
        self.context = context
        attempt = os.environ.get("mapreduce_task_attempt_id", "attempt_0_0")  # noqa: SIM112
        task, retry = map(int, attempt.split("_")[-2:])
        self.identity = {"task": task, "retry": retry}
        self.last_cue = None
        self.reach("build")
        self.inner = TaskSpec(settings["factory"], settings["settings"]).build(
            replace(context, on_read=self.on_read)
        )

    def on_read(self, count):
        self.reach("read")
        self.context.on_read(count)

    def load(self, split):
        self.reach("load", split=split.index)
        rows = self.inner.load(split)
        self.reach("loaded", split=split.index)
        return rows

    def drop(self, split):
        self.inner.drop(split)

    def rounds(self, communicator, state):
        self.identity["rank"] = communicator.rank
        self.reach("start" if state is None else "resume")
        rounds, number = self.inner.rounds(communicator, state), 0
        while True:
            try:
                done = next(rounds)
            except StopIteration as end:
                outcome = end.value
                break
            number += 1
            self.reach("round", round=number)
            yield done
        if change := self.reach("end"):
            outcome = replace(outcome, **change)

        def write(file):
            self.reach("write")
            outcome.write(file)

        return replace(outcome, write=outcome.write and write)

    def reach(self, phase, **details):
        here = {"at": phase, **self.identity, **details}
        for index, fault in enumerate(self.settings["faults"]):
            cues = fault.keys() - {"do", "times", "with"}
            if all(here.get(cue) == fault[cue] for cue in cues) and self.claim(index, fault.get("times", 1)):
                return self.act(fault["do"], fault.get("with"))
        return None

    def claim(self, index, times):
        """Whether the fault may still strike, counting over all processes. None stands for always."""
        for turn in range(times or 0):
            with suppress(FileExistsError):
                Path(self.settings["marks"], f"{index}.{turn}").touch(exist_ok=False)
                return True
        return times is None

    def act(self, action, argument):
        match action:
            case "kill":
                signal.raise_signal(signal.SIGKILL)
            case "freeze":
                signal.raise_signal(signal.SIGSTOP)
            case "sleep":
                time.sleep(argument)
            case "dawdle":  # Makes the time from one such cue to the next this many times longer.
                if self.last_cue:
                    time.sleep((argument - 1) * (time.monotonic() - self.last_cue))
                self.last_cue = time.monotonic()
            case "compute":
                hold_the_gil(argument)
            case "raise":
                raise pkgutil.resolve_name(argument[0])(*argument[1:])
            case "note":
                self.context.on_note(argument)
            case "change":
                return argument
            case "call":
                pkgutil.resolve_name(argument)(self)
        return None


def processes_under(folder):
    """The live processes that a run with its temporary files in this folder has started."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder).encode() in (process / "cmdline").read_bytes().partition(b"--scratch=")[2]:
                found.append(int(process.name))
    return sorted(found)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value
