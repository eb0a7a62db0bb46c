"""From options to a job. Every check that needs no worker is made here, before anything is started or billed."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from terafit import __version__
from terafit.jobs.where import Where
from terafit.learner import compiled
from terafit.learner.data.bad_rows import Skipped
from terafit.learner.data.block import Block
from terafit.learner.data.features import Features
from terafit.learner.data.formats import settle_source
from terafit.learner.data.labels import Classes
from terafit.learner.data.shard import expand_block
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split, cut
from terafit.learner.data.storage import FileInfo, absolute, find_files
from terafit.learner.data.tables.columns import require_label
from terafit.learner.errors import OptionError
from terafit.learner.linear.footprint import BASE_BYTES, least_bytes
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.settings import Settings
from terafit.learner.linear.targets import Targets, check_classes, tally_labels
from terafit.learner.linear.training import Order
from terafit.learner.model_file import load_model
from terafit.learner.task import TaskSpec
from terafit.options import Options

Place = str | os.PathLike[str]
Places = Place | Iterable[Place]
Note = Callable[[str], None]


@dataclass(frozen=True)
class Job:
    spec: TaskSpec
    splits: list[Split]
    where: Where


@dataclass(frozen=True)
class Input:
    patterns: list[str]
    files: list[FileInfo]
    source: Source

    @classmethod
    def find(
        cls, data: Places, options: Options, note: Note, features: Features, trained: Source | None = None
    ) -> "Input":
        """Takes the last of the options, and so refuses any that are left."""
        compiled.on_compile = note
        format_name, table = options.take("format"), options.table()
        options.finish()
        patterns = place_names(data)
        files = find_files(patterns)
        return cls(patterns, files, settle_source(files, format_name, features, table, note, trained))

    @property
    def name(self) -> str:
        return self.patterns[0] + (f" and {len(self.patterns) - 1} more" if self.patterns[1:] else "")

    def splits(self, workers: int) -> list[Split]:
        return cut(self.files, workers, self.source.reader().splittable)

    def first_block(self) -> Block | None:
        file = next(file for file in self.files if file.size)
        pieces = self.source.reader().pieces(Split(0, file, 0, file.size))
        parse = next(pieces, None)
        pieces.close()
        return parse() if parse else None


def place_names(data: Places) -> list[str]:
    names = [os.fspath(place) for place in ([data] if isinstance(data, str | os.PathLike) else data)]
    if not names:
        raise OptionError("no input was given")
    return names


def plan_training(data: Places, output: Place, given: dict[str, Any], note: Note) -> Job:
    options = Options(given)
    where, settings, max_bad_rows = options.where(), options.settings(), options.max_bad_rows()
    if options.take("model", "linear") != "linear":
        raise OptionError("--model must be linear")
    init = options.take("init")
    trained = load_model(os.fspath(init)).source if init else None
    found = Input.find(
        data, options, note, options.features().over(trained.features if trained else None), trained
    )
    require_label(found.source.layout, found.name)
    if trained and found.source.features != trained.features:
        raise OptionError("--init brings its own feature options, and those given differ: leave them out")
    if absolute(os.fspath(output)) in (file.uri for file in found.files):
        raise OptionError(f"-o {output} is also an input, and would be overwritten")
    sample = found.first_block()
    assumed = _assume_classes(settings, sample, found.name, max_bad_rows) if sample else None
    origin = {"terafit": __version__, "inputs": [absolute(pattern) for pattern in found.patterns]}
    order = Order(
        found.source, settings, origin, found.name, assumed, init and absolute(os.fspath(init)), max_bad_rows
    )
    if sample and where.runner_name not in ("inline", "local"):
        outputs = Targets(settings, assumed).outputs
        where = replace(where, task_bytes=least_bytes(settings, _expected_slots(found, sample), outputs))
    return Job(
        TaskSpec("terafit.learner.linear.training:Training", asdict(order)),
        found.splits(where.workers),
        where,
    )


def _assume_classes(settings: Settings, sample: Block, name: str, max_bad_rows: int) -> Classes | None:
    tally = tally_labels(settings, sample)
    Skipped(max_bad_rows).take(sample)
    check_classes(settings, sample, tally)
    return Targets.settle(settings, tally, name).classes if len(tally.classes) > 1 and tally.weight else None


def _expected_slots(found: Input, sample: Block) -> float:
    """Vocabularies grow as a power of the text (Heaps' law), here fitted to the sample and its first half."""
    slots = next(expand_block(sample, found.source.features), sample.rows).slots
    half, whole = (max(len(np.unique(part)), 1) for part in (slots[: len(slots) // 2], slots))
    # Compressed splits may report their first block as any size, so this errs on the large side.
    blocks = 10 * sum(file.size for file in found.files) / min(max(sample.input_bytes, 1), 1 << 20)
    table = max(1 << found.source.features.bits, int(slots.max(initial=0)))
    return float(min(whole * max(blocks, 1) ** min(math.log2(whole / half), 1), table))


def plan_scoring(
    factory: str, model_place: Place, data: Places, options: Options, note: Note, **settings: Any
) -> tuple[Job, LinearModel, Input]:
    where, model = options.where(), load_model(os.fspath(model_place))
    found = Input.find(data, options, note, model.source.features, model.source)
    settings |= {
        "model": absolute(os.fspath(model_place)),
        "source": asdict(found.source),
        "name": found.name,
    }
    where = replace(where, task_bytes=BASE_BYTES + 4 * model.weights.nbytes + 48 * len(model.slots))
    return Job(TaskSpec(factory, settings), found.splits(where.workers), where), model, found
