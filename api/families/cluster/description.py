"""Clusters, by their sizes and the features that set them apart."""

from typing import Any

import numpy as np

from terafit.families.description import Shown, record
from terafit.families.feature_names import Note, find_names, unheard
from terafit.learner.data.tables.columns import FEATURES, columns_of
from terafit.learner.models.cluster.model import ClusterModel, SpectralModel
from terafit.learner.models.cluster.words import number_features
from terafit.learner.models.lda.settings import PRUNING_OPTIONS
from terafit.learner.runtime.arrays import Indices


def headline(model: ClusterModel) -> str:
    return f"{len(model.centres):,} clusters by {model.FAMILY}, {model.settings.distance} distance"


def describe(
    model: ClusterModel, top: int = 10, data: Any = None, note: Note = unheard, **reading: Any
) -> dict[str, Any]:
    """`data` and `reading` are as for `table`."""
    spectrum = {"eigenvalues": model.eigenvalues.tolist()} if isinstance(model, SpectralModel) else {}
    facts = record(model, **spectrum)
    for name in () if model.space.closed else PRUNING_OPTIONS:
        del facts["settings"][name]
    return facts | {"clusters": clusters(model, top, data, note, reading)}


def clusters(model: ClusterModel, top: int, data: Any, note: Note, reading: dict[str, Any]) -> list[Any]:
    leading, space = model.leading(top), model.space
    names = _names(model, np.unique(np.concatenate(leading)), data, note, reading)
    overall, shares = space.original(model.mean), model.sizes[:, 1] / model.sizes[:, 1].sum()
    found = []
    for cluster, columns in enumerate(leading):
        means = space.original(model.centres[cluster])
        features = [
            {
                "slot": int(model.slots[i]),
                "names": names[i],
                "mean": means[i].item(),
                "overall": overall[i].item(),
            }
            for i in columns.tolist()
        ]
        size = {"rows": int(model.sizes[cluster, 0]), "share": shares[cluster].item()}
        found.append({"cluster": cluster, **size, "leading": features})
    return found


def labels_of(cluster: dict[str, Any], words: bool) -> list[str]:
    """Words go by their names alone, and columns with the cluster's mean and whether that is high or low."""
    labels = []
    for feature in cluster["leading"]:
        name = "/".join(feature["names"]) or f"slot {feature['slot']}"
        side = "high" if feature["mean"] > feature["overall"] else "low"
        mean = f"{feature['mean']:,.0f}" if 1e3 <= abs(feature["mean"]) < 1e15 else f"{feature['mean']:.3g}"
        labels.append(name if words else f"{name} {mean} ({side})")
    return labels


def shown(facts: dict[str, Any]) -> Shown:
    found, words = facts.pop("clusters"), facts["settings"]["distance"] == "cosine"
    rows = [
        {
            "cluster": str(cluster["cluster"]),
            "rows": cluster["rows"],
            "share": f"{cluster['share']:.1%}",
            "leading features": labels_of(cluster, words),
        }
        for cluster in found
    ]
    return Shown([rows], unnamed=not all(feature["names"] for each in found for feature in each["leading"]))


def table(
    model: ClusterModel, data: Any = None, top: int | None = None, note: Note = unheard, **reading: Any
) -> Any:
    """An Arrow table of the centres in the input's units: a row for each feature, and a column for each cluster.

    With `top`, only each cluster's leading features. Names that the model lacks are looked for in `data`.
    """
    import pyarrow as pa

    columns = np.arange(len(model.slots)) if top is None else np.unique(np.concatenate(model.leading(top)))
    order = {slot: place for place, slot in enumerate(number_features(model).values())}
    places = [order.get(slot, len(order)) for slot in model.slots[columns].tolist()]
    columns = columns[np.argsort(places, kind="stable")]
    names, centres = _names(model, columns, data, note, reading), model.space.original(model.centres)
    return pa.table(
        {
            "name": pa.array(["/".join(names[i]) or None for i in columns.tolist()], pa.large_string()),
            "slot": model.slots[columns].astype(np.int64),
            **{f"cluster_{cluster}": centre[columns] for cluster, centre in enumerate(centres)},
        }
    )


def _names(
    model: ClusterModel, columns: Indices, data: Any, note: Note, reading: dict[str, Any]
) -> dict[int, list[str]]:
    slots, source = model.slots[columns], model.source
    found = find_names(model, slots, data, note, reading)
    if source.format == "libsvm" and not source.features.needs_groups:
        found = {place: [str(slot)] for place, slot in enumerate(slots.tolist())}
    only = _only_namespace(model)
    known = {str(slot): [name] for name, slot in number_features(model).items()} | model.names
    return {
        column: [name.removeprefix(only) for name in found.get(place) or known.get(str(slot), [])]
        for place, (column, slot) in enumerate(zip(columns.tolist(), slots.tolist(), strict=True))
    }


def _only_namespace(model: ClusterModel) -> str:
    """The words of a table's one column need not say where they are from."""
    layout = model.source.layout
    columns = (
        [column for column in columns_of(layout) if column.role in FEATURES] if "columns" in layout else []
    )
    return f"{columns[0].name}^" if len(columns) == 1 and not columns[0].is_number else ""
