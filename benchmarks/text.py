"""`train --text` beside scikit-learn's tf-idf and LinearSVC: `python -m benchmarks.text TRAIN.csv TEST.csv`.

The files have the columns `label` and `text`. The timed commands read the first file, fit and save a model.
"""

import json
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.tools import TERAFIT

_REPEATS = 5
_PEER = """
import pickle, sys, pandas
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
rows = pandas.read_csv(sys.argv[1], keep_default_na=False)
with open(sys.argv[2], "wb") as file:
    pickle.dump(make_pipeline(TfidfVectorizer(), LinearSVC()).fit(rows.text, rows.label), file)
"""


def _seconds(command: list[object]) -> tuple[float, float]:
    """Runs a command, and returns its CPU time and its wall time."""
    before, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.perf_counter() - began


def main(train: str, test: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        commands = {
            "terafit": [*TERAFIT, "train", train, "--text", "text", "-o", ours],
            "scikit-learn": [sys.executable, "-c", _PEER, train, theirs],
        }
        runs = [[_seconds(command) for command in commands.values()] for _ in range(_REPEATS)]
        metrics = subprocess.check_output([*TERAFIT, "evaluate", ours, test, "--json"])
        rows = pd.read_csv(test, keep_default_na=False)
        peer = pickle.loads(theirs.read_bytes())
    accuracies = json.loads(metrics)["accuracy"], peer.score(rows.text, rows.label)
    for name, accuracy, local in zip(commands, accuracies, zip(*runs, strict=True), strict=True):
        cpu, clock = map(min, zip(*local, strict=True))
        print(f"{name}: accuracy {accuracy:.2%}, {cpu:.2f} s of CPU, {clock:.2f} s by the clock")


if __name__ == "__main__":
    main(*sys.argv[1:])
