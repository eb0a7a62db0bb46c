"""The kernel SVM's trainer: rows become points, each pair of classes is solved, and the model is checked."""

from dataclasses import replace
from functools import partial

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.dataset.points.blas import serial_blas
from terafit.learner.dataset.points.builder import PointSetBuilder
from terafit.learner.dataset.points.scaling import SpaceSpec
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.models.model import Model
from terafit.learner.models.settings import Range, SearchSpace
from terafit.learner.models.spec import DriverContext, TrainingSpec
from terafit.learner.models.supervised.baseline import warning_on
from terafit.learner.models.supervised.targets import Targets, count_labels
from terafit.learner.models.supervised.training import SupervisedTrainer, label_summary
from terafit.learner.models.svm.dataset import LocalRows, TrainingSet
from terafit.learner.models.svm.evaluation import BatchScores, curves, held_out_metrics, score_sample
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.model import KernelModel, kernel_of
from terafit.learner.models.svm.one_vs_one import merge_solutions, solve_pairs, summarise
from terafit.learner.models.svm.scaling import KernelScaler
from terafit.learner.models.svm.settings import MAX_SVM_CLASSES, KernelSettings
from terafit.learner.models.training import DatasetStats, FitResult
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.task import Context, Json, Rounds, State

_MAX_KERNEL_VALUE = 1e15
"""Sums of larger values of a polynomial kernel, times C, could overflow a float32."""
_NOISE_SHARE = 0.95
"""In a fit to noise, nearly all rows outside the largest class are support vectors. This share prompts a check."""
_MIN_ROWS_TO_OVERFIT = 200
"""Among fewer rows, even a good model may have nearly all of them for support vectors."""


