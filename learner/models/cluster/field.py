"""The weighted points that one k-means works on, and choosing among those of all ranks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from terafit.learner.dataset.cache import Entry
from terafit.learner.dataset.points.cloud import Batch, Cloud, Patch
from terafit.learner.dataset.points.points import Points, gathered, joined
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator, LocalCommunicator

Result = TypeVar("Result")

_WORTH_THREADS = 1 << 20


class Chosen(NamedTuple):
    """The same on every rank."""

    points: Points
    weights: Floats
    places: Indices
    merits: Floats = np.empty(0)


@dataclass(frozen=True)
class Field:
    cloud: Cloud
    communicator: Communicator
    room: int
    """The bytes that bounds on distances may take."""
    holdout: float = 0.0
    seed: int = 0
    skips_zeros: bool = False

    @property
    def rows(self) -> int:
        """Of this rank."""
        return sum(patch.rows for patch in self.cloud.patches)

    def weights(self, patch: Patch, batch: Batch) -> Floats:
        """0 for rows that are held out."""
        weights = np.where(batch.points.norms > 0, batch.weights, 0) if self.skips_zeros else batch.weights
        if patch.held_out or self.holdout:
            return np.where(patch.drawn_out(self.holdout, self.seed), 0, weights)
        return weights

    def count(self) -> int:
        """A collective: how many rows of all ranks have weight."""
        own = self.map(lambda _, __, weights, ___: int(np.count_nonzero(weights)))
        return int(allreduce_scalars(self.communicator, sum(own))[0])

    def with_directions(self, least: int) -> "Field":
        """A collective. Under cosine distance, the same without its rows of zeros, if `least` rows remain.

        Such a row has no direction, so it can be neither a centre nor a neighbour.
        """
        others = replace(self, skips_zeros=True)
        return others if self.cloud.space.unit and others.count() >= least else self

    def map(self, work: Callable[[Patch, Points, Floats, int], Result]) -> list[Result]:
        """Calls `work(patch, points, weights, lane)` on all threads."""
        return self.cloud.map(
            lambda patch, batch, lane: work(patch, batch.points, self.weights(patch, batch), lane)
        )

    def luck(self, places: Indices, *purpose: int) -> Floats:
        """A number above 0, and at most 1, for each row."""
        return 1 - uniform_draws(places, hash((self.seed, *purpose)))

    def sample(self, count: int, *purpose: int) -> Chosen:
        """Distinct rows, with chances in proportion to their weights (priority sampling)."""
        return self.leading(count, lambda patch, _, weights: weights / self.luck(patch.places, *purpose))

    def leading(self, count: int, merit: Callable[[Patch, Points, Floats], Floats]) -> Chosen:
        """The rows of the greatest merit above 0, best first. Of equal ones, the earlier comes first."""

        def best_of(patch: Patch, points: Points, weights: Floats, _: int) -> tuple[Floats, Indices]:
            merits = merit(patch, points, weights)
            cut = np.partition(merits, -count)[-count] if count < len(merits) else 0
            rows = np.flatnonzero((merits >= cut) & (merits > 0))
            rows = rows[np.argsort(-merits[rows], kind="stable")[:count]]
            return merits[rows], rows + patch.first_row

        found = [(np.empty(0), np.empty(0, np.int64)), *self.map(best_of)]
        own = _first(count, *map(np.concatenate, zip(*found, strict=True)))
        merits, places = _first(count, *map(self.everywhere, own))
        ascending = np.sort(places)
        chosen = self._at(lambda patch: _within(ascending, patch))
        order = np.argsort(chosen.places)[ascending.searchsorted(places)]
        return Chosen(chosen.points[order], chosen.weights[order], places, merits)

    def everything(self) -> Chosen:
        """All rows that have weight, in the order of the input."""
        chosen = self._at(lambda patch: np.flatnonzero(self.weights(patch, self.cloud.batch(patch))))
        if (np.diff(chosen.places) > 0).all():
            return chosen
        order = np.argsort(chosen.places)
        return Chosen(chosen.points[order], chosen.weights[order], chosen.places[order])

    def of_sample(self, points: Points, weights: Floats) -> "Field":
        """A field in the same space, for one thread of this rank."""
        unused = np.full(len(points), np.nan)
        patch = Patch(0, len(points), False, Batch(points, unused, weights, unused))
        return Field(
            replace(self.cloud, patches=[patch], threads=1),
            LocalCommunicator(),
            self.room // self.cloud.threads,
            seed=self.seed,
        )

    def paced(self, k: int) -> "Field":
        """The same, on one thread if a pass is over before another could start."""
        small = self.rows * (self.cloud.space.width + k) < _WORTH_THREADS
        return replace(self, cloud=replace(self.cloud, threads=1)) if small else self

    def everywhere(self, own: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(self.communicator.allgather(own))

    def _at(self, rows_of: Callable[[Patch], Indices]) -> Chosen:
        parts = [Chosen(self.cloud.space.nothing(), np.empty(0), np.empty(0, np.int64))]
        for patch in self.cloud.patches:
            if len(rows := rows_of(patch)):
                batch = self.cloud.batch(patch)
                points = batch.points if len(rows) == patch.rows else batch.points[rows]
                parts.append(Chosen(points, batch.weights[rows], rows + patch.first_row))
        runs, weights, places, _ = zip(*parts, strict=True)
        return Chosen(
            gathered(self.communicator, joined(runs)),
            self.everywhere(np.concatenate(weights)),
            self.everywhere(np.concatenate(places)),
        )


class RowState:
    """Some float32 numbers for each patch. They lie where its points do, in memory or on the disk."""

    def __init__(self, cloud: Cloud) -> None:
        self._cache = cloud.cache
        self._kept: dict[Patch, Float32s | Entry] = {}

    def get(self, patch: Patch) -> Float32s | None:
        kept = self._kept.get(patch)
        return self._cache.fetch(kept)[0] if isinstance(kept, Entry) else kept

    def put(self, patch: Patch, numbers: Float32s) -> None:
        """The count stays the same."""
        if not isinstance(patch.content, Entry):
            self._kept[patch] = numbers
        elif isinstance(kept := self._kept.get(patch), Entry):
            self._cache.replace(kept, numbers)
        else:
            self._kept[patch] = self._cache.store((numbers,))


def _first(count: int, merits: Floats, places: Indices) -> tuple[Floats, Indices]:
    order = np.lexsort((places, -merits))[:count]
    return merits[order], places[order]


def _within(places: Indices, patch: Patch) -> Indices:
    first, last = places.searchsorted([patch.first_row, patch.first_row + patch.rows])
    return places[first:last] - patch.first_row
