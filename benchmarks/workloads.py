"""The inputs of the linear benchmarks. Each file is written on first use and then kept."""

import gzip
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from isal import igzip
from pyarrow import parquet
from scipy import sparse

from benchmarks import generators
from benchmarks.table_files import WRITERS
from terafit.clicks import click_table, write_clicks
from terafit.commands.inputs import Input
from terafit.commands.options import Options
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.features.options import Features

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("TERAFIT_TEST_FILES", ROOT.parent / "shared")) / "data"
_PARTS = ("train", "test")
_TABLE_BATCH = 100_000
"""The batch size of `write_clicks`, so that the tables hold the same rows as the text."""


class DataSpec(NamedTuple):
    """How to write a data set, its number of rows at scale 1, and the options with which it is fitted."""

    write: Callable[[BinaryIO, int, int], None]
    rows: int
    l2: float
    bits: int
    pairs: tuple[str, ...] = ()
    classes: int = 2


def _real(name: str, form: str, positive: float = 1) -> DataSpec:
    def write(stream: BinaryIO, rows: int, seed: int) -> None:
        with gzip.open(REAL_DATA / f"{name}.{_PARTS[seed]}.{form}.gz") as lines:
            for label, rest in (line.split(b" ", 1) for line in lines):
                bar = b"" if form == "vw" else b"| "
                stream.write(b"%d %s%s" % (1 if float(label) == positive else -1, bar, rest))

    return DataSpec(write, 0, 1, 18)


_documents = partial(partial, generators.documents)
_LONG_STEM = "referrer=www.example.com/catalogue/department/item_"
MAIN = {
    "clicks": DataSpec(write_clicks, 4_000_000, 10, 24),
    "text": DataSpec(_documents(vocabulary=47_236, draws=96), 2_400_000, 1, 18),
    "cross": DataSpec(generators.crossed, 1_000_000, 100, 22, ("ui", "uc", "ic")),
}
SHAPES = {
    "dense": DataSpec(partial(generators.dense, columns=200), 80_000, 1, 18),
    "wide": DataSpec(_documents(vocabulary=4_000_000, draws=2000), 8000, 1, 22),
    "long-names": DataSpec(_documents(vocabulary=500_000, draws=30, stem=_LONG_STEM), 110_000, 1, 22),
    "20-classes": DataSpec(_documents(vocabulary=47_236, draws=96, classes=20), 150_000, 1, 22, classes=20),
}
REAL = {
    "a9a": _real("a9a", "libsvm"),
    "ijcnn1": _real("ijcnn1", "libsvm"),
    "mnist38": _real("mnist38", "libsvm", positive=8),
    "rcv1-small": _real("rcv1-small", "vw"),
}
RECIPES = MAIN | SHAPES | REAL


class Matrix(NamedTuple):
    """Hashed rows and their labels. Column j holds the feature with the slot `slots[j]`."""

    rows: sparse.csr_array
    labels: np.ndarray
    slots: np.ndarray


def hashed_blocks(path: Path, features: Features) -> Iterator[tuple[sparse.csr_array, np.ndarray]]:
    """Yields blocks of rows, with a column for every slot of the hash table, and their labels."""
    found = Input.find(path, Options({}), lambda _: None, features)
    reader = found.source.reader()
    for parse in (parse for split in found.splits(1) for parse in reader.lazy_blocks(split)):
        for rows in expand_block(parse(), found.source.features):
            arrays = rows.values.astype(np.float32), rows.slots.astype(np.int32), rows.starts.astype(np.int32)
            block = sparse.csr_array(arrays, (len(rows.labels), 1 << features.bits))
            block.sum_duplicates()
            block.eliminate_zeros()
            yield block, rows.labels.astype(np.int32)


_ARRAYS = ("values", "columns", "starts", "labels", "slots")


