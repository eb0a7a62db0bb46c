"""The online passes and the test pass of `terafit vw`, with VW's holdout rule."""

from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks, Rows, Tags
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.dataset.shard import IngestHooks, Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import ConvergenceError
from terafit.learner.models.linear.memory_plan import require_memory
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online import TABLES, OptimiserState
from terafit.learner.models.linear.online.vw_learner import VwLearner
from terafit.learner.models.linear.states import optimiser_state_of
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Context, Json
from terafit.vw.command_line import CommandLine
from terafit.vw.conversion import RATE_FLAGS, collides_with_constant, constant_slot, make_model, targets_for
from terafit.vw.examples import check_labels, encode_labels
from terafit.vw.predictions import Predictions, row_losses
from terafit.vw.progress import Progress

_OVERFLOW = "the weights overflowed, so no model was saved: lower -l, or rescale the features"


class Pass(NamedTuple):
    """The result of one pass."""

    model: LinearModel
    held_out_loss: float | None


class Online:
    """One node's online learner. It continues from pass to pass, and all nodes average their weights after each."""

    def __init__(
        self,
        args: CommandLine,
        context: Context,
        communicator: Communicator,
        predictions: Predictions,
        progress: Progress,
    ) -> None:
        self._args, self._context, self._communicator = args, context, communicator
        self._predictions, self._progress = predictions, progress
        self._shard = Shard(Source("vw", args.features), context, exact=False)
        rule, initial_model, frozen = args.rule, args.initial_model, args.schedule.testonly
        average = "weighted" if rule.adaptive and not rule.ftrl else "uniform"
        self._targets = targets_for(args.flags, solver="online", average=average)
        self._learner = VwLearner(self._targets, args.loss, rule, intercept=not args.features.noconstant)
        self._learner.accumulators = args.initial_bounds_and_time
        vocabulary, collides = self._shard.vocabulary, initial_model and collides_with_constant(initial_model)
        self._shares_constant = not (args.features.noconstant or frozen) and not collides
        """Whether a feature in the constant's slot, whose index is 1, shares the intercept as in VW."""
        vocabulary.extend(np.array([constant_slot(args.features)], np.uint32))
        if initial_model:
            vocabulary.extend(initial_model.slots)
            self._learner.load_state(optimiser_state_of(initial_model, vocabulary.slots))
        self._tags: Tags | None = None
        self._rows_in_block = self._rows_in_pass = 0
        self._held_out = np.zeros(2)
        self._chunks: list[Chunk] | None = None

    def read(self, blocks: LazyBlocks) -> LabelStats:
        """Makes one pass over the rows, and returns the statistics of their labels.

        Later passes read the cached rows, unless predictions are written, since the cache has no tags.
        """
        self._rows_in_pass, self._held_out = 0, np.zeros(2)
        if self._chunks is None:
            keep = self._args.schedule.passes > 1 and not self._predictions
            hooks = IngestHooks(self._label_stats, self._begin_block, self._learn, keep)
            split = self._shard.load(0, blocks, hooks)
            self._chunks = split.chunks if keep else None
        else:
            parallel_ordered(self._chunks, min(self._context.threads, 2), self._replay)
        return self._shard.splits[0].label_stats

    def _label_stats(self, block: Block) -> LabelStats:
        check_labels(self._args, block)
        block.rows.weights[np.isnan(block.rows.labels)] = 0
        return LabelStats.of(block, classes=False)

    def _begin_block(self, block: Block, _: LabelStats) -> None:
        self._tags, self._rows_in_block = block.tags, 0

    def _replay(self, chunk: Chunk, ordered: OrderedSection) -> None:
        for rows in self._shard.read(chunk):
            ordered.begin()
            self._learn(rows)

    def _learn(self, rows: Rows) -> None:
        """Predicts each row of a batch and then learns from it, unless it is held out."""
        args, schedule, size = self._args, self._args.schedule, self._shard.vocabulary.size
        require_memory(self._targets.settings, size, args.outputs, self._context.memory)
        counted = np.ones(len(rows.labels), bool)
        if schedule.holds_out:
            numbers = self._rows_in_pass + 1 + np.arange(len(counted))
            after = schedule.holdout_after
            counted = numbers % schedule.holdout_period != 0 if after is None else numbers <= after
        slots = rows.slots
        if self._shares_constant and slots.min(initial=2) == 1:
            slots = slots - (slots == 1)
        weights = rows.weights * (counted & (not schedule.testonly))
        examples = rows._replace(labels=encode_labels(args, rows.labels), weights=weights, slots=slots)
        scores = self._learner.predict_and_learn(examples, size)
        if not np.isfinite(scores.raw).all():
            raise ConvergenceError(_OVERFLOW)
        if schedule.holds_out:
            weights = rows.weights * ~counted
            self._held_out += (weights * row_losses(args, rows.labels, scores)).sum(), weights.sum()
        self._progress.add(rows, scores, counted)
        self._predictions.write(scores, self._tags, self._rows_in_block)
        self._rows_in_block += len(counted)
        self._rows_in_pass += len(counted)

    def end_pass(self, summary: Json) -> Pass:
        """Averages the nodes' weights, and returns the model with its held-out loss."""
        learner, communicator, vocabulary = self._learner, self._communicator, self._shard.vocabulary
        # A node must hold every slot, since it takes part in the average of those that only others have seen.
        if communicator.size > 1:
            vocabulary.extend(SlotUnion(communicator, vocabulary.slots).slots)
        union = SlotUnion(communicator, vocabulary.slots)
        state = learner.average(union, vocabulary.size)
        if not np.isfinite(state.weights).all():
            raise ConvergenceError(_OVERFLOW)
        lowest, highest, time = learner.accumulators
        maxima = communicator.allreduce(np.array([-lowest, highest, time]), "max")
        lowest, highest, time = (maxima * [-1, 1, 1]).tolist()
        # In these cases VW, too, applies the pending penalties to its weights.
        if communicator.size > 1 or self._args.files.predict_only_model:
            tables = {name: union.to_local(getattr(state, name)) for name in TABLES}
            learner.load_state(state._replace(**tables))
            learner.accumulators = lowest, highest, learner.accumulators[2]
        learner.end_pass()
        if self._shares_constant:
            for name in TABLES:
                table = getattr(state, name)
                table[1:][union.slots == vocabulary.slots[0]] = table[0]
        flags = self._args.flags
        if self._args.files.predict_only_model:
            state, time = OptimiserState.starting_at(state.weights), 0.0
            flags = {name: value for name, value in flags.items() if name not in RATE_FLAGS}
        metadata = {"flags": flags, "lowest": lowest, "highest": highest, "time": time}
        model = make_model(self._args.features, self._targets, union.slots, state, metadata, summary)
        loss, weight = allreduce_scalars(communicator, *self._held_out)
        return Pass(model, loss / weight if weight else None)
