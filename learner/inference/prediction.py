"""The task of `predict`: writing a saved model's predictions to one part file for each split."""

from collections.abc import Generator

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import explained, storage_of
from terafit.learner.errors import DataError
from terafit.learner.inference.drift import Drift
from terafit.learner.inference.prediction_files import PredictionWriter
from terafit.learner.metrics.accumulator import PartialSums
from terafit.learner.models.model_file import load_model
from terafit.learner.runtime import compiled
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Context, Json, Outcome, Round, State


def part_name(folder: str, index: int) -> str:
    return f"{folder}/part-{index:05d}"


class PredictionTask:
    """Writes predictions. Its settings are `model`, `source`, `folder`, `kind`, `form` and `interval`.

    `Model.columns` lists the kinds, and `form_of` the file formats.
    """

    def __init__(self, settings: Json, context: Context) -> None:
        compiled.on_compile = context.on_note
        self._settings, self._context = settings, context
        model, level = load_model(settings["model"]), settings.get("interval")
        self._model = model if level is None else model.with_interval(level)
        self._source = source = Source.from_json(settings["source"])
        self._writer = PredictionWriter(self._model, source, settings["kind"], settings["form"])
        self._drifts: dict[int, PartialSums] = {}

    def load(self, split: Split) -> int:
        uri, drift = part_name(self._settings["folder"], split.index), Drift(self._model, self._source)
        with explained("write", uri), storage_of(uri).create(uri) as file, self._writer.part(file) as write:

            def predict(block: Block, ordered: OrderedSection) -> None:
                SkippedRows(allowed=0).take(block)  # Skipping would put later predictions on the wrong lines.
                rendered = self._writer.render(self._model.score_block(block), block.tags)
                measured = drift.measure(block, ordered.index)
                ordered.begin()
                drift.add(*measured)
                self._context.on_read(block.input_bytes)
                write(rendered)

            blocks = self._model.lazy_blocks(split, drift.source, tags=True)
            parallel_ordered(blocks, self._context.threads, lambda parse, ordered: predict(parse(), ordered))
        self._drifts[split.index] = drift.packed()
        return drift.rows

    def drop(self, split: Split) -> None:
        del self._drifts[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        drift = Drift(self._model, self._source)
        for measured in self._drifts.values():
            drift.add(*measured)
        if not drift.allreduce(communicator).rows and ROW_FILTER in self._source.layout:
            raise DataError(f"{self._settings['name']}: no rows")
        yield from ()
        return Outcome(drift.rows, {"rows": drift.rows} | drift.metrics())
