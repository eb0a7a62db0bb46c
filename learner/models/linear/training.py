"""Training a linear model: the online pass as rows arrive, then the solver on the slots of all ranks."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks, Rows
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.terms import exportable
from terafit.learner.dataset.sampling import downsample_negatives
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.linear.baseline import constant_warning
from terafit.learner.models.linear.column_statistics import (
    ColumnStatistics,
    measure_columns,
    needs_all_digits,
)
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.finishing import finished_model
from terafit.learner.models.linear.footprint import budget, min_memory, require_memory
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online_passes import OnlinePasses
from terafit.learner.models.linear.outliers import clipped_loss, with_clipped_labels
from terafit.learner.models.linear.penalty_path import in_units
from terafit.learner.models.linear.row_order import RowOrder
from terafit.learner.models.linear.settings import ONE_OR_AUTO, LinearSettings
from terafit.learner.models.linear.solvers.choice import expects_hybrid, rounds_of
from terafit.learner.models.linear.solvers.fit import Fit, state_of
from terafit.learner.models.linear.states import moved, optimiser_state_of
from terafit.learner.models.linear.trail import FOLLOWS, Trail
from terafit.learner.models.linear.validation import watched
from terafit.learner.models.model import Model
from terafit.learner.models.settings import Range, Space
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.targets import Targets, as_multiclass, infer_loss
from terafit.learner.models.supervised.training import SupervisedTrainer, label_hooks
from terafit.learner.models.training import DatasetStats, FitResult
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, Json, Round, State

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

Note = Callable[[str], None]

_LIGHT_ROWS = 0.1


class LinearTrainer(SupervisedTrainer[LinearSettings]):
    initial_model: LinearModel | None
    model: LinearModel | None

    def __init__(
        self, spec: TrainingSpec[LinearSettings] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        spec, settings = self.spec, self.spec.settings
        self._inputs: dict[int, Callable[[], LazyBlocks]] = {}
        self._row_order = RowOrder(settings)
        if self.initial_model and (spec.prior or settings.solver == "online"):
            self.shard.vocabulary.extend(
                self.initial_model.slots
            )  # Weights that these rows do not touch are kept.
        reading = spec if expects_hybrid(spec) else replace(spec, settings=replace(settings, solver="lbfgs"))
        self._online = OnlinePasses(reading, self.shard, self.initial_model)
        self._statistics: ColumnStatistics | None = None
        self._trail = Trail() if spec.many_fits else None
        self._caching = (
            spec.report
            or spec.many_fits
            or not (self._online.under_way and settings.solver == "online" and settings.most_passes == 1)
        )

    @classmethod
    def prepare(
        cls,
        spec: TrainingSpec[LinearSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        initial_model: Model | None,
        note: Note,
    ) -> TrainingSpec[LinearSettings]:
        assert initial_model is None or isinstance(initial_model, LinearModel)
        settings = spec.settings
        if initial_model:
            _require_same_aim(initial_model.settings, settings, "--prior" if spec.prior else "--init")
        tolerant = replace(spec, settings=_tolerant(spec, initial_model))
        spec = replace(
            spec,
            assumed_classes=super().prepare(tolerant, sample, given, initial_model, note).assumed_classes,
        )
        if tolerant.settings != settings and not (spec.assumed_classes and spec.assumed_classes.labels[2:]):
            spec = super().prepare(spec, sample, given, initial_model, note)
        if settings.l2 != ONE_OR_AUTO:
            settings = settings.with_scale_chosen()
        if settings.sample_negatives < 1 and not spec.assumed_classes:
            raise OptionError(
                "--sample-negatives needs labels of 0 and 1 or of ±1, or both classes in the first rows"
            )
        if sample and settings.method.streams and "learning_rate" not in given:
            settings = replace(settings, learning_rate=_learning_rate(settings, sample, initial_model, note))
        spread = (given.get("workers") or 1) > 1 or given.get("runner") == "hadoop"
        if settings.solver == "auto" and spread and not settings.l1:
            settings = replace(
                settings, solver="hybrid"
            )  # Known early, its online pass is made while reading.
        source = (
            spec.source if initial_model else replace(spec.source, features=exportable(spec.source.features))
        )
        exact = settings.scale != "none" and bool(sample and needs_all_digits(sample.rows))
        return replace(spec, settings=settings, source=source, exact=exact)

    @classmethod
    def min_memory(cls, spec: TrainingSpec[LinearSettings], slots: float) -> int:
        return min_memory(spec.settings, slots, _assumed_outputs(spec))

    @property
    def exact(self) -> bool:
        return self.spec.settings.fixed_l2 == 0 or self.spec.exact

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        ingest_hooks = label_hooks(_tolerant(self.spec, self.initial_model))
        return replace(ingest_hooks, visit=partial(self._visit, held_out), keep=self._caching or held_out)

    def split_blocks(self, split: Split) -> Callable[[], LazyBlocks]:
        return self._sampled(super().split_blocks(split), split.held_out, split.file.size)

    def memory_blocks(self, rows: "InMemory", source: Source, held_out: bool) -> Callable[[], LazyBlocks]:
        return self._sampled(super().memory_blocks(rows, source, held_out), held_out)

    def load_blocks(self, index: int, pieces: Callable[[], LazyBlocks], *, held_out: bool = False) -> int:
        try:
            rows = super().load_blocks(index, pieces, held_out=held_out)
        except BaseException:
            self._online.rows_withdrawn()
            raise
        self._inputs[index] = pieces
        return rows

    def drop(self, split: Split) -> None:
        super().drop(split)
        del self._inputs[split.index]
        self._online.rows_withdrawn()

    def gather_stats(self, communicator: Communicator) -> DatasetStats:
        self._statistics = None
        return super().gather_stats(communicator)

    def infer_targets(self, stats: DatasetStats, settings: LinearSettings) -> Targets[LinearSettings]:
        if _tolerant(self.spec, self.initial_model) != self.spec.settings:
            settings = infer_loss(stats.label_stats, settings, self.spec.name, self.context.on_note)
        return super().infer_targets(stats, settings)

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: LinearSettings, state: State | None
    ) -> Generator[Round, None, FitResult]:
        spec, targets = self.spec, self.infer_targets(stats, settings)
        if settings.sample_negatives < 1 and targets.classes != spec.assumed_classes:
            raise DataError(f"{spec.name}: the first rows misled --sample-negatives about the classes")
        if not stats.label_stats.features:
            raise DataError(f"{spec.name}: no row has a feature")
        self._online.confirm(targets)
        if not (self._caching or self._online.under_way or state):
            self._caching = True
            for index in sorted(i for i in self._inputs if not self.shard.splits[i].held_out):
                self.load_blocks(index, self._inputs[index])
        if settings.solver == "online":  # Again, since any rank may just have read its rows anew.
            self.shard.assign_row_ids(communicator)
            self._fit_source(communicator)

        fit = self._fit(communicator, targets, stats)
        refitting = state_of(unclipped=True)
        marks = refitting if state and "unclipped" in state else {}
        clipped = None if marks else with_clipped_labels(fit)
        model = finished_model(stats, fit, (yield from self._solve(clipped or fit, state, marks)))
        if clipped and (bounds := clipped.examples.targets.bounds):
            if (loss := clipped_loss(fit, bounds, model)) is None:
                self._clear_duals()
                fit.cross_validated.clear()
                clipped = None
                model = finished_model(stats, fit, (yield from self._solve(fit, None, refitting)))
            elif model.summary["objective"] is not None:
                model.summary["objective"] += loss
        warning = self._row_order.warning(communicator, stats.label_stats, fit.settings)
        if warning := warning or (None if self.is_trial else constant_warning(clipped or fit, model)):
            model.summary["warning"] = warning
        return FitResult(model, partial(_curves, fit, model))

    def _solve(self, fit: Fit, state: State | None, marks: State) -> Generator[Round, None, State]:
        """Returns the last state. Each round's state gains the `marks`, so that a resumed fit can tell which it is."""
        slots, settings = fit.examples.union.slots, fit.settings
        state = moved(state, slots) if state else None
        if self._trail:
            self._trail.take_up(fit.communicator, settings, state)
            if not self._trail.solver:
                self._clear_duals()
        solving = _overflow_allowed(rounds_of(fit, state))
        held_out = fit.held_out if settings.early_stop or not self.spec.many_fits else None
        for done in watched(solving, held_out, state) if held_out and not settings.bootstrap else solving:
            state = done.state
            yield Round(done.progress, state and state | marks | {"slots": slots})
        assert state
        return state

    def search_space(
        self, communicator: Communicator, stats: DatasetStats, settings: LinearSettings
    ) -> Space:
        space = dict(settings.search_space())
        if isinstance(usual := space.get("l2"), Range):
            fit = self._fit(communicator, self.infer_targets(stats, settings), stats)
            least, median = fit.penalty_squares
            ends = usual.low * max(math.sqrt(least * median), median / 1000), usual.high * median
            low, high = (in_units(float(f"{end:.1g}"), fit.penalty_unit) for end in ends)
            space["l2"] = Range(low, high, log=True)
        return space

    def warm_start(self, state: State, before: LinearSettings, settings: LinearSettings) -> State | None:
        if before.path_position() is None or settings.path_position() is None:
            return None
        kept = {"weights": state["weights"], "slots": state["slots"], FOLLOWS: True}
        return state_of(**kept, l2=settings.fixed_l2, passes=0)

    def _clear_duals(self) -> None:
        """Or a trial's result would depend on which one ran here before it."""
        for chunk in (chunk for chunk in self.shard.chunks(False) if chunk.has_state):
            self.shard.store.set_state(chunk, np.zeros(chunk.rows, np.float32))

    def _sampled(
        self, pieces: Callable[[], LazyBlocks], held_out: bool, salt: int = 0
    ) -> Callable[[], LazyBlocks]:
        spec, rate = self.spec, self.spec.settings.sample_negatives
        if rate < 1 and spec.assumed_classes and not held_out:
            return partial(
                downsample_negatives, pieces, spec.assumed_classes, rate, spec.settings.seed + salt
            )
        return pieces

    def _visit(self, held_out: bool, rows: Rows) -> None:
        settings = self.spec.settings
        require_memory(settings, self.shard.vocabulary.size, _assumed_outputs(self.spec), self.context.memory)
        if not held_out:
            self._online.visit(rows)
            self._row_order.visit(rows)

    def _fit(self, communicator: Communicator, targets: Targets[LinearSettings], stats: DatasetStats) -> Fit:
        spec, settings, context, label_stats = self.spec, targets.settings, self.context, stats.label_stats
        union = SlotUnion(communicator, self.shard.vocabulary.slots)
        lanes, *limits = budget(
            settings, union.size, targets.outputs, label_stats.features // communicator.size, context
        )
        history, room = communicator.allreduce(np.array(limits), "min").tolist()
        examples = self._scaled(Examples(self.shard, union, targets, self.shard.chunks(False), lanes), stats)
        held_out = None
        if spec.validation:
            judging = examples.targets.judging(settings.negative_rate)
            held_out = replace(examples, chunks=self.shard.chunks(True), targets=judging)
        elif settings.holdout:
            examples, held_out = examples.divided(1 - settings.holdout, 1)
            held_out = self._trail.set_apart(held_out) if self._trail else held_out
        start = (
            examples.scaled_weights(optimiser_state_of(self.initial_model, union.slots).weights)
            if self.initial_model and settings.solver != "online"
            else None
        )
        intercept = not spec.source.features.noconstant
        return Fit(
            examples,
            held_out,
            label_stats,
            intercept,
            history,
            room,
            start,
            spec.prior,
            self._online,
            context.on_note,
            self._trail,
        )

    def _scaled(self, examples: Examples, stats: DatasetStats) -> Examples:
        """With the scale that the settings ask for. The trials of a search share one measurement."""
        settings, label_stats = examples.targets.settings, stats.label_stats
        if settings.standardises or settings.l2 == ONE_OR_AUTO:
            self._statistics = self._statistics or measure_columns(examples, stats.source)
        if self._statistics and settings.l2 == ONE_OR_AUTO:
            light = label_stats.weight < max(_LIGHT_ROWS * label_stats.labelled, 1.5)
            small = settings.scale == "auto" and self._statistics.any_small(label_stats.labelled)
            settings = replace(settings, l2=None if light or small else 1.0)
        examples = replace(examples, targets=replace(examples.targets, settings=settings.with_scale_chosen()))
        if self._statistics and settings.standardises:
            scaling = self._statistics.scaling(examples, not stats.source.features.noconstant)
            examples = replace(examples, scaling=scaling)
        if examples.scaling:
            self._online.rows_scaled()
        return examples


