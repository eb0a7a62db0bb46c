"""What `inspect` shows of a linear model: its largest weights, with the names of their features."""

from typing import Any

import numpy as np

from terafit.families.description import TextSections, abbreviate, common_facts
from terafit.families.feature_names import NameFinder
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.task import Json

TABLE_ROW_NOUN = "weights"


def headline(model: LinearModel) -> str:
    weights = np.count_nonzero(model.weights[1:])
    return f"{model.settings.loss} loss, {weights:,} weights, l2 {model.summary['l2']:g}"


def describe(model: LinearModel, top: int, find_names: NameFinder) -> Json:
    largest = largest_weights(model, top)
    names = find_names(model, model.slots[largest])
    nonzero = int(np.count_nonzero(model.weights[1:]))
    facts = common_facts(model, nonzero_weights=nonzero, intercept=_to_json(model.weights[0]))
    facts["settings"] |= {"l2": model.summary["l2"], "scale": model.summary.get("scale", "none")}
    facts["top_weights"] = [
        {"slot": int(model.slots[i]), "weight": _to_json(model.weights[i + 1]), "names": names.get(order, [])}
        for order, i in enumerate(largest)
    ]
    return facts


def text_sections(facts: Json) -> TextSections:
    weights = facts.pop("top_weights")
    rows = [entry | {"slot": str(entry["slot"]), "names": abbreviate(entry["names"])} for entry in weights]
    return TextSections([rows], unnamed=not all(entry["names"] for entry in weights), shows_hashing=True)


def table(model: LinearModel, top: int | None, find_names: NameFinder) -> Any:
    """Returns an Arrow table of the intercept and the non-zero weights, largest first, with a row for each name.

    Without data, only a table's columns of numbers are named. A slot that no name was found for has a null.
    """
    import pyarrow as pa

    largest = largest_weights(model, top)
    names = find_names(model, model.slots[largest])
    counts = np.zeros(len(largest), np.int64)
    counts[list(names)] = [len(sharing) for sharing in names.values()]
    repeated = np.repeat(np.arange(len(largest)), counts.clip(1))
    listed = [name for order in range(len(largest)) for name in names.get(order) or (None,)]
    rows, classes = np.concatenate([[0], largest[repeated] + 1]), model.targets.classes
    titles = [f"weight_{name}" for name in classes.names] if classes and model.outputs > 1 else ["weight"]
    return pa.table(
        {
            "name": pa.array(["(intercept)", *listed], pa.large_string()),
            "slot": pa.array(np.append(0, model.slots[largest[repeated]]), pa.int64(), mask=rows == 0),
            **dict(zip(titles, model.weights[rows].T, strict=True)),
            "names_in_slot": np.append(1, counts[repeated]),
        }
    )


def largest_weights(model: LinearModel, top: int | None, *, signed: bool = False) -> Indices:
    """Returns the indices in `model.slots` of the `top` largest weights, over all classes, largest first.

    With `signed`, only positive weights count. A word's idf factor is left out, or words that occur once would lead.
    """
    sizes = (model.weights[1:] if signed else np.abs(model.weights[1:])).max(axis=1)
    if model.term_scales is not None:
        sizes /= model.term_scales[1:]
    threshold = np.partition(sizes, -top)[-top] if top and top < len(sizes) else 0
    indices = np.flatnonzero((sizes >= threshold) & (sizes > 0))
    return indices[np.lexsort((model.slots[indices], -sizes[indices]))][:top]


def _to_json(row: Floats) -> Any:
    """Returns one number, or a list with one for each class."""
    return row.tolist() if len(row) > 1 else row.item()
