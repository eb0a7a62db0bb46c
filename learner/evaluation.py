"""Measuring a model on some rows, as a worker's task."""

from collections.abc import Generator
from dataclasses import dataclass, replace

from terafit.learner import compiled
from terafit.learner.collectives import total
from terafit.learner.communicator import Communicator
from terafit.learner.coverage import Coverage
from terafit.learner.data.bad_rows import Skipped, settle_skipped
from terafit.learner.data.block import Block
from terafit.learner.data.shard import Pieces
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.drift import Drift
from terafit.learner.errors import DataError
from terafit.learner.gauges import Addend
from terafit.learner.model import Model
from terafit.learner.model_file import load_model
from terafit.learner.task import Context, Json, Outcome, Round, State
from terafit.learner.threads import Turn, in_order


class _Gauges:
    def __init__(self, model: Model, source: Source, negative_rate: float) -> None:
        self.judge, self._coverage = model.judge(negative_rate), Coverage(model, source)
        self._drift = Drift(model, source)
        self.all = *self.judge.gauges, self._coverage, self._drift

    def measure(self, block: Block) -> list[Addend]:
        return [*self.judge.measure(block), self._coverage.measure(block), self._drift.measure(block)]

    def add(self, addends: list[Addend]) -> None:
        for gauge, addend in zip(self.all, addends, strict=True):
            gauge.add(*addend)

    def figures(self) -> Json:
        return {name: figure for gauge in self.all for name, figure in gauge.metrics().items()}


def blank_figures(model: Model, source: Source, negative_rate: float) -> Json:
    """The summary of no rows, which shows what figures an evaluation will have."""
    return _Gauges(model, source, negative_rate).figures()


@dataclass(frozen=True)
class _Measured:
    rows: int
    skipped: Skipped
    addends: list[Addend]


class Evaluating:
    """Settings: `model`, `source`, `name` (of the input), `max_bad_rows` and `negative_rate`."""

    def __init__(self, settings: Json, context: Context, model: Model | None = None) -> None:
        compiled.on_compile = context.on_note
        self._settings, self._context = settings, context
        self._model = model or load_model(settings["model"])
        self._given = Source.from_json(settings["source"])
        self.source = replace(self._given, features=Coverage(self._model, self._given).features)
        """What the pieces of `load_pieces` must be read with."""
        self._parts: dict[int, _Measured] = {}

    def load(self, split: Split) -> int:
        return self.load_pieces(split.index, self._model.pieces(split, self.source))

    def load_pieces(self, index: int, pieces: Pieces) -> int:
        gauges, counts = self._gauges(), []
        skipped = Skipped(
            self._settings["max_bad_rows"], sum(part.skipped.count for part in self._parts.values())
        )

        def measure(block: Block, turn: Turn) -> None:
            addends = gauges.measure(block)
            turn.begin()
            self._context.on_read(block.input_bytes)
            skipped.take(block)
            gauges.add(addends)
            counts.append(len(block.rows.labels))

        in_order(pieces, self._context.threads, lambda parse, turn: measure(parse(), turn))
        self._parts[index] = _Measured(sum(counts), skipped, [gauge.packed() for gauge in gauges.all])
        return sum(counts)

    def drop(self, split: Split) -> None:
        del self._parts[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        parts, note = self._parts.values(), self._context.on_note
        skipped = settle_skipped(
            communicator, [part.skipped for part in parts], self._settings["max_bad_rows"], note
        )
        rows = int(total(communicator, sum(part.rows for part in parts))[0])
        gauges = self._gauges()
        for part in parts:
            gauges.add(part.addends)
        for gauge in gauges.all:
            gauge.over_all_ranks(communicator)
        if not gauges.judge.weight:
            raise DataError(
                f"{self._settings['name']}: {'no row has a label and a weight above 0' if rows else 'no rows'}"
            )
        figures = gauges.figures()
        if (unlabelled := rows - figures["rows"]) > skipped:
            note(f"passed over {unlabelled:,} rows without a usable label")
        if self._model.has_zeroed_features:
            note("the model does not list the features that training gave weight 0, so these count as unseen")
        yield from ()
        return Outcome(rows, figures)

    def _gauges(self) -> _Gauges:
        return _Gauges(self._model, self._given, self._settings["negative_rate"])
