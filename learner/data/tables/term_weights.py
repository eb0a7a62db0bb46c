"""The value that each word of a cell of text has as a feature."""

import numpy as np

from terafit.learner.data.block import Floats, Positions
from terafit.learner.data.features import Features


def term_weights(starts: Positions, hashes: Floats, features: Features) -> Floats:
    """A value for each word, given where each cell's words start and their hashes."""
    return np.ones(len(hashes))
