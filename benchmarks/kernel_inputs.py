"""The kernel SVM's inputs. Every tool gets the same two LIBSVM files."""

import csv
import gzip
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import REAL_DATA

Halves = list[tuple[Any, np.ndarray]]
"""Two pairs of rows and labels: the training set and the test set."""


class Problem(NamedTuple):
    load: Callable[[], Halves]
    C: float
    gamma: float
    real: bool = True


def _published(name: str, limit: int | None = None) -> Halves:
    from sklearn.datasets import load_svmlight_files

    found = load_svmlight_files([REAL_DATA / f"{name}.{part}.libsvm.gz" for part in ("train", "test")])
    return [(found[at][:limit], found[at + 1][:limit]) for at in (0, 2)]


def _by_fifths(rows: Any, labels: np.ndarray) -> Halves:
    test = np.arange(len(labels)) % 5 == 4
    return [(rows[part], labels[part]) for part in (~test, test)]


def _covtype() -> Halves:
    """Returns the covtype sample with its columns scaled to [0, 1]."""
    table = np.loadtxt(REAL_DATA / "covtype-sample.csv.gz", delimiter=",", skiprows=1)
    return _by_fifths(table[:, :-1], np.where(table[:, -1] == 2, 1, -1))


def _news() -> Halves:
    from sklearn.feature_extraction.text import TfidfVectorizer

    with gzip.open(REAL_DATA / "ag-news.test.csv.gz", "rt") as lines:
        labels, titles, _ = zip(*csv.reader(lines), strict=True)
    return _by_fifths(TfidfVectorizer().fit_transform(titles).sorted_indices(), np.array(labels, int))


def _blobs() -> Halves:
    from sklearn.datasets import make_blobs

    return _by_fifths(*make_blobs(25_000, 16, centers=26, cluster_std=5, random_state=0))


PROBLEMS = {
    "ijcnn1": Problem(partial(_published, "ijcnn1"), 32, 2),
    "mnist38": Problem(partial(_published, "mnist38"), 10, 0.02),
    "covtype": Problem(_covtype, 10, 10),
    "a9a-2000": Problem(partial(_published, "a9a", 2000), 1, 0.05),
    "headlines": Problem(_news, 2, 1),
    "26-classes": Problem(_blobs, 10, 0.002, real=False),
}


def files(name: str, folder: Path, scale: float) -> tuple[Path, Path]:
    """Returns the paths of the training file and the test file, and writes them if they are missing."""
    from scipy import sparse
    from sklearn.datasets import dump_svmlight_file

    paths = folder / f"kernel-{name}.train.libsvm", folder / f"kernel-{name}.test.libsvm"
    if not paths[1].exists():
        halves = [(sparse.csr_array(rows), labels) for rows, labels in PROBLEMS[name].load()]
        halves = [(rows[: (n := max(int(scale * len(labels)), 400))], labels[:n]) for rows, labels in halves]
        width = halves[0][0].indices.max() + 1  # scikit-learn refuses a column that training did not have.
        for (rows, labels), path in zip(halves, paths, strict=True):
            rows = sparse.csr_matrix(rows[:, :width])
            dump_svmlight_file(rows, labels, str(path.with_suffix(".part")), zero_based=False)
            path.with_suffix(".part").replace(path)
    return paths