@dataclass(frozen=True)
class Workload:
    """A data set at some scale, in each of the formats that the tools read."""

    name: str
    scale: float
    folder: Path

    @property
    def spec(self) -> DataSpec:
        return RECIPES[self.name]

    @property
    def flags(self) -> list[str]:
        """The feature options, which are the same for terafit and VW."""
        return ["-b", str(self.spec.bits), *(word for pair in self.spec.pairs for word in ("-q", pair))]

    def rows(self, part: str = "train") -> int:
        return max(int(self.spec.rows * self.scale / (1 if part == "train" else 10)), 1000)

    def text(self, part: str = "train") -> Path:
        seed = _PARTS.index(part)
        return self._cached_file(f"{part}.vw", lambda stream: self.spec.write(stream, self.rows(part), seed))

    def head(self, rows: int, times: int = 1) -> Path:
        def write(stream: BinaryIO) -> None:
            with self.text().open("rb") as lines:
                stream.writelines([b"".join(islice(lines, rows))] * times)

        return self._cached_file(f"first-{rows}-x{times}.vw", write)

    def gzipped(self) -> Path:
        def write(stream: BinaryIO) -> None:
            with self.text().open("rb") as plain, igzip.open(stream, "wb") as packed:
                shutil.copyfileobj(plain, packed, 1 << 22)

        return self._cached_file("train.vw.gz", write)

    def table(self, form: str, part: str = "train") -> Path:
        """Returns the click log in one of the forms of `table_files.WRITERS`."""

        def write(path: Path) -> None:
            random, rows = np.random.default_rng(_PARTS.index(part)), self.rows(part)
            sizes = [min(_TABLE_BATCH, rows - at) for at in range(0, rows, _TABLE_BATCH)]
            WRITERS[form](pa.concat_tables(click_table(size, random) for size in sizes), path)

        return self._cached(f"{part}.{form}", write)

    def parts(self, form: str, files: int, rows: int) -> Path:
        """Returns a folder that holds the log's first `rows` rows in so many files of equal size."""

        def write(folder: Path) -> None:
            folder.mkdir()
            table, step = parquet.read_table(self.table("parquet")), rows // files
            with self.text().open("rb") as lines:
                for index in range(files):
                    path = folder / f"part-{index:05}.{form}"
                    if form == "vw":
                        path.write_bytes(b"".join(islice(lines, step)))
                    else:
                        WRITERS[form](table.slice(index * step, step), path)

        return self._cached(f"{rows}-rows-in-{files}.{form}", write)

    def libsvm(self) -> Path:
        """Returns the hashed features as a LIBSVM file, for peers that cannot hash or cross."""

        def write(stream: BinaryIO) -> None:
            rows, labels, slots = self.matrix()
            names = generators.words(" ", np.arange(1, len(slots) + 1))
            for batch in generators.batches(len(labels), rows.nnz / len(labels)):
                generators.write_pairs(stream, labels[batch], rows[batch], names, bar="")

        return self._cached_file("train.libsvm", write)

    def matrix_files(self, part: str = "train") -> list[Path]:
        paths = [self.folder / self.name / f"{part}.{name}.npy" for name in _ARRAYS]
        if not paths[-1].exists():
            for path, array in zip(paths, self._hashed(part), strict=True):
                self._cached_file(path.name, partial(np.save, arr=array))
        return paths

    def matrix(self, part: str = "train") -> Matrix:
        *arrays, labels, slots = (np.load(path, mmap_mode="r") for path in self.matrix_files(part))
        return Matrix(sparse.csr_array(tuple(arrays), (len(labels), len(slots))), labels, slots)

    def _hashed(self, part: str) -> tuple[np.ndarray, ...]:
        features = Features(bits=self.spec.bits, interactions=self.spec.pairs)
        blocks, labels = zip(*hashed_blocks(self.text(part), features), strict=True)
        used = np.zeros(1 << self.spec.bits, bool)
        for block in blocks:
            used[block.indices] = True
        columns = np.cumsum(used, dtype=np.int32) - 1
        for block in blocks:
            block.indices = columns[block.indices]
        whole = sparse.vstack(blocks, format="csr")
        return whole.data, whole.indices, whole.indptr, np.concatenate(labels), np.flatnonzero(used)

    def _cached_file(self, name: str, write: Callable[[BinaryIO], object]) -> Path:
        def write_file(path: Path) -> None:
            with path.open("wb") as stream:
                write(stream)

        return self._cached(name, write_file)

    def _cached(self, name: str, write: Callable[[Path], object]) -> Path:
        path = self.folder / self.name / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write(unfinished := path.with_name(f"{name}.{os.getpid()}.part"))
            unfinished.rename(path)
        return path
