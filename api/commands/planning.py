"""From options to a job. Every check that needs no worker is made here, before anything is started or billed."""

import math
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from terafit import __version__
from terafit.commands.mismatches import require_shared_features
from terafit.commands.options import Options, recorded
from terafit.jobs.where import Where
from terafit.learner.data.block import Block
from terafit.learner.data.expansion import expand_block
from terafit.learner.data.features import Features
from terafit.learner.data.formats import infer_source
from terafit.learner.data.lines import first_lines
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.splits import Split, cut
from terafit.learner.data.storage import FileInfo, absolute, find_files
from terafit.learner.data.tables.columns import has_string_labels, require_label, without_date_ranges
from terafit.learner.data.terms import exportable
from terafit.learner.data.text.label_weights import LAYOUT_KEY, has_label_weights
from terafit.learner.errors import OptionError
from terafit.learner.inference import drift
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import load_model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.settings import Settings
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.models.training import BASE_BYTES, trainer_class
from terafit.learner.runtime import compiled
from terafit.learner.task import TaskSpec
from terafit.outputs.guard import check_fit_outputs

if TYPE_CHECKING:
    from terafit.learner.data.selection.files import Selection

Place = str | os.PathLike[str]
Places = Place | Iterable[Place]
Note = Callable[[str], None]

_WORTH_SHARING = 64 << 20
_MOST_PIECES_SEARCHED = 128


@dataclass(frozen=True)
class Job:
    spec: TaskSpec
    splits: list[Split]
    where: Where


Plan = Callable[[Places, Place, dict[str, Any], Note], Job]


@dataclass(frozen=True)
class Input:
    patterns: list[str]
    files: list[FileInfo]
    source: Source
    in_memory: InMemory | None = None
    """Stands in for the files."""
    selection: "Selection | None" = None

    @classmethod
    def find(
        cls,
        data: Places | InMemory,
        options: Options,
        note: Note,
        features: Features,
        trained: Source | None = None,
        selection: "Selection | None" = None,
        only_named: bool = False,
    ) -> "Input":
        """Takes the last of the options, and so refuses any that are left.

        With `only_named`, once options name some of a table's features, its other columns are left out.
        """
        compiled.on_compile = note
        format_name, table = options.take("format"), options.table()
        if only_named and table.keys() & {"text", "categorical", "numeric"}:
            table["only_named"] = True
        selection = selection or options.selection()
        options.finish()
        if isinstance(data, InMemory):
            if format_name:
                raise OptionError(f"format= is for files, and {data.name} is in memory")
            if data.labels and not features.exact_labels:
                data.labels = data.labels.inexact()
            found = cls([], [], data.settle(features, table, trained, note), data)
        else:
            patterns = place_names(data)
            files = selection.find_files(patterns, note) if selection else find_files(patterns)
            found = cls(patterns, files, infer_source(files, format_name, features, table, note, trained))
        if not selection:
            return found
        return replace(found, source=selection.applied(found.source, found.files), selection=selection)

    @property
    def name(self) -> str:
        more = f" and {len(self.patterns) - 1} more" if self.patterns[1:] else ""
        name = self.in_memory.name if self.in_memory else self.patterns[0] + more
        return f"{name} where {self.selection}" if self.selection else name

    def record(self) -> dict[str, Any]:
        patterns = [absolute(pattern) for pattern in self.patterns]
        labels = self.in_memory.labels if self.in_memory else None
        strings = labels.strings if labels else has_string_labels(self.source.layout)
        return {
            "patterns": patterns,
            "files": len(self.files),
            "bytes": sum(file.size for file in self.files),
        } | ({"string_labels": True} if strings else {})

    def labelled_for(self, settings: Settings, note: Note, *, training: bool = False) -> "Input":
        """The input as a model with these settings needs it: with labels, unless it does without."""
        if not (settings.NEEDS_LABELS or isinstance(settings, SupervisedSettings)):
            return self
        if "columns" in self.source.layout:
            require_label(self.source.layout, self.name)
        # A training file may be sorted by label, and so start with one class.
        return self.with_label_weights(lambda keys: training or len(keys) > 1, note)

    def with_label_weights(self, could_be_labels: Callable[[set[int]], bool], note: Note) -> "Input":
        """Settles whether LIBSVM lines start with `label:weight`, where they might also lack labels."""
        if self.source.format != "libsvm" or self.in_memory:
            return self
        first = next(file for file in self.files if file.size)
        if not has_label_weights(first_lines(first), could_be_labels):
            return self
        note(f"{self.name}: a pair at the start of a line is read as label:weight")
        return replace(self, source=replace(self.source, layout={LAYOUT_KEY: True}))

    def splits(self, workers: int) -> list[Split]:
        return [] if self.in_memory else cut(self.files, workers, self.source.reader().splittable)

    def first_block(self) -> Block | None:
        """Under a filter, the first that has rows, unless that is far in."""
        with closing(self._pieces()) as pieces:
            blocks = (parse() for parse in islice(pieces, _MOST_PIECES_SEARCHED))
            filtered = ROW_FILTER in self.source.layout
            return next((block for block in blocks if len(block.positions) or not filtered), None)

    def _pieces(self) -> Generator[Callable[[], Block], None, None]:
        if self.in_memory:
            yield from self.in_memory.lazy_blocks(self.source)
        for file in (file for file in self.files if file.size):
            yield from self.source.reader().lazy_blocks(Split(0, file, 0, file.size))


