"""Clustering as a worker's task: rows become points, and k-means runs on those or on their embedding."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from terafit.learner.clusters.assignment import Sums
from terafit.learner.clusters.centres import Centres
from terafit.learner.clusters.doubts import dominant_column, too_few_distinct
from terafit.learner.clusters.field import Field
from terafit.learner.clusters.judge import Agreement, Tightness, sound_weights
from terafit.learner.clusters.lloyd import Clustering, k_means
from terafit.learner.clusters.model import ClusterModel, KMeansModel, SpectralModel
from terafit.learner.clusters.pruning import Spellings, kept_slots
from terafit.learner.clusters.scaling import ClusterScaling
from terafit.learner.clusters.settings import ClusterSettings, KMeansSettings, SpectralSettings
from terafit.learner.clusters.silhouette import held_out_silhouette
from terafit.learner.clusters.words import has_words, leading_names
from terafit.learner.collectives import gather_json, total
from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Block
from terafit.learner.data.features import MOST_BITS
from terafit.learner.data.labels import Tally
from terafit.learner.data.shard import Intake, Pieces
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.columns import has_text, number_slots
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.model import Model
from terafit.learner.order import Order
from terafit.learner.points.gathering import Gathering
from terafit.learner.points.products import serial_blas
from terafit.learner.points.space import Geometry
from terafit.learner.settings import flag
from terafit.learner.task import Context, Json, Round, State
from terafit.learner.topics.settings import PRUNING_OPTIONS
from terafit.learner.topics.word_lists import with_word_lists
from terafit.learner.training import BASE_BYTES, Fitted, Stock, Training

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

Note = Callable[[str], None]
SomeSettings = TypeVar("SomeSettings", bound=ClusterSettings)

_COPIES_OF_CENTRES = 5
"""In float64, beside one for each thread: the sums, the old and new centres, the best restart's, and float32's."""


class ClusterTraining(Training[SomeSettings]):
    def __init__(
        self, order: Order[SomeSettings] | Json, context: Context, earlier: Model | None = None
    ) -> None:
        super().__init__(order, context, earlier)
        self._gathering = Gathering(self)
        self._inputs: dict[int, Split | InMemory] = {}
        self._spellings = Spellings(self.order.source.features) if has_text(self.order.source) else None
        self._kept_slots: bytes | None = None

    @classmethod
    def prepare(
        cls,
        order: Order[SomeSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        earlier: Model | None,
        note: Note,
    ) -> Order[SomeSettings]:
        order = with_word_lists(order)
        settings, text = order.settings, has_text(order.source)
        for name in () if text else (name for name in PRUNING_OPTIONS if given.get(name) is not None):
            raise OptionError(f"{flag(name)} applies only to the words of --text columns")
        distance, usual = settings.distance.replace("auto", "cosine" if text else "euclidean"), "none"
        if text and distance == "cosine":
            usual = "idf"
        elif not text and distance == "euclidean" and number_slots(order.source):
            usual = "standard"
        scale = settings.scale.replace("auto", usual)
        if text and (distance, scale) != (settings.distance, settings.scale):
            note(f"using --distance {distance} --scale {scale}, for the text")
        elif scale != settings.scale and scale == "standard":
            note(
                "using --scale standard, so that no column's unit matters; --scale none leaves them as they are"
            )
        order = replace(
            order, settings=replace(settings, k=settings.clusters, distance=distance, scale=scale)
        )
        return order if earlier or given.get("bits") else _without_collisions(order)

    @classmethod
    def least_bytes(cls, order: Order[SomeSettings], slots: float) -> int:
        return 4 * BASE_BYTES + int(2 * 8 * (_COPIES_OF_CENTRES + 1) * order.settings.clusters * slots)

    @property
    def exact(self) -> bool:
        return True

    def intake(self, held_out: bool) -> Intake:
        return Intake(_tally)

    def load(self, split: Split) -> int:
        self._inputs[split.index] = split
        return super().load(split)

    def load_memory(self, index: int, rows: "InMemory", source: Source, *, held_out: bool = False) -> int:
        self._inputs[index] = rows
        return self._gathering.load_memory(self, index, rows, source, held_out=held_out)

    def pieces_of(self, split: Split) -> Callable[[], Pieces]:
        return self._spelling(split, self.order.source, split.held_out) or super().pieces_of(split)

    def pieces_in(self, rows: "InMemory", source: Source, held_out: bool) -> Callable[[], Pieces]:
        return self._spelling(rows, source, held_out) or super().pieces_in(rows, source, held_out)

    def _spelling(self, rows: Any, source: Source, held_out: bool) -> Callable[[], Pieces] | None:
        if held_out or not self._spellings:
            return None
        from terafit.learner.names.words import spelling_pieces

        return partial(spelling_pieces, rows, source, self._spellings)

    def sibling(self, order: Order[SomeSettings], context: Context) -> Self:
        """It gets blocks without their spellings, and so keeps the words that this training chose."""
        other = super().sibling(order, context)
        other._spellings, other._kept_slots = None, self._kept_slots
        return other

    def take_stock(self, communicator: Communicator) -> Stock:
        stock, order = super().take_stock(communicator), self.order
        if self._spellings:
            records, note = self.records(False), self.context.on_note
            kept = kept_slots(
                communicator, self.shard, records, self._spellings, order.settings, order.name, note
            )
            self._kept_slots = None if kept is None else kept.tobytes()
        return stock

    def _field(self, communicator: Communicator, settings: SomeSettings) -> tuple[Field, int]:
        """And how many rows of all ranks are learnt from."""
        context, name, k = self.context, self.order.name, settings.clusters
        source = self.order.source
        scaling = ClusterScaling(
            settings.scale, tuple(number_slots(source).values()) if has_text(source) else ()
        )
        geometry = Geometry(scaling, unit=settings.distance == "cosine", only=self._kept_slots)
        cloud = self._gathering.cloud(communicator, geometry)
        field = Field(cloud, communicator, context.memory // 6, settings.holdout, settings.seed)
        rows = field.count()
        if not rows and not settings.holdout and total(communicator, field.rows)[0]:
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

    def _fields(self, stock: Stock, field: Field, settings: SomeSettings, sums: Sums, figures: Json) -> Json:
        """What both kinds of model have, but for the centres."""
        space, sizes = field.cloud.space, sums.rows
        if empty := np.count_nonzero(sizes == 0):
            self.context.on_note(
                f"{empty:,} of the {len(sizes):,} clusters are empty: too few rows are distinct"
            )
        summary: Json = {
            "rows": int(sizes.sum()),
            "bad_rows": stock.bad_rows,
            "slots": space.width,
            "k": len(sizes),
            "smallest_cluster": int(sizes.min()),
            "largest_cluster": int(sizes.max()),
        }
        if warning := dominant_column(field.cloud, self.order.source, settings):
            summary["warning"] = warning
        return {
            "source": stock.source,
            "slots": space.slots,
            "summary": summary | figures,
            "origin": stock.origin,
            "chosen": replace(settings, stop_words=None),
            "space": space,
            "deviation": np.sqrt(field.cloud.variance),
            "sizes": np.column_stack([sizes, sums.weights]),
        }

    def _fitted(self, model: ClusterModel, field: Field, clustered: Field, found: Clustering) -> Fitted:
        """`clustered` is what k-means ran on; its patches match those of `field`."""
        source, labels_of = self.order.source, found.assignment.labels
        pairs = list(zip(field.cloud.patches, clustered.cloud.patches, strict=True))
        summary = model.summary | found.figures()
        if self.order.validation or field.holdout:
            summary["validation"] = _validation(clustered, found)
            if self.order.many_fits:
                summary["validation"]["silhouette"] = held_out_silhouette(clustered, found.centres)
        model = replace(model, summary=summary)
        if self.on_trial:
            return Fitted(model)
        if has_words(source):
            inputs = [self._inputs[index] for index in sorted(self.shard.parts.keys() - self.held_out)]
            model = replace(
                model, names=leading_names(field.communicator, model, source, inputs, field.cloud.threads)
            )
        if self.context.row_memory:
            model = replace(
                model, assigned=np.concatenate([labels_of(own) for _, own in pairs if not own.held_out])
            )

        def curves() -> Json:
            from terafit.learner.clusters.picture import picture

            return picture(field, {patch: partial(labels_of, own) for patch, own in pairs})

        return Fitted(model, curves)


class KMeansTraining(ClusterTraining[KMeansSettings]):
    @classmethod
    def prepare(
        cls,
        order: Order[KMeansSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        earlier: Model | None,
        note: Note,
    ) -> Order[KMeansSettings]:
        settings, count = order.settings, earlier.settings.k if isinstance(earlier, KMeansModel) else None
        if earlier and settings.centres:
            raise OptionError("give --init or --centres, not both")
        if (earlier or settings.centres) and settings.restarts > 1:
            raise OptionError("--restarts has no effect where the starting centres are given")
        if settings.centres:
            from terafit.learner.clusters.starts import as_text, read_centres

            order = order if given.get("bits") else _without_collisions(order)
            centres = read_centres(settings.centres, order.source)
            settings, count = replace(settings, centres=as_text(centres)), len(centres.labels)
        if count and (settings.k or count) != count:
            raise OptionError(f"-k is {settings.k:,}, and {count:,} starting centres are given")
        order = replace(order, settings=replace(settings, k=count or settings.k))
        return super().prepare(order, sample, given, earlier, note)

    def fit(
        self, communicator: Communicator, stock: Stock, settings: KMeansSettings, state: State | None
    ) -> Generator[Round, None, Fitted]:
        with serial_blas():
            field, start = self._field(communicator, settings)[0], None
            if settings.centres or self.earlier:
                from terafit.learner.clusters.starts import centres_of, from_text

                given = centres_of(self.earlier) if isinstance(self.earlier, KMeansModel) else None
                start = field.cloud.space.points(given or from_text(str(settings.centres)))
            found = yield from k_means(field, settings, start, state)
            fields = self._fields(stock, field, replace(settings, centres=None), found.sums, {})
            return self._fitted(KMeansModel(**fields, centres=found.centres), field, field, found)


class SpectralTraining(ClusterTraining[SpectralSettings]):
    def fit(
        self, communicator: Communicator, stock: Stock, settings: SpectralSettings, state: State | None
    ) -> Generator[Round, None, Fitted]:
        from terafit.learner.clusters.graph import neighbour_count
        from terafit.learner.clusters.spectral import spectral_clusters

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
                **self._fields(stock, field, settings, sums, figures),
                centres=sums.vectors / np.where(sums.weights > 0, sums.weights, np.inf)[:, None],
                embedding=embedding,
                embedded_centres=done.found.centres,
                eigenvalues=done.eigenvalues,
            )
            return self._fitted(model, field, done.embedded, done.found)


def _tally(block: Block) -> Tally:
    """Labels are no feature, and any will do."""
    if block.bad_rows:
        block.rows.weights[:] = sound_weights(block)
    return Tally(rows=len(block.rows.labels), features=len(block.rows.slots))


def _without_collisions(order: Order[SomeSettings]) -> Order[SomeSettings]:
    """Text gets all the bits, since a word that shared a slot with a stop word would be pruned with it."""
    if not has_text(order.source):
        return order

    def widened(source: Source) -> Source:
        return replace(source, features=replace(source.features, bits=MOST_BITS))

    return replace(
        order, source=widened(order.source), validation=order.validation and widened(order.validation)
    )


def _validation(field: Field, found: Clustering) -> Json:
    centres = Centres.of(found.centres, dense=field.cloud.space.dense, unit=field.cloud.space.unit)
    tightness, agreement = Tightness(), Agreement()
    for patch, batch in field.cloud:
        weights, labels = batch.weights - field.weights(patch, batch), found.assignment.labels(patch)
        if weights.any():
            tightness.add(*Tightness.measure(weights, centres.distances(batch.points, labels)))
            agreement.add(*Agreement.measure(weights, batch.labels, labels.astype(np.int64)))
    figures = tightness.over_all_ranks(field.communicator).metrics()
    metrics = agreement.over_all_ranks(field.communicator).metrics()
    return figures | dict(gather_json(field.communicator, metrics)[0])  # Logarithms differ by processor.
