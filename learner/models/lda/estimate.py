"""What either solver has found after a pass, which is also all that it needs to go on."""

from typing import NamedTuple

import numpy as np

from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.task import State


class Estimate(NamedTuple):
    passes: int
    counts: Float32s
    """How often each word is expected to have come from each topic; shape (words, topics)."""
    alpha: Floats
    eta: float

    @classmethod
    def from_state(cls, state: State) -> "Estimate":
        return cls(int(state["passes"][0]), state["counts"], state["alpha"], float(state["eta"][0]))

    def state(self) -> State:
        return {name: np.atleast_1d(value) for name, value in self._asdict().items()}
