"""The estimate of the topics after a pass of either solver. It is also the checkpoint from which a fit resumes."""

from typing import NamedTuple

import numpy as np

from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.task import State


class Estimate(NamedTuple):
    """The topics' expected word counts, and the Dirichlet priors of documents (alpha) and of topics (eta)."""

    passes: int
    counts: Float32s
    """The expected number of times that each word came from each topic, shape (words, topics)."""
    alpha: Floats
    eta: float

    @classmethod
    def from_state(cls, state: State) -> "Estimate":
        return cls(int(state["passes"][0]), state["counts"], state["alpha"], float(state["eta"][0]))

    def state(self) -> State:
        return {name: np.atleast_1d(value) for name, value in self._asdict().items()}
