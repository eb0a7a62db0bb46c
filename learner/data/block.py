"""The one layout that rows have between a reader and a learner."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.runtime.arrays import Bytes, Floats, Indices

Slots = NDArray[np.uint32]
Groups = NDArray[np.uint16]

SMALLEST_VALUE = 1e-37
"""Smaller magnitudes read as zero."""
LARGEST_VALUE = 1e37
"""Larger magnitudes are refused. Between the two, a value and its inverse fit a float32."""


class Rows(NamedTuple):
    """Sparse rows in contiguous, writable arrays, as kernels take them. The intercept is not among them."""

    labels: Floats
    """As they were written; NaN where there is none."""
    weights: Floats
    offsets: Floats
    """Initial scores, added to the model's."""
    starts: Indices
    """Row i has the features from `starts[i]` up to `starts[i + 1]`; the first start is 0."""
    slots: Slots
    values: Floats
    """Finite and never zero. Until training has read all of a table, NaN stands for a mean to be imputed."""
    groups: Groups
    """Each feature's group (see `Features.group_of`); empty unless `Features.needs_groups`."""


class Tags(NamedTuple):
    """A text for each row, laid out as Arrow lays out strings."""

    text: Bytes
    starts: Indices


@dataclass
class Block:
    """Rows fresh from a reader, with what is needed to speak of them to the user."""

    rows: Rows
    input_bytes: int
    """How much of the split they stand for, for the progress bar."""
    positions: Indices
    """Where each row came from, in whatever unit `locate` takes."""
    locate: Callable[[int], str]
    """Names a position: `clicks.vw, line 7`. It may be slow."""
    bad_rows: list[tuple[int, str]] = field(default_factory=list)
    """The position and the fault of each row that was left out."""
    tags: Tags | None = None
    label_names: dict[float, str] = field(default_factory=dict)
    """Labels that are words are coded as numbers, alike in every block; these are the words."""
    empty_cells: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    """Of a table: how many of the rows have nothing in each of `Features.columns`."""
    statistics: Floats | None = None
    """Of a table's columns of numbers, where the model will need them: see `tables.statistics`."""
    name_begins: Slots | None = None
    """Of VW text: where in the lines each feature is written."""


LazyBlocks = Iterable[Callable[[], Block]]
"""The blocks of a split in order, each as the function that parses it, so that many threads can parse at once."""
