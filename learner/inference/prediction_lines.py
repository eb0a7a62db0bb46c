"""Predictions as text: a line a row, the prediction first and then any tag."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from terafit.learner.data.block import Tags
from terafit.learner.data.tables.arrays import Array, from_numpy, from_strings, from_tags
from terafit.learner.models.model import CategoricalColumn, Model
from terafit.learner.runtime.arrays import Floats


def prediction_columns(model: Model, scores: Floats, kind: str) -> dict[str, Array]:
    return {
        name: from_strings(column.names).take(from_numpy(column.places.astype(np.int64)))
        if isinstance(column, CategoricalColumn)
        else from_numpy(column)
        for name, column in model.columns(scores, kind).items()
    }


def prediction_lines(model: Model, scores: Floats, tags: Tags | None, kind: str) -> bytes:
    nothing, space = from_strings(["", " "])
    cells = [column.cast(pa.large_string()) for column in prediction_columns(model, scores, kind).values()]
    parts = [part for cell in cells for part in (space, cell)][1:]
    if tags and len(tags.text):
        tagged = from_numpy((np.diff(tags.starts) > 0).astype(np.int8))
        text = np.where((tags.text == ord("\n")) | (tags.text == ord("\r")), np.uint8(ord(" ")), tags.text)
        parts += [pc.choose(tagged, nothing, space), from_tags(Tags(text, tags.starts))]
    return joined_lines(parts)


def joined_lines(parts: list[Array]) -> bytes:
    """A line for each row, of arrays and scalars of text."""
    nothing, newline = from_strings(["", "\n"])
    lines = pc.binary_join_element_wise(*parts, newline, nothing)
    return bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]) if len(lines) else b""
