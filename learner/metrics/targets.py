"""What the supervised metrics need to know about a model and the rows that it has scored."""

from typing import NamedTuple, Protocol

from terafit.learner.data.block import Rows
from terafit.learner.data.labels import Classes
from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Floats, Indices


class PredictionTarget(Protocol):
    """What a supervised model predicts: its loss, its classes (None for regression), and how many scores a row has."""

    @property
    def loss(self) -> Loss: ...

    @property
    def classes(self) -> Classes | None: ...

    @property
    def outputs(self) -> int: ...

    @property
    def seed(self) -> int: ...


class Scored(NamedTuple):
    """A batch of rows with encoded labels, and a model's scores for them. Metrics skip the rows of weight 0."""

    rows: Rows
    scores: Floats
    row_ids: Indices
