"""The `Description` of a kernel SVM: its support vectors, and the columns that count most in its kernel."""

from typing import Any

import numpy as np

from terafit.families.description import TextSections, abbreviate, common_facts
from terafit.families.feature_names import NameFinder
from terafit.learner.errors import OptionError
from terafit.learner.models.svm.model import KernelModel
from terafit.learner.runtime.arrays import Indices
from terafit.learner.task import Json

TABLE_ROW_NOUN = "support vectors"


def headline(model: KernelModel) -> str:
    settings = model.settings
    return f"{settings.kernel} kernel, {len(model.rows):,} support vectors, C {settings.C:g}, gamma {settings.gamma:g}"


def describe(model: KernelModel, top: int, find_names: NameFinder) -> Json:
    indices = top_columns(model, top)
    names = find_names(model, model.slots[indices])
    facts = common_facts(model)
    for name in model.settings.unused_settings():
        del facts["settings"][name]
    columns = column_facts(model, indices, names)
    return facts | {"support_by_class": support_by_class(model), "top_columns": columns}


def text_sections(facts: dict[str, Any]) -> TextSections:
    listed = facts.pop("top_columns")
    rows = [entry | {"slot": str(entry["slot"]), "names": abbreviate(entry["names"])} for entry in listed]
    return TextSections(
        [facts.pop("support_by_class"), rows], unnamed=not all(entry["names"] for entry in listed)
    )


def table(model: KernelModel, top: int | None, find_names: NameFinder) -> Any:
    """Returns the support vectors, largest coefficient first. Their row numbers count from 1, over all the input."""
    import pyarrow as pa

    if find_names.data is not None:
        raise OptionError(
            "a kernel SVM's table lists support vectors, which have no names to find: drop --names"
        )
    assert model.classes
    names, classes = model.classes.names, np.repeat(np.arange(len(model.counts)), model.counts)
    order = np.argsort(-np.abs(model.coefficients).max(axis=1), kind="stable")[:top]
    weights = {"coefficient": model.coefficients[order, 0]}
    if len(names) > 2:
        against = np.zeros((len(classes), len(names)))
        against[classes[:, None] != np.arange(len(names))] = model.coefficients.ravel()
        weights = {f"against_{name}": against[order, index] for index, name in enumerate(names)}
    rows = model.rows[order] + 1
    titles = pa.array([f"row {row}" for row in rows], pa.large_string())
    labels = [names[index] for index in classes[order]]
    return pa.table({"name": titles, "row": rows, "class": labels, **weights})


def support_by_class(model: KernelModel) -> list[dict[str, Any]]:
    assert model.classes
    pairs = zip(model.classes.names, model.counts.tolist(), strict=True)
    return [{"class": name, "support_vectors": count} for name, count in pairs]


def top_columns(model: KernelModel, top: int) -> Indices:
    """Returns the indices of the columns with the largest variance after scaling."""
    return np.argsort(-model.variances, kind="stable")[:top]


def column_facts(model: KernelModel, indices: Indices, names: dict[int, list[str]]) -> list[dict[str, Any]]:
    """Describes these columns. A column's share of the variance is its share of the squared distance between rows."""
    return [
        {
            "slot": int(model.slots[column]),
            "share_of_distance": float(model.variances[column] / (model.variances.sum() or 1)),
            "shift": float(model.space.shift[column]),
            "scale": float(model.space.scale[column]),
            "names": names.get(index, []),
        }
        for index, column in enumerate(indices)
    ]
