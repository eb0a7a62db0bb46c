"""A model in plain terms, for `inspect`."""

from dataclasses import asdict
from typing import Any

import numpy as np

from terafit.learner.data.block import Floats
from terafit.learner.linear.model import LinearModel


def describe(model: LinearModel, top: int) -> dict[str, Any]:
    settings, classes = model.targets.settings, model.targets.classes
    sizes = np.abs(model.weights[1:]).max(axis=1)
    largest = np.argsort(-sizes, kind="stable")[:top]
    return {
        "model": "linear",
        "loss": settings.loss,
        "classes": classes and list(classes.names),
        **model.summary,
        "nonzero_weights": int(np.count_nonzero(model.weights[1:])),
        "intercept": _plain(model.weights[0]),
        **model.origin,
        "settings": asdict(settings)
        | {"l2": model.summary["l2"], "format": model.source.format}
        | asdict(model.source.features),
        "top_weights": [
            {"slot": int(model.slots[i]), "weight": _plain(model.weights[i + 1])} for i in largest
        ],
    }


def _plain(row: Floats) -> Any:
    """One number, or one for each class."""
    return row.tolist() if len(row) > 1 else row.item()
