"""Training a linear model, as a worker's task: take splits in, agree on classes and slots, run the solver."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from terafit.learner import compiled
from terafit.learner.collectives import Union, gather_json
from terafit.learner.communicator import Communicator
from terafit.learner.data.bad_rows import settle_skipped
from terafit.learner.data.block import Rows
from terafit.learner.data.labels import Tally
from terafit.learner.data.sampling import thinned
from terafit.learner.data.shard import Intake, Part, Pieces, Shard
from terafit.learner.data.source import ROW_FILTER
from terafit.learner.data.splits import Split
from terafit.learner.errors import DataError
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.finishing import finished_model
from terafit.learner.linear.footprint import budget, require_memory
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.online_passes import OnlinePasses
from terafit.learner.linear.order import Order
from terafit.learner.linear.solvers import SOLVERS, Fit
from terafit.learner.linear.states import memory_of, moved
from terafit.learner.linear.targets import Targets, check_classes, tally_labels
from terafit.learner.linear.validation import watched
from terafit.learner.model_file import load_model
from terafit.learner.task import Context, Json, Outcome, Round, State
from terafit.learner.threads import cores


class Training:
    def __init__(self, order: Order | Json, context: Context, earlier: LinearModel | None = None) -> None:
        compiled.on_compile = context.on_note
        self._order = order = order if isinstance(order, Order) else Order.from_json(order)
        if any(source and ROW_FILTER in source.layout for source in (order.source, order.validation)):
            context = replace(context, input_bytes=0)  # The first rows do not tell how many will match.
        self._context = context
        self._settings = settings = order.settings
        self._shard = Shard(
            order.source, context, exact=settings.fixed_l2 == 0, max_bad_rows=order.max_bad_rows
        )
        self._inputs: dict[int, Callable[[], Pieces]] = {}
        self._held_out: set[int] = set()
        self._earlier = earlier or (load_model(order.earlier) if order.earlier else None)
        if self._earlier and (order.prior or settings.solver == "online"):
            # Weights that these rows do not touch are kept.
            self._shard.vocabulary.extend(self._earlier.slots)
        self._online = OnlinePasses(order, self._shard, self._earlier)
        self._caching = order.report or not (
            self._online.under_way and settings.solver == "online" and settings.most_passes == 1
        )
        self.model: LinearModel | None = None

    def load(self, split: Split) -> int:
        order, rate = self._order, self._settings.sample_negatives
        source = order.validation if split.held_out and order.validation else order.source
        pieces: Callable[[], Pieces] = partial(source.reader().pieces, split)
        if rate < 1 and order.assumed and not split.held_out:
            pieces = partial(thinned, pieces, order.assumed, rate, self._settings.seed + split.file.size)
        return self.load_pieces(split.index, pieces, held_out=split.held_out)

    def load_pieces(self, index: int, pieces: Callable[[], Pieces], *, held_out: bool = False) -> int:
        """Takes in rows from anywhere. It may ask for them again."""
        tally, check = partial(tally_labels, self._settings), partial(check_classes, self._settings)
        intake = Intake(tally, check, partial(self._visit, held_out), self._caching or held_out)
        try:
            rows = self._shard.load(index, pieces(), intake).tally.rows
        except BaseException:
            self._online.rows_withdrawn()
            raise
        if held_out:
            self._held_out.add(index)
        self._inputs[index] = pieces
        return rows

    def drop(self, split: Split) -> None:
        del self._shard.parts[split.index], self._inputs[split.index]
        self._online.rows_withdrawn()

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        order, note = self._order, self._context.on_note
        cores.set(self._context.threads)
        parts = self._shard.parts.values()
        bad_rows = settle_skipped(communicator, [part.skipped for part in parts], order.max_bad_rows, note)
        tally, held_out_tally = (
            _merged_tally(communicator, self._parts(held_out)) for held_out in (False, True)
        )
        targets = Targets.settle(
            self._settings, tally, order.name, self._earlier.targets if self._earlier else None
        )
        if order.validation:
            targets.require_fit(held_out_tally, "--validation")
        if self._settings.sample_negatives < 1 and targets.classes != order.assumed:
            raise DataError(f"{order.name}: the first rows misled --sample-negatives about the classes")
        if not tally.features:
            raise DataError(f"{order.name}: no row has a feature")
        self._online.confirm(targets)
        if not (self._caching or self._online.under_way or state):
            self._caching = True
            for index in sorted(self._inputs.keys() - self._held_out):
                self.load_pieces(index, self._inputs[index])

        fit = self._fit(communicator, targets, tally)
        slots = fit.examples.union.slots
        state = moved(state, slots) if state else None
        solving = _overflow_allowed(SOLVERS[self._settings.solver](fit, state))
        for done in watched(solving, fit.held_out, state) if fit.held_out else solving:
            state = done.state
            yield Round(done.progress, state and state | {"slots": slots})
        del solving
        assert state
        origin = order.origin | self._empty_shares(communicator, tally.rows)
        self.model = finished_model(replace(order, origin=origin), fit, state, bad_rows)
        contents, summary = self.model.contents(), self.model.summary
        if order.report:
            from terafit.learner.linear.curves import curves

            summary = summary | {"curves": curves(fit, self.model)}
        return Outcome(tally.rows + held_out_tally.rows, summary, contents.checksum(), contents.write)

    def _visit(self, held_out: bool, rows: Rows) -> None:
        outputs = Targets(self._settings, self._order.assumed).outputs
        require_memory(self._settings, self._shard.vocabulary.size, outputs, self._context.memory)
        if not held_out:
            self._online.visit(rows)

    def _parts(self, held_out: bool) -> list[Part]:
        return [
            part for index, part in sorted(self._shard.parts.items()) if (index in self._held_out) == held_out
        ]

    def _empty_shares(self, communicator: Communicator, rows: int) -> Json:
        if not (columns := self._order.source.features.columns):
            return {}
        counts = sum((part.empty_cells for part in self._parts(False)), np.zeros(len(columns)))
        shares = communicator.allreduce(np.asarray(counts)) / rows
        return {"empty_shares": dict(zip(columns, shares.tolist(), strict=True))}

    def _fit(self, communicator: Communicator, targets: Targets, tally: Tally) -> Fit:
        order, settings, context = self._order, self._settings, self._context
        self._shard.number_rows(communicator)
        union = Union(communicator, self._shard.vocabulary.slots)
        lanes, history = budget(
            settings, union.size, targets.outputs, tally.features // communicator.size, context
        )
        history = int(communicator.allreduce(np.array([history]), "min")[0])
        records, held_out_records = (
            [r for part in self._parts(held) for r in part.records] for held in (False, True)
        )
        examples, held_out = Examples(self._shard, union, targets, records, lanes), None
        if order.validation:
            held_out = replace(
                examples, records=held_out_records, targets=targets.judging(settings.negative_rate)
            )
        elif settings.holdout:
            examples, held_out = examples.divided(1 - settings.holdout, 1)
        start = (
            memory_of(self._earlier, union.slots).weights
            if self._earlier and settings.solver != "online"
            else None
        )
        intercept = not order.source.features.noconstant
        return Fit(
            examples, held_out, tally, intercept, history, start, order.prior, self._online, context.on_note
        )


def _merged_tally(communicator: Communicator, parts: list[Part]) -> Tally:
    own = Tally.merged(part.tally for part in parts)
    return Tally.merged(map(Tally.from_json, gather_json(communicator, own.to_json())))


def _overflow_allowed(rounds: Iterator[Round]) -> Iterator[Round]:
    """A trial step may overflow, and the solver sees that for itself. The caller's own settings are left alone."""
    while True:
        with np.errstate(all="ignore"):
            done = next(rounds, None)
        if done is None:
            return
        yield done
