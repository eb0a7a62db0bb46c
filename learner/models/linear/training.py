"""The trainer of linear models: it ingests the rows, with an online pass if one is wanted, and runs the solver."""

import math
from dataclasses import replace
from functools import partial

from terafit.learner.data.block import LazyBlocks, Rows
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.dataset.holdout import Fold, holdout_folds
from terafit.learner.dataset.sampling import downsample_negatives
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import DataError
from terafit.learner.models.linear.batch.penalty_path import round_penalty
from terafit.learner.models.linear.batch.warm_start import WARM_STARTED, WarmStartCache
from terafit.learner.models.linear.data.column_statistics import ColumnStatistics, measure_columns
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.data.row_order import RowOrder
from terafit.learner.models.linear.evaluation.baseline import constant_warning
from terafit.learner.models.linear.evaluation.validation import with_validation
from terafit.learner.models.linear.label_clipping import loss_beyond_bounds, with_clipped_labels
from terafit.learner.models.linear.memory_plan import min_memory, plan_memory, require_memory
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online.passes import OnlinePasses
from terafit.learner.models.linear.preparation import Spec, assumed_outputs, label_settings, prepare_spec
from terafit.learner.models.linear.result import build_model
from terafit.learner.models.linear.settings import ONE_OR_AUTO, LinearSettings
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.selection import run_solver, starts_online
from terafit.learner.models.linear.states import make_state, optimiser_state_of, reindex_state
from terafit.learner.models.model import Model
from terafit.learner.models.settings import Range, SearchSpace
from terafit.learner.models.spec import DriverContext
from terafit.learner.models.supervised.targets import Targets, infer_loss
from terafit.learner.models.supervised.training import SupervisedTrainer, label_hooks
from terafit.learner.models.training import DatasetStats, FitResult, ReadBlocks
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, Json, Round, Rounds, State

_MIN_MEAN_WEIGHT = 0.1
"""If rows weigh less than this on average, a penalty of 1 is strong, so `ONE_OR_AUTO` acts as `--l2 auto`."""


