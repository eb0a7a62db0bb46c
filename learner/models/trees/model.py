"""Fitted trees: the bins, the ensemble, and the record of how they were made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from terafit.learner.data.block import Block, Rows, Slots
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.labels import Classes
from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import Column, dense_columns
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.errors import DataError
from terafit.learner.models.model_file import Contents
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.binning import Binning, Cells, Columns
from terafit.learner.models.trees.ensemble import Ensemble
from terafit.learner.models.trees.layout import Bins
from terafit.learner.models.trees.settings import (
    MOST_BINS,
    MOST_CATEGORIES,
    BoostingSettings,
    ForestSettings,
    GrowthSettings,
    TreeSettings,
)
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.task import Json

_LEAST_CHANCE = 1e-9
"""Of a class that no tree votes for: scores are logarithms."""
_BINNING = {"columns": np.uint32, "starts": np.int64, "edges": np.float64, "hashes": np.uint32}


class Grown(NamedTuple):
    ensemble: Ensemble
    base: Floats
    summary: Json


def table_columns(source: Source) -> tuple[list[Column], list[Column]]:
    """Of numbers, and of categories; none where the rows are not a table."""
    return dense_columns(source.layout) if "columns" in source.layout else ([], [])


def sums_of_forest(targets: Targets[Any]) -> int:
    """How many sums a row has: of many classes, one for each after that of the leaves' values."""
    return targets.outputs + (targets.outputs > 1)


def averaged(targets: Targets[Any], base: Floats, trees: int, sums: Floats) -> Floats:
    """A forest's scores, from the sums of its leaves."""
    means = sums / trees
    means = means[:, 1:] + means[:, :1] * base if targets.outputs > 1 else means + base
    if not targets.classes:
        return means
    logarithms = np.log(np.maximum(means, _LEAST_CHANCE))
    return logarithms if targets.outputs > 1 else logarithms - np.log(np.maximum(1 - means, _LEAST_CHANCE))


@dataclass(frozen=True, kw_only=True)
class TreesModel(SupervisedModel[GrowthSettings]):
    SETTINGS: ClassVar[type[GrowthSettings]]

    binning: Binning
    names: list[str]
    """Of the categories, beside `binning.hashes`."""
    ensemble: Ensemble
    base: Floats

    def contents(self) -> Contents:
        binning = self.binning
        parts: tuple[Any, ...] = binning.columns.slots, binning.starts, binning.edges, binning.hashes
        arrays = dict(zip(_BINNING, parts, strict=True)) | self.ensemble._asdict() | {"base": self.base}
        return self._contents(arrays, categories=self.names, single_precision=binning.single_precision)

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        header, arrays, shared = contents.header, contents.arrays, cls._shared_fields(contents)
        targets = Targets(cls.SETTINGS(**header["settings"]), Classes.from_json(header["classes"]))
        numbers, categories = map(len, table_columns(shared["source"]))
        slots, starts, edges, hashes = (arrays[name] for name in _BINNING)
        base, names, widths = arrays["base"], header["categories"], np.diff(starts)
        if not (
            all(arrays[name].dtype == dtype and arrays[name].ndim == 1 for name, dtype in _BINNING.items())
            and (numbers <= len(slots) and len(widths) == len(slots) + categories)
            and starts[[0, len(slots), -1]].tolist() == [0, len(edges), len(edges) + len(hashes)]
            and (
                widths.min() > 0
                and widths[: len(slots)].min(initial=2) > 1
                and widths.max() <= MOST_CATEGORIES + 1
            )
            and widths[: len(slots)].max(initial=0) <= MOST_BINS + 1
            and (base.shape == (targets.outputs,) and base.dtype == np.float64 and len(names) == len(hashes))
        ):
            raise ValueError("its arrays do not fit each other")
        ensemble = Ensemble.among(arrays)
        ensemble.check(
            widths, 0 if cls.SETTINGS is BoostingSettings or targets.outputs == 1 else targets.outputs
        )
        binning = Binning(
            Columns(slots, numbers), starts, edges, hashes, header.get("single_precision", True)
        )
        return cls(**shared, targets=targets, binning=binning, names=names, ensemble=ensemble, base=base)

    def scores(self, rows: Rows) -> Floats:
        return self.score_bins(self.binning.bins(Cells.sparse(rows)))

    def score_block(self, block: Block) -> Floats:
        if "columns" in self.source.layout and not isinstance(block, DenseBlock):
            raise DataError("the model was trained on a table, and these rows are not one")
        return self.score_bins(self.binning.bins(Cells.of(block)))

    def score_bins(self, columns: Bins) -> Floats:
        return self.scores_of(self.ensemble.sums(columns, self.sums_a_row))

    @property
    def sums_a_row(self) -> int:
        return sums_of_forest(self.targets)

    def scores_of(self, sums: Floats) -> Floats:
        """From the sums of the leaves."""
        return averaged(self.targets, self.base, self.ensemble.trees, sums)

    def lacks(self, slots: Slots) -> Mask:
        return np.asarray(self._vocabulary.look_up(slots)[0] == 0)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(np.unique(self.slots))

    @property
    def importances(self) -> Floats:
        """Each column's share of what all splits gained."""
        gains = self.ensemble.gains.sum(axis=0, dtype=np.float64)
        return gains / (gains.sum() or 1)  # type: ignore[no-any-return]


class TreeModel(TreesModel):
    FAMILY, SETTINGS = "tree", TreeSettings


class ForestModel(TreesModel):
    FAMILY, SETTINGS = "forest", ForestSettings


class BoostingModel(TreesModel):
    FAMILY, SETTINGS = "boosting", BoostingSettings

    @property
    def sums_a_row(self) -> int:
        return self.outputs

    def scores_of(self, sums: Floats) -> Floats:
        return sums + self.base
