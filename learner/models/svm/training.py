"""Training a kernel SVM: rows become points, each pair of classes is solved, and the result is looked over."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit.learner.data.block import Block, Rows
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.dataset.points.gathering import Gathering
from terafit.learner.dataset.points.products import serial_blas
from terafit.learner.dataset.points.space import Geometry
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.models.model import Model
from terafit.learner.models.settings import Range, Space
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.baseline import warning_on
from terafit.learner.models.supervised.metrics import Scored
from terafit.learner.models.supervised.targets import Targets, count_labels
from terafit.learner.models.supervised.training import SupervisedTrainer, label_summary
from terafit.learner.models.svm.examples import Examples, Table
from terafit.learner.models.svm.finishing import (
    curves,
    figures_of,
    held_out_metrics,
    scored_sample,
    support_of,
)
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.model import KernelModel, kernel_of
from terafit.learner.models.svm.pairs import solve_pairs
from terafit.learner.models.svm.scaling import Scaling
from terafit.learner.models.svm.settings import MOST_CLASSES, KernelSettings
from terafit.learner.models.training import DatasetStats, FitResult
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, Json, Round, State

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

_LARGEST_VALUE = 1e15
"""Of a polynomial kernel. Sums of larger values, times C, could overflow a float32."""
_SUSPECT_SHARE = 0.95
_ENOUGH_TO_TELL = 200
"""Rows."""


class KernelTrainer(SupervisedTrainer[KernelSettings]):
    def __init__(
        self, spec: TrainingSpec[KernelSettings] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        self._gathering = Gathering(self)
        self._scaling = Scaling.of(self.spec.settings, self.spec.source)
        self._kept: Table | None = None

    @classmethod
    def prepare(
        cls,
        spec: TrainingSpec[KernelSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        initial_model: Model | None,
        note: Callable[[str], None],
    ) -> TrainingSpec[KernelSettings]:
        if initial_model:
            raise OptionError("a kernel-svm model cannot start from an earlier one: drop --init and --prior")
        undecided = replace(spec, settings=spec.settings.for_classes(MOST_CLASSES))
        super().prepare(undecided, sample, given, initial_model, note)
        return spec

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return IngestHooks(
            partial(count_labels, self.spec.settings),
            lambda _, label_stats: self._require_few_classes(label_stats),
        )

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        return self._gathering.load_memory(self, index, rows, source, held_out=held_out)

    def search_space(
        self, communicator: Communicator, stats: DatasetStats, settings: KernelSettings
    ) -> Space:
        space, table = dict(settings.search_space()), self._table(communicator, settings)
        gamma = self._scaling.gamma(settings.kernel, table.cloud)
        for name, usual in ("C", table.usual_cost(communicator)), ("gamma", gamma):
            factors = space[name]
            assert isinstance(factors, Range)
            space[name] = Range(factors.low * usual, factors.high * usual, log=True)
        return space

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: KernelSettings, state: State | None
    ) -> Generator[Round, None, FitResult]:
        self._require_few_classes(stats.label_stats)
        targets = self.infer_targets(stats, settings.for_classes(len(stats.label_stats.classes)))
        table, threads = self._table(communicator, settings), self.context.threads
        cloud, examples = table.cloud, Examples(communicator, table, targets)
        gamma = self._scaling.gamma(settings.kernel, cloud)
        settings = targets.settings.settled(table.usual_cost(communicator), gamma, stats.label_stats.labelled)
        gram = KernelGram.of(examples, kernel_of(settings), settings.C, threads)
        self._require_solvable(examples, gram, settings)
        if standardised := self._scaling.standardises(cloud.columns):
            self.context.on_note(
                "standardising the columns, other than those of two values; --gamma applies to the result, "
                "and --scale none leaves them as they are"
            )
        with serial_blas():
            solutions = yield from solve_pairs(examples, gram, settings, state)
            support = support_of(examples, solutions)
            summary = label_summary(targets, stats) | {
                "standardised": standardised,
                "C": settings.C,
                "gamma": settings.gamma,
            }
            model = KernelModel(
                source=stats.source,
                slots=cloud.space.slots,
                summary=summary | {"support_vectors": len(support["rows"])} | figures_of(solutions),
                origin=stats.origin,
                targets=Targets(settings, targets.classes),
                space=cloud.space,
                variances=cloud.variance,
                **support,
            )
            held_out = None
            if self.spec.validation or settings.holdout:
                metrics, held_out = held_out_metrics(model, examples, threads)
                model.summary["validation"] = metrics
                if not metrics["rows"]:
                    raise DataError(
                        f"--holdout {settings.holdout:g} holds out none of the {summary['rows']:,} rows"
                    )
                model.summary["rows"] -= metrics["rows"] if settings.holdout else 0
            warning = self._scaling.warning(cloud.columns) or _memorised(model)
            if not (warning or self.is_trial):
                warning = yield from self._constant_warning(model, examples, stats, held_out)
            if warning:
                model.summary["warning"] = warning
        return FitResult(model, partial(curves, model, examples, stats.label_stats))

    def _constant_warning(
        self, model: KernelModel, examples: Examples, stats: DatasetStats, held_out: list[Scored] | None
    ) -> Generator[Round, None, str | None]:
        """A collective. Fitted to noise, nearly all rows outside the largest class are support vectors."""
        communicator, settings = examples.communicator, model.settings
        if held_out is None and settings.solver == "exact":
            rows = communicator.allreduce(np.array(list(map(len, examples.members))))
            others = np.arange(len(rows)) != rows.argmax()
            if model.counts[others].sum() < _SUSPECT_SHARE * rows[others].sum():
                return None
            return (yield from self.warning_from_holdout(communicator, stats, settings))
        where = "on the training rows" if held_out is None else "on held-out rows"
        scored = scored_sample(model, examples, self.context.threads) if held_out is None else held_out
        weighed = [each._replace(rows=_class_weighted(each.rows, examples)) for each in scored]
        warning = warning_on(communicator, model.targets, stats.label_stats, weighed, where)
        return warning and f"{warning}; or raise -C, or try another --gamma"

    def _table(self, communicator: Communicator, settings: KernelSettings) -> Table:
        # Beside scaled columns, the raw value of one that training never saw could outweigh all others.
        closed = bool(self._scaling.numbers) and settings.scale != "none" and settings.gamma is None
        geometry = Geometry(self._scaling, movable=settings.kernel == "rbf", closed=closed)
        cloud = self._gathering.cloud(communicator, geometry)
        if not (kept := self._kept) or kept.cloud is not cloud:
            self._kept = None
            self._kept = kept = Table.of(cloud)
        return kept

    def _require_few_classes(self, label_stats: LabelStats) -> None:
        if len(label_stats.classes) > MOST_CLASSES and self.spec.settings.positive is None:
            raise DataError(
                f"{self.spec.name}: more than {MOST_CLASSES} classes, and a kernel SVM fits every pair of them; "
                "use --positive for one against the rest, or another --model; "
                f"to predict a number, use {self.spec.settings.FLAGS_FOR_NUMBERS}"
            )

    def _require_solvable(self, examples: Examples, gram: KernelGram, settings: KernelSettings) -> None:
        if np.count_nonzero(examples.weights) < 2:
            raise DataError(f"{self.spec.name}: only one class has weight among the rows to learn from")
        longest = gram.communicator.allreduce(np.array([gram.points.norms.max(initial=0)]), "max")
        with np.errstate(over="ignore"):
            if not (largest := gram.kernel.diagonal(longest)[0]) < _LARGEST_VALUE:
                raise OptionError(
                    f"the polynomial kernel reaches {largest:.1g} on these rows, past the limit of "
                    f"{_LARGEST_VALUE:g}: lower --gamma or --degree, or give --scale standard"
                )
        rank = min(settings.rank, allreduce_scalars(gram.communicator, len(gram.points))[0])
        needed = 4 * rank * (len(gram.points) + 2 * rank)
        if settings.solver == "icf" and needed > self.context.memory / 2:
            raise ResourceError(
                f"--rank {settings.rank:,} needs {needed / 1e9:.1f} GB on a worker that has "
                f"{self.context.memory / 1e9:.1f} GB in all: lower it, use more workers, or drop --solver icf"
            )


def _class_weighted(rows: Rows, examples: Examples) -> Rows:
    """Encoded rows with the weights that the fit gave their classes."""
    factors = np.take(examples.class_weights, np.nan_to_num(rows.labels).clip(0).astype(int), mode="clip")
    return rows._replace(weights=rows.weights * factors)


def _memorised(model: KernelModel) -> str | None:
    settings, summary = model.settings, model.summary
    if settings.solver != "exact" or summary["rows"] < _ENOUGH_TO_TELL or not summary["converged"]:
        return None
    if summary["support_vectors"] > 0.98 * summary["rows"] and settings.gamma * model.variances.sum() > 5:
        return "nearly every row is a support vector, so the model has learnt them by heart: lower --gamma"
    return None
