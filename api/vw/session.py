"""One run of `terafit vw`: all in this process, as VW's is."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any

from terafit.jobs.resources import machine_cores, process_memory
from terafit.learner.data.block import LazyBlocks
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import DataError
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.runtime import compiled
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context
from terafit.vw.cluster import Cluster
from terafit.vw.command_line import CommandLine
from terafit.vw.examples import Examples
from terafit.vw.online import Online, Pass
from terafit.vw.outputs import Predictions, Progress
from terafit.vw.saving import ModelFiles, check_files

Say = Callable[[str], None]


def run(given: dict[str, Any], say: Say, warn: Say) -> None:
    """`given` has VW's flags by their long names. `say` is told of progress."""
    compiled.on_compile = say
    of_cluster = {field.name: given.pop(field.name, None) for field in fields(Cluster)}
    cluster = Cluster(**{name: value for name, value in of_cluster.items() if value is not None})
    line = CommandLine.settle(given)
    check_files(line)
    with ExitStack() as stack:
        scratch = stack.enter_context(run_folder())
        communicator = stack.enter_context(cluster.joined(line.shared() if cluster.span_server else {}))
        examples = Examples.open(line, scratch, warn)
        size = sum(split.size for split in examples.splits)
        # A second thread would be waiting for more of a stream when the first has an error to report.
        threads = 1 if examples.stream else machine_cores()
        context = Context(scratch, threads, process_memory(None), lambda _: None, warn, size)
        line, pieces = _with_indexing(line, examples.lazy_blocks(), communicator)
        model_files, predictions = ModelFiles(line), Predictions(line, stack)
        session = _Session(line, examples, context, communicator, predictions, model_files, say)
        model = (
            session.bfgs(pieces)
            if line.schedule.bfgs and not line.schedule.testonly
            else session.online(pieces)
        )
        model_files.save(model, examples)


def _with_indexing(
    line: CommandLine, pieces: LazyBlocks, communicator: Communicator
) -> tuple[CommandLine, LazyBlocks]:
    """Classes count from 0 if the first rows have a 0."""
    if line.outputs == 1 or "indexing" in line.flags or line.initial_model:
        return line, pieces
    pieces = iter(pieces)
    first = [parse] if (parse := next(pieces, None)) else []
    [zeros] = allreduce_scalars(communicator, any(0 in parse().rows.labels for parse in first))
    return replace(line, flags=line.flags | {"indexing": 0}) if zeros else line, chain(first, pieces)


@dataclass(frozen=True)
class _Session:
    line: CommandLine
    examples: Examples
    context: Context
    communicator: Communicator
    predictions: Predictions
    model_files: ModelFiles
    say: Say

    def online(self, pieces: LazyBlocks) -> LinearModel:
        """Returns the last pass's model, or where rows are held out, the best one's."""
        schedule, progress = self.line.schedule, Progress(self.line, self.say)
        learner = Online(self.line, self.context, self.communicator, self.predictions, progress)
        best: Pass | None = None
        best_number = 0
        for number in range(1, schedule.passes + 1):
            rows = self._labelled_rows(learner.read(pieces if number == 1 else self.examples.lazy_blocks()))
            if schedule.testonly and self.line.initial_model:
                best = Pass(self.line.initial_model, None)
                break
            done = learner.end_pass({"rows": rows, "passes": number})
            self.model_files.save_pass(done.model, number)
            if not best or best.held_out_loss is None or (done.held_out_loss or 0) < best.held_out_loss:
                best, best_number = done, number
            if 0 < schedule.early_terminate <= number - best_number:
                break
        assert best
        progress.finish(self.communicator, number, best.held_out_loss)
        return best.model

    def bfgs(self, pieces: LazyBlocks) -> LinearModel:
        from terafit.vw.bfgs import fit_bfgs

        models = fit_bfgs(self.line, self.examples, self.context, self.communicator, self.say)
        for number, model in enumerate(models, 1):
            self.model_files.save_pass(model, number)
        testing = replace(
            self.line, initial_model=model, schedule=replace(self.line.schedule, testonly=True, passes=1)
        )
        return replace(self, line=testing).online(pieces)

    def _labelled_rows(self, label_stats: LabelStats) -> int:
        rows, labelled, weight, features = allreduce_scalars(
            self.communicator,
            label_stats.rows,
            label_stats.labelled,
            label_stats.weight,
            label_stats.features,
        )
        if not self.line.schedule.testonly:
            for count, cause in [
                (rows, "no rows"),
                (labelled or self.line.initial_model, "no row has a label"),
                (weight or not labelled, "every row has weight 0"),
                (features, "no row has a feature"),
            ]:
                if not count:
                    raise DataError(f"{self.examples.name}: {cause}")
        return int(labelled)
