"""Builds the training spec from the user's options and the first rows of the input."""

import os
from dataclasses import replace
from typing import Any

from terafit import __version__
from terafit.commands.inputs import Input, StrPaths, path_list
from terafit.commands.options import Options, recorded_options
from terafit.commands.warm_start import with_features_of
from terafit.learner.data.block import Block
from terafit.learner.data.features.options import Features
from terafit.learner.data.listing import Snapshots
from terafit.learner.data.memory import InMemory
from terafit.learner.data.schema.columns import OPEN_SCHEMA
from terafit.learner.data.source import Note, Source
from terafit.learner.data.storage import absolute
from terafit.learner.errors import OptionError
from terafit.learner.inference import drift
from terafit.learner.models.model_file import load_model
from terafit.learner.models.spec import DriverContext, TrainingSpec
from terafit.learner.models.training import trainer_class


def build_training_spec(
    data: StrPaths | InMemory,
    options: Options,
    note: Note,
    *,
    distributed: bool = False,
    snapshots: Snapshots | None = None,
) -> tuple[TrainingSpec[Any], Input, Input | None, Block | None]:
    """Returns the spec, the training input, any validation input, and the training input's first block."""
    max_bad_rows, validation = options.max_bad_rows(), options.take("validation")
    selection = options.selection("validation_where")
    data = data if isinstance(data, InMemory) else path_list(data)
    family, init, prior = options.family().name, options.take("init"), options.take("prior")
    if init and prior:
        raise OptionError("--prior also starts from its model, so --init has no part beside it")
    initial = load_model(os.fspath(init or prior)) if init or prior else None
    start_flag = "--prior" if prior else "--init"
    if initial and family != initial.FAMILY:
        raise OptionError(f"{start_flag} names a {initial.FAMILY} model, which cannot start a {family} model")
    settings = options.settings(family, initial.settings if initial else None)
    syntax, given = options.peek_syntax(), options.features()
    if initial:
        features = replace(initial.source.features, **given)
    else:
        features = replace(
            settings.adapt_features(Features(**given), given), exact_labels=settings.exact_labels
        )
    trained = initial.source.without_date_ranges() if initial else None
    if trained and prior and trained.is_table:
        trained = replace(trained, layout=trained.layout | {OPEN_SCHEMA: True})
    train = Input.find(
        data, options, note, features, trained, only_named=settings.READS_DOCUMENTS, snapshots=snapshots
    )
    train = train.with_labels(settings, note, training=True)
    if initial:
        train = with_features_of(initial, train, settings, note, prior=bool(prior))
    held_out = None
    if validation or selection:
        if settings.holdout:
            raise OptionError("give --validation or --holdout, not both")
        rows, source = validation or data, train.source
        held_out = Input.find(
            rows,
            Options(syntax),
            lambda _: None,
            source.features,
            source,
            selection,
            snapshots=train.snapshots,
        )
        held_out = held_out.with_labels(settings, note)
        if selection:
            _require_disjoint(train, held_out)

    sample = train.first_block()
    spec = TrainingSpec(
        family,
        train.source,
        settings,
        {"terafit": __version__, "inputs": train.to_json(), "options": recorded_options(options.given)},
        train.name,
        initial_model=absolute(os.fspath(init or prior)) if initial else None,
        prior=bool(prior),
        validation=held_out.source if held_out else None,
        max_bad_rows=max_bad_rows,
    )
    given = options.given | {"distributed": distributed}
    spec = trainer_class(family).prepare(spec, DriverContext(sample, given, initial, note))
    if sample and held_out:
        held_out.require_known_features(train.source, sample.rows.slots)
    if sample and not settings.READS_DOCUMENTS:
        spec = replace(spec, origin=spec.origin | _value_samples(train, sample, spec.source))
    return spec, train, held_out, sample


def _value_samples(train: Input, first: Block, source: Source) -> dict[str, Any]:
    """Returns the column values that drift checks compare with. `source` may have changed since `first` was read."""
    sampler = drift.ValueSampler(source)
    if not sampler.names:
        return {}
    block = first if sampler.source is train.source else replace(train, source=sampler.source).first_block()
    return {drift.SAMPLES: sampler.training_sample(block or first)}


def _require_disjoint(train: Input, held_out: Input) -> None:
    """Refuses a `--validation-where` that selects from a file whose rows are all trained on."""
    selection = train.selection
    unfiltered = {file.uri for file in train.files if not selection or selection.takes_whole(file)}
    shared = [file.uri for file in held_out.files if file.size and file.uri in unfiltered]
    if train.in_memory and train.in_memory is held_out.in_memory and not selection:
        shared = [train.name]
    if shared:
        raise OptionError(
            f"--validation-where selects from {shared[0]}, all of which is trained on: "
            "leave those rows out with --where"
        )
