"""Measures the cost of fault tolerance on a generated click log: `python -m benchmarks.reliability`.

It needs an idle machine.
"""

import argparse
import math
import os
import signal
import tempfile
import time
from pathlib import Path
from statistics import median

from terafit.clicks import write_clicks
from terafit.commands.planning import plan_training
from terafit.jobs import driver, output
from terafit.jobs.listener import Quiet
from tests.jobs.faulty import faulty, processes_under
from tests.jobs.odd_runners import SPARE_LAST


def seconds_to_train(data, *faults, listener=None, **options):
    model = data.with_name("model")
    job = plan_training(data, model, options, print)
    spec = faulty(job.spec, data.with_name("marks"), *faults)
    started = time.perf_counter()
    driver.run(spec, job.splits, job.where, output=str(model), listener=listener or Quiet())
    return time.perf_counter() - started


def straggler(data, repeats):
    """Times one online pass with a slow reader. That pass is nearly all reading, so it is the worst case."""
    options = {"solver": "online", "workers": 2, "spares": 1, "runner": SPARE_LAST}
    slow = {"at": "read", "task": 0, "do": "dawdle", "with": 10, "times": None}
    pairs = [
        (seconds_to_train(data, **options), seconds_to_train(data, slow, **options)) for _ in range(repeats)
    ]
    healthy, slowed = map(median, zip(*pairs, strict=True))
    print(
        f"a 10x slower reader, a spare: {slowed:.1f} s against {healthy:.1f} s, {slowed / healthy:.2f}x (at most 2.5x)"
    )


def checkpoints(data, repeats, passes):
    """Times the online solver with and without checkpoints. It has the largest state: three tables."""
    usual, times = output.CHECKPOINT_SECONDS, {math.inf: [], output.CHECKPOINT_SECONDS: [], 0: []}
    for output.CHECKPOINT_SECONDS in [*times] * repeats:
        times[output.CHECKPOINT_SECONDS].append(
            seconds_to_train(data, solver="online", passes=passes, workers=2)
        )
    output.CHECKPOINT_SECONDS = usual
    without = median(times.pop(math.inf))
    for gap, seconds in times.items():
        share = 1 - without / median(seconds)
        print(
            f"checkpoints {gap:g}+ s apart: {median(seconds):.1f} s against {without:.1f} s, {share:.1%} (under 5%)"
        )


class Killer(Quiet):
    """A listener that kills a worker at the first round, and records when the driver notices."""

    killed = noticed = None

    def round(self, progress):
        if not self.killed:
            victim = processes_under(tempfile.gettempdir())[0]
            self.killed = time.perf_counter()
            os.kill(victim, signal.SIGKILL)

    def note(self, text):
        if text.startswith("lost"):
            self.noticed = time.perf_counter()


def kill(data, repeats):
    killers = [Killer() for _ in range(repeats)]
    for killer in killers:
        seconds_to_train(data, listener=killer, solver="online", passes=3, workers=2)
    slowest = max(killer.noticed - killer.killed for killer in killers)
    print(f"a killed worker was noticed within {slowest:.2f} s (at most 5 s)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--passes", type=int, default=40, help="of the run that is checkpointed")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        data = Path(tempfile.tempdir, "clicks.vw")
        with data.open("wb") as file:
            write_clicks(file, options.rows, seed=0)
        seconds_to_train(data, solver="online", passes=2, workers=2)  # Compiles, and fills the page cache.
        straggler(data, options.repeats)
        checkpoints(data, options.repeats, options.passes)
        kill(data, options.repeats)


if __name__ == "__main__":
    main()
