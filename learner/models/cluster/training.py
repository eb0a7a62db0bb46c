"""The trainers of clusterings: rows become points, and k-means runs on those or on their spectral embedding."""

from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.features.options import MAX_BITS
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.dataset.points.blas import serial_blas
from terafit.learner.dataset.points.builder import PointSetBuilder
from terafit.learner.dataset.points.scaling import SpaceSpec
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.diagnostics import dominant_column_warning, duplicate_rows_warning
from terafit.learner.models.cluster.kmeans.assignment import ClusterSums
from terafit.learner.models.cluster.kmeans.lloyd import Clustering, k_means
from terafit.learner.models.cluster.metrics import valid_weights
from terafit.learner.models.cluster.model import ClusterModel, KMeansModel, SpectralModel
from terafit.learner.models.cluster.projection import project_sample
from terafit.learner.models.cluster.pruning import WordRecorder, prune_slots
from terafit.learner.models.cluster.scaling import ClusterScaler
from terafit.learner.models.cluster.settings import ClusterSettings, KMeansSettings, SpectralSettings
from terafit.learner.models.cluster.validation import held_out_metrics, held_out_silhouette
from terafit.learner.models.cluster.words import has_words, leading_names
from terafit.learner.models.model import Model
from terafit.learner.models.settings import flag
from terafit.learner.models.spec import DriverContext, TrainingSpec
from terafit.learner.models.text.settings import PRUNING_OPTIONS
from terafit.learner.models.text.word_lists import load_word_lists
from terafit.learner.models.training import BASE_BYTES, DatasetStats, FitResult, ReadBlocks, Trainer
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.task import Context, Json, Rounds, State

ClusterT = TypeVar("ClusterT", bound=ClusterSettings)

_CENTRE_COPIES = 5
"""The float64 copies of the centres that a fit holds, beside one for each thread.

They are the sums, the old and the new centres, the best restart's, and the two float32 layouts together.
"""


