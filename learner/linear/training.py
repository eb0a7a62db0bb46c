"""Training a linear model, as a worker's task: take splits in, agree on classes and slots, run the solver."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from terafit.learner import compiled
from terafit.learner.collectives import Union, gather_json
from terafit.learner.communicator import Communicator
from terafit.learner.data.bad_rows import settle_skipped
from terafit.learner.data.block import Floats, Rows, Slots
from terafit.learner.data.labels import Classes, Tally
from terafit.learner.data.shard import Intake, Pieces, Record, Shard
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.vocabulary import relocated
from terafit.learner.errors import ConvergenceError, OptionError
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.footprint import budget, require_memory
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.online import Memory, OnlineLearner
from terafit.learner.linear.settings import Settings
from terafit.learner.linear.solvers import SOLVERS, Fit, Solution
from terafit.learner.linear.targets import Targets, check_classes, tally_labels
from terafit.learner.model_file import load_model
from terafit.learner.task import Context, Json, Outcome, Round, State
from terafit.learner.threads import Turn, in_order

_TABLES = ("weights", "squares", "scales")
_SERIAL_THREADS = 4
"""One thread learns about as fast as this many parse. With more, the hybrid's warm start passes over blocks."""


@dataclass(frozen=True)
class Order:
    """What the driver asks for. `dataclasses.asdict` of it is the task's settings."""

    source: Source
    settings: Settings
    origin: Json
    name: str
    """Of the input, for messages."""
    assumed: Classes | None = None
    """The classes in the driver's sample."""
    init: str | None = None
    max_bad_rows: int = 0

    @classmethod
    def from_json(cls, fields: Json) -> "Order":
        source, settings = Source.from_json(fields["source"]), Settings(**fields["settings"])
        return cls(
            **fields
            | {"source": source, "settings": settings, "assumed": Classes.from_json(fields["assumed"])}
        )


