"""Mix-ups between models and data that would otherwise pass in silence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from terafit.learner.data.block import Block, Slots
from terafit.learner.data.source import Source
from terafit.learner.errors import DataError

_LEAST_SHARED = 0.02


def require_shared_features(
    name: str, source: Source, sample: Callable[[], Block | None], trained: Source, known: Slots
) -> None:
    """Rows in another kind of format can have the same features, but seldom do: all would get one prediction."""
    kinds = {each.format if each.format in ("vw", "libsvm") else "table" for each in (source, trained)}
    block = sample() if len(kinds) > 1 and len(known) and not trained.features.ignore_linear else None
    if block and len(block.rows.slots) and np.isin(block.rows.slots, known).mean() < _LEAST_SHARED:
        raise DataError(
            f"{name} is in {source.format} format, and has none of the model's features, "
            f"which come from {trained.format} rows"
        )


def tell_warnings(summary: dict[str, Any], note: Callable[[str], None]) -> None:
    """Those of a run that scored rows, about columns that are mostly empty or unseen."""
    for text in summary.get("warnings", ()):
        note(f"warning: {text}")
