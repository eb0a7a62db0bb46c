"""A linear model's weights, by name."""

from typing import Any

import numpy as np

from terafit.families.description import Shown, record, some
from terafit.families.feature_names import Note, find_names, unheard
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.runtime.arrays import Floats, Indices

INTERCEPT = "(intercept)"


def headline(model: LinearModel) -> str:
    weights = np.count_nonzero(model.weights[1:])
    return f"{model.settings.loss} loss, {weights:,} weights, l2 {model.summary['l2']:g}"


def describe(
    model: LinearModel, top: int = 10, data: Any = None, note: Note = unheard, **reading: Any
) -> dict[str, Any]:
    """`data` and `reading` are as for `table`."""
    largest = largest_weights(model, top)
    names = find_names(model, model.slots[largest], data, note, reading)
    facts = record(
        model, nonzero_weights=int(np.count_nonzero(model.weights[1:])), intercept=_plain(model.weights[0])
    )
    facts["settings"] |= {"l2": model.summary["l2"], "scale": model.summary.get("scale", "none")}
    return facts | {
        "top_weights": [
            {
                "slot": int(model.slots[i]),
                "weight": _plain(model.weights[i + 1]),
                "names": names.get(place, []),
            }
            for place, i in enumerate(largest)
        ],
    }


def shown(facts: dict[str, Any]) -> Shown:
    weights = facts.pop("top_weights")
    rows = [entry | {"slot": str(entry["slot"]), "names": some(entry["names"])} for entry in weights]
    return Shown([rows], unnamed=not all(entry["names"] for entry in weights))


def table(
    model: LinearModel, data: Any = None, top: int | None = None, note: Note = unheard, **reading: Any
) -> Any:
    """An Arrow table of the intercept and the non-zero weights, largest first, with a row for each name.

    Names are looked for in `data`: files, with any `reading` options such as `format`, or an Arrow table.
    Without it, only a table's columns of numbers are named. A slot that no name was found for has a null.
    """
    import pyarrow as pa

    largest = largest_weights(model, top)
    names = find_names(model, model.slots[largest], data, note, reading)
    counts = np.zeros(len(largest), np.int64)
    counts[list(names)] = [len(sharing) for sharing in names.values()]
    places = np.repeat(np.arange(len(largest)), counts.clip(1))
    listed = [name for place in range(len(largest)) for name in names.get(place) or (None,)]
    rows = np.concatenate([[0], largest[places] + 1])
    classes = model.targets.classes
    titles = (
        [f"weight_{name}" for name in classes.names] if classes and model.targets.outputs > 1 else ["weight"]
    )
    return pa.table(
        {
            "name": pa.array([INTERCEPT, *listed], pa.large_string()),
            "slot": pa.array(np.append(0, model.slots[largest[places]]), pa.int64(), mask=rows == 0),
            **dict(zip(titles, model.weights[rows].T, strict=True)),
            "names_in_slot": np.append(1, counts[places]),
        }
    )


def largest_weights(model: LinearModel, top: int | None, *, signed: bool = False) -> Indices:
    """Places among the model's slots. Of many classes, the largest weight counts.

    A word counts without the factor for its rarity, or words that occur once would lead.
    """
    sizes = (model.weights[1:] if signed else np.abs(model.weights[1:])).max(axis=1)
    if model.term_scales is not None:
        sizes /= model.term_scales[1:]
    least = np.partition(sizes, -top)[-top] if top and top < len(sizes) else 0
    places = np.flatnonzero((sizes >= least) & (sizes > 0))
    return places[np.lexsort((model.slots[places], -sizes[places]))][:top]


def _plain(row: Floats) -> Any:
    """One number, or one for each class."""
    return row.tolist() if len(row) > 1 else row.item()
