"""Holdouts and cross-validation folds. A row's fold follows from its id and the seed, whichever worker has it."""

from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.store import Chunk
from terafit.learner.runtime.arrays import Indices, Mask


class Fold(NamedTuple):
    """A random subset of the rows: those whose uniform draw falls in one of the half-open `ranges`."""

    seed: int = 0
    ranges: tuple[tuple[float, float], ...] = ((0.0, 1.0),)

    @property
    def is_whole(self) -> bool:
        return (0, 1) in self.ranges

    def mask(self, row_ids: Indices) -> Mask:
        """Returns whether each row is in the fold."""
        if self.is_whole:
            return np.ones(len(row_ids), bool)
        draws, found = uniform_draws(row_ids, self.seed), np.zeros(len(row_ids), bool)
        for low, high in self.ranges:
            found |= (low <= draws) & (draws < high)
        return found

    def split(self, low: float, high: float) -> tuple["Fold", "Fold"]:
        """Returns the fold's rows whose draws fall outside a range, and those that fall inside it."""
        outside = tuple(part for a, b in self.ranges for part in ((a, min(b, low)), (max(a, high), b)))
        inside = tuple((max(a, low), min(b, high)) for a, b in self.ranges)
        return Fold(self.seed, outside), Fold(self.seed, inside)


def holdout_folds(fraction: float, seed: int) -> tuple[Fold, Fold]:
    """Returns the training rows and the held-out rows of `--holdout`."""
    return Fold(seed).split(1 - fraction, 1)


def held_out_mask(chunk: Chunk, fraction: float, seed: int) -> Mask:
    """Returns whether `--validation` or `--holdout` keeps each of the chunk's rows from training."""
    if chunk.held_out or not fraction:
        return np.full(chunk.rows, chunk.held_out)
    return holdout_folds(fraction, seed)[1].mask(chunk.row_ids)
