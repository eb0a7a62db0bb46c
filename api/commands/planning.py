"""Turns a command's options into a job. Every check that needs no worker is made before anything starts."""

import math
import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from terafit.commands.inputs import Input, StrPath, StrPaths, path_list
from terafit.commands.options import Options
from terafit.commands.training_spec import build_training_spec
from terafit.jobs.output import checkpoint_settings
from terafit.jobs.where import Where
from terafit.learner.data.block import Block
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.formats.sparse_text.label_weights import LAYOUT_KEY
from terafit.learner.data.listing import Snapshots
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Note
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import absolute
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import load_model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.training import BASE_BYTES, trainer_class
from terafit.learner.task import TaskSpec
from terafit.outputs.guard import check_fit_outputs

_MIN_BYTES_FOR_IDLE_NOTE = 64 << 20
"""Below this input size, idle workers cost too little time to mention."""


@dataclass(frozen=True)
class Job:
    """The arguments of the driver: the task, its input, and where to run it."""

    spec: TaskSpec
    splits: list[Split]
    where: Where


def plan_training(data: StrPaths, output: StrPath, given: dict[str, Any], note: Note) -> Job:
    check_fit_outputs(data := path_list(data), output, given)
    return _plan_fit(data, output, given | {"report": None}, note)[0]


def plan_tuning(data: StrPaths, output: StrPath, given: dict[str, Any], note: Note) -> Job:
    from terafit.commands.tuning import TuningRequest

    check_fit_outputs(data := path_list(data), output, given)
    request = TuningRequest.read(given | {"report": None, "table": None})
    job, spec = _plan_fit(data, output, request.options, note)
    return replace(job, spec=request.spec(spec, sum(split.size for split in job.splits), note))


def _plan_fit(
    data: StrPaths, output: StrPath, given: dict[str, Any], note: Note
) -> tuple[Job, TrainingSpec[Any]]:
    options = Options(given)
    where = options.where()
    distributed = where.workers > 1 or where.runner_spec.is_remote
    before = checkpoint_settings(os.fspath(output)) if where.resume else {}
    snapshots = Snapshots(before.get("origin", {}).get("inputs", {}).get("snapshots", {}))
    spec, train, held_out, sample = build_training_spec(
        data, options, note, distributed=distributed, snapshots=snapshots
    )
    if sample and where.runner_spec.is_remote:
        memory = trainer_class(spec.family).min_memory(spec, _expected_slots(train, sample))
        where = replace(where, task_bytes=memory)
    splits = train.splits(where.workers)
    if len(splits) < where.workers and sum(split.size for split in splits) > _MIN_BYTES_FOR_IDLE_NOTE:
        note(f"only {len(splits)} of the workers will have rows, since these files cannot be split")
    for split in held_out.splits(where.workers) if held_out else ():
        splits.append(replace(split, index=len(splits), held_out=True))
    return Job(TaskSpec(FAMILIES[spec.family].trainer_path, asdict(spec)), splits, where), spec


def _expected_slots(train: Input, sample: Block) -> float:
    """Estimates the input's distinct slots by Heaps' law, a power law fitted to the sample and its first half."""
    slots = next(expand_block(sample, train.source.features), sample.rows).slots
    in_half, in_all = (max(len(np.unique(part)), 1) for part in (slots[: len(slots) // 2], slots))
    # Compressed splits may report their first block as any size, so this errs on the large side.
    blocks = 10 * sum(file.size for file in train.files) / min(max(sample.input_bytes, 1), 1 << 20)
    table = max(1 << train.source.features.bits, int(slots.max(initial=0)))
    return float(min(in_all * max(blocks, 1) ** min(math.log2(in_all / in_half), 1), table))


def plan_scoring(
    factory: str,
    model_path: StrPath,
    data: StrPaths | InMemory,
    options: Options,
    note: Note,
    *,
    labelled: bool = False,
    **settings: Any,
) -> tuple[Job, Model, Input]:
    """Plans a job that scores rows with a saved model. `factory` names its task, which is given `settings`."""
    where, model = options.where(), load_model(os.fspath(model_path))
    rows, classes = Input.find(data, options, note, model.source.features, model.source), model.classes
    rows.require_known_features(model.source, model.slots)
    if labelled:
        rows = rows.with_labels(model.settings, note)
    elif LAYOUT_KEY in model.source.layout:
        rows = rows.with_label_weights(
            lambda keys: len(keys) > 1 and (not classes or keys <= set(classes.labels)), note
        )
    settings |= {"model": absolute(os.fspath(model_path)), "source": asdict(rows.source), "name": rows.name}
    # A worker holds several copies of the arrays while it loads them, and a hash table of the slots.
    size = sum(array.nbytes for array in model.to_archive().arrays.values())
    where = replace(where, task_bytes=BASE_BYTES + 4 * size + 48 * len(model.slots))
    return Job(TaskSpec(factory, settings), rows.splits(where.workers), where), model, rows
