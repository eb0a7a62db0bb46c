"""Fitted trees, forests and boosters: a bin mapper and an ensemble, and how the leaves' sums become scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from terafit.learner.data.block import Block, Rows
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.labels import Classes
from terafit.learner.errors import DataError
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.supervised.model import SupervisedModel
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.binning.bin_mapper import BinMapper
from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.binning.cells import Cells, NumericColumns
from terafit.learner.models.trees.ensemble.ensemble import Ensemble
from terafit.learner.models.trees.settings import (
    MAX_BINS,
    MAX_CATEGORIES,
    BoostingSettings,
    ForestSettings,
    GrowthSettings,
    TreeSettings,
)
from terafit.learner.runtime.arrays import Floats, Mask, Slots

_MIN_PROBABILITY = 1e-9
"""A class that no tree votes for gets this, because a forest's scores are logarithms."""
_MAPPER_ARRAYS = {"columns": np.uint32, "starts": np.int64, "edges": np.float64, "hashes": np.uint32}


def forest_sum_count(targets: Targets[Any]) -> int:
    """Returns how many sums a forest keeps for a row: one for leaf values, plus one per class if multiclass."""
    return targets.outputs + (targets.outputs > 1)


def forest_scores(targets: Targets[Any], base: Floats, trees: int, sums: Floats) -> Floats:
    """Averages the sums of a forest's leaves into scores, shape (rows, outputs): means, logits or log-probabilities."""
    means = sums / trees
    means = means[:, 1:] + means[:, :1] * base if targets.outputs > 1 else means + base
    if not targets.classes:
        return means
    logs = np.log(np.maximum(means, _MIN_PROBABILITY))
    return logs if targets.outputs > 1 else logs - np.log(np.maximum(1 - means, _MIN_PROBABILITY))


@dataclass(frozen=True, kw_only=True)
class TreesModel(SupervisedModel[GrowthSettings]):
    """The base of the three tree models. It averages its trees, as a forest does."""

    SETTINGS: ClassVar[type[GrowthSettings]]

    binning: BinMapper
    names: list[str]
    """The name of each category in `binning.hashes`."""
    ensemble: Ensemble
    base: Floats
    """The initial score, shape (outputs,). A multiclass tree or forest has the class priors here."""

    def to_archive(self) -> ModelArchive:
        mapper = self.binning
        parts: tuple[Any, ...] = mapper.columns.slots, mapper.starts, mapper.edges, mapper.hashes
        arrays = dict(zip(_MAPPER_ARRAYS, parts, strict=True)) | self.ensemble._asdict() | {"base": self.base}
        return self._archive(arrays, categories=self.names, single_precision=mapper.single_precision)

    @classmethod
    def from_archive(cls, archive: ModelArchive) -> Self:
        header, arrays, shared = archive.header, archive.arrays, cls._shared_fields(archive)
        targets = Targets(cls.SETTINGS(**header["settings"]), Classes.from_json(header["classes"]))
        named, categorical = len(shared["source"].schema.numbers), len(shared["source"].schema.categories)
        slots, starts, edges, hashes = (arrays[name] for name in _MAPPER_ARRAYS)
        base, names, widths = arrays["base"], header["categories"], np.diff(starts)
        if not (
            all(arrays[key].dtype == kind and arrays[key].ndim == 1 for key, kind in _MAPPER_ARRAYS.items())
            and (named <= len(slots) and len(widths) == len(slots) + categorical)
            and starts[[0, len(slots), -1]].tolist() == [0, len(edges), len(edges) + len(hashes)]
            and 0 < widths.min() <= widths.max() <= MAX_CATEGORIES + 1
            and all(1 < width <= MAX_BINS + 1 for width in widths[: len(slots)].tolist())
            and (base.shape == (targets.outputs,) and base.dtype == np.float64 and len(names) == len(hashes))
        ):
            raise ValueError("its arrays do not fit each other")
        ensemble, single = Ensemble.from_arrays(arrays), header.get("single_precision", True)
        ensemble.validate(widths, 0 if cls.SETTINGS is BoostingSettings or len(base) == 1 else len(base))
        mapper = BinMapper(NumericColumns(slots, named), starts, edges, hashes, single_precision=single)
        return cls(**shared, targets=targets, binning=mapper, names=names, ensemble=ensemble, base=base)

    def scores(self, rows: Rows) -> Floats:
        return self.score_bins(self.binning.transform(Cells.from_rows(rows)))

    def score_block(self, block: Block) -> Floats:
        if self.source.is_table and not isinstance(block, DenseBlock):
            raise DataError("the model was trained on a table, and these rows are not one")
        return self.score_bins(self.binning.transform(Cells.from_block(block)))

    def score_bins(self, bins: Bins) -> Floats:
        """Returns the scores, shape (rows, outputs), of bins of shape (columns, rows)."""
        return self.scores_of(self.ensemble.predict(bins, self.sum_count))

    @property
    def sum_count(self) -> int:
        """The width of the array in which a row's leaf values are summed over the trees."""
        return forest_sum_count(self.targets)

    def scores_of(self, sums: Floats) -> Floats:
        """Turns the sums of each row's leaves into scores, shape (rows, outputs)."""
        return forest_scores(self.targets, self.base, self.ensemble.n_trees, sums)

    def is_unknown(self, slots: Slots) -> Mask:
        return np.asarray(self._vocabulary.look_up(slots)[0] == 0)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(np.unique(self.slots))

    @property
    def importances(self) -> Floats:
        """Each column's share of the total gain of all splits."""
        gains = self.ensemble.gains.sum(axis=0, dtype=np.float64)
        return gains / (gains.sum() or 1)  # type: ignore[no-any-return]


class TreeModel(TreesModel):
    """A single decision tree."""

    FAMILY, SETTINGS = "tree", TreeSettings


class ForestModel(TreesModel):
    """A random forest."""

    FAMILY, SETTINGS = "forest", ForestSettings


class BoostingModel(TreesModel):
    """Gradient-boosted trees, whose leaves add up to the scores."""

    FAMILY, SETTINGS = "boosting", BoostingSettings

    @property
    def sum_count(self) -> int:
        return self.outputs

    def scores_of(self, sums: Floats) -> Floats:
        return sums + self.base
