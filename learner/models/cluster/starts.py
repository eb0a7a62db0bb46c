"""Starting centres that the user gives. The driver reads them, and they travel to the workers in the order."""

import base64
import io
from collections.abc import Callable, Iterator

import numpy as np

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block, Rows, Slots
from terafit.learner.data.expansion import expand_block
from terafit.learner.data.formats import infer_source
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import explained, find_files, storage_of
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.cluster.model import ClusterModel
from terafit.learner.models.cluster.settings import MOST_CLUSTERS
from terafit.learner.runtime.arrays import Floats, Indices


def read_centres(place: str, source: Source) -> Rows:
    parts: list[Rows] = []
    for parse in _pieces(place, source.unfiltered()):
        SkippedRows(allowed=0).take(block := parse())
        parts += expand_block(block, source.features)
        if sum(len(rows.labels) for rows in parts) > MOST_CLUSTERS:
            raise OptionError(f"--centres {place} has over {MOST_CLUSTERS:,} rows")
    if not any(len(rows.labels) for rows in parts):
        raise DataError(f"--centres {place} has no rows")
    return _rows(
        *map(np.concatenate, zip(*((np.diff(r.starts), r.slots, r.values) for r in parts), strict=True))
    )


def centres_of(model: ClusterModel) -> Rows:
    vectors = model.space.original(model.centres)
    filled = vectors != 0
    return _rows(filled.sum(axis=1), model.slots[np.nonzero(filled)[1]], vectors[filled])


def as_text(centres: Rows) -> str:
    np.savez(stream := io.BytesIO(), np.diff(centres.starts), centres.slots, centres.values)
    return base64.b64encode(stream.getvalue()).decode()


def from_text(text: str) -> Rows:
    return _rows(*np.load(io.BytesIO(base64.b64decode(text))).values())


def _rows(lengths: Indices, slots: Slots, values: Floats) -> Rows:
    unused = np.zeros(len(lengths))
    return Rows(
        unused, unused, unused, np.append(0, np.cumsum(lengths)), slots, values, np.empty(0, np.uint16)
    )


def _pieces(place: str, source: Source) -> Iterator[Callable[[], Block]]:
    files = find_files([place])
    if place.lower().endswith(".npy"):
        yield from _matrix_pieces(place, files[0].uri, source)
        return
    own = infer_source(files, None, source.features, {}, lambda _: None, source)
    if ("columns" in own.layout, own.format == "libsvm") != (
        "columns" in source.layout,
        source.format == "libsvm",
    ):
        raise DataError(f"--centres {place} is in {own.format} format, and the data in {source.format}")
    for file in (file for file in files if file.size):
        yield from own.reader().lazy_blocks(Split(0, file, 0, file.size))


def _matrix_pieces(place: str, uri: str, source: Source) -> Iterator[Callable[[], Block]]:
    """Column j is LIBSVM's index j, or a table's j-th column of features."""
    from terafit.learner.data.memory.matrix import Matrix

    try:
        with explained("read", place), storage_of(uri).open(uri) as stream:
            matrix = np.lib.format.read_array(io.BytesIO(stream.read()), allow_pickle=False)
    except ValueError as error:
        raise DataError(f"--centres {place} is not a matrix that numpy saved: {error}") from None
    rows = Matrix(matrix)
    if not np.isfinite(rows.dense_matrix()).all():
        raise DataError("the starting centres must be finite numbers")
    if source.format == "libsvm":
        return rows.lazy_blocks(source)
    import pyarrow as pa

    from terafit.learner.data.memory.frame import Frame
    from terafit.learner.data.tables.columns import FEATURES, columns_of

    if "columns" not in source.layout:
        raise DataError(f"a matrix of centres has no names, and the data is in {source.format} format")
    names = [column.name for column in columns_of(source.layout) if column.role in FEATURES]
    if len(names) != rows.width:
        raise DataError(f"the starting centres have {rows.width:,} columns, and the data has {len(names):,}")
    frame = Frame(pa.table(dict(zip(names, matrix.T.astype(np.float64), strict=True))))
    return frame.lazy_blocks(frame.settle(source.features, {}, source, lambda _: None))
