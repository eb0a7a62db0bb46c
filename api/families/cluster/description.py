"""The `Description` of a clustering: each cluster's size, and the features that set it apart."""

from typing import Any

import numpy as np

from terafit.families.description import TextSections, common_facts
from terafit.families.feature_names import NameFinder
from terafit.learner.models.cluster.model import ClusterModel, SpectralModel
from terafit.learner.models.cluster.words import number_features
from terafit.learner.models.text.settings import PRUNING_OPTIONS
from terafit.learner.runtime.arrays import Indices
from terafit.learner.task import Json

TABLE_ROW_NOUN = "features of the centres"


def headline(model: ClusterModel) -> str:
    return f"{len(model.centres):,} clusters by {model.FAMILY}, {model.settings.distance} distance"


def describe(model: ClusterModel, top: int, find_names: NameFinder) -> Json:
    spectrum = {"eigenvalues": model.eigenvalues.tolist()} if isinstance(model, SpectralModel) else {}
    facts = common_facts(model, **spectrum)
    for name in () if model.space.ignore_unseen else PRUNING_OPTIONS:
        del facts["settings"][name]
    return facts | {"clusters": cluster_facts(model, top, find_names)}


def cluster_facts(model: ClusterModel, top: int, find_names: NameFinder) -> list[Any]:
    """Returns each cluster's size and the `top` features that most set it apart, with means in the input's units."""
    leading, space = model.leading_columns(top), model.space
    names = _names(model, np.unique(np.concatenate(leading)), find_names)
    overall, shares = space.inverse_transform(model.mean), model.sizes[:, 1] / model.sizes[:, 1].sum()
    found = []
    for cluster, columns in enumerate(leading):
        means, slots = space.inverse_transform(model.centres[cluster]), model.slots
        features = [
            {"slot": int(slots[i]), "names": names[i], "mean": means[i].item(), "overall": overall[i].item()}
            for i in columns.tolist()
        ]
        size = {"rows": int(model.sizes[cluster, 0]), "share": shares[cluster].item()}
        found.append({"cluster": cluster, **size, "leading": features})
    return found


def feature_labels(cluster: dict[str, Any], words: bool) -> list[str]:
    """Returns a label for each leading feature: a word's name, or a column's name with its mean and "high" or "low"."""
    labels = []
    for feature in cluster["leading"]:
        name = "/".join(feature["names"]) or f"slot {feature['slot']}"
        side = "high" if feature["mean"] > feature["overall"] else "low"
        mean = f"{feature['mean']:,.0f}" if 1e3 <= abs(feature["mean"]) < 1e15 else f"{feature['mean']:.3g}"
        labels.append(name if words else f"{name} {mean} ({side})")
    return labels


def text_sections(facts: dict[str, Any]) -> TextSections:
    found, words = facts.pop("clusters"), facts["settings"]["distance"] == "cosine"
    rows = [
        {
            "cluster": str(cluster["cluster"]),
            "rows": cluster["rows"],
            "share": f"{cluster['share']:.1%}",
            "leading features": feature_labels(cluster, words),
        }
        for cluster in found
    ]
    return TextSections(
        [rows], unnamed=not all(feature["names"] for each in found for feature in each["leading"])
    )


def table(model: ClusterModel, top: int | None, find_names: NameFinder) -> Any:
    """Returns the centres in the input's units, with a row for each feature, or each leading one if `top` is given."""
    import pyarrow as pa

    leading = [np.arange(len(model.slots))] if top is None else model.leading_columns(top)
    columns = np.unique(np.concatenate(leading))
    order = {slot: index for index, slot in enumerate(number_features(model).values())}
    indices = [order.get(slot, len(order)) for slot in model.slots[columns].tolist()]
    columns = columns[np.argsort(indices, kind="stable")]
    names, centres = _names(model, columns, find_names), model.space.inverse_transform(model.centres)
    joined = pa.array(["/".join(names[i]) or None for i in columns.tolist()], pa.large_string())
    values = {f"cluster_{cluster}": centre[columns] for cluster, centre in enumerate(centres)}
    return pa.table({"name": joined, "slot": model.slots[columns].astype(np.int64), **values})


def _names(model: ClusterModel, columns: Indices, find_names: NameFinder) -> dict[int, list[str]]:
    """Returns the names of these columns: those that `find_names` finds, or else those that the model holds."""
    slots, source = model.slots[columns], model.source
    found = find_names(model, slots)
    if source.format == "libsvm" and not source.features.needs_groups:
        found = {index: [str(slot)] for index, slot in enumerate(slots.tolist())}
    only = _shared_prefix(model)
    known = {str(slot): [name] for name, slot in number_features(model).items()} | model.names
    return {
        column: [name.removeprefix(only) for name in found.get(index) or known.get(str(slot), [])]
        for index, (column, slot) in enumerate(zip(columns.tolist(), slots.tolist(), strict=True))
    }


def _shared_prefix(model: ClusterModel) -> str:
    """Returns the prefix `column^` to strip from names if a table's only feature column is not numeric."""
    columns = model.source.schema.feature_columns
    return f"{columns[0].name}^" if len(columns) == 1 and not columns[0].is_number else ""