class LinearTrainer(SupervisedTrainer[LinearSettings]):
    """Fits a linear model. A single online pass stores no rows, and reads them again if it must be repeated."""

    initial_model: LinearModel | None
    model: LinearModel | None

    def __init__(self, spec: Spec | Json, context: Context, initial_model: Model | None = None) -> None:
        super().__init__(spec, context, initial_model)
        spec, settings, initial = self.spec, self.spec.settings, self.initial_model
        if initial and (spec.prior or settings.solver == "online"):
            self.shard.vocabulary.extend(initial.slots)  # Weights that these rows do not touch are kept.
        self._online = OnlinePasses(spec, self.shard, initial, starts_online(spec))
        one_pass = self._online.first and settings.solver == "online" and settings.max_passes == 1
        self._stores_rows = spec.report or spec.many_fits or not one_pass
        self._inputs: dict[int, ReadBlocks] = {}
        self._row_order, self._search_cache = RowOrder(settings), WarmStartCache() if spec.many_fits else None
        self._statistics: ColumnStatistics | None = None

    @classmethod
    def prepare(cls, spec: Spec, driver: DriverContext) -> Spec:
        return prepare_spec(spec, driver)

    @classmethod
    def min_memory(cls, spec: Spec, slots: float) -> int:
        return min_memory(spec.settings, slots, assumed_outputs(spec))

    @property
    def needs_exact_values(self) -> bool:
        return self.spec.settings.fixed_l2 == 0 or self.spec.exact

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        settings, outputs = self.spec.settings, assumed_outputs(self.spec)

        def visit(rows: Rows) -> None:
            require_memory(settings, self.shard.vocabulary.size, outputs, self.context.memory)
            if not held_out:
                self._online.add(rows)
                self._row_order.add(rows)

        hooks = label_hooks(label_settings(self.spec, self.initial_model))
        return replace(hooks, visit=visit, keep=self._stores_rows or held_out)

    def split_blocks(self, split: Split) -> ReadBlocks:
        read = super().split_blocks
        if self.spec.settings.sample_negatives == 1:
            return read(split)

        def by_file() -> LazyBlocks:
            """Downsamples each file on its own, since which small files share a split depends on the worker count."""
            for part in split.parts():
                yield from self._downsample(
                    read(part), split.held_out, part.file.size + (part.file_index << 48)
                )()

        return by_file

    def memory_blocks(self, rows: InMemory, source: Source, held_out: bool) -> ReadBlocks:
        return self._downsample(super().memory_blocks(rows, source, held_out), held_out)

    def _downsample(self, blocks: ReadBlocks, held_out: bool, salt: int = 0) -> ReadBlocks:
        settings, classes = self.spec.settings, self.spec.assumed_classes
        if settings.sample_negatives < 1 and classes and not held_out:
            return partial(
                downsample_negatives, blocks, classes, settings.sample_negatives, settings.seed + salt
            )
        return blocks

    def load_blocks(self, index: int, blocks: ReadBlocks, /, *, held_out: bool = False) -> int:
        try:
            rows = super().load_blocks(index, blocks, held_out=held_out)
        except BaseException:
            self._online.on_rows_dropped()
            raise
        self._inputs[index] = blocks
        return rows

    def drop(self, split: Split) -> None:
        super().drop(split)
        del self._inputs[split.index]
        self._online.on_rows_dropped()

    def gather_stats(self, communicator: Communicator) -> DatasetStats:
        self._statistics = None
        return super().gather_stats(communicator)

    def infer_targets(self, stats: DatasetStats, settings: LinearSettings) -> Targets[LinearSettings]:
        if label_settings(self.spec, self.initial_model) != self.spec.settings:
            settings = infer_loss(stats.label_stats, settings, self.spec.name, self.context.on_note)
        return super().infer_targets(stats, settings)

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: LinearSettings, state: State | None
    ) -> Rounds[FitResult]:
        spec, targets = self.spec, self.infer_targets(stats, settings)
        if settings.sample_negatives < 1 and targets.classes != spec.assumed_classes:
            raise DataError(f"{spec.name}: the first rows misled --sample-negatives about the classes")
        if not stats.label_stats.features:
            raise DataError(f"{spec.name}: no row has a feature")
        if self._online.first and self._online.first.targets != targets:
            self._online.first = None
        if not (self._stores_rows or self._online.first or state):
            self._stores_rows = True
            for index in sorted(i for i in self._inputs if not self.shard.splits[i].held_out):
                self.load_blocks(index, self._inputs[index])
        if settings.solver == "online":  # Again, since any rank may just have read its rows anew.
            self.shard.assign_row_ids(communicator)
            self._fit_source(communicator)

        fit, unclipped = self._make_context(communicator, targets, stats), make_state(unclipped=True)
        marks = unclipped if state and "unclipped" in state else {}
        clipped = None if marks else with_clipped_labels(fit)
        model = build_model(stats, fit, (yield from self._solve(clipped or fit, state, marks)))
        if clipped and (bounds := clipped.dataset.targets.bounds):
            if (loss := loss_beyond_bounds(fit, bounds, model)) is None:
                fit.dataset.clear_row_state()
                fit.cross_validated.clear()
                clipped, model = None, build_model(stats, fit, (yield from self._solve(fit, None, unclipped)))
            elif model.summary["objective"] is not None:
                model.summary["objective"] += loss
        warning = self._row_order.warning(communicator, stats.label_stats, fit.settings)
        if warning := warning or (None if self.is_trial else constant_warning(clipped or fit, model)):
            model.summary["warning"] = warning
        return FitResult(model, partial(_curves, fit, model))

    def search_space(
        self, communicator: Communicator, stats: DatasetStats, settings: LinearSettings
    ) -> SearchSpace:
        space = dict(settings.search_space())
        if isinstance(usual := space.get("l2"), Range):
            fit = self._make_context(communicator, self.infer_targets(stats, settings), stats)
            smallest, median = fit.square_range
            ends = usual.low * max(math.sqrt(smallest * median), median / 1000), usual.high * median
            low, high = (round_penalty(float(f"{end:.1g}"), fit.penalty_unit) for end in ends)
            space["l2"] = Range(low, high, log=True)
        return space

    def warm_start(self, state: State, before: LinearSettings, settings: LinearSettings) -> State | None:
        if before.path_position() is None or settings.path_position() is None:
            return None
        kept = {"weights": state["weights"], "slots": state["slots"], WARM_STARTED: True}
        return make_state(**kept, l2=settings.fixed_l2, passes=0)

    def _solve(self, fit: FitContext, state: State | None, marks: State) -> Rounds[State]:
        """Runs the solver and returns its last state. Each state gains `marks`, which tell a resumed fit its stage."""
        slots, settings = fit.dataset.union.slots, fit.settings
        state = reindex_state(state, slots) if state else None
        if self._search_cache:
            self._search_cache.begin_fit(fit.communicator, settings, state)
            if not self._search_cache.solver:
                fit.dataset.clear_row_state()
        rounds = run_solver(fit, state)
        if fit.held_out and not settings.bootstrap and (settings.early_stop or not self.spec.many_fits):
            rounds = with_validation(rounds, fit.held_out, state)
        for done in rounds:
            state = done.state
            yield Round(done.progress, state and state | marks | {"slots": slots})
        assert state
        return state

    def _make_context(
        self, communicator: Communicator, targets: Targets[LinearSettings], stats: DatasetStats
    ) -> FitContext:
        spec, settings, shard, labels = self.spec, targets.settings, self.shard, stats.label_stats
        union, cache = SlotUnion(communicator, shard.vocabulary.slots), self._search_cache
        memory = plan_memory(settings, union, targets.outputs, labels.features, self.context)
        dataset = Dataset(shard, union, targets, shard.chunks(False), memory.threads, Fold(settings.seed))
        dataset, held_out, start = self._scale(dataset, stats), None, None
        if spec.validation:
            evaluated = dataset.targets.for_evaluation(settings.negative_rate)
            held_out = replace(dataset, chunks=shard.chunks(True), targets=evaluated)
        elif settings.holdout:
            dataset, held_out = dataset.split(*holdout_folds(settings.holdout, settings.seed))
            held_out = cache.extract_holdout(held_out) if cache else held_out
        if self.initial_model and settings.solver != "online":
            start = dataset.scaled_weights(optimiser_state_of(self.initial_model, union.slots).weights)
        intercept, note = not spec.source.features.noconstant, self.context.on_note
        return FitContext(
            dataset, held_out, labels, intercept, memory, start, spec.prior, self._online, note, cache
        )

    def _scale(self, dataset: Dataset, stats: DatasetStats) -> Dataset:
        """Resolves `ONE_OR_AUTO` and `--scale`, and scales the dataset. A search measures the columns only once."""
        settings, labels = dataset.targets.settings, stats.label_stats
        if not (settings.standardises or settings.l2 == ONE_OR_AUTO):
            return dataset.with_settings(settings.with_scale_resolved())
        columns = self._statistics = self._statistics or measure_columns(dataset, stats.source)
        if settings.l2 == ONE_OR_AUTO:
            light = labels.weight < max(_MIN_MEAN_WEIGHT * labels.labelled, 1.5)
            small = settings.scale == "auto" and columns.has_small_unit(labels.labelled)
            settings = replace(settings, l2=None if light or small else 1.0)
        scaling = (
            columns.scaling(dataset, not stats.source.features.noconstant) if settings.standardises else None
        )
        if scaling:
            self._online.first = None  # It has seen raw values.
        return replace(dataset.with_settings(settings.with_scale_resolved()), scaling=scaling)


def _curves(fit: FitContext, model: LinearModel) -> Json:
    from terafit.learner.models.linear.evaluation.curves import curves  # Only a report needs this code.

    return curves(fit, model)
