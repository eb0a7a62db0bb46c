"""Online passes and testing, with VW's holdout."""

from typing import NamedTuple

import numpy as np

from terafit.learner.collectives import Union, total
from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Block, Rows, Tags
from terafit.learner.data.labels import Tally
from terafit.learner.data.shard import Intake, Pieces, Record, Shard
from terafit.learner.data.source import Source
from terafit.learner.errors import ConvergenceError
from terafit.learner.linear.footprint import require_memory
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.online import TABLES, Memory
from terafit.learner.linear.states import memory_of
from terafit.learner.linear.vw_online import VwLearner
from terafit.learner.task import Context, Json
from terafit.learner.threads import Turn, in_order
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
        rule, earlier, frozen = line.rule, line.earlier, line.schedule.testonly
        average = "weighted" if rule.adaptive and not rule.ftrl else "uniform"
        self._targets = targets_for(line.flags, solver="online", average=average)
        self._learner = VwLearner(self._targets, line.loss, rule, intercept=not line.features.noconstant)
        self._learner.gauges = line.starting_gauges
        vocabulary = self._shard.vocabulary
        self._one_constant = not (line.features.noconstant or frozen) and not (
            earlier and shared_with_constant(earlier) is not None
        )
        """Whether features in the constant's slot, which is numbered 1, share the intercept as in VW."""
        vocabulary.extend(np.array([constant_slot(line.features)], np.uint32))
        if earlier:
            vocabulary.extend(earlier.slots)
            self._learner.recall(memory_of(earlier, vocabulary.slots))
        self._tags: Tags | None = None
        self._rows_in_block = self._rows_in_pass = 0
        self._held_out = np.zeros(2)
        self._records: list[Record] | None = None

    def read(self, pieces: Pieces) -> Tally:
        """Makes a pass. The cache has no tags, so it serves only where no predictions are written."""
        self._rows_in_pass, self._held_out = 0, np.zeros(2)
        if self._records is None:
            keep = self._line.schedule.passes > 1 and not self._predictions
            part = self._shard.load(0, pieces, Intake(self._tally, self._begin_block, self._visit, keep))
            self._records = part.records if keep else None
        else:
            in_order(self._records, min(self._context.threads, 2), self._replay)
        return self._shard.parts[0].tally

    def _tally(self, block: Block) -> Tally:
        check_labels(self._line, block)
        block.rows.weights[np.isnan(block.rows.labels)] = 0
        return Tally.of(block, classes=False)

    def _begin_block(self, block: Block, _: Tally) -> None:
        self._tags, self._rows_in_block = block.tags, 0

    def _replay(self, record: Record, turn: Turn) -> None:
        for rows in self._shard.read(record):
            turn.begin()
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
            vocabulary.extend(Union(communicator, vocabulary.slots).slots)
        union = Union(communicator, vocabulary.slots)
        memory = learner.average(union, vocabulary.size)
        if not np.isfinite(memory.weights).all():
            raise ConvergenceError(_OVERFLOW)
        lowest, highest, time = learner.gauges
        lowest, highest, time = (
            communicator.allreduce(np.array([-lowest, highest, time]), "max") * [-1, 1, 1]
        ).tolist()
        if (
            communicator.size > 1 or self._line.files.predict_only_model
        ):  # Then VW folds its penalties in, too.
            learner.recall(memory._replace(**{name: union.own(getattr(memory, name)) for name in TABLES}))
            learner.gauges = lowest, highest, learner.gauges[2]
        learner.end_pass()
        if self._one_constant:
            for name in TABLES:
                table = getattr(memory, name)
                table[1:][union.slots == vocabulary.slots[0]] = table[0]
        flags = self._line.flags
        if self._line.files.predict_only_model:
            memory, time = Memory.starting_at(memory.weights), 0.0
            flags = {name: value for name, value in flags.items() if name not in RATE_FLAGS}
        record = {"flags": flags, "lowest": lowest, "highest": highest, "time": time}
        model = model_of(self._line.features, self._targets, union.slots, memory, record, summary)
        loss, weight = total(communicator, *self._held_out)
        return Pass(model, loss / weight if weight else None)
