"""Training a linear model: the online pass as rows arrive, then the solver on the slots of all ranks."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.learner.collectives import Union
from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Block, Rows
from terafit.learner.data.labels import Tally
from terafit.learner.data.sampling import thinned
from terafit.learner.data.shard import Intake, Pieces
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.terms import exportable
from terafit.learner.errors import DataError, OptionError
from terafit.learner.linear.baseline import constant_warning
from terafit.learner.linear.column_statistics import (
    ColumnStatistics,
    measure_columns,
    needs_all_digits,
)
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.finishing import finished_model
from terafit.learner.linear.footprint import budget, least_bytes, require_memory
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.online_passes import OnlinePasses
from terafit.learner.linear.outliers import clipped_loss, with_clipped_labels
from terafit.learner.linear.penalty_path import in_units
from terafit.learner.linear.row_order import RowOrder
from terafit.learner.linear.settings import ONE_OR_AUTO, LinearSettings
from terafit.learner.linear.solvers.choice import expects_hybrid, rounds_of
from terafit.learner.linear.solvers.fit import Fit, state_of
from terafit.learner.linear.states import memory_of, moved
from terafit.learner.linear.trail import FOLLOWS, Trail
from terafit.learner.linear.validation import watched
from terafit.learner.model import Model
from terafit.learner.order import Order
from terafit.learner.settings import Range, Space
from terafit.learner.supervised.targets import Targets, any_classes, with_loss_for
from terafit.learner.supervised.training import SupervisedTraining, label_intake
from terafit.learner.task import Context, Json, Round, State
from terafit.learner.training import Fitted, Stock

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

Note = Callable[[str], None]

_LIGHT_ROWS = 0.1


class LinearTraining(SupervisedTraining[LinearSettings]):
    earlier: LinearModel | None
    model: LinearModel | None

    def __init__(
        self, order: Order[LinearSettings] | Json, context: Context, earlier: Model | None = None
    ) -> None:
        super().__init__(order, context, earlier)
        order, settings = self.order, self.order.settings
        self._inputs: dict[int, Callable[[], Pieces]] = {}
        self._row_order = RowOrder(settings)
        if self.earlier and (order.prior or settings.solver == "online"):
            self.shard.vocabulary.extend(self.earlier.slots)  # Weights that these rows do not touch are kept.
        reading = (
            order if expects_hybrid(order) else replace(order, settings=replace(settings, solver="lbfgs"))
        )
        self._online = OnlinePasses(reading, self.shard, self.earlier)
        self._statistics: ColumnStatistics | None = None
        self._trail = Trail() if order.many_fits else None
        self._caching = (
            order.report
            or order.many_fits
            or not (self._online.under_way and settings.solver == "online" and settings.most_passes == 1)
        )

    @classmethod
    def prepare(
        cls,
        order: Order[LinearSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        earlier: Model | None,
        note: Note,
    ) -> Order[LinearSettings]:
        assert earlier is None or isinstance(earlier, LinearModel)
        settings = order.settings
        if earlier:
            _require_same_aim(earlier.settings, settings, "--prior" if order.prior else "--init")
        tolerant = replace(order, settings=_tolerant(order, earlier))
        order = replace(order, assumed=super().prepare(tolerant, sample, given, earlier, note).assumed)
        if tolerant.settings != settings and not (order.assumed and order.assumed.labels[2:]):
            order = super().prepare(order, sample, given, earlier, note)
        if settings.l2 != ONE_OR_AUTO:
            settings = settings.with_scale_chosen()
        if settings.sample_negatives < 1 and not order.assumed:
            raise OptionError(
                "--sample-negatives needs labels of 0 and 1 or of ±1, or both classes in the first rows"
            )
        if sample and settings.method.streams and "learning_rate" not in given:
            settings = replace(settings, learning_rate=_learning_rate(settings, sample, earlier, note))
        spread = (given.get("workers") or 1) > 1 or given.get("runner") == "hadoop"
        if settings.solver == "auto" and spread and not settings.l1:
            settings = replace(
                settings, solver="hybrid"
            )  # Known early, its online pass is made while reading.
        source = (
            order.source if earlier else replace(order.source, features=exportable(order.source.features))
        )
        exact = settings.scale != "none" and bool(sample and needs_all_digits(sample.rows))
        return replace(order, settings=settings, source=source, exact=exact)

    @classmethod
    def least_bytes(cls, order: Order[LinearSettings], slots: float) -> int:
        return least_bytes(order.settings, slots, _assumed_outputs(order))

    @property
    def exact(self) -> bool:
        return self.order.settings.fixed_l2 == 0 or self.order.exact

    def intake(self, held_out: bool) -> Intake:
        intake = label_intake(_tolerant(self.order, self.earlier))
        return replace(intake, visit=partial(self._visit, held_out), keep=self._caching or held_out)

    def pieces_of(self, split: Split) -> Callable[[], Pieces]:
        return self._sampled(super().pieces_of(split), split.held_out, split.file.size)

    def pieces_in(self, rows: "InMemory", source: Source, held_out: bool) -> Callable[[], Pieces]:
        return self._sampled(super().pieces_in(rows, source, held_out), held_out)

    def load_pieces(self, index: int, pieces: Callable[[], Pieces], *, held_out: bool = False) -> int:
        try:
            rows = super().load_pieces(index, pieces, held_out=held_out)
        except BaseException:
            self._online.rows_withdrawn()
            raise
        self._inputs[index] = pieces
        return rows

    def drop(self, split: Split) -> None:
        super().drop(split)
        del self._inputs[split.index]
        self._online.rows_withdrawn()

    def take_stock(self, communicator: Communicator) -> Stock:
        self._statistics = None
        return super().take_stock(communicator)

    def settle_targets(self, stock: Stock, settings: LinearSettings) -> Targets[LinearSettings]:
        if _tolerant(self.order, self.earlier) != self.order.settings:
            settings = with_loss_for(stock.tally, settings, self.order.name, self.context.on_note)
        return super().settle_targets(stock, settings)

    def fit(
        self, communicator: Communicator, stock: Stock, settings: LinearSettings, state: State | None
    ) -> Generator[Round, None, Fitted]:
        order, targets = self.order, self.settle_targets(stock, settings)
        if settings.sample_negatives < 1 and targets.classes != order.assumed:
            raise DataError(f"{order.name}: the first rows misled --sample-negatives about the classes")
        if not stock.tally.features:
            raise DataError(f"{order.name}: no row has a feature")
        self._online.confirm(targets)
        if not (self._caching or self._online.under_way or state):
            self._caching = True
            for index in sorted(self._inputs.keys() - self.held_out):
                self.load_pieces(index, self._inputs[index])
        if settings.solver == "online":  # Again, since any rank may just have read its rows anew.
            self.shard.number_rows(communicator)
            self._fit_source(communicator)

        fit = self._fit(communicator, targets, stock)
        refitting = state_of(unclipped=True)
        marks = refitting if state and "unclipped" in state else {}
        clipped = None if marks else with_clipped_labels(fit)
        model = finished_model(stock, fit, (yield from self._solve(clipped or fit, state, marks)))
        if clipped and (bounds := clipped.examples.targets.bounds):
            if (loss := clipped_loss(fit, bounds, model)) is None:
                self._clear_duals()
                fit.cross_validated.clear()
                clipped = None
                model = finished_model(stock, fit, (yield from self._solve(fit, None, refitting)))
            elif model.summary["objective"] is not None:
                model.summary["objective"] += loss
        warning = self._row_order.warning(communicator, stock.tally, fit.settings)
        if warning := warning or (None if self.on_trial else constant_warning(clipped or fit, model)):
            model.summary["warning"] = warning
        return Fitted(model, partial(_curves, fit, model))

    def _solve(self, fit: Fit, state: State | None, marks: State) -> Generator[Round, None, State]:
        """Returns the last state. Each round's state gains the `marks`, so that a resumed fit can tell which it is."""
        slots, settings = fit.examples.union.slots, fit.settings
        state = moved(state, slots) if state else None
        if self._trail:
            self._trail.take_up(fit.communicator, settings, state)
            if not self._trail.solver:
                self._clear_duals()
        solving = _overflow_allowed(rounds_of(fit, state))
        held_out = fit.held_out if settings.early_stop or not self.order.many_fits else None
        for done in watched(solving, held_out, state) if held_out and not settings.bootstrap else solving:
            state = done.state
            yield Round(done.progress, state and state | marks | {"slots": slots})
        assert state
        return state

    def search_space(self, communicator: Communicator, stock: Stock, settings: LinearSettings) -> Space:
        space = dict(settings.search_space())
        if isinstance(usual := space.get("l2"), Range):
            fit = self._fit(communicator, self.settle_targets(stock, settings), stock)
            least, median = fit.penalty_squares
            ends = usual.low * max(math.sqrt(least * median), median / 1000), usual.high * median
            low, high = (in_units(float(f"{end:.1g}"), fit.penalty_unit) for end in ends)
            space["l2"] = Range(low, high, log=True)
        return space

    def warm_start(self, state: State, before: LinearSettings, settings: LinearSettings) -> State | None:
        if before.place_on_path() is None or settings.place_on_path() is None:
            return None
        kept = {"weights": state["weights"], "slots": state["slots"], FOLLOWS: True}
        return state_of(**kept, l2=settings.fixed_l2, passes=0)

    def _clear_duals(self) -> None:
        """Or a trial's result would depend on which one ran here before it."""
        for record in (record for record in self.records(False) if record.state is not None):
            self.shard.set_row_state(record, np.zeros(record.rows, np.float32))

    def _sampled(self, pieces: Callable[[], Pieces], held_out: bool, salt: int = 0) -> Callable[[], Pieces]:
        order, rate = self.order, self.order.settings.sample_negatives
        if rate < 1 and order.assumed and not held_out:
            return partial(thinned, pieces, order.assumed, rate, order.settings.seed + salt)
        return pieces

    def _visit(self, held_out: bool, rows: Rows) -> None:
        settings = self.order.settings
        require_memory(
            settings, self.shard.vocabulary.size, _assumed_outputs(self.order), self.context.memory
        )
        if not held_out:
            self._online.visit(rows)
            self._row_order.visit(rows)

    def _fit(self, communicator: Communicator, targets: Targets[LinearSettings], stock: Stock) -> Fit:
        order, settings, context, tally = self.order, targets.settings, self.context, stock.tally
        union = Union(communicator, self.shard.vocabulary.slots)
        lanes, *limits = budget(
            settings, union.size, targets.outputs, tally.features // communicator.size, context
        )
        history, room = communicator.allreduce(np.array(limits), "min").tolist()
        examples = self._scaled(Examples(self.shard, union, targets, self.records(False), lanes), stock)
        held_out = None
        if order.validation:
            judging = examples.targets.judging(settings.negative_rate)
            held_out = replace(examples, records=self.records(True), targets=judging)
        elif settings.holdout:
            examples, held_out = examples.divided(1 - settings.holdout, 1)
            held_out = self._trail.set_apart(held_out) if self._trail else held_out
        start = (
            examples.scaled_weights(memory_of(self.earlier, union.slots).weights)
            if self.earlier and settings.solver != "online"
            else None
        )
        intercept = not order.source.features.noconstant
        return Fit(
            examples,
            held_out,
            tally,
            intercept,
            history,
            room,
            start,
            order.prior,
            self._online,
            context.on_note,
            self._trail,
        )

    def _scaled(self, examples: Examples, stock: Stock) -> Examples:
        """With the scale that the settings ask for. The trials of a search share one measurement."""
        settings, tally = examples.targets.settings, stock.tally
        if settings.standardises or settings.l2 == ONE_OR_AUTO:
            self._statistics = self._statistics or measure_columns(examples, stock.source)
        if self._statistics and settings.l2 == ONE_OR_AUTO:
            light = tally.weight < max(_LIGHT_ROWS * tally.labelled, 1.5)
            small = settings.scale == "auto" and self._statistics.any_small(tally.labelled)
            settings = replace(settings, l2=None if light or small else 1.0)
        examples = replace(examples, targets=replace(examples.targets, settings=settings.with_scale_chosen()))
        if self._statistics and settings.standardises:
            scaling = self._statistics.scaling(examples, not stock.source.features.noconstant)
            examples = replace(examples, scaling=scaling)
        if examples.scaling:
            self._online.rows_scaled()
        return examples


