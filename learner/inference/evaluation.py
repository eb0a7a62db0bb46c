"""The task of `evaluate`: measuring a saved model on labelled rows."""

from collections.abc import Generator
from dataclasses import replace

from terafit.learner.data.bad_rows import SkippedRows, merge_skipped
from terafit.learner.data.block import Block, LazyBlocks
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import DataError
from terafit.learner.inference.coverage import Coverage
from terafit.learner.inference.drift import Drift
from terafit.learner.metrics.accumulator import PartialSums
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import load_model
from terafit.learner.runtime import compiled
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Context, Json, Outcome, Round, State


class _Accumulators:
    """The accumulators of an evaluation: the model's own, and those of coverage and drift."""

    def __init__(self, model: Model, source: Source, negative_rate: float) -> None:
        self.evaluator, self._coverage = model.evaluator(negative_rate), Coverage(model, source)
        self.drift = Drift(model, source)
        self.all = *self.evaluator.accumulators, self._coverage, self.drift

    def measure(self, block: Block) -> list[PartialSums]:
        return [*self.evaluator.measure(block), self._coverage.measure(block), self.drift.measure(block)]

    def add(self, sums: list[PartialSums]) -> None:
        for each, part in zip(self.all, sums, strict=True):
            each.add(*part)

    def metrics(self) -> Json:
        return {name: value for each in self.all for name, value in each.metrics().items()}


def empty_metrics(model: Model, source: Source, negative_rate: float) -> Json:
    """Returns the metrics of no rows, which show what keys an evaluation will have."""
    return _Accumulators(model, source, negative_rate).metrics()


class EvaluationTask:
    """Evaluates a model. Its settings are `model`, `source`, the input's `name`, `max_bad_rows` and `negative_rate`."""

    def __init__(self, settings: Json, context: Context, model: Model | None = None) -> None:
        compiled.on_compile = context.on_note
        self._settings, self._context, self._max_bad_rows = settings, context, settings["max_bad_rows"]
        self._model = model or load_model(settings["model"])
        self._given = Source.from_json(settings["source"])
        self.source = replace(self._given, features=Coverage(self._model, self._given).features)
        """The source that the blocks for `load_blocks` must be read with."""
        self._skipped: dict[int, SkippedRows] = {}
        self._sums: dict[int, list[PartialSums]] = {}  # They are kept by split, since a split may be dropped.

    def load(self, split: Split) -> int:
        return self.load_blocks(split.index, self._model.lazy_blocks(split, self.source))

    def load_blocks(self, index: int, blocks: LazyBlocks) -> int:
        accumulators = self._accumulators()
        skipped = SkippedRows(self._max_bad_rows, sum(each.count for each in self._skipped.values()))

        def measure(block: Block, ordered: OrderedSection) -> None:
            sums = accumulators.measure(block)
            ordered.begin()
            self._context.on_read(block.input_bytes)
            skipped.take(block)
            accumulators.add(sums)

        parallel_ordered(blocks, self._context.threads, lambda parse, ordered: measure(parse(), ordered))
        self._skipped[index], self._sums[index] = skipped, [each.packed() for each in accumulators.all]
        return accumulators.drift.rows

    def drop(self, split: Split) -> None:
        del self._skipped[split.index], self._sums[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        accumulators, note = self._accumulators(), self._context.on_note
        skipped = merge_skipped(communicator, list(self._skipped.values()), self._max_bad_rows, note)
        for sums in self._sums.values():
            accumulators.add(sums)
        for each in accumulators.all:
            each.allreduce(communicator)
        rows = accumulators.drift.rows
        if not accumulators.evaluator.weight:
            cause = "no row has a label and a weight above 0" if rows else "no rows"
            raise DataError(f"{self._settings['name']}: {cause}")
        metrics = accumulators.metrics()
        if (unlabelled := rows - metrics["rows"]) > skipped:
            note(f"passed over {unlabelled:,} rows without a usable label")
        if self._model.has_zeroed_features:
            note("the model does not list the features that training gave weight 0, so these count as unseen")
        yield from ()
        return Outcome(rows, metrics)

    def _accumulators(self) -> _Accumulators:
        return _Accumulators(self._model, self._given, self._settings["negative_rate"])
