"""The inputs of the clustering benchmarks, in the formats that the tools read, and the metrics of a clustering."""

import gzip
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.measure import ToolError
from benchmarks.topic_corpora import associated_press, generated

FASHION = Path("/usr/share/datasets/fashion-mnist")
_DOCUMENTS = 60_000


def fashion_mnist() -> tuple[np.ndarray, np.ndarray]:
    if not FASHION.is_dir():
        raise ToolError(f"there is no {FASHION}: apt-get install dataset-fashion-mnist")

    def both(kind: str, header: int) -> np.ndarray:
        files = (FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.concatenate(
            [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files]
        )

    return both("images-idx3", 16).reshape(-1, 784).astype(np.float32), both("labels-idx1", 8)


@dataclass(frozen=True)
class Sample:
    name: str
    scale: float
    folder: Path
    max_rows: int = 70_000

    @cached_property
    def labelled(self) -> tuple[Any, np.ndarray | None]:
        from sklearn.datasets import make_moons
        from sklearn.feature_extraction.text import TfidfTransformer

        count = max(round(self.scale * self.max_rows), 600)
        if self.name == "Fashion-MNIST":
            rows, labels = fashion_mnist()
            return rows[:count], labels[:count]
        if self.name == "moons":
            rows, labels = make_moons(count, noise=0.06, random_state=0)
            return rows.astype(np.float32), labels
        counts = associated_press()[0] if self.name == "AP" else generated(round(self.scale * _DOCUMENTS))[0]
        rows = TfidfTransformer().fit_transform(counts[:, np.flatnonzero(counts.sum(axis=0))])
        parts = rows.data.astype(np.float32), rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
        return sparse.csr_array(parts, rows.shape), None

    @property
    def rows(self) -> Any:
        return self.labelled[0]

    @property
    def dense(self) -> bool:
        return isinstance(self.rows, np.ndarray)

    def file(self, suffix: str) -> Path:
        """Returns the rows as an `npy`, `npz`, `csv` or `libsvm` file. Only LIBSVM has a label, which is always 0."""
        path = self.folder / f"cluster-{self.name}-{self.max_rows}.{suffix}"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with (partial := path.with_suffix(".partial")).open("wb") as stream:
                self._write(suffix, stream)
            partial.rename(path)
        return path

    def start(self, k: int) -> Path:
        """Returns a file of k random rows, to be used as initial centres."""
        chosen = self.rows[np.random.default_rng(0).choice(self.rows.shape[0], k, replace=False)]
        np.save(
            path := self.folder / f"cluster-{self.name}-{k}.npy", chosen if self.dense else chosen.toarray()
        )
        return path

    def inertia(self, centres: np.ndarray) -> float:
        """Returns the mean squared distance from a row to its nearest centre."""
        from sklearn.metrics import pairwise_distances_argmin_min

        distances = pairwise_distances_argmin_min(self.rows, centres.astype(np.float32))[1]
        return float(np.square(distances, dtype=np.float64).mean())

    def nmi(self, clusters: np.ndarray) -> float:
        from sklearn.metrics import normalized_mutual_info_score

        return float(normalized_mutual_info_score(self.labelled[1], clusters))

    def _write(self, suffix: str, stream: Any) -> None:
        import pyarrow as pa
        import pyarrow.csv
        from sklearn.datasets import dump_svmlight_file

        if suffix == "npy":
            np.save(stream, self.rows)
        elif suffix == "npz":
            sparse.save_npz(stream, self.rows, compressed=False)
        elif suffix == "csv":
            pyarrow.csv.write_csv(pa.table({f"x{j}": column for j, column in enumerate(self.rows.T)}), stream)
        else:
            rounded = self.rows.astype(np.float64)
            rounded.data = rounded.data.round(6)
            dump_svmlight_file(rounded, np.zeros(rounded.shape[0]), stream, zero_based=False)
