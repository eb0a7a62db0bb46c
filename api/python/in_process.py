"""Training, scoring and evaluating rows in memory, by running the workers' tasks in this process as a single rank."""

import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from terafit.commands.evaluation import evaluate as run_evaluation
from terafit.commands.inputs import Input
from terafit.commands.options import Options
from terafit.commands.planning import Job
from terafit.commands.training_spec import build_training_spec
from terafit.jobs.listener import Listener, Result
from terafit.jobs.resources import machine_cores, process_memory
from terafit.jobs.runners.registry import find_runner
from terafit.jobs.where import Where
from terafit.learner.data.block import Block
from terafit.learner.data.memory import InMemory
from terafit.learner.data.memory.frame import Frame
from terafit.learner.data.memory.matrix import Matrix
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import DataError, OptionError
from terafit.learner.inference.drift import Drift
from terafit.learner.inference.evaluation import EvaluationTask
from terafit.learner.models.model import Model
from terafit.learner.models.model_file import load_model
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.training import Trainer, trainer_class
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import LocalCommunicator
from terafit.learner.task import Context, Json, Outcome, Round
from terafit.python.progress import Recorder

if TYPE_CHECKING:
    from terafit.learner.tuning.task import TuningTask

WIDTH = "matrix_columns"
"""The key of a model's summary that holds the column count of the matrix that it was trained on."""


def train(
    rows: InMemory, given: dict[str, Any], listener: Listener, for_report: bool
) -> tuple[Model, Outcome]:
    return _fit(
        rows, given, listener, for_report, lambda spec, context: trainer_class(spec.family)(spec, context)
    )


def tune(
    rows: InMemory, given: dict[str, Any], listener: Listener, for_report: bool
) -> tuple[Model, Outcome]:
    from terafit.commands.tuning import TuningRequest
    from terafit.learner.dataset.points.blas import serial_blas
    from terafit.learner.tuning.task import TuningTask
    from terafit.outputs.trials import write_trials

    def search(spec: TrainingSpec[Any], context: Context) -> TuningTask:
        return TuningTask(request.spec(spec, rows.size, listener.note).settings, context)

    table = given.pop("table", None)
    request = TuningRequest.read(given)
    with serial_blas():
        model, outcome = _fit(rows, request.options, listener, for_report, search)
    if table:
        write_trials(table, outcome.summary)
    return model, outcome


def write_report(
    path: str, model: Model, name: str, outcome: Outcome, rows: InMemory, recorder: Recorder
) -> None:
    """Writes the HTML report of a fit that ran with `for_report`. A failure only warns, so the model is kept."""
    from terafit.families.feature_names import NameFinder
    from terafit.report import facts

    table = rows.given if isinstance(rows, Frame) else None
    names_of = partial(NameFinder(table, note=recorder.note), model)
    result = Result(outcome.summary, outcome.rows, 0, None, ())
    gather = partial(facts.gather_facts, model, name, result, recorder.rounds, names_of)
    if error := facts.write_report(path, result, gather, recorder.note).summary.get("report_error"):
        warnings.warn(f"the report failed: {error}", stacklevel=2)


def _fit(
    rows: InMemory,
    given: dict[str, Any],
    listener: Listener,
    for_report: bool,
    make: Callable[[TrainingSpec[Any], Context], "Trainer[Any] | TuningTask"],
) -> tuple[Model, Outcome]:
    """Runs the task that `make` builds on the rows and any validation rows, and returns its model and outcome."""
    options = Options(given)
    threads = _threads(options)
    spec, _, held_out, _ = build_training_spec(rows, options, listener.note)
    width = rows.width if isinstance(rows, Matrix) else None
    if held_out and isinstance(held_out.in_memory, Matrix):
        require_width(held_out.in_memory.width, width)
    with _context(threads, listener, rows.size) as context:
        task = make(replace(spec, report=for_report), context)
        task.load_memory(0, rows, spec.source)
        if held_out and held_out.in_memory:
            task.load_memory(1, held_out.in_memory, held_out.source, held_out=True)
        elif held_out:
            for split in held_out.splits(1):
                task.load(replace(split, index=split.index + 1, held_out=True))
        outcome = _run_rounds(task.rounds(LocalCommunicator(), None), listener)
    assert task.model
    return replace(task.model, summary=task.model.summary | {WIDTH: width}) if width else task.model, outcome


