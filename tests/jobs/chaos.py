"""Trains again and again while workers are killed and frozen at random.

    python -m tests.jobs.chaos --runs 200

A seed fixes a run's workers and the cues of its faults. What a signal interrupts also depends on timing.
"""

import argparse
import itertools
import os
import random
import signal
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.jobs.faulty import processes_under
from tests.jobs.odd_runners import DISTANT
from tests.jobs.problem import Problem

TIMEOUT = 2
HUNG_SECONDS = 180


class Saboteur:
    """A listener. Each fault waits for the first cue of its kind, then a little longer, and strikes any worker."""

    def __init__(self, seed, scratch):
        self.random = chance = random.Random(seed)
        self.scratch = scratch
        self.where = {
            "workers": chance.choice([2, 2, 3, 4]),
            "spares": chance.choice([0, 0, 1]),
            "runner": chance.choice(["local", DISTANT]),
        }
        self.cues = [chance.choice(["start", "reading", "reading", "round", "round", "round"])]
        self.cues += chance.choices(
            ["reading", "round", "recovery", "recovery", "ending"], k=chance.randrange(3)
        )
        self.first_round = chance.randrange(1, 12)
        self.rounds = 0
        self.struck = Counter()
        self.threads = []
        self.over = threading.Event()
        self.cue("start", 0.6)

    def reading(self, done_bytes, total_bytes):
        if done_bytes:
            self.cue("reading", 0.03)

    def round(self, progress):
        self.rounds += 1
        if self.rounds >= self.first_round:
            self.cue("round", 0.03)
        if progress.get("gap", 1) < 1e-6:
            self.cue("ending", 0.05)

    def note(self, text):
        if text.startswith("lost"):
            self.cue("recovery", 1.5)

    def cue(self, kind, longest_delay):
        while kind in self.cues:
            self.cues.remove(kind)
            action = self.random.choice(["kill", "kill", "freeze", "pause"])
            draws = [self.random.random() * scale for scale in (longest_delay, 1, 2 * TIMEOUT)]
            self.threads.append(threading.Thread(target=self.strike, args=(kind, action, *draws)))
            self.threads[-1].start()

    def strike(self, kind, action, delay, choice, pause):
        """A pause may end before the timeout, or after the worker has been replaced."""
        time.sleep(delay)
        while not (workers := processes_under(self.scratch)):
            if self.over.wait(0.02):
                return
        with (
            suppress(ProcessLookupError),
            os.fdopen(os.pidfd_open(workers[int(choice * len(workers))])) as victim,
        ):
            signal.pidfd_send_signal(victim.fileno(), signal.SIGKILL if action == "kill" else signal.SIGSTOP)
            self.struck.update([action, f"on {kind}"])
            if action == "pause" and not self.over.wait(pause):
                signal.pidfd_send_signal(victim.fileno(), signal.SIGCONT)

    def finish(self):
        self.over.set()
        for thread in self.threads:
            thread.join()


def one_run(problem, seed, folder):
    """Checks the model and that nothing else is left. Returns the counts of what happened, and the model's error."""
    scratch, model = Path(tempfile.gettempdir()), Path(folder, f"run-{seed}", "model")
    saboteur = Saboteur(seed, scratch)
    try:
        result = problem.train(model, saboteur, timeout=TIMEOUT, deadline=HUNG_SECONDS, **saboteur.where)
    finally:
        saboteur.finish()
    assert processes_under(scratch) == []
    assert list(scratch.iterdir()) == []
    assert list(model.parent.iterdir()) == [model]
    return saboteur.struck + Counter(recoveries=result.recoveries), problem.check(model, result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    totals, worst, slowest, failed = Counter(), 0.0, 0.0, []
    with tempfile.TemporaryDirectory() as folder:
        problem = Problem(folder)
        for seed in itertools.count(options.first_seed):
            if totals["runs"] + len(failed) == options.runs:
                break
            tempfile.tempdir = tempfile.mkdtemp(dir=folder)
            started = time.monotonic()
            try:
                counts, error = one_run(problem, seed, folder)
            except Exception:
                failed.append(seed)
                print(f"seed {seed} FAILED\n{traceback.format_exc()}", flush=True)
                continue
            seconds = time.monotonic() - started
            counts["runs"] = int(bool(counts))  # One that ended before its faults struck does not count.
            totals, worst, slowest = totals + counts, max(worst, error), max(slowest, seconds)
            print(f"seed {seed}: {seconds:.1f} s, {dict(counts)}", flush=True)
    print(f"{options.runs - len(failed)} of {options.runs} runs were right and left nothing: {dict(totals)}")
    print(f"the worst objective was off by {worst:.1e}, and the slowest run took {slowest:.0f} s")
    raise SystemExit(f"failed seeds: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
