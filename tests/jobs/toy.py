"""A small task with a known answer: gradient descent towards the mean of the numbers in some files."""

import hashlib
import os
import time
from pathlib import Path

import numpy as np

from terafit.jobs.driver import run
from terafit.jobs.where import Where
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError
from terafit.learner.task import Outcome, Round, TaskSpec
from tests.jobs.faulty import faulty

MEAN = "tests.jobs.toy:Mean"


class Mean:
    """Halves its distance from the mean in each round, so a skipped or repeated round shows in the result."""

    def __init__(self, settings, context):
        self.settings = settings
        self.context = context
        self.numbers = {}

    def load(self, split):
        with split.open() as file:
            words = file.read().split()
        for _ in range(10):
            time.sleep(self.seconds("read") / 10)
            self.context.on_read(split.size // 10)
        try:
            self.numbers[split.index] = np.array(words, float)
        except ValueError as error:
            raise DataError(f"{split.file.uri}: not a number") from error
        (self.context.scratch / f"cache-{split.index}").write_bytes(self.numbers[split.index].tobytes())
        return len(words)

    def drop(self, split):
        del self.numbers[split.index]

    def seconds(self, phase):
        return self.settings.get(f"{phase}_seconds", 0)

    def rounds(self, communicator, state):
        numbers = np.concatenate([np.empty(0), *self.numbers.values()])
        rows = int(communicator.allreduce(np.array([len(numbers)]))[0])
        state = state or {"guess": np.zeros(self.settings.get("width", 1)), "round": np.array(0)}
        first = int(state["round"])
        for number in range(first + 1, self.settings.get("rounds", 5) + 1):
            time.sleep(self.seconds("round"))
            gradient = communicator.allreduce(len(numbers) * state["guess"] - numbers.sum())
            state = {"guess": state["guess"] - gradient / max(rows, 1) / 2, "round": np.array(number)}
            yield Round({"round": number}, state, self.settings.get("even", True))
        model = state["guess"].tobytes()
        summary = {
            "guess": state["guess"][-1],
            "first_round": first,
            "order": list(self.numbers),
            "threads": self.context.threads,
            "memory": self.context.memory,
            "pid": os.getpid(),
        }
        return Outcome(rows, summary, hashlib.sha256(model).hexdigest(), lambda file: file.write(model))


class Recorder:
    def __init__(self):
        self.readings, self.rounds, self.notes = [], [], []

    def reading(self, done_bytes, total_bytes):
        self.readings.append((done_bytes, total_bytes))

    def round(self, progress):
        self.rounds.append(progress)

    def note(self, text):
        self.notes.append(text)


class Numbers:
    """Files of random numbers, a split each."""

    def __init__(self, folder, files=8, rows=100):
        self.folder = Path(folder)
        self.folder.mkdir()
        self.marks = self.folder.with_suffix(".marks")
        self.values = np.random.default_rng(0).uniform(1, 9, (files, rows))
        for index, values in enumerate(self.values):
            np.savetxt(self.folder / f"{index:03}.txt", values)
        self.rows = self.values.size

    @property
    def splits(self):
        return [Split(i, file, 0, file.size) for i, file in enumerate(find_files([str(self.folder)]))]

    def run(self, *faults, task=MEAN, settings=None, output=None, listener=None, call=run, **where):
        spec = TaskSpec(task, settings or {})
        if faults:
            spec = faulty(spec, self.marks, *faults)
        self.heard = listener or Recorder()
        return call(spec, self.splits, Where(**where), output=output and str(output), listener=self.heard)

    @property
    def strikes(self):
        return len(list(self.marks.iterdir()))

    def check(self, result, rounds=5):
        assert result.rows == self.rows
        np.testing.assert_allclose(
            result.summary["guess"], self.values.mean() * (1 - 0.5**rounds), rtol=1e-12
        )
