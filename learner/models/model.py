"""The base class of fitted models, through which every command uses them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block, LazyBlocks, Rows
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.labels import Classes
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import OptionError
from terafit.learner.metrics.accumulator import Evaluator
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.settings import Settings
from terafit.learner.runtime.arrays import Array, Floats, Mask, Slots
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Json

_ORIGIN_KEYS = ("terafit", "inputs", "options", "empty_shares", "value_samples")


class CategoricalColumn(NamedTuple):
    """An output column of strings, stored as the distinct strings and an index into them for each row."""

    names: tuple[str, ...]
    codes: Array


Columns = dict[str, Array | CategoricalColumn]


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A fitted model. Every prediction derives from a row's raw *scores*, of which there are `outputs`.

    Any number of threads may compute scores at once.
    """

    FAMILY: ClassVar[str]

    source: Source
    slots: Slots
    """The slots of the features that the model uses."""
    summary: Json
    origin: Json = field(default_factory=dict)
    """The model's provenance: terafit's version, the inputs, the options, and the statistics that drift checks use."""

    @property
    @abstractmethod
    def settings(self) -> Settings: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    @abstractmethod
    def loss_metric(self) -> str:
        """The name of the metric that ranks such models, where lower is better."""

    @property
    def objective_phrase(self) -> str:
        """A phrase that completes "it was fitted ...". Two models' losses are comparable only if these are equal."""
        return f"as {self.FAMILY}"

    @property
    def classes(self) -> Classes | None:
        return None

    @property
    def has_zeroed_features(self) -> bool:
        """Whether the model dropped features that it saw in training, so that an unknown slot need not be new."""
        return False

    @abstractmethod
    def to_archive(self) -> ModelArchive:
        """Returns the header and the arrays of the model's file."""

    @classmethod
    @abstractmethod
    def from_archive(cls, archive: ModelArchive) -> Self:
        """Builds the model from its file. Raises ValueError for arrays that a kernel could not index safely."""

    @abstractmethod
    def scores(self, rows: Rows) -> Floats:
        """Returns the scores of rows whose interactions are already expanded, shape (rows, outputs)."""

    @abstractmethod
    def is_unknown(self, slots: Slots) -> Mask:
        """Returns, for each slot, whether the model does not know it."""

    @abstractmethod
    def predictions(self, scores: Floats) -> Array:
        """Returns one number for each row. A classifier without one probability to give returns the class index."""

    @abstractmethod
    def columns(self, scores: Floats, kind: str) -> Columns:
        """Returns the columns that `predict` writes for a `kind` of "prediction", "probabilities" or "scores".

        For the first two kinds, the prediction is the first column.
        """

    @abstractmethod
    def evaluator(self, negative_rate: float = 1.0) -> Evaluator:
        """Returns a new evaluator of the model's metrics, for data that kept this share of its negatives."""

    def target_facts(self) -> Json:
        """Returns what the model predicts, such as its loss and classes, for the top of its description."""
        return {}

    def probabilities(self, scores: Floats) -> Floats:
        """Returns the probability of each class, shape (rows, classes)."""
        raise OptionError(f"a {self.FAMILY} model gives no probabilities")

    def lazy_blocks(self, rows: Split | InMemory, source: Source, *, tags: bool = False) -> LazyBlocks:
        """Returns the rows' blocks with the slots that `scores` expects, which for most models are the reader's."""
        if isinstance(rows, Split):
            return source.reader(tags=tags).lazy_blocks(rows)
        return rows.lazy_blocks(source)

    def prepare_row(self, given: Any, hashed: Rows) -> Rows:
        """Returns one row with the slots that `scores` expects, from the user's value and its hashed form."""
        return hashed

    def with_interval(self, level: float) -> "Model":
        """Returns a model whose output columns include `lower` and `upper`, the ends of a confidence interval."""
        raise OptionError("intervals need a linear model that was trained with --bootstrap K")

    def score_block(self, block: Block) -> Floats:
        """Returns the scores of a block as the reader made it, shape (rows, outputs)."""
        scores = [self.scores(rows) for rows in expand_block(block, self.source.features)]
        return np.concatenate(scores) if scores else np.empty((0, self.outputs))

    def score_memory(
        self, rows: InMemory, source: Source, threads: int, visit: Callable[[Block, int], None]
    ) -> Floats:
        """Returns the scores of the in-memory rows that `source` selects, shape (rows, outputs).

        `visit` is called with each block and its index, from any thread.
        """
        scores, selected = np.empty((rows.rows, self.outputs)), np.zeros(rows.rows, bool)

        def score(parse: Callable[[], Block], ordered: OrderedSection) -> None:
            block = parse()
            SkippedRows(allowed=0).take(block)
            scores[block.positions] = self.score_block(block)
            selected[block.positions] = True
            visit(block, ordered.index)

        parallel_ordered(self.lazy_blocks(rows, source), threads, score)
        return scores if selected.all() else scores[selected]

    def _archive(self, arrays: dict[str, Array], **more: Any) -> ModelArchive:
        """Returns the model's file, adding what all models store to the family's arrays and header entries."""
        header = {
            "model": self.FAMILY,
            **self.origin,
            "settings": asdict(self.settings),
            "source": asdict(self.source),
            "classes": asdict(self.classes) if self.classes else None,
            "summary": self.summary,
        }
        return ModelArchive(header | more, {"slots": self.slots} | arrays)

    @staticmethod
    def _shared_fields(archive: ModelArchive) -> dict[str, Any]:
        """Returns the constructor arguments that all models share, as read from a model file."""
        header, slots = archive.header, archive.arrays["slots"]
        if slots.ndim != 1 or slots.dtype != np.uint32:
            raise ValueError("its arrays do not fit each other")
        return {
            "source": Source.from_json(header["source"]),
            "slots": slots,
            "summary": header["summary"],
            "origin": {key: header[key] for key in _ORIGIN_KEYS if key in header},
        }
