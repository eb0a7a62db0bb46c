"""Initial centres that the user gives. The driver reads them, and they travel to the workers in the settings."""

import base64
import io

import numpy as np

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import LazyBlocks
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.formats.detection import infer_source
from terafit.learner.data.listing import list_input
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import explained, storage_of
from terafit.learner.dataset.sparse import Csr, starts_of
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.cluster.model import ClusterModel
from terafit.learner.models.cluster.settings import MAX_CLUSTERS


def read_centres(path: str, source: Source) -> Csr:
    """Returns the rows of `--centres`, hashed as the data is."""
    parts: list[Csr] = []
    for parse in _lazy_blocks(path, source.unfiltered()):
        SkippedRows(allowed=0).take(block := parse())
        for entry in np.flatnonzero(np.isnan(block.rows.values)):  # Only the fit knows the means to impute.
            position = block.positions[Csr.of(block.rows).entry_rows()[entry]]
            raise DataError(
                f"{block.locate(int(position))}: a starting centre has an empty number: fill it in"
            )
        parts += map(Csr.of, expand_block(block, source.features))
        if sum(part.n_rows for part in parts) > MAX_CLUSTERS:
            raise OptionError(f"--centres {path} has over {MAX_CLUSTERS:,} rows")
    if not any(part.n_rows for part in parts):
        raise DataError(f"--centres {path} has no rows")
    return Csr.concatenate(parts)


def centres_of(model: ClusterModel) -> Csr:
    """Returns a model's centres in the input's units, as a CSR matrix whose column indices are slots."""
    vectors = model.space.inverse_transform(model.centres)
    filled = vectors != 0
    return Csr(starts_of(filled.sum(axis=1)), model.slots[np.nonzero(filled)[1]], vectors[filled])


def encode_centres(centres: Csr) -> str:
    np.savez(stream := io.BytesIO(), *centres)
    return base64.b64encode(stream.getvalue()).decode()


def decode_centres(text: str) -> Csr:
    return Csr(*np.load(io.BytesIO(base64.b64decode(text))).values())


def _lazy_blocks(path: str, source: Source) -> LazyBlocks:
    files = list_input([path], lambda _: None)
    if path.lower().endswith(".npy"):
        yield from _matrix_blocks(path, files[0].uri, source)
        return
    found = infer_source(files, None, source.features, {}, lambda _: None, source)
    if len({(each.is_table, each.format == "libsvm") for each in (found, source)}) > 1:
        raise DataError(f"--centres {path} is in {found.format} format, and the data in {source.format}")
    for file in (file for file in files if file.size):
        yield from found.reader().lazy_blocks(Split(0, file, 0, file.size))


def _matrix_blocks(path: str, uri: str, source: Source) -> LazyBlocks:
    """Reads a .npy matrix, whose column j is LIBSVM's index j, or a table's j-th column of features."""
    from terafit.learner.data.memory.matrix import Matrix

    try:
        with explained("read", path), storage_of(uri).open(uri) as stream:
            matrix = np.lib.format.read_array(io.BytesIO(stream.read()), allow_pickle=False)
    except ValueError as error:
        raise DataError(f"--centres {path} is not a matrix that numpy saved: {error}") from None
    rows = Matrix(matrix)
    if not np.isfinite(rows.dense_matrix()).all():
        raise DataError("the starting centres must be finite numbers")
    if source.format == "libsvm":
        return rows.lazy_blocks(source)
    import pyarrow as pa

    from terafit.learner.data.memory.frame import Frame

    if not source.is_table:
        raise DataError(f"a matrix of centres has no names, and the data is in {source.format} format")
    names = [column.name for column in source.schema.feature_columns]
    if len(names) != rows.width:
        raise DataError(f"the starting centres have {rows.width:,} columns, and the data has {len(names):,}")
    frame = Frame(pa.table(dict(zip(names, matrix.T.astype(np.float64), strict=True))))
    return frame.lazy_blocks(frame.infer_source(source.features, {}, source, lambda _: None))