def _tolerant(spec: TrainingSpec[LinearSettings], initial_model: Model | None) -> LinearSettings:
    """The settings by which labels are checked: unless two classes were asked for, there may be many."""
    if initial_model or spec.origin.get("options", {}).get("loss"):
        return spec.settings
    try:
        return as_multiclass(spec.settings)
    except OptionError:  # Other options, such as the solver, serve two classes only.
        return spec.settings


def _assumed_outputs(spec: TrainingSpec[LinearSettings]) -> int:
    classes = len(spec.assumed_classes.labels) if spec.assumed_classes else 1
    return 1 if classes == 2 and spec.settings.binary else classes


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


def _learning_rate(
    settings: LinearSettings, sample: Block, initial_model: LinearModel | None, note: Note
) -> float:
    """VW's rate is in units of the score, so it learns nothing of labels far from 1 in size."""
    if initial_model and initial_model.online_state:
        return initial_model.settings.learning_rate
    label_stats = LabelStats.of(sample, classes=False)
    mean = label_stats.mean if settings.solver == "online" else 0  # The others start from the constant model.
    size = math.sqrt(mean**2 + label_stats.scatter / label_stats.weight) if label_stats.weight else 0
    if settings.loss not in ("squared", "quantile") or not 1e-20 < size < 1e20 or 0.01 < size < 5:
        return settings.learning_rate
    rate = float(f"{settings.learning_rate * size:.2g}")
    note(f"using --learning-rate {rate:g}, to suit the size of the labels")
    return rate


def _curves(fit: Fit, model: LinearModel) -> Json:
    from terafit.learner.models.linear.curves import curves

    return curves(fit, model)


def _overflow_allowed(rounds: Iterator[Round]) -> Iterator[Round]:
    """A trial step may overflow, and the solver sees that for itself. The caller's own settings are left alone."""
    while True:
        with np.errstate(all="ignore"):
            done = next(rounds, None)
        if done is None:
            return
        yield done
