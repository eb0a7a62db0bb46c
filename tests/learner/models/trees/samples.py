"""Generated rows, and fits on ranks that are threads of the test's process."""

import numpy as np
import pyarrow as pa
from pyarrow import csv

from terafit.allreduce import Coordinator
from terafit.commands.planning import plan_training
from terafit.learner.task import Context
from tests.allreduce.ranks import SECRET, start_ranks

TASKS = {
    "number": {"label": "price", "loss": "squared", "drop": "sold,grade"},
    "two classes": {"label": "sold", "drop": "price,grade"},
    "three classes": {"label": "grade", "drop": "price,sold"},
}


def houses(rows=6000, seed=0):
    """Returns a table sorted by price, with informative missing values, a binary column and two categorical ones."""
    random = np.random.default_rng(seed)
    area, age, garden = (
        random.lognormal(4, 0.5, rows).round(1),
        random.integers(0, 90, rows),
        random.random(rows) < 0.3,
    )
    town, unknown = random.zipf(1.4, rows) % 40, random.random(rows) < 0.2
    worth = area * (1 + town % 3) + 80 * unknown - age * ~unknown + 50 * garden + random.normal(0, 10, rows)
    table = {
        "area": area,
        "age": pa.array(age, mask=unknown),
        "garden": garden * 1,
        "town": [f"town {number}" for number in town],
        "roof": pa.array(random.choice(["flat", "tiled"], rows), mask=random.random(rows) < 0.1),
        "price": worth.round(2),
        "sold": np.where(worth + 20 * random.logistic(size=rows) > 130, "yes", "no"),
        "grade": np.array(["low", "fair", "high"])[np.digitize(worth, [80, 200])],
    }
    return pa.table(table).sort_by("price")


def write_houses(path, rows=6000, seed=0):
    csv.write_csv(houses(rows, seed), path)
    return path


def fit_on_ranks(path, ranks, *, threads=1, memory=1 << 30, state=None, **options):
    """Returns the model that all ranks end with, and the states of its rounds."""
    job = plan_training(path, path.with_name("unused"), options | {"workers": ranks}, lambda _: None)

    def work(communicator):
        task = job.spec.build(Context(path.parent, threads, memory, lambda _: None, lambda _: None))
        for split in job.splits[communicator.rank :: ranks]:
            task.load(split)
        states = [done.state for done in task.rounds(communicator, state)]
        return task.model, states

    with Coordinator(SECRET) as coordinator:
        results = [future.result() for future in start_ranks(coordinator.address, ranks, work)]
    assert len({model.to_archive().checksum() for model, _ in results}) == 1
    return results[0]


def assert_same_trees(one, other):
    found, expected = one.to_archive().arrays, other.to_archive().arrays
    assert [name for name in found if not np.array_equal(found[name], expected[name])] == []
    assert one.names == other.names
