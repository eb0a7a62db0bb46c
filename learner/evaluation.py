"""Measuring a model on labelled rows, as a worker's task."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from terafit.learner import compiled
from terafit.learner.collectives import total
from terafit.learner.communicator import Communicator
from terafit.learner.coverage import Coverage
from terafit.learner.data.bad_rows import Skipped, reject, settle_skipped
from terafit.learner.data.block import Block, Rows
from terafit.learner.data.labels import number_text
from terafit.learner.data.shard import Pieces, expand_block
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import DataError
from terafit.learner.levels import ClassLevels, NumberLevels
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.targets import Targets
from terafit.learner.metrics import Addend, Meter
from terafit.learner.model_file import load_model
from terafit.learner.task import Context, Json, Outcome, Round, State
from terafit.learner.threads import Turn, in_order


class _Gauges:
    def __init__(self, model: LinearModel, source: Source, negative_rate: float = 1.0) -> None:
        self._model, self._targets = model, model.targets.judging(negative_rate)
        self.meter, self.coverage = Meter(self._targets), Coverage(model, source)
        self.levels = (ClassLevels if self._targets.classes else NumberLevels)(self._targets)
        self.all = self.meter, self.levels, self.coverage

    def measure(self, block: Block) -> list[Addend]:
        model, features, unseen = self._model, 0, 0
        batches = [np.empty((0, self._targets.outputs))]
        for batch in expand_block(block, model.source.features):
            batches.append(model.scores(batch))
            features += len(batch.slots)
            unseen += int(np.count_nonzero(model.lacks(batch.slots)))
        rows, scores = encode_known(self._targets, block), np.concatenate(batches)
        return [
            self.meter.measure(rows, scores),
            self.levels.measure(rows, scores),
            self.coverage.measure(block, features, unseen),
        ]

    def add(self, addends: list[Addend]) -> None:
        for gauge, addend in zip(self.all, addends, strict=True):
            gauge.add(*addend)

    def figures(self) -> Json:
        return self.meter.metrics() | self.levels.metrics() | self.coverage.metrics()


def blank_figures(model: LinearModel, source: Source) -> Json:
    """The summary of no rows, which shows what figures an evaluation will have."""
    return _Gauges(model, source).figures()


@dataclass(frozen=True)
class _Measured:
    rows: int
    skipped: Skipped
    addends: list[Addend]


class Evaluating:
    """Settings: `model`, `source`, `name` (of the input), `max_bad_rows` and `negative_rate`."""

    def __init__(self, settings: Json, context: Context, model: LinearModel | None = None) -> None:
        compiled.on_compile = context.on_note
        self._settings, self._context = settings, context
        self._model = model or load_model(settings["model"])
        self._given = Source.from_json(settings["source"])
        self.source = replace(self._given, features=Coverage(self._model, self._given).features)
        """What the pieces of `load_pieces` must be read with."""
        self._parts: dict[int, _Measured] = {}

    def load(self, split: Split) -> int:
        return self.load_pieces(split.index, self.source.reader().pieces(split))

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
        if not gauges.meter.weight:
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


def encode_known(targets: Targets, block: Block) -> Rows:
    """The block's encoded rows, after rejecting labels that the model cannot be judged by."""
    labels = block.rows.labels
    rows = targets.encode(block.rows)
    if targets.classes:
        strange, why = np.isnan(rows.labels) & ~np.isnan(labels), targets.classes.lacks
    else:
        strange = np.isin(labels, list(block.label_names)) | (
            (labels < 0) & (targets.settings.loss == "poisson")
        )
        why = "is not a count" if targets.settings.loss == "poisson" else "is not a number"
    reject(
        block,
        strange,
        lambda label: f"the label {block.label_names.get(label) or number_text(label)!r} {why}",
    )
    return rows
