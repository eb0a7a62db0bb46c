"""Warnings about clusterings that mean less than they seem to."""

from collections.abc import Iterator
from hashlib import blake2b

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.settings import ClusterSettings
from terafit.learner.runtime.communicator import allgather_json

_DOMINANT_SHARE = 0.95
"""With this share of the variance, one column leaves the others next to no say in a distance."""


def dominant_column_warning(data: WeightedPoints, source: Source, settings: ClusterSettings) -> str | None:
    """Warns if one column of an unscaled table has nearly all the variance."""
    variance = data.variance
    unscaled = (settings.scale, settings.distance) == ("none", "euclidean") and source.layout
    if not (unscaled and len(variance) > 1 and variance.max() > _DOMINANT_SHARE * variance.sum()):
        return None
    names = {slot: name for name, slot in source.number_slots().items()}
    name = names.get(int(data.space.slots[variance.argmax()]))
    return (
        f"{f'the column {name}' if name else 'one feature'} has {variance.max() / variance.sum():.1%} of the "
        "variance, and all but decides the clusters: --scale standard lets every column count alike"
    )


def duplicate_rows_warning(data: WeightedPoints, k: int) -> str | None:
    """A collective that returns a warning if fewer than k rows are distinct.

    Spectral clustering would split equal rows, so no empty cluster would reveal the problem.
    """
    local: set[str] = set()
    for fingerprint in _fingerprints(data):
        local.add(fingerprint)
        if len(local) == k:
            break
    if (count := len(set().union(*allgather_json(data.communicator, sorted(local))))) >= k:
        return None
    return f"too few rows are distinct ({count:,}) for {k:,} clusters, so equal rows may be split: lower -k"


def _fingerprints(data: WeightedPoints) -> Iterator[str]:
    for chunk, batch in data:
        for row in np.flatnonzero(data.weights(chunk, batch)).tolist():
            arrays = batch.points[row : row + 1].arrays().values()
            yield blake2b(b"".join(array.tobytes() for array in arrays), digest_size=8).hexdigest()
