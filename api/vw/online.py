"""Online passes and testing, with VW's holdout."""

from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks, Rows, Tags
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.dataset.shard import IngestHooks, Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import ConvergenceError
from terafit.learner.models.linear.footprint import require_memory
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online import TABLES, OptimiserState
from terafit.learner.models.linear.states import optimiser_state_of
from terafit.learner.models.linear.vw_online import VwLearner
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Context, Json
from terafit.vw.command_line import CommandLine
from terafit.vw.conversion import RATE_FLAGS, constant_slot, model_of, shared_with_constant, targets_for
from terafit.vw.examples import check_labels, encoded
from terafit.vw.outputs import Predictions, Progress, row_losses

_OVERFLOW = "the weights overflowed, so no model was saved: lower -l, or rescale the features"


class Pass(NamedTuple):
    model: LinearModel
    held_out_loss: float | None


class Online:
    """One node's learner. It goes on from pass to pass, and every node has the same weights after each."""

    def __init__(
        self,
        line: CommandLine,
        context: Context,
        communicator: Communicator,
        predictions: Predictions,
        progress: Progress,
    ) -> None:
        self._line, self._context, self._communicator = line, context, communicator
        self._predictions, self._progress = predictions, progress
        self._shard = Shard(Source("vw", line.features), context, exact=False)
        rule, initial_model, frozen = line.rule, line.initial_model, line.schedule.testonly
        average = "weighted" if rule.adaptive and not rule.ftrl else "uniform"
        self._targets = targets_for(line.flags, solver="online", average=average)
        self._learner = VwLearner(self._targets, line.loss, rule, intercept=not line.features.noconstant)
        self._learner.accumulators = line.starting_gauges
        vocabulary = self._shard.vocabulary
        self._one_constant = not (line.features.noconstant or frozen) and not (
            initial_model and shared_with_constant(initial_model) is not None
        )
        """Whether features in the constant's slot, which is numbered 1, share the intercept as in VW."""
        vocabulary.extend(np.array([constant_slot(line.features)], np.uint32))
        if initial_model:
            vocabulary.extend(initial_model.slots)
            self._learner.recall(optimiser_state_of(initial_model, vocabulary.slots))
        self._tags: Tags | None = None
        self._rows_in_block = self._rows_in_pass = 0
        self._held_out = np.zeros(2)
        self._records: list[Chunk] | None = None

    def read(self, pieces: LazyBlocks) -> LabelStats:
        """Makes a pass. The cache has no tags, so it serves only where no predictions are written."""
        self._rows_in_pass, self._held_out = 0, np.zeros(2)
        if self._records is None:
            keep = self._line.schedule.passes > 1 and not self._predictions
            part = self._shard.load(0, pieces, IngestHooks(self._tally, self._begin_block, self._visit, keep))
            self._records = part.chunks if keep else None
        else:
            parallel_ordered(self._records, min(self._context.threads, 2), self._replay)
        return self._shard.splits[0].label_stats

    def _tally(self, block: Block) -> LabelStats:
        check_labels(self._line, block)
        block.rows.weights[np.isnan(block.rows.labels)] = 0
        return LabelStats.of(block, classes=False)

    def _begin_block(self, block: Block, _: LabelStats) -> None:
        self._tags, self._rows_in_block = block.tags, 0

    def _replay(self, record: Chunk, ordered: OrderedSection) -> None:
        for rows in self._shard.read(record):
            ordered.begin()
            self._visit(rows)

    def _visit(self, rows: Rows) -> None:
        line, schedule, size = self._line, self._line.schedule, self._shard.vocabulary.size
        require_memory(self._targets.settings, size, line.outputs, self._context.memory)
        counted = np.ones(len(rows.labels), bool)
        if schedule.holds_out:
            numbers = self._rows_in_pass + 1 + np.arange(len(counted))
            after = schedule.holdout_after
            counted = numbers % schedule.holdout_period != 0 if after is None else numbers <= after
        slots = rows.slots
        if self._one_constant and slots.min(initial=2) == 1:
            slots = slots - (slots == 1)
        weights = rows.weights * (counted & (not schedule.testonly))
        guesses = self._learner.guess_and_learn(
            rows._replace(labels=encoded(line, rows.labels), weights=weights, slots=slots), size
        )
        if not np.isfinite(guesses.raw).all():
            raise ConvergenceError(_OVERFLOW)
        if schedule.holds_out:
            weights = rows.weights * ~counted
            self._held_out += (weights * row_losses(line, rows.labels, guesses)).sum(), weights.sum()
        self._progress.add(rows, guesses, counted)
        self._predictions.write(guesses, self._tags, self._rows_in_block)
        self._rows_in_block += len(counted)
        self._rows_in_pass += len(counted)

    def end_pass(self, summary: Json) -> Pass:
        learner, communicator, vocabulary = self._learner, self._communicator, self._shard.vocabulary
        # A node must hold every slot, since it has a vote on those that only others have seen.
        if communicator.size > 1:
            vocabulary.extend(SlotUnion(communicator, vocabulary.slots).slots)
        union = SlotUnion(communicator, vocabulary.slots)
        memory = learner.average(union, vocabulary.size)
        if not np.isfinite(memory.weights).all():
            raise ConvergenceError(_OVERFLOW)
        lowest, highest, time = learner.accumulators
        lowest, highest, time = (
            communicator.allreduce(np.array([-lowest, highest, time]), "max") * [-1, 1, 1]
        ).tolist()
        if (
            communicator.size > 1 or self._line.files.predict_only_model
        ):  # Then VW folds its penalties in, too.
            learner.recall(
                memory._replace(**{name: union.to_local(getattr(memory, name)) for name in TABLES})
            )
            learner.accumulators = lowest, highest, learner.accumulators[2]
        learner.end_pass()
        if self._one_constant:
            for name in TABLES:
                table = getattr(memory, name)
                table[1:][union.slots == vocabulary.slots[0]] = table[0]
        flags = self._line.flags
        if self._line.files.predict_only_model:
            memory, time = OptimiserState.starting_at(memory.weights), 0.0
            flags = {name: value for name, value in flags.items() if name not in RATE_FLAGS}
        record = {"flags": flags, "lowest": lowest, "highest": highest, "time": time}
        model = model_of(self._line.features, self._targets, union.slots, memory, record, summary)
        loss, weight = allreduce_scalars(communicator, *self._held_out)
        return Pass(model, loss / weight if weight else None)
