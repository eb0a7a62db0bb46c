"""Applying a model, as workers' tasks: predictions into a part file for each split, or metrics."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from terafit.learner import compiled
from terafit.learner.collectives import total
from terafit.learner.communicator import Communicator
from terafit.learner.data.bad_rows import Skipped, reject, settle_skipped
from terafit.learner.data.block import Block, Floats, Positions, Rows
from terafit.learner.data.labels import number_text
from terafit.learner.data.shard import Pieces, expand_block
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import explained, storage_of
from terafit.learner.errors import DataError
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.targets import Targets
from terafit.learner.metrics import Meter
from terafit.learner.model_file import load_model
from terafit.learner.prediction_files import PredictionWriter
from terafit.learner.task import Context, Json, Outcome, Round, State
from terafit.learner.threads import Turn, in_order


def score_block(model: LinearModel, block: Block) -> Floats:
    scores = [model.scores(rows) for rows in expand_block(block, model.source.features)]
    return np.concatenate(scores) if scores else np.empty((0, model.targets.outputs))


def part_name(folder: str, index: int) -> str:
    return f"{folder}/part-{index:05d}"


class Predicting:
    """Settings: `model`, `source`, `folder`, `kind` (see `prediction_columns`) and `form` (see `form_of`)."""

    def __init__(self, settings: Json, context: Context) -> None:
        compiled.on_compile = context.on_note
        self._settings, self._context = settings, context
        self._model = load_model(settings["model"])
        source = Source.from_json(settings["source"])
        self._reader = source.reader(tags=True)
        self._writer = PredictionWriter(self._model, source, settings["kind"], settings["form"])
        self._rows: dict[int, int] = {}

    def load(self, split: Split) -> int:
        uri, counts = part_name(self._settings["folder"], split.index), []
        with (
            explained("write", uri),
            storage_of(uri).create(uri) as stream,
            self._writer.part(stream) as write,
        ):

            def predict(block: Block, turn: Turn) -> None:
                Skipped(allowed=0).take(block)  # Skipping would put later predictions on the wrong lines.
                rendered = self._writer.render(score_block(self._model, block), block.tags)
                turn.begin()
                self._context.on_read(block.input_bytes)
                write(rendered)
                counts.append(len(block.rows.labels))

            in_order(
                self._reader.pieces(split), self._context.threads, lambda parse, turn: predict(parse(), turn)
            )
        self._rows[split.index] = sum(counts)
        return sum(counts)

    def drop(self, split: Split) -> None:
        del self._rows[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        rows = int(total(communicator, sum(self._rows.values()))[0])
        yield from ()
        return Outcome(rows, {"rows": rows})


@dataclass(frozen=True)
class _Measured:
    rows: int
    skipped: Skipped
    sums: tuple[Floats, Positions, Floats]


class Evaluating:
    """Settings: `model`, `source`, `name` (of the input), `max_bad_rows` and `negative_rate`."""

    def __init__(self, settings: Json, context: Context, model: LinearModel | None = None) -> None:
        compiled.on_compile = context.on_note
        self._settings, self._context = settings, context
        self._model = model or load_model(settings["model"])
        self._targets = self._model.targets.judging(settings["negative_rate"])
        self._parts: dict[int, _Measured] = {}

    def load(self, split: Split) -> int:
        return self.load_pieces(
            split.index, Source.from_json(self._settings["source"]).reader().pieces(split)
        )

    def load_pieces(self, index: int, pieces: Pieces) -> int:
        meter, counts = Meter(self._targets), []
        skipped = Skipped(
            self._settings["max_bad_rows"], sum(part.skipped.count for part in self._parts.values())
        )

        def measure(block: Block, turn: Turn) -> None:
            sums = meter.measure(encode_known(self._targets, block), score_block(self._model, block))
            turn.begin()
            self._context.on_read(block.input_bytes)
            skipped.take(block)
            meter.add(*sums)
            counts.append(len(block.rows.labels))

        in_order(pieces, self._context.threads, lambda parse, turn: measure(parse(), turn))
        self._parts[index] = _Measured(sum(counts), skipped, meter.packed())
        return sum(counts)

    def drop(self, split: Split) -> None:
        del self._parts[split.index]

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        parts, note = self._parts.values(), self._context.on_note
        skipped = settle_skipped(
            communicator, [part.skipped for part in parts], self._settings["max_bad_rows"], note
        )
        rows = int(total(communicator, sum(part.rows for part in parts))[0])
        meter = Meter(self._targets)
        for part in parts:
            meter.add(*part.sums)
        metrics = meter.over_all_ranks(communicator).metrics()
        if len(metrics) == 1:
            raise DataError(
                f"{self._settings['name']}: {'no row has a label and a weight above 0' if rows else 'no rows'}"
            )
        if (unlabelled := rows - metrics["rows"]) > skipped:
            note(f"passed over {unlabelled:,} rows without a usable label")
        yield from ()
        return Outcome(rows, metrics)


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
