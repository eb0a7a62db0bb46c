"""The block: the one layout in which every reader passes rows to a learner."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from terafit.learner.runtime.arrays import Bytes, Floats, Groups, Indices, Offsets, Slots

MIN_MAGNITUDE = 1e-37
"""Feature values of smaller magnitude are read as zero."""
MAX_MAGNITUDE = 1e37
"""Larger magnitudes are refused. Between the two limits, a value and its inverse both fit a float32."""


class Rows(NamedTuple):
    """Labelled rows in CSR form, without the intercept. The arrays are contiguous and writable, for kernels."""

    labels: Floats
    """The labels as they were written, shape (rows,); NaN for an unlabelled row."""
    weights: Floats
    offsets: Floats
    """Each row's initial score, which is added to the model's score."""
    starts: Indices
    """Row i has the features from `starts[i]` up to `starts[i + 1]`; the first start is 0."""
    slots: Slots
    values: Floats
    """Values are finite and nonzero, except that NaN awaits a column's mean until training has read every row."""
    groups: Groups
    """Each feature's group. The array is empty unless `Features.needs_groups`."""


class Tags(NamedTuple):
    """One string for each row, in Arrow's layout: row i has `text[starts[i] : starts[i + 1]]`."""

    text: Bytes
    starts: Indices


@dataclass
class Block:
    """Parsed rows from a reader, with the details of their origin that error messages and statistics need."""

    rows: Rows
    input_bytes: int
    """The bytes of the split that these rows account for, which drive the progress bar."""
    positions: Indices
    """Each row's position in its input: a byte offset or a row index, whichever `locate` takes."""
    locate: Callable[[int], str]
    """Describes a position for a message, as in `clicks.vw, line 7`. It may read the file again."""
    bad_rows: list[tuple[int, str]] = field(default_factory=list)
    """The position of each row that could not be read, and the cause."""
    tags: Tags | None = None
    label_names: dict[float, str] = field(default_factory=dict)
    """The word behind each label code. A label that is a word has the same float code in every block."""
    empty_cells: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    """For a table, the count of empty cells in each of `Features.columns`."""
    statistics: Floats | None = None
    """For a table whose column means or date ranges are not yet known, the result of `statistics.summarise`."""
    name_begins: Offsets | None = None
    """For VW text, the byte offset of each feature's name in the parsed lines."""


LazyBlocks = Iterable[Callable[[], Block]]
"""The blocks of a split in order, each as the function that parses it, so that many threads can parse at once."""
