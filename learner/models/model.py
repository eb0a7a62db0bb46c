"""What the commands ask of a fitted model, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block, LazyBlocks, Rows, Slots
from terafit.learner.data.expansion import expand_block
from terafit.learner.data.labels import Classes
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import OptionError
from terafit.learner.metrics.accumulator import Evaluator
from terafit.learner.models.model_file import Contents
from terafit.learner.models.settings import Settings
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Json

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

_ORIGIN = ("terafit", "inputs", "options", "empty_shares", "value_samples")


class CategoricalColumn(NamedTuple):
    """A column of words, as places among a few."""

    names: tuple[str, ...]
    places: NDArray[Any]


Columns = dict[str, NDArray[Any] | CategoricalColumn]


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """Every prediction derives from a row's *scores*: `outputs` numbers. Any thread may ask for them."""

    FAMILY: ClassVar[str]

    source: Source
    slots: Slots
    """The features that it knows."""
    summary: Json
    origin: Json = field(default_factory=dict)
    """The version of terafit, the inputs and the options, and what `drift` compares new rows with."""

    @property
    @abstractmethod
    def settings(self) -> Settings: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    @abstractmethod
    def loss_name(self) -> str:
        """The metric, lower for better, that ranks such models."""

    @property
    def aim(self) -> str:
        """Ends "it was fitted ...". Losses compare where this is the same."""
        return f"as {self.FAMILY}"

    @property
    def classes(self) -> Classes | None:
        return None

    @property
    def has_zeroed_features(self) -> bool:
        """Whether features that were met in training may be among those that it lacks."""
        return False

    @abstractmethod
    def contents(self) -> Contents: ...

    @classmethod
    @abstractmethod
    def from_contents(cls, contents: Contents) -> Self:
        """Raises ValueError for arrays that a kernel could not trust."""

    @abstractmethod
    def scores(self, rows: Rows) -> Floats:
        """Of expanded rows; shape (rows, outputs)."""

    @abstractmethod
    def lacks(self, slots: Slots) -> Mask:
        """Whether each of these slots means nothing to it."""

    @abstractmethod
    def predictions(self, scores: Floats) -> NDArray[Any]:
        """A number for each row; of classes without a probability to give, the class's place."""

    @abstractmethod
    def columns(self, scores: Floats, kind: str) -> Columns:
        """What `predict` writes: for the `kind` prediction or probabilities, `prediction` first; or the scores."""

    @abstractmethod
    def evaluator(self, negative_rate: float = 1.0) -> Evaluator: ...

    def probabilities(self, scores: Floats) -> Floats:
        raise OptionError(f"a {self.FAMILY} model gives no probabilities")

    def lazy_blocks(self, rows: "Split | InMemory", source: Source, *, tags: bool = False) -> LazyBlocks:
        """Blocks with the slots that `scores` takes. Most models take the readers' own."""
        return (
            source.reader(tags=tags).lazy_blocks(rows)
            if isinstance(rows, Split)
            else rows.lazy_blocks(source)
        )

    def one_row(self, given: Any, hashed: Rows) -> Rows:
        """Likewise, of a row that `predict_one` was given and has hashed."""
        return hashed

    def with_interval(self, level: float) -> "Model":
        """The model whose columns include `lower` and `upper`."""
        raise OptionError("intervals need a linear model that was trained with --bootstrap K")

    def score_block(self, block: Block) -> Floats:
        scores = [self.scores(rows) for rows in expand_block(block, self.source.features)]
        return np.concatenate(scores) if scores else np.empty((0, self.outputs))

    def score_memory(
        self, rows: "InMemory", source: Source, threads: int, visit: Callable[[Block, int], None]
    ) -> Floats:
        """Of the rows that `source` selects. Any thread may call `visit` with a block and its number."""
        found, selected = np.empty((rows.rows, self.outputs)), np.zeros(rows.rows, bool)

        def score(block: Block, ordered: OrderedSection) -> None:
            SkippedRows(allowed=0).take(block)
            found[block.positions] = self.score_block(block)
            selected[block.positions] = True
            visit(block, ordered.index)

        parallel_ordered(
            self.lazy_blocks(rows, source), threads, lambda parse, ordered: score(parse(), ordered)
        )
        return found if selected.all() else found[selected]

    def _contents(self, arrays: dict[str, NDArray[Any]], **more: Any) -> Contents:
        """With what every model's file has."""
        header = {
            "model": self.FAMILY,
            **self.origin,
            "settings": asdict(self.settings),
            "source": asdict(self.source),
            "classes": asdict(self.classes) if self.classes else None,
            "summary": self.summary,
        }
        return Contents(header | more, {"slots": self.slots} | arrays)

    @staticmethod
    def _shared_fields(contents: Contents) -> dict[str, Any]:
        header, slots = contents.header, contents.arrays["slots"]
        if slots.ndim != 1 or slots.dtype != np.uint32:
            raise ValueError("its arrays do not fit each other")
        return {
            "source": Source.from_json(header["source"]),
            "slots": slots,
            "summary": header["summary"],
            "origin": {key: header[key] for key in _ORIGIN if key in header},
        }