class KernelTrainer(SupervisedTrainer[KernelSettings]):
    """Fits a kernel SVM."""

    def __init__(
        self, spec: TrainingSpec[KernelSettings] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        self._builder = PointSetBuilder(self.shard)
        self._scaler = KernelScaler.of(self.spec.settings, self.spec.source)
        self._local: LocalRows | None = None

    @classmethod
    def prepare(
        cls, spec: TrainingSpec[KernelSettings], driver: DriverContext
    ) -> TrainingSpec[KernelSettings]:
        if driver.initial_model:
            raise OptionError("a kernel-svm model cannot start from an earlier one: drop --init and --prior")
        multiclass = replace(spec, settings=spec.settings.for_classes(MAX_SVM_CLASSES))
        super().prepare(multiclass, driver)  # It checks the sample's labels.
        return spec

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        count = partial(count_labels, self.spec.settings)
        return IngestHooks(count, lambda _, label_stats: self._require_few_classes(label_stats))

    def load_memory(self, index: int, rows: InMemory, source: Source, *, held_out: bool = False) -> int:
        blocks = self._builder.use_in_place(index, rows, source) or self.memory_blocks(rows, source, held_out)
        return self.load_blocks(index, blocks, held_out=held_out)

    def search_space(
        self, communicator: Communicator, stats: DatasetStats, settings: KernelSettings
    ) -> SearchSpace:
        """Multiplies the ranges of C and gamma by their defaults for these rows."""
        space, local = dict(settings.search_space()), self._local_rows(communicator, settings)
        gamma = self._scaler.default_gamma(settings.kernel, local.point_set)
        for name, default in ("C", local.default_cost(communicator)), ("gamma", gamma):
            factors = space[name]
            assert isinstance(factors, Range)
            space[name] = Range(factors.low * default, factors.high * default, log=True)
        return space

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: KernelSettings, state: State | None
    ) -> Rounds[FitResult]:
        self._require_few_classes(stats.label_stats)
        targets = self.infer_targets(stats, settings.for_classes(len(stats.label_stats.classes)))
        local, threads = self._local_rows(communicator, settings), self.context.threads
        points, data = local.point_set, TrainingSet(communicator, local, targets)
        cost, gamma = local.default_cost(communicator), self._scaler.default_gamma(settings.kernel, points)
        settings = targets.settings.with_defaults(cost, gamma, stats.label_stats.labelled)
        gram = KernelGram.of(data, kernel_of(settings), settings.C, threads)
        self._require_solvable(data, gram, settings)
        if standardised := self._scaler.standardises(points.stats):
            self.context.on_note(
                "standardising the columns, other than those of two values; --gamma applies to the result, "
                "and --scale none leaves them as they are"
            )
        with serial_blas():
            solutions = yield from solve_pairs(data, gram, settings, state or {})
            support, summary = merge_solutions(data, solutions), label_summary(targets, stats)
            summary |= {"standardised": standardised, "C": settings.C, "gamma": settings.gamma}
            summary |= {"support_vectors": len(support["rows"])} | summarise(solutions)
            model = KernelModel(
                source=stats.source,
                slots=points.space.slots,
                summary=summary,
                origin=stats.origin,
                targets=Targets(settings, targets.classes),
                space=points.space,
                variances=points.variance,
                **support,
            )
            held_out = None
            if self.spec.validation or settings.holdout:
                summary["validation"], held_out = held_out_metrics(model, data, threads)
                if not (rows := summary["validation"]["rows"]):
                    raise DataError(
                        f"--holdout {settings.holdout:g} holds out none of the {summary['rows']:,} rows"
                    )
                summary["rows"] -= rows if settings.holdout else 0
            warning = self._scaler.warning(points.stats) or _overfit_warning(model)
            if not (warning or self.is_trial):
                warning = yield from self._baseline_warning(model, data, stats, held_out)
            if warning:
                summary["warning"] = warning
        return FitResult(model, partial(curves, model, data, stats.label_stats))

    def _baseline_warning(
        self, model: KernelModel, data: TrainingSet, stats: DatasetStats, held_out: list[BatchScores] | None
    ) -> Rounds[str | None]:
        """A collective that warns if the model is no better than a constant, under the fit's class weights."""
        if held_out is None and model.settings.solver == "exact":
            rows = data.count_classes()
            others = np.arange(len(rows)) != rows.argmax()
            if model.counts[others].sum() < _NOISE_SHARE * rows[others].sum():
                return None
            return (yield from self.warning_from_holdout(data.communicator, stats, model.settings))
        where = "on the training rows" if held_out is None else "on held-out rows"
        batches = held_out or [score_sample(model, data, self.context.threads)]
        scored = [batch.with_labels(data, data.targets) for batch in batches]
        warning = warning_on(data.communicator, model.targets, stats.label_stats, scored, where)
        return warning and f"{warning}; or raise -C, or try another --gamma"

    def _local_rows(self, communicator: Communicator, settings: KernelSettings) -> LocalRows:
        # Beside scaled columns, the raw value of one that training never saw could outweigh all others.
        ignore = bool(self._scaler.numeric_slots) and settings.scale != "none" and settings.gamma is None
        wanted = SpaceSpec(self._scaler, shift_invariant=settings.kernel == "rbf", ignore_unseen=ignore)
        points = self._builder.build(communicator, wanted)
        if not self._local or self._local.point_set is not points:
            self._local = None  # The old copy goes before the new one is made.
            self._local = LocalRows(points)
        return self._local

    def _require_few_classes(self, label_stats: LabelStats) -> None:
        if len(label_stats.classes) > MAX_SVM_CLASSES and self.spec.settings.positive is None:
            raise DataError(
                f"{self.spec.name}: more than {MAX_SVM_CLASSES} classes, and a kernel SVM fits every pair of them; "
                "use --positive for one against the rest, or another --model; "
                f"to predict a number, use {self.spec.settings.FLAGS_FOR_NUMBERS}"
            )

    def _require_solvable(self, data: TrainingSet, gram: KernelGram, settings: KernelSettings) -> None:
        if np.count_nonzero(data.class_totals) < 2:
            raise DataError(f"{self.spec.name}: only one class has weight among the rows to learn from")
        longest = gram.communicator.allreduce(np.array([gram.points.norms.max(initial=0)]), "max")
        with np.errstate(over="ignore"):
            if not (largest := gram.kernel.diagonal(longest)[0]) < _MAX_KERNEL_VALUE:
                raise OptionError(
                    f"the polynomial kernel reaches {largest:.1g} on these rows, past the limit of "
                    f"{_MAX_KERNEL_VALUE:g}: lower --gamma or --degree, or give --scale standard"
                )
        rank = min(settings.rank, allreduce_scalars(gram.communicator, len(gram.points))[0])
        needed = 4 * rank * (len(gram.points) + 2 * rank)
        if settings.solver == "icf" and needed > self.context.memory / 2:
            raise ResourceError(
                f"--rank {settings.rank:,} needs {needed / 1e9:.1f} GB on a worker that has "
                f"{self.context.memory / 1e9:.1f} GB in all: lower it, use more workers, or drop --solver icf"
            )


def _overfit_warning(model: KernelModel) -> str | None:
    """Warns if the kernel is so narrow, against the rows' variance, that nearly every row is a support vector."""
    settings, summary = model.settings, model.summary
    if settings.solver != "exact" or summary["rows"] < _MIN_ROWS_TO_OVERFIT or not summary["converged"]:
        return None
    if summary["support_vectors"] > 0.98 * summary["rows"] and settings.gamma * model.variances.sum() > 5:
        return "nearly every row is a support vector, so the model has learnt them by heart: lower --gamma"
    return None