def scores(model: Model, rows: InMemory, given: dict[str, Any], listener: Listener) -> tuple[Floats, Json]:
    """Returns the rows' scores, shape (rows, outputs), and a summary with any drift warnings."""
    options = Options(given)
    threads = _threads(options)
    given_rows = Input.find(rows, options, listener.note, model.source.features, model.source)
    _require_same_width(model, rows)
    drift, lock = Drift(model, given_rows.source), threading.Lock()

    def visit(block: Block, number: int) -> None:
        with lock:
            drift.add(*drift.measure(block, number))

    found = model.score_memory(rows, drift.source, threads, visit)
    if given_rows.selection and not len(found):
        raise DataError(f"{given_rows.name}: no rows")
    return found, drift.metrics()


def evaluate(model_uri: str, rows: InMemory, given: dict[str, Any], listener: Listener) -> Json:
    threads = _threads(Options(given))

    def run(job: Job) -> Result:
        model = load_model(job.spec.settings["model"])
        _require_same_width(model, rows)
        with _context(threads, listener, rows.size) as context:
            task = EvaluationTask(job.spec.settings, context, model)
            task.load_blocks(0, model.lazy_blocks(rows, task.source))
            outcome = _run_rounds(task.rounds(LocalCommunicator(), None), listener)
        return Result(outcome.summary, outcome.rows, 0, None, ())

    return run_evaluation(model_uri, rows, given, listener.note, run).summary


def _require_same_width(model: Model, rows: InMemory) -> None:
    if isinstance(rows, Matrix):
        require_width(rows.width, model.summary.get(WIDTH), min_width(model))


def min_width(model: Model) -> int:
    """Returns the fewest columns that a matrix needs to cover all of the model's features."""
    return 0 if model.source.features.needs_groups else int(model.slots.max(initial=0)) + 1


def require_width(width: int, trained_width: int | None, minimum: int = 0) -> None:
    """Refuses a matrix whose width does not fit the model, since its columns would most likely be shifted."""
    if trained_width and width != trained_width:
        raise DataError(f"the input has {width:,} columns, and the model was trained on {trained_width:,}")
    if width < minimum:
        raise DataError(
            f"the input has {width:,} columns, and the model has a weight for index {minimum - 1}: column j "
            f"is LIBSVM's index j, as load_svmlight_file(..., zero_based=True, n_features={minimum}) gives them"
        )


def _threads(options: Options) -> int:
    """Returns the number of threads, and refuses the options that only a job on files can follow."""
    where = options.where()
    local = Where(runner=where.runner, threads=where.threads, overwrite=where.overwrite)
    local = local if find_runner(where.runner).in_process else replace(local, runner=None)
    for name in (name for name, value in asdict(where).items() if value != getattr(local, name)):
        raise OptionError(
            f"{name}= is for data in files; data in memory is handled in this process, on threads= cores"
        )
    return where.threads or machine_cores()


@contextmanager
def _context(threads: int, listener: Listener, input_size: int) -> Iterator[Context]:
    """Gives a task's `Context`. Of the memory that the input leaves free, rows get a third and the model the rest."""
    whole = process_memory(None)
    available = max(whole - input_size, whole // 8)
    with run_folder() as folder:
        yield Context(
            folder,
            threads,
            available - available // 3,
            lambda _: None,
            listener.note,
            row_memory=available // 3,
        )


def _run_rounds(rounds: Generator[Round, None, Outcome], listener: Listener) -> Outcome:
    with closing(rounds):
        while True:
            try:
                listener.round(next(rounds).progress)
            except StopIteration as end:
                outcome: Outcome = end.value
                return outcome
