"""Clustering as a worker's task: rows become points, and k-means runs on those or on their embedding."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks
from terafit.learner.data.features import MOST_BITS
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.columns import has_text, number_slots
from terafit.learner.dataset.points.gathering import Gathering
from terafit.learner.dataset.points.products import serial_blas
from terafit.learner.dataset.points.space import Geometry
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.models.cluster.assignment import Sums
from terafit.learner.models.cluster.centres import Centres
from terafit.learner.models.cluster.doubts import dominant_column, too_few_distinct
from terafit.learner.models.cluster.field import Field
from terafit.learner.models.cluster.judge import Agreement, Tightness, sound_weights
from terafit.learner.models.cluster.lloyd import Clustering, k_means
from terafit.learner.models.cluster.model import ClusterModel, KMeansModel, SpectralModel
from terafit.learner.models.cluster.pruning import Spellings, kept_slots
from terafit.learner.models.cluster.scaling import ClusterScaling
from terafit.learner.models.cluster.settings import ClusterSettings, KMeansSettings, SpectralSettings
from terafit.learner.models.cluster.silhouette import held_out_silhouette
from terafit.learner.models.cluster.words import has_words, leading_names
from terafit.learner.models.lda.settings import PRUNING_OPTIONS
from terafit.learner.models.lda.word_lists import with_word_lists
from terafit.learner.models.model import Model
from terafit.learner.models.settings import flag
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.training import BASE_BYTES, DatasetStats, FitResult, Trainer
from terafit.learner.runtime.collectives import allgather_json, allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, Json, Round, State

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

Note = Callable[[str], None]
SomeSettings = TypeVar("SomeSettings", bound=ClusterSettings)

_COPIES_OF_CENTRES = 5
"""In float64, beside one for each thread: the sums, the old and new centres, the best restart's, and float32's."""


class ClusterTrainer(Trainer[SomeSettings]):
    def __init__(
        self, spec: TrainingSpec[SomeSettings] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        self._gathering = Gathering(self)
        self._inputs: dict[int, Split | InMemory] = {}
        self._spellings = Spellings(self.spec.source.features) if has_text(self.spec.source) else None
        self._kept_slots: bytes | None = None

    @classmethod
    def prepare(
        cls,
        spec: TrainingSpec[SomeSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        initial_model: Model | None,
        note: Note,
    ) -> TrainingSpec[SomeSettings]:
        spec = with_word_lists(spec)
        settings, text = spec.settings, has_text(spec.source)
        for name in () if text else (name for name in PRUNING_OPTIONS if given.get(name) is not None):
            raise OptionError(f"{flag(name)} applies only to the words of --text columns")
        distance, usual = settings.distance.replace("auto", "cosine" if text else "euclidean"), "none"
        if text and distance == "cosine":
            usual = "idf"
        elif not text and distance == "euclidean" and number_slots(spec.source):
            usual = "standard"
        scale = settings.scale.replace("auto", usual)
        if text and (distance, scale) != (settings.distance, settings.scale):
            note(f"using --distance {distance} --scale {scale}, for the text")
        elif scale != settings.scale and scale == "standard":
            note(
                "using --scale standard, so that no column's unit matters; --scale none leaves them as they are"
            )
        spec = replace(spec, settings=replace(settings, k=settings.clusters, distance=distance, scale=scale))
        return spec if initial_model or given.get("bits") else _without_collisions(spec)

    @classmethod
    def min_memory(cls, spec: TrainingSpec[SomeSettings], slots: float) -> int:
        return 4 * BASE_BYTES + int(2 * 8 * (_COPIES_OF_CENTRES + 1) * spec.settings.clusters * slots)

    @property
    def exact(self) -> bool:
        return True

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return IngestHooks(_tally)

    def load(self, split: Split) -> int:
        self._inputs[split.index] = split
        return super().load(split)

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        self._inputs[index] = rows
        return self._gathering.load_memory(self, index, rows, source, held_out=held_out)

    def split_blocks(self, split: Split) -> Callable[[], LazyBlocks]:
        return self._spelling(split, self.spec.source, split.held_out) or super().split_blocks(split)

    def memory_blocks(self, rows: "InMemory", source: Source, held_out: bool) -> Callable[[], LazyBlocks]:
        return self._spelling(rows, source, held_out) or super().memory_blocks(rows, source, held_out)

    def _spelling(self, rows: Any, source: Source, held_out: bool) -> Callable[[], LazyBlocks] | None:
        if held_out or not self._spellings:
            return None
        from terafit.learner.data.names.words import spelling_pieces

        return partial(spelling_pieces, rows, source, self._spellings)

    def sibling(self, spec: TrainingSpec[SomeSettings], context: Context) -> Self:
        """It gets blocks without their spellings, and so keeps the words that this training chose."""
        other = super().sibling(spec, context)
        other._spellings, other._kept_slots = None, self._kept_slots
        return other

    def gather_stats(self, communicator: Communicator) -> DatasetStats:
        stats, spec = super().gather_stats(communicator), self.spec
        if self._spellings:
            records, note = self.shard.chunks(False), self.context.on_note
            kept = kept_slots(
                communicator, self.shard, records, self._spellings, spec.settings, spec.name, note
            )
            self._kept_slots = None if kept is None else kept.tobytes()
        return stats

    def _field(self, communicator: Communicator, settings: SomeSettings) -> tuple[Field, int]:
        """And how many rows of all ranks are learnt from."""
        context, name, k = self.context, self.spec.name, settings.clusters
        source = self.spec.source
        scaling = ClusterScaling(
            settings.scale, tuple(number_slots(source).values()) if has_text(source) else ()
        )
        geometry = Geometry(scaling, unit=settings.distance == "cosine", only=self._kept_slots)
        cloud = self._gathering.cloud(communicator, geometry)
        field = Field(cloud, communicator, context.memory // 6, settings.holdout, settings.seed)
        rows = field.count()
        if not rows and not settings.holdout and allreduce_scalars(communicator, field.rows)[0]:
            raise DataError(f"{name}: every row has weight 0")
        if rows < k:
            raise DataError(f"{name}: -k {k:,} asks for more clusters than there are rows (n_samples={rows})")
        if (
            needed := 8 * (_COPIES_OF_CENTRES + cloud.threads) * k * cloud.space.width
        ) > context.memory * 0.6:
            raise ResourceError(
                f"{k:,} centres over {cloud.space.width:,} features need {needed / 1e9:.1f} GB, and a worker has "
                f"{context.memory * 0.6 / 1e9:.1f} GB for them: lower -k, -b or --threads"
            )
        return field, rows

    def _fields(
        self, stats: DatasetStats, field: Field, settings: SomeSettings, sums: Sums, figures: Json
    ) -> Json:
        """What both kinds of model have, but for the centres."""
        space, sizes = field.cloud.space, sums.rows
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
        if warning := dominant_column(field.cloud, self.spec.source, settings):
            summary["warning"] = warning
        return {
            "source": stats.source,
            "slots": space.slots,
            "summary": summary | figures,
            "origin": stats.origin,
            "chosen": replace(settings, stop_words=None),
            "space": space,
            "deviation": np.sqrt(field.cloud.variance),
            "sizes": np.column_stack([sizes, sums.weights]),
        }

    def _fitted(self, model: ClusterModel, field: Field, clustered: Field, found: Clustering) -> FitResult:
        """`clustered` is what k-means ran on; its patches match those of `field`."""
        source, labels_of = self.spec.source, found.assignment.labels
        pairs = list(zip(field.cloud.patches, clustered.cloud.patches, strict=True))
        summary = model.summary | found.figures()
        if self.spec.validation or field.holdout:
            summary["validation"] = _validation(clustered, found)
            if self.spec.many_fits:
                summary["validation"]["silhouette"] = held_out_silhouette(clustered, found.centres)
        model = replace(model, summary=summary)
        if self.is_trial:
            return FitResult(model)
        if has_words(source):
            inputs = [
                self._inputs[index]
                for index in sorted(i for i, split in self.shard.splits.items() if not split.held_out)
            ]
            model = replace(
                model, names=leading_names(field.communicator, model, source, inputs, field.cloud.threads)
            )
        if self.context.row_memory:
            model = replace(
                model, assigned=np.concatenate([labels_of(own) for _, own in pairs if not own.held_out])
            )

        def curves() -> Json:
            from terafit.learner.models.cluster.picture import picture

            return picture(field, {patch: partial(labels_of, own) for patch, own in pairs})

        return FitResult(model, curves)


class KMeansTrainer(ClusterTrainer[KMeansSettings]):
    @classmethod
    def prepare(
        cls,
        spec: TrainingSpec[KMeansSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        initial_model: Model | None,
        note: Note,
    ) -> TrainingSpec[KMeansSettings]:
        settings, count = (
            spec.settings,
            initial_model.settings.k if isinstance(initial_model, KMeansModel) else None,
        )
        if initial_model and settings.centres:
            raise OptionError("give --init or --centres, not both")
        if (initial_model or settings.centres) and settings.restarts > 1:
            raise OptionError("--restarts has no effect where the starting centres are given")
        if settings.centres:
            from terafit.learner.models.cluster.starts import as_text, read_centres

            spec = spec if given.get("bits") else _without_collisions(spec)
            centres = read_centres(settings.centres, spec.source)
            settings, count = replace(settings, centres=as_text(centres)), len(centres.labels)
        if count and (settings.k or count) != count:
            raise OptionError(f"-k is {settings.k:,}, and {count:,} starting centres are given")
        spec = replace(spec, settings=replace(settings, k=count or settings.k))
        return super().prepare(spec, sample, given, initial_model, note)

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: KMeansSettings, state: State | None
    ) -> Generator[Round, None, FitResult]:
        with serial_blas():
            field, start = self._field(communicator, settings)[0], None
            if settings.centres or self.initial_model:
                from terafit.learner.models.cluster.starts import centres_of, from_text

                given = (
                    centres_of(self.initial_model) if isinstance(self.initial_model, KMeansModel) else None
                )
                start = field.cloud.space.points(given or from_text(str(settings.centres)))
            found = yield from k_means(field, settings, start, state)
            fields = self._fields(stats, field, replace(settings, centres=None), found.sums, {})
            return self._fitted(KMeansModel(**fields, centres=found.centres), field, field, found)


class SpectralTrainer(ClusterTrainer[SpectralSettings]):
    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: SpectralSettings, state: State | None
    ) -> Generator[Round, None, FitResult]:
        from terafit.learner.models.cluster.graph import neighbour_count
        from terafit.learner.models.cluster.spectral import spectral_clusters

        with serial_blas():
            field, rows = self._field(communicator, settings)
            done = yield from spectral_clusters(field, rows, settings, state or {}, self.context)
            embedding, sums = done.embedding, done.sums
            figures: Json = (
                {"affinity": "graph", "neighbours": neighbour_count(settings, rows)}
                if embedding.neighbours
                else {"affinity": "nystrom", "landmarks": len(embedding.anchors), "gamma": embedding.gamma}
            )
            if warning := too_few_distinct(field, settings.clusters):
                figures["warning"] = warning
            model = SpectralModel(
                **self._fields(stats, field, settings, sums, figures),
                centres=sums.vectors / np.where(sums.weights > 0, sums.weights, np.inf)[:, None],
                embedding=embedding,
                embedded_centres=done.found.centres,
                eigenvalues=done.eigenvalues,
            )
            return self._fitted(model, field, done.embedded, done.found)


def _tally(block: Block) -> LabelStats:
    """Labels are no feature, and any will do."""
    if block.bad_rows:
        block.rows.weights[:] = sound_weights(block)
    return LabelStats(rows=len(block.rows.labels), features=len(block.rows.slots))


def _without_collisions(spec: TrainingSpec[SomeSettings]) -> TrainingSpec[SomeSettings]:
    """Text gets all the bits, since a word that shared a slot with a stop word would be pruned with it."""
    if not has_text(spec.source):
        return spec

    def widened(source: Source) -> Source:
        return replace(source, features=replace(source.features, bits=MOST_BITS))

    return replace(spec, source=widened(spec.source), validation=spec.validation and widened(spec.validation))


def _validation(field: Field, found: Clustering) -> Json:
    centres = Centres.of(found.centres, dense=field.cloud.space.dense, unit=field.cloud.space.unit)
    tightness, agreement = Tightness(), Agreement()
    for patch, batch in field.cloud:
        weights, labels = batch.weights - field.weights(patch, batch), found.assignment.labels(patch)
        if weights.any():
            tightness.add(*Tightness.measure(weights, centres.distances(batch.points, labels)))
            agreement.add(*Agreement.measure(weights, batch.labels, labels.astype(np.int64)))
    figures = tightness.allreduce(field.communicator).metrics()
    metrics = agreement.allreduce(field.communicator).metrics()
    return figures | dict(allgather_json(field.communicator, metrics)[0])  # Logarithms differ by processor.
