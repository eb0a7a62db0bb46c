"""The tables of the tree benchmarks. Each is written on first use and then kept."""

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
    """Generates correlated, heavy-tailed columns, and a label whose log-odds sum steps, products and sines of them."""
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
    return pa.table({f"x{index}": column for index, column in enumerate(x)} | {"label": (logits > 0) * 1})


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
    columns = {f"pixel{index}": column for index, column in enumerate(rows.toarray().T)}
    return _head(pa.table(columns | {"label": labels.astype(np.int64)}), scale)


class DataSpec(NamedTuple):
    make: Callable[[float], pa.Table]
    form: str
    label: str
    classes: int
    """The number of classes, or 0 for regression."""
    codes: tuple[str, ...] = ()
    """The numeric columns that are categories, for the tools that support categories."""


MAIN = {
    "rossmann": DataSpec(_rossmann, "parquet", "Sales", 0, ("Store", "DayOfWeek")),
    "covtype": DataSpec(partial(_csv, "covtype-sample.csv.gz", ","), "csv", "Cover_Type", 7),
    "dense": DataSpec(_dense, "parquet", "label", 2),
}
UNTUNED = {
    "bank": DataSpec(partial(_csv, "bank-full.csv.gz", ";"), "csv", "y", 2),
    "housing": DataSpec(partial(_csv, "california-housing.csv.gz", ","), "csv", "median_house_value", 0),
    "digits": DataSpec(_digits, "parquet", "label", 2),
}


@dataclass(frozen=True)
class TreeTable:
    """A table in a training file and a test file. Every fifth row is a test row."""

    name: str
    scale: float
    folder: Path

    @property
    def spec(self) -> DataSpec:
        return (MAIN | UNTUNED)[self.name]

    @property
    def available(self) -> bool:
        return self.name == "dense" or REAL_DATA.is_dir()

    def file(self, part: str = "train") -> Path:
        if not self._path("train").exists():
            self._path("train").parent.mkdir(parents=True, exist_ok=True)
            table = self.spec.make(self.scale)
            tested = np.arange(len(table)) % 5 == 4
            for name, rows in ("test", tested), ("train", ~tested):
                unfinished = self._path(name).with_suffix(f".{os.getpid()}")
                (csv.write_csv if self.spec.form == "csv" else parquet.write_table)(
                    table.filter(rows), unfinished
                )
                unfinished.rename(self._path(name))
        return self._path(part)

    def quality(self, predictions: Path) -> dict[str, float]:
        """Returns the test metrics of a Parquet file whose last columns are the prediction or the class
        probabilities.
        """
        read = csv.read_csv if self.spec.form == "csv" else parquet.read_table
        labels, classes = read(self.file("test"))[self.spec.label].to_numpy(), self.spec.classes
        table = parquet.read_table(predictions)
        found = np.column_stack(table.columns[-(classes if classes > 2 else 1) :]).astype(np.float64)
        if not classes:
            return {"rmse": float(np.sqrt(np.mean((found[:, 0] - labels) ** 2)))}
        probabilities = found if classes > 2 else np.hstack([1 - found, found])
        truth = labels[:, None] == np.unique(read(self.file())[self.spec.label].to_numpy())
        return {
            "brier": float(((probabilities - truth) ** 2).sum(axis=1).mean()),
            "error_rate": float(np.mean(probabilities.argmax(axis=1) != truth.argmax(axis=1))),
        }

    def _path(self, part: str) -> Path:
        return self.folder / f"trees-{self.name}" / f"{part}.{self.spec.form}"
