"""Converts the data that Python users pass to paths or to rows in memory, without importing pandas, polars or scipy."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from terafit.commands.inputs import StrPaths
from terafit.learner.data.block import MAX_MAGNITUDE
from terafit.learner.data.memory import InMemory, Labels
from terafit.learner.data.memory.frame import Frame
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.schema.columns import FEATURES, Role
from terafit.learner.data.schema.names import listed
from terafit.learner.data.source import Source
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.column_parser import ColumnParser
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.arrays import Floats


def is_paths(data: Any) -> bool:
    places = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(place, str | os.PathLike) for place in places)


def is_table(data: Any) -> bool:
    """Returns whether the data has named columns: a data frame, an Arrow table, a record array, or dictionaries."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], Mapping)
    if hasattr(data, "tocsr"):
        return False
    is_column = len(getattr(data, "shape", ())) == 1 or isinstance(data, pa.ChunkedArray)
    return (
        isinstance(data, Mapping)
        or (hasattr(data, "__arrow_c_stream__") and not is_column)
        or _is_pandas(data)
    )


def _is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc") and data.ndim == 2


def is_array(option: Any) -> bool:
    """Returns whether `label` or `weight` holds a value for each row, as opposed to naming a column."""
    return isinstance(option, Labels) or (hasattr(option, "__len__") and not isinstance(option, str))


def to_builtin(option: Any) -> Any:
    """Converts numpy values, sequences and paths to Python's own types. Parameter grids are full of numpy's numbers."""
    if isinstance(option, np.generic | np.ndarray) or hasattr(option, "tolist"):
        return option.tolist()
    if isinstance(option, list | tuple | range):
        return tuple(map(to_builtin, option))
    if isinstance(option, Mapping):
        return {to_builtin(key): to_builtin(value) for key, value in option.items()}
    return os.fspath(option) if isinstance(option, os.PathLike) else option


def read_input(
    data: Any, y: Any, options: dict[str, Any], trained: Source | None = None
) -> StrPaths | InMemory:
    """Returns the data as paths, or as rows in memory with their labels and weights.

    It removes from the options any `label` and `weight` that are arrays. `trained` is the source of the model that will
    score the rows.
    """
    if y is not None and not is_array(y):
        raise OptionError(f"y holds a label for each row, and is {y!r}: is it meant as label= or output=?")
    if y is not None and options.get("label") is not None:
        raise OptionError("give y or label=, not both")
    y, weights = (
        options.pop(name) if is_array(options.get(name)) else given
        for name, given in (("label", y), ("weight", None))
    )
    if is_paths(data):
        if y is not None or weights is not None:
            raise OptionError(
                "files hold their own labels and weights: name a table's with label= and weight="
            )
        paths: StrPaths = data
        return paths
    if options.get("categorical") is not None and not (trained or is_table(data)):
        data = _with_categories(_as_matrix(data), options)
    rows = _in_memory(data, trained)
    if y is not None:
        rows.labels = (
            y if isinstance(y, Labels) else read_labels(y, booleans_as_words=isinstance(rows, Frame))
        )
        _require_length(rows, "labels", rows.labels.values)
    if weights is not None:
        rows.weights = _read_weights(weights)
        _require_length(rows, "weights", rows.weights)
    return rows


def _in_memory(data: Any, trained: Source | None) -> InMemory:
    if is_table(data):
        table = as_table(data)
        if trained and trained.format == "libsvm":
            return Matrix(np.column_stack([column.to_numpy() for column in table.columns]))
        return Frame(table)
    matrix = _as_matrix(data)
    if trained and trained.is_table and matrix.ndim == 2:
        return Frame(matrix_as_table(matrix, feature_names(trained)))
    return Matrix(matrix)


def _with_categories(matrix: Any, options: dict[str, Any]) -> Any:
    """Returns the matrix as a table, and turns the option `categorical` from its indices or mask into names."""
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2:
        raise OptionError("categorical= needs a table or a dense matrix: call toarray() on a sparse one")
    names = np.array(default_names(matrix.shape[1]))
    try:
        given = np.atleast_1d(options["categorical"])
        chosen = names[given].tolist() if given.size else []
    except IndexError:
        raise OptionError(
            f"categorical= takes a matrix's column indices from 0 to {len(names) - 1}, or a mask of {len(names)} "
            f"booleans, not {options['categorical']!r}"
        ) from None
    options.update(categorical=chosen, numeric=sorted(set(names.tolist()) - set(chosen)))
    return matrix_as_table(matrix, names.tolist())


def default_names(width: int) -> list[str]:
    """Returns scikit-learn's names for the columns of a matrix."""
    return [f"x{index}" for index in range(width)]


