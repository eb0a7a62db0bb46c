"""What makes clusters mean less than they seem to."""

from collections.abc import Iterator
from hashlib import blake2b

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import number_slots
from terafit.learner.dataset.points.cloud import Cloud
from terafit.learner.models.cluster.field import Field
from terafit.learner.models.cluster.settings import ClusterSettings
from terafit.learner.runtime.collectives import allgather_json

_DOMINANT = 0.95


def dominant_column(cloud: Cloud, source: Source, settings: ClusterSettings) -> str | None:
    variance = cloud.variance
    unscaled = (settings.scale, settings.distance) == ("none", "euclidean") and source.layout
    if not (unscaled and len(variance) > 1 and variance.max() > _DOMINANT * variance.sum()):
        return None
    names = {slot: name for name, slot in number_slots(source).items()}
    name = names.get(int(cloud.space.slots[variance.argmax()]))
    return (
        f"{f'the column {name}' if name else 'one feature'} has {variance.max() / variance.sum():.1%} of the "
        "variance, and all but decides the clusters: --scale standard lets every column count alike"
    )


def too_few_distinct(field: Field, k: int) -> str | None:
    """A collective. Eigenvectors can tell equal rows apart, so no spectral cluster falls empty to show this."""
    own: set[str] = set()
    for fingerprint in _fingerprints(field):
        own.add(fingerprint)
        if len(own) == k:
            break
    distinct = len(set().union(*allgather_json(field.communicator, sorted(own))))
    if distinct >= k:
        return None
    return (
        f"too few rows are distinct ({distinct:,}) for {k:,} clusters, so equal rows may be split: lower -k"
    )


def _fingerprints(field: Field) -> Iterator[str]:
    for patch, batch in field.cloud:
        for row in np.flatnonzero(field.weights(patch, batch)).tolist():
            parts = batch.points[row : row + 1].arrays("").values()
            yield blake2b(b"".join(part.tobytes() for part in parts), digest_size=8).hexdigest()
