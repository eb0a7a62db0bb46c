"""This script made the files beside it. They stand for what users have saved, so they are never made again."""

from pathlib import Path

import numpy as np
from pyarrow import csv

import terafit
from tests.learner.models.trees.samples import TASKS, write_houses

FOLDER = Path(__file__).parent
MODELS = {
    "tree": TASKS["number"],
    "forest": TASKS["two classes"] | {"trees": 3},
    "boosting": TASKS["three classes"] | {"trees": 2},
}

if __name__ == "__main__":
    table = csv.read_csv(write_houses(FOLDER / "houses.csv", 60))
    for family, options in MODELS.items():
        model = terafit.train(table, model=family, depth=3, bins=15, **options)
        model.save(FOLDER / f"{family}.model")
        np.savetxt(FOLDER / f"{family}.scores", model.decision_function(table), "%.12g")