def _as_matrix(data: Any) -> Any:
    if hasattr(data, "tocsr"):
        return data
    if getattr(data, "mask", None) is not None and isinstance(data, np.ndarray):
        return np.ma.filled(data.astype(float), np.nan)
    with suppress(ValueError):
        if (matrix := np.asarray(data, object if isinstance(data, list) else None)).ndim:
            return matrix
    raise DataError(
        f"cannot read a {type(data).__name__}: give paths, a numpy or scipy matrix, "
        "a pandas or polars data frame, or an Arrow table"
    )


def feature_names(source: Source) -> list[str]:
    """Returns the names of a table's feature columns, as the user wrote them."""
    return [column.title or column.name for column in source.schema.columns if column.role in FEATURES]


def matrix_as_table(matrix: Any, titles: list[str]) -> Any:
    """Returns a matrix as an Arrow table, whose columns get these names in order."""
    if matrix.shape[1] != len(titles):
        raise DataError(
            f"the matrix has {matrix.shape[1]:,} columns, and the model takes {len(titles):,}: {listed(titles)}"
        )
    dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return as_table(dict(zip(titles, dense.T, strict=True)))


def as_table(data: Any) -> Any:
    """Converts anything that `is_table` accepts to an Arrow table."""
    if isinstance(data, np.ndarray):
        data = {name: data[name] for name in data.dtype.names or ()}
    elif isinstance(data, list):
        keys = dict.fromkeys(key for row in data for key in row)
        data = {key: [row.get(key) for row in data] for key in keys}
    if not (isinstance(data, Mapping) or _is_pandas(data)):
        return pa.table(data)
    titles, columns = [], []
    for title, cells in data.items():
        if not is_array(cells):
            raise DataError(f"{title!r} is not a column of values; one row goes to predict_one")
        titles.append(str(title))
        columns.append(_column(cells))
    if len(set(map(len, columns))) > 1:
        raise DataError("the table's columns differ in length")
    return pa.Table.from_arrays(columns, titles)


def _column(cells: Any) -> Array:
    """Converts a column to Arrow. Cells of mixed or unknown types become text, as they would in a CSV file."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if hasattr(cells, "to_arrow"):
        return cells.to_arrow()
    with suppress(pa.ArrowException, OverflowError):
        column = pa.array(cells.sparse.to_dense() if hasattr(cells, "sparse") else cells, from_pandas=True)
        if not isinstance(getattr(column.type, "value_type", None), pa.BaseExtensionType):
            return column
    absent = cells.isna() if hasattr(cells, "isna") else [cell is None or cell != cell for cell in cells]
    return pa.array(
        [None if gap else str(cell) for cell, gap in zip(cells, absent, strict=True)], pa.string()
    )


def _vector(values: Any, what: str) -> Any:
    shape = getattr(values, "shape", (0,))
    if shape[1:] == (1,):
        return np.asarray(values)[:, 0]
    if len(shape) != 1:
        raise DataError(f"the {what} must be one for each row, and have the shape {shape}")
    return values


def read_labels(y: Any, *, booleans_as_words: bool) -> Labels:
    """Encodes `y` as a table's label column would be. `booleans_as_words` makes True the word true, as in
    CSV, not 1.
    """
    title, y = getattr(y, "name", None), _vector(y, "labels")
    reading, strings = ColumnParser(".", exact_labels=True, literal_labels=True), False
    if isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype.kind in (
        "iuf" if booleans_as_words else "biuf"
    ):
        numbers = np.asarray(y, {"i": np.int64, "u": np.uint64}.get(y.dtype.kind, np.float64))
        values = reading.scalars(arrays.from_numpy(numbers), Role.LABEL, 0)
    else:
        column = _column(y)
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if types.is_boolean(column.type) and not booleans_as_words:
            column = column.cast(pa.int8())
        kind = column.type.value_type if types.is_dictionary(column.type) else column.type
        strings = arrays.is_text(kind)
        try:
            values = reading.scalars(
                column, Role.CLASS if strings or types.is_boolean(kind) else Role.LABEL, 0
            )
        except pa.ArrowException as error:
            raise DataError(f"cannot read the labels: {error}") from None
    wrong = np.flatnonzero(np.abs(values) > MAX_MAGNITUDE)
    for row in wrong[~np.isin(values[wrong], list(reading.label_names))][:1]:
        raise DataError(
            f"the labels are numbers, and that of row {row} is not a finite one within ±{MAX_MAGNITUDE:g}"
        )
    return Labels(values, reading.label_names, title if isinstance(title, str) else "label", strings)


def _read_weights(given: Any) -> Floats:
    try:
        weights = np.asarray(_vector(given, "weights"), np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"cannot read the weights: {error}") from None
    for row in np.flatnonzero(~((weights >= 0) & (weights <= MAX_MAGNITUDE)))[:1]:
        raise DataError(f"the weight of row {row} is {weights[row]:g}, and must be finite and 0 or more")
    return weights


def _require_length(rows: InMemory, what: str, values: Floats) -> None:
    if values.shape != (rows.rows,):
        raise DataError(f"{rows.name} has {rows.rows:,} rows, and there are {values.size:,} {what}")