def _tolerant(order: Order[LinearSettings], earlier: Model | None) -> LinearSettings:
    """The settings by which labels are checked: unless two classes were asked for, there may be many."""
    if earlier or order.origin.get("options", {}).get("loss"):
        return order.settings
    try:
        return any_classes(order.settings)
    except OptionError:  # Other options, such as the solver, serve two classes only.
        return order.settings


def _assumed_outputs(order: Order[LinearSettings]) -> int:
    classes = len(order.assumed.labels) if order.assumed else 1
    return 1 if classes == 2 and order.settings.binary else classes


def _require_same_aim(old: LinearSettings, settings: LinearSettings, flag: str) -> None:
    if not settings.method.starts:
        raise OptionError(f"--solver {settings.solver} cannot take {flag}")
    if (old.binary, old.classifies) != (settings.binary, settings.classifies):
        raise OptionError(
            f"the model of {flag} has {old.loss} loss, which cannot start a fit of {settings.loss} loss"
        )
    if old.positive != settings.positive:
        raise OptionError(f"{flag} brings its own classes: leave --positive out")
    if flag == "--prior" and settings.solver == "online" and (settings.l1 or settings.fixed_l2):
        raise OptionError("the online solver goes on from --prior without a penalty: drop --l1 and --l2")


def _learning_rate(settings: LinearSettings, sample: Block, earlier: LinearModel | None, note: Note) -> float:
    """VW's rate is in units of the score, so it learns nothing of labels far from 1 in size."""
    if earlier and earlier.online_state:
        return earlier.settings.learning_rate
    tally = Tally.of(sample, classes=False)
    mean = tally.mean if settings.solver == "online" else 0  # The others start from the constant model.
    size = math.sqrt(mean**2 + tally.scatter / tally.weight) if tally.weight else 0
    if settings.loss not in ("squared", "quantile") or not 1e-20 < size < 1e20 or 0.01 < size < 5:
        return settings.learning_rate
    rate = float(f"{settings.learning_rate * size:.2g}")
    note(f"using --learning-rate {rate:g}, to suit the size of the labels")
    return rate


def _curves(fit: Fit, model: LinearModel) -> Json:
    from terafit.learner.linear.curves import curves

    return curves(fit, model)


def _overflow_allowed(rounds: Iterator[Round]) -> Iterator[Round]:
    """A trial step may overflow, and the solver sees that for itself. The caller's own settings are left alone."""
    while True:
        with np.errstate(all="ignore"):
            done = next(rounds, None)
        if done is None:
            return
        yield done