def place_names(data: Places) -> list[str]:
    names = [os.fspath(place) for place in ([data] if isinstance(data, str | os.PathLike) else data)]
    if not names:
        raise OptionError("no input was given")
    return names


def plan_training(data: Places, output: Place, given: dict[str, Any], note: Note) -> Job:
    check_fit_outputs(data := place_names(data), output, given)
    return _plan_fit(data, given | {"report": None}, note)[0]


def plan_tuning(data: Places, output: Place, given: dict[str, Any], note: Note) -> Job:
    from terafit.commands.tuning import Request

    check_fit_outputs(data := place_names(data), output, given)
    request = Request.read(given | {"report": None, "table": None})
    job, order = _plan_fit(data, request.options, note)
    spec = request.spec(order, sum(split.size for split in job.splits), note)
    return replace(job, spec=spec)


def _plan_fit(data: Places, given: dict[str, Any], note: Note) -> tuple[Job, TrainingSpec[Any]]:
    options = Options(given)
    where = options.where()
    order, found, held_out, sample = order_training(data, options, note)
    family, trainer = FAMILIES[order.family], trainer_class(order.family)
    if sample and where.runner_name not in ("inline", "local"):
        where = replace(where, task_bytes=trainer.min_memory(order, _expected_slots(found, sample)))
    splits = found.splits(where.workers)
    if len(splits) < where.workers and sum(split.size for split in splits) > _WORTH_SHARING:
        note(f"only {len(splits)} of the workers will have rows, since these files cannot be split")
    for split in held_out.splits(where.workers) if held_out else ():
        splits.append(replace(split, index=len(splits), held_out=True))
    return Job(TaskSpec(family.trainer_path, asdict(order)), splits, where), order


def order_training(
    data: Places | InMemory, options: Options, note: Note
) -> tuple[TrainingSpec[Any], Input, Input | None, Block | None]:
    """What to train, the input, any input that is held out, and the first rows."""
    max_bad_rows, validation = options.max_bad_rows(), options.take("validation")
    held_out_selection = options.selection("validation_where")
    data = data if isinstance(data, InMemory) else place_names(data)
    if held_out_selection and not validation:
        validation = data
    family = options.family()
    init, prior = options.take("init"), options.take("prior")
    if init and prior:
        raise OptionError("--prior also starts from its model, so --init has no part beside it")
    initial_model = load_model(os.fspath(init or prior)) if init or prior else None
    start = "--prior" if prior else "--init"
    if initial_model and family.name != initial_model.FAMILY:
        raise OptionError(
            f"{start} names a {initial_model.FAMILY} model, which cannot start a {family.name} model"
        )
    settings = options.settings(family, initial_model.settings if initial_model else None)
    if isinstance(settings, SupervisedSettings) and options.given.get("tau") is not None:
        _mind_tau(settings, family.name, note)
    trained = initial_model.source if initial_model else None
    reading, wanted = options.peek_reading(), options.features()
    features = wanted.over(trained.features) if trained else settings.features(wanted.over(), wanted.given)
    if trained:
        trained = without_date_ranges(trained)
    elif isinstance(settings, SupervisedSettings):
        features = replace(features, exact_labels=settings.classifies)
    documents = settings.READS_DOCUMENTS or family.command == "topics"  # Until the family's hook lands.
    found = Input.find(data, options, note, features, trained, only_named=documents)
    found = found.labelled_for(settings, note, training=True)
    if initial_model:
        if (
            exportable(found.source.features) == initial_model.source.features
        ):  # The same flags were given again.
            found = replace(found, source=replace(found.source, features=initial_model.source.features))
        if found.source.features != initial_model.source.features:
            raise OptionError(
                f"{start} brings its own feature options, and those given differ: leave them out"
            )
        require_shared_features(
            found.name, found.source, found.first_block, initial_model.source, initial_model.slots
        )
    held_out = None
    if validation:
        if settings.holdout:
            raise OptionError("give --validation or --holdout, not both")
        held_out = Input.find(
            validation,
            Options(reading),
            lambda _: None,
            found.source.features,
            found.source,
            held_out_selection,
        )
        held_out = held_out.labelled_for(settings, note)
        if held_out_selection:
            _require_apart(found, held_out)

    sample = found.first_block()
    order = TrainingSpec(
        family.name,
        found.source,
        settings,
        {"terafit": __version__, "inputs": found.record(), "options": recorded(options.given)},
        found.name,
        initial_model=absolute(os.fspath(init or prior)) if initial_model else None,
        prior=bool(prior),
        validation=held_out.source if held_out else None,
        max_bad_rows=max_bad_rows,
    )
    order = trainer_class(family.name).prepare(order, sample, options.given, initial_model, note)
    if sample and held_out:
        require_shared_features(
            held_out.name, held_out.source, held_out.first_block, found.source, sample.rows.slots
        )
    if sample and not documents:  # A topic model numbers words in its own way.
        order = replace(order, origin=order.origin | _value_samples(found, sample, order.source))
    return order, found, held_out, sample