class ClusterTrainer(Trainer[ClusterT]):
    """What both methods share: loading rows, pruning words, building the points, and completing the model."""

    def __init__(
        self, spec: TrainingSpec[ClusterT] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        self._builder = PointSetBuilder(self.shard)
        self._inputs: dict[int, Split | InMemory] = {}
        self._recorder = WordRecorder(self.spec.source.features) if self.spec.source.schema.has_text else None
        self._kept_slots: bytes | None = None

    @classmethod
    def prepare(cls, spec: TrainingSpec[ClusterT], driver: DriverContext) -> TrainingSpec[ClusterT]:
        """Reads any initial centres, and resolves `--distance auto` and `--scale auto`."""
        spec = spec if driver.initial_model or driver.given.get("bits") else _with_all_bits(spec)
        spec = load_word_lists(replace(spec, settings=cls._with_initial_centres(spec, driver.initial_model)))
        settings, text = spec.settings, spec.source.schema.has_text
        for name in () if text else (name for name in PRUNING_OPTIONS if driver.given.get(name) is not None):
            raise OptionError(f"{flag(name)} applies only to the words of --text columns")
        distance, default_scale = settings.distance.replace("auto", "cosine" if text else "euclidean"), "none"
        if text and distance == "cosine":
            default_scale = "idf"
        elif not text and distance == "euclidean" and spec.source.number_slots():
            default_scale = "standard"
        scale = settings.scale.replace("auto", default_scale)
        if text and (distance, scale) != (settings.distance, settings.scale):
            driver.note(f"using --distance {distance} --scale {scale}, for the text")
        elif scale != settings.scale and scale == "standard":
            driver.note(
                "using --scale standard, so that no column's unit matters; --scale none leaves them as they are"
            )
        return replace(spec, settings=replace(settings, k=settings.clusters, distance=distance, scale=scale))

    @classmethod
    def _with_initial_centres(cls, spec: TrainingSpec[ClusterT], initial_model: Model | None) -> ClusterT:
        """Returns the settings with any initial centres read in. Only k-means has those."""
        return spec.settings

    @classmethod
    def min_memory(cls, spec: TrainingSpec[ClusterT], slots: float) -> int:
        return 4 * BASE_BYTES + int(2 * 8 * (_CENTRE_COPIES + 1) * spec.settings.clusters * slots)

    @property
    def needs_exact_values(self) -> bool:
        return True

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return IngestHooks(_count_rows)

    def load(self, split: Split) -> int:
        self._inputs[split.index] = split
        return super().load(split)

    def load_memory(self, index: int, rows: InMemory, source: Source, *, held_out: bool = False) -> int:
        self._inputs[index] = rows
        blocks = self._builder.use_in_place(index, rows, source) or self.memory_blocks(rows, source, held_out)
        return self.load_blocks(index, blocks, held_out=held_out)

    def split_blocks(self, split: Split) -> ReadBlocks:
        return self._recording_blocks(split, self.spec.source, split.held_out) or super().split_blocks(split)

    def memory_blocks(self, rows: InMemory, source: Source, held_out: bool) -> ReadBlocks:
        return self._recording_blocks(rows, source, held_out) or super().memory_blocks(rows, source, held_out)

    def _recording_blocks(self, rows: Any, source: Source, held_out: bool) -> ReadBlocks | None:
        """Returns blocks that record their words for pruning, if these are training rows with text."""
        if held_out or not self._recorder:
            return None
        from terafit.learner.data.feature_names.bag_of_words import blocks_recording_words

        return partial(blocks_recording_words, rows, source, self._recorder)

    def empty_copy(self, spec: TrainingSpec[ClusterT], context: Context) -> Self:
        """Returns a trainer without rows. It reuses this one's pruning, since the blocks that it gets have no words."""
        other = super().empty_copy(spec, context)
        other._recorder, other._kept_slots = None, self._kept_slots
        return other

    def gather_stats(self, communicator: Communicator) -> DatasetStats:
        stats = super().gather_stats(communicator)
        if self._recorder:
            kept = prune_slots(communicator, self.shard, self._recorder, self.spec.settings, self.spec.name)
            self._kept_slots = None if kept is None else kept.tobytes()
        return stats

    def _points(self, communicator: Communicator, settings: ClusterT) -> tuple[WeightedPoints, int]:
        """Returns the points and the count of all ranks' training rows, or raises if k centres cannot be fitted."""
        memory, name, source, k = self.context.memory, self.spec.name, self.spec.source, settings.clusters
        beside_text = tuple(source.number_slots().values()) if source.schema.has_text else ()
        scaler = ClusterScaler(settings.scale, beside_text)
        wanted = SpaceSpec(scaler, unit_norm=settings.distance == "cosine", kept_slots=self._kept_slots)
        points = self._builder.build(communicator, wanted)
        data = WeightedPoints.of(points, communicator, memory // 6, settings.holdout, settings.seed)
        rows = data.count()
        if not rows and not settings.holdout and allreduce_scalars(communicator, data.local_rows)[0]:
            raise DataError(f"{name}: every row has weight 0")
        if rows < k:
            raise DataError(f"{name}: -k {k:,} asks for more clusters than there are rows (n_samples={rows})")
        needed = 8 * (_CENTRE_COPIES + data.threads) * k * data.space.width
        if needed > memory * 0.6:
            raise ResourceError(
                f"{k:,} centres over {data.space.width:,} features need {needed / 1e9:.1f} GB, and a worker has "
                f"{memory * 0.6 / 1e9:.1f} GB for them: lower -k, -b or --threads"
            )
        return data, rows

    def _model_fields(
        self, stats: DatasetStats, data: WeightedPoints, settings: ClusterT, sums: ClusterSums
    ) -> Json:
        """Returns the constructor arguments that both kinds of model share, other than the centres."""
        space, sizes = data.space, sums.rows
        if empty := np.count_nonzero(sizes == 0):
            self.context.on_note(
                f"{empty:,} of the {len(sizes):,} clusters are empty: too few rows are distinct"
            )
        summary: Json = {
            "rows": int(sizes.sum()),
            "bad_rows": stats.bad_rows,
            "slots": space.width,
            "k": len(sizes),
            "smallest_cluster": int(sizes.min()),
            "largest_cluster": int(sizes.max()),
        }
        if warning := dominant_column_warning(data, self.spec.source, settings):
            summary["warning"] = warning
        return {
            "source": stats.source,
            "slots": space.slots,
            "summary": summary,
            "origin": stats.origin,
            "fit_settings": replace(settings, stop_words=None),
            "space": space,
            "deviation": np.sqrt(data.variance),
            "sizes": np.column_stack([sizes, sums.weights]),
        }

    def _finish(
        self, model: ClusterModel, data: WeightedPoints, fitted: WeightedPoints, found: Clustering
    ) -> FitResult:
        """Adds metrics, feature names and labels to the model. `fitted` has the points that k-means ran on."""
        source, summary = self.spec.source, model.summary
        summary |= found.summary()
        if self.spec.validation or data.holdout:
            summary["validation"] = held_out_metrics(fitted, found)
            if self.spec.many_fits:
                summary["validation"]["silhouette"] = held_out_silhouette(fitted, found.centres)
        if self.is_trial:
            return FitResult(model)
        if has_words(source):
            inputs = [self._inputs[i] for i, split in sorted(self.shard.splits.items()) if not split.held_out]
            names = leading_names(data.communicator, model, source, inputs, data.threads)
            model = replace(model, names=names)
        if self.context.row_memory:
            labels = [found.assignment.labels(chunk) for chunk in data.chunks if not chunk.held_out]
            model = replace(model, assigned=np.concatenate(labels))
        return FitResult(model, partial(project_sample, data, found.assignment))


class KMeansTrainer(ClusterTrainer[KMeansSettings]):
    """Fits k-means, from its own seeding, from `--centres` or from the centres of `--init`."""

    @classmethod
    def _with_initial_centres(
        cls, spec: TrainingSpec[KMeansSettings], initial_model: Model | None
    ) -> KMeansSettings:
        settings = spec.settings
        count = initial_model.settings.k if isinstance(initial_model, KMeansModel) else None
        if initial_model and settings.centres:
            raise OptionError("give --init or --centres, not both")
        if (initial_model or settings.centres) and settings.restarts > 1:
            raise OptionError("--restarts has no effect where the starting centres are given")
        if settings.centres:
            from terafit.learner.models.cluster.kmeans.initial_centres import encode_centres, read_centres

            centres = read_centres(settings.centres, spec.source)
            settings, count = replace(settings, centres=encode_centres(centres)), centres.n_rows
        if count and (settings.k or count) != count:
            raise OptionError(f"-k is {settings.k:,}, and {count:,} starting centres are given")
        return replace(settings, k=count or settings.k)

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: KMeansSettings, state: State | None
    ) -> Rounds[FitResult]:
        with serial_blas():
            data, init, earlier = self._points(communicator, settings)[0], None, self.initial_model
            if settings.centres or earlier:
                from terafit.learner.models.cluster.kmeans.initial_centres import centres_of, decode_centres

                inherited = centres_of(earlier) if isinstance(earlier, KMeansModel) else None
                init = data.space.transform(inherited or decode_centres(str(settings.centres)))
            found = yield from k_means(data, settings, init, state or {})
            fields = self._model_fields(stats, data, replace(settings, centres=None), found.sums)
            return self._finish(KMeansModel(**fields, centres=found.centres), data, data, found)


class SpectralTrainer(ClusterTrainer[SpectralSettings]):
    """Fits a spectral clustering. Only this method loads scipy."""

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: SpectralSettings, state: State | None
    ) -> Rounds[FitResult]:
        from terafit.learner.models.cluster.spectral.fit import fit_spectral
        from terafit.learner.models.cluster.spectral.graph import neighbour_count

        with serial_blas():
            data, rows = self._points(communicator, settings)
            result = yield from fit_spectral(data, rows, settings, state or {}, self.context)
            embedding, sums = result.embedding, result.sums
            model = SpectralModel(
                **self._model_fields(stats, data, settings, sums),
                centres=sums.vectors / np.where(sums.weights > 0, sums.weights, np.inf)[:, None],
                embedding=embedding,
                embedded_centres=result.clustering.centres,
                eigenvalues=result.eigenvalues,
            )
            if embedding.neighbours:
                model.summary.update(affinity="graph", neighbours=neighbour_count(settings, rows))
            else:
                landmarks = len(embedding.anchors)
                model.summary.update(affinity="nystrom", landmarks=landmarks, gamma=embedding.gamma)
            if warning := duplicate_rows_warning(data, settings.clusters):
                model.summary["warning"] = warning
            return self._finish(model, data, result.embedded, result.clustering)


def _count_rows(block: Block) -> LabelStats:
    """Counts a block's rows and features, and sets the weights of its bad rows to 0. Any label is accepted."""
    if block.bad_rows:
        block.rows.weights[:] = valid_weights(block)
    return LabelStats(rows=len(block.rows.labels), features=len(block.rows.slots))


def _with_all_bits(spec: TrainingSpec[ClusterT]) -> TrainingSpec[ClusterT]:
    """Gives text the widest hash, since a word that shared a slot with a stop word would be pruned with it."""
    if not spec.source.schema.has_text:
        return spec

    def widen(source: Source) -> Source:
        return replace(source, features=replace(source.features, bits=MAX_BITS))

    return replace(spec, source=widen(spec.source), validation=spec.validation and widen(spec.validation))