class Training:
    def __init__(self, order: Order | Json, context: Context) -> None:
        compiled.on_compile = context.on_note
        self._order = order = order if isinstance(order, Order) else Order.from_json(order)
        self._context, self._settings = context, order.settings
        self._intercept = not order.source.features.noconstant
        self._shard = Shard(
            order.source.features,
            context,
            exact=order.settings.fixed_l2 == 0,
            max_bad_rows=order.max_bad_rows,
        )
        self._inputs: dict[int, Callable[[], Pieces]] = {}
        self._init = load_model(order.init) if order.init else None
        if self._init and self._settings.solver == "online":
            self._shard.vocabulary.extend(self._init.slots)  # Weights that these rows do not touch are kept.
        self._learner = self._learner_for_loading()
        """Has seen each loaded row once, or else is None."""
        self._keep = not (
            self._learner and self._settings.solver == "online" and self._settings.most_passes == 1
        )
        self._blocks = 0
        self.model: LinearModel | None = None

    def load(self, split: Split) -> int:
        return self.load_pieces(split.index, partial(self._order.source.reader().pieces, split))

    def load_pieces(self, index: int, pieces: Callable[[], Pieces]) -> int:
        """Takes in rows from anywhere. It may ask for them again."""
        intake = Intake(
            partial(tally_labels, self._settings),
            partial(check_classes, self._settings),
            self._visit,
            self._keep,
        )
        try:
            rows = self._shard.load(index, pieces(), intake).tally.rows
        except BaseException:
            self._forget_first_pass()
            raise
        self._inputs[index] = pieces
        return rows

    def drop(self, split: Split) -> None:
        del self._shard.parts[split.index], self._inputs[split.index]
        self._forget_first_pass()

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        order, shard = self._order, self._shard
        parts = [shard.parts[index] for index in sorted(shard.parts)]
        skipped = settle_skipped(
            communicator, [part.skipped for part in parts], order.max_bad_rows, self._context.on_note
        )
        own_tally = Tally.merged(part.tally for part in parts)
        tally = Tally.merged(map(Tally.from_json, gather_json(communicator, own_tally.to_json())))
        targets = Targets.settle(self._settings, tally, order.name)
        if not tally.features:
            self._context.on_note(f"{order.name} has no features, so the model is a constant")
        if self._learner and self._learner.targets != targets:
            self._learner = None
        if not self._learner and not self._keep:
            self._keep = True
            for index, pieces in list(self._inputs.items()):
                self.load_pieces(index, pieces)
        fit = self._prepare(communicator, targets, tally)
        slots = fit.examples.union.slots
        solving = SOLVERS[self._settings.solver](fit, _moved(state, slots) if state else None)
        try:
            while True:
                with np.errstate(all="ignore"):  # A trial step may overflow; the solver sees that for itself.
                    done = next(solving)
                yield Round(done.progress, done.state and {**done.state, "slots": slots})
        except StopIteration as end:
            self.model = self._model(end.value, targets, tally, slots, skipped)
        contents = self.model.contents()
        return Outcome(tally.rows, self.model.summary, contents.checksum(), contents.write)

    def _prepare(self, communicator: Communicator, targets: Targets, tally: Tally) -> Fit:
        shard, context = self._shard, self._context
        shard.number_rows(communicator)
        union = Union(communicator, shard.vocabulary.slots)
        lanes, history = budget(self._settings, union.size, targets.outputs, context.memory, context.threads)
        history = int(communicator.allreduce(np.array([history]), "min")[0])
        records = [record for index in sorted(shard.parts) for record in shard.parts[index].records]
        examples = Examples(shard, union, targets, records, lanes)
        start = self._initial_memory(targets, union.slots)
        online_pass = partial(self._online_pass, examples, start)
        return Fit(examples, tally, self._intercept, history, start, online_pass, context.on_note)

    def _learner_for_loading(self) -> OnlineLearner | None:
        """The first online pass is made while loading, unless it needs what only all the rows can tell."""
        settings, classes = self._settings, self._order.assumed
        if settings.solver == "online":
            wanted = not (settings.l1 or settings.fixed_l2)
        else:
            wanted = settings.solver == "hybrid" and settings.fixed_l2 is not None and not self._init
        if not wanted or (settings.classifies and not classes):
            return None
        targets = Targets(settings, classes)
        learner = OnlineLearner(targets, intercept=self._intercept)
        if start := self._initial_memory(targets, self._shard.vocabulary.slots):
            learner.recall(start)
        return learner

    def _visit(self, rows: Rows) -> None:
        size, assumed = self._shard.vocabulary.size, Targets(self._settings, self._order.assumed)
        require_memory(self._settings, size, assumed.outputs, self._context.memory)
        self._blocks += 1
        skip = self._settings.solver == "hybrid" and (self._blocks - 1) % -(
            -self._context.threads // _SERIAL_THREADS
        )
        if self._learner and not skip:
            rows = assumed.encode(rows)
            if np.isnan(rows.labels[rows.weights > 0]).any():
                self._learner = None  # The sample missed a class.
            else:
                self._learner.learn(rows, size)

    def _forget_first_pass(self) -> None:
        if self._settings.solver == "online":  # As a warm start, it is none the worse for a few extra rows.
            self._learner = None

    def _online_pass(
        self, examples: Examples, start: Memory | None, memory: Memory | None, feature_weights: Floats | None
    ) -> OnlineLearner:
        learner, self._learner = self._learner, None
        if learner and not memory:
            return learner
        settings, union, size = self._settings, examples.union, self._shard.vocabulary.size
        l1, l2 = (settings.l1, settings.fixed_l2 or 0.0) if feature_weights is not None else (0.0, 0.0)
        learner = OnlineLearner(examples.targets, intercept=self._intercept, l1=l1, l2=l2)
        memory = memory or start or Memory.starting_at(np.zeros((union.size, examples.targets.outputs)))
        own = memory._replace(**{name: union.own(getattr(memory, name)) for name in _TABLES})
        learner.recall(own, None if feature_weights is None else union.own(feature_weights))

        def learn(record: Record, turn: Turn) -> None:
            for rows, _ in examples.batches(record):
                turn.begin()
                learner.learn(rows, size)

        in_order(examples.records, min(self._context.threads, 2), learn)
        return learner

    def _initial_memory(self, targets: Targets, slots: Slots) -> Memory | None:
        model = self._init
        if not model:
            return None
        old, new = (target.classes.names if target.classes else () for target in (model.targets, targets))
        if (old != new and (len(old), len(new)) != (2, 2)) or model.targets.outputs != targets.outputs:
            raise OptionError(
                f"--init has other classes ({', '.join(old) or 'none'}) than these rows ({', '.join(new) or 'none'})"
            )
        tables = Memory.starting_at(model.weights)._asdict() | model.online_state | {"slots": model.slots}
        moved = _moved(tables, slots)
        moved["weights"][0] *= self._intercept
        return Memory(**moved)

    def _model(
        self, solution: Solution, targets: Targets, tally: Tally, slots: Slots, skipped: int
    ) -> LinearModel:
        tables = dict(solution.tables)
        weights = tables.pop("weights")
        if not np.isfinite(weights).all():
            raise ConvergenceError(
                "the weights overflowed, so no model was saved: rescale the labels or the largest values"
            )
        summary: Json = {
            "rows": tally.labelled,
            "unlabelled_rows": tally.rows - tally.labelled,
            "bad_rows": skipped,
            "slots": len(slots),
        }
        if self._settings.binary and targets.classes:
            summary["positive_class"] = targets.classes.names[1]
        if not tables and not (used := weights[1:].any(axis=1)).all():
            slots, weights = slots[used], weights[np.concatenate([[True], used])]
        source = self._order.source
        if (
            bits := int(slots.max(initial=0)).bit_length()
        ) > source.features.bits and not source.features.needs_groups:
            source = replace(
                source, features=replace(source.features, bits=bits)
            )  # LIBSVM's indices are not hashed.
        return LinearModel(
            source, targets, slots, weights, summary | solution.summary, self._order.origin, tables
        )


def _moved(state: State, slots: Slots) -> State:
    """The state's tables, rearranged from its own slots to these."""
    return {
        name: relocated(array, state["slots"], slots) if name in _TABLES else array
        for name, array in state.items()
        if name != "slots"
    }
