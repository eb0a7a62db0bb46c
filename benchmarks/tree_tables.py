"""The tables that trees are timed on, each made when it is first asked for and then kept."""

import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.workloads import REAL_DATA

_DENSE_ROWS, _DENSE_COLUMNS = 2_500_000, 28


def _dense(scale: float) -> pa.Table:
    """Correlated columns with heavy tails; the odds of the label follow steps, products and waves of them."""
    random, rows = np.random.default_rng(0), max(int(_DENSE_ROWS * scale), 2000)
    factors = random.standard_normal((4, rows), np.float32)
    x = [
        (random.standard_t(5, rows) + random.normal(0, 0.4, 4) @ factors).astype(np.float32)
        for _ in range(_DENSE_COLUMNS)
    ]
    logits = random.logistic(size=rows)
    for rank, (a, b, c) in enumerate(random.integers(0, _DENSE_COLUMNS, (24, 3))):
        shapes = np.tanh(x[a] * x[b]), np.sin(1.5 * x[a]), (x[a] > 0.5) * np.sign(x[c])
        logits += shapes[rank % 3] * random.choice([-2, 2]) / np.sqrt(rank + 1)
    return pa.table({f"x{place}": column for place, column in enumerate(x)} | {"label": (logits > 0) * 1})


def _head(table: pa.Table, scale: float) -> pa.Table:
    return table.slice(0, max(int(len(table) * scale), 2000))


def _rossmann(scale: float) -> pa.Table:
    table = parquet.read_table(REAL_DATA / "rossmann.parquet").replace_schema_metadata()
    table = table.set_column(2, "Date", table["Date"].cast(pa.date32()).cast(pa.int32()))
    return _head(table.drop_columns("Customers"), scale)


def _csv(name: str, delimiter: str, scale: float) -> pa.Table:
    return _head(csv.read_csv(REAL_DATA / name, parse_options=csv.ParseOptions(delimiter=delimiter)), scale)


def _digits(scale: float) -> pa.Table:
    from sklearn.datasets import load_svmlight_file

    with gzip.open(REAL_DATA / "mnist38.train.libsvm.gz") as stream:
        rows, labels = load_svmlight_file(stream, dtype=np.float32)
    columns = {f"pixel{place}": column for place, column in enumerate(rows.toarray().T)}
    return _head(pa.table(columns | {"label": labels.astype(np.int64)}), scale)


class Recipe(NamedTuple):
    make: Callable[[float], pa.Table]
    form: str
    label: str
    classes: int
    """0 for a number."""
    codes: tuple[str, ...] = ()
    """Columns of numbers that are categories, to tools that have categories."""


MAIN = {
    "rossmann": Recipe(_rossmann, "parquet", "Sales", 0, ("Store", "DayOfWeek")),
    "covtype": Recipe(partial(_csv, "covtype-sample.csv.gz", ","), "csv", "Cover_Type", 7),
    "dense": Recipe(_dense, "parquet", "label", 2),
}
UNTUNED = {
    "bank": Recipe(partial(_csv, "bank-full.csv.gz", ";"), "csv", "y", 2),
    "housing": Recipe(partial(_csv, "california-housing.csv.gz", ","), "csv", "median_house_value", 0),
    "digits": Recipe(_digits, "parquet", "label", 2),
}


@dataclass(frozen=True)
class Sheet:
    """Rows 5, 10, 15, ... are the test rows."""

    name: str
    scale: float
    folder: Path

    @property
    def recipe(self) -> Recipe:
        return (MAIN | UNTUNED)[self.name]

    @property
    def available(self) -> bool:
        return self.name == "dense" or REAL_DATA.is_dir()

    def file(self, part: str = "train") -> Path:
        if not self._path("train").exists():
            self._path("train").parent.mkdir(parents=True, exist_ok=True)
            table = self.recipe.make(self.scale)
            tested = np.arange(len(table)) % 5 == 4
            for name, rows in ("test", tested), ("train", ~tested):
                unfinished = self._path(name).with_suffix(f".{os.getpid()}")
                (csv.write_csv if self.recipe.form == "csv" else parquet.write_table)(
                    table.filter(rows), unfinished
                )
                unfinished.rename(self._path(name))
        return self._path(part)

    def quality(self, predictions: Path) -> dict[str, float]:
        """Of a Parquet file whose last columns are the number, or the probabilities of the classes in order."""
        read = csv.read_csv if self.recipe.form == "csv" else parquet.read_table
        labels, classes = read(self.file("test"))[self.recipe.label].to_numpy(), self.recipe.classes
        table = parquet.read_table(predictions)
        found = np.column_stack(table.columns[-(classes if classes > 2 else 1) :]).astype(np.float64)
        if not classes:
            return {"rmse": float(np.sqrt(np.mean((found[:, 0] - labels) ** 2)))}
        chances = found if classes > 2 else np.hstack([1 - found, found])
        truth = labels[:, None] == np.unique(read(self.file())[self.recipe.label].to_numpy())
        return {
            "brier": float(((chances - truth) ** 2).sum(axis=1).mean()),
            "error_rate": float(np.mean(chances.argmax(axis=1) != truth.argmax(axis=1))),
        }

    def _path(self, part: str) -> Path:
        return self.folder / f"trees-{self.name}" / f"{part}.{self.recipe.form}"