def _value_samples(found: Input, first: Block, source: Source) -> dict[str, Any]:
    """`source` is the order's, which the family may have changed since the first block was read."""
    sampler = drift.ValueSampler(source)
    if not sampler.names:
        return {}
    block = first if sampler.source is found.source else replace(found, source=sampler.source).first_block()
    return {drift.SAMPLES: sampler.training_sample(block or first)}


def _mind_tau(settings: SupervisedSettings, family: str, note: Note) -> None:
    """Linear models take it under any loss, so that scripts which always pass it keep working."""
    if settings.loss == "quantile":
        return
    if family != "linear":
        raise OptionError("--tau applies only with --loss quantile")
    if settings.tau != SupervisedSettings.tau:
        note(f"--tau has no effect, since the loss is {settings.loss}: it is for --loss quantile")


def _require_apart(found: Input, held_out: Input) -> None:
    """Refuses selections that are sure to hold out rows that are also learnt from."""
    whole = {file.uri for file in found.files if not found.selection or found.selection.takes_whole(file)}
    shared = [file.uri for file in held_out.files if file.size and file.uri in whole]
    if found.in_memory and found.in_memory is held_out.in_memory and not found.selection:
        shared = [found.name]
    if shared:
        raise OptionError(
            f"--validation-where selects from {shared[0]}, all of which is trained on: "
            "leave those rows out with --where"
        )


def _expected_slots(found: Input, sample: Block) -> float:
    """Vocabularies grow as a power of the text (Heaps' law), here fitted to the sample and its first half."""
    slots = next(expand_block(sample, found.source.features), sample.rows).slots
    half, whole = (max(len(np.unique(part)), 1) for part in (slots[: len(slots) // 2], slots))
    # Compressed splits may report their first block as any size, so this errs on the large side.
    blocks = 10 * sum(file.size for file in found.files) / min(max(sample.input_bytes, 1), 1 << 20)
    table = max(1 << found.source.features.bits, int(slots.max(initial=0)))
    return float(min(whole * max(blocks, 1) ** min(math.log2(whole / half), 1), table))


def plan_scoring(
    factory: str,
    model_place: Place,
    data: Places | InMemory,
    options: Options,
    note: Note,
    *,
    labelled: bool = False,
    **settings: Any,
) -> tuple[Job, Model, Input]:
    where, model = options.where(), load_model(os.fspath(model_place))
    found = Input.find(data, options, note, model.source.features, model.source)
    require_shared_features(found.name, found.source, found.first_block, model.source, model.slots)
    if labelled:
        found = found.labelled_for(model.settings, note)
    elif LAYOUT_KEY in model.source.layout:
        classes = model.classes
        found = found.with_label_weights(
            lambda keys: len(keys) > 1 and (not classes or keys <= set(classes.labels)), note
        )
    settings |= {
        "model": absolute(os.fspath(model_place)),
        "source": asdict(found.source),
        "name": found.name,
    }
    size = sum(array.nbytes for array in model.contents().arrays.values())
    where = replace(where, task_bytes=BASE_BYTES + 4 * size + 48 * len(model.slots))
    return Job(TaskSpec(factory, settings), found.splits(where.workers), where), model, found
