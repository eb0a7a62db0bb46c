"""Mix-ups between models, data and outputs that would otherwise pass in silence."""

import os
from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np

from terafit.learner.data.block import Block, Slots
from terafit.learner.data.source import READERS, Source
from terafit.learner.data.storage import absolute, explained, is_local, storage_of
from terafit.learner.errors import DataError, OptionError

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


def require_no_data_at(output: str | os.PathLike[str], formats: tuple[str, ...] = tuple(READERS)) -> None:
    """One name too few after `-o` would have it replace an input."""
    uri = absolute(os.fspath(output))
    if not any(suffix[1:] in formats for suffix in PurePosixPath(uri.lower()).suffixes[-2:]):
        return
    with explained("write", uri):
        if (is_local(uri) and not os.path.isfile(uri)) or not storage_of(uri).stat(uri):  # noqa: PTH113
            return
        with storage_of(uri).open(uri) as stream:
            if stream.read(2) not in (b"", b"PK"):
                raise OptionError(
                    f"-o {output} looks like a data file: remove it first, or give another name"
                )
