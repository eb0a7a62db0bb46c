"""One run of `terafit vw`. Like VW, it does all its work in this process."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from terafit.commands.options import Options
from terafit.jobs.resources import machine_cores, process_memory
from terafit.learner.data.block import LazyBlocks
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Note
from terafit.learner.data.storage.temporary import run_folder
from terafit.learner.errors import DataError
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.runtime import compiled
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.task import Context
from terafit.vw.cluster import Cluster
from terafit.vw.command_line import CommandLine
from terafit.vw.examples import Examples
from terafit.vw.online import Online, Pass
from terafit.vw.predictions import Predictions
from terafit.vw.progress import Progress
from terafit.vw.saving import check_files, save_model, save_pass


def run(given: dict[str, Any], say: Note, warn: Note) -> None:
    """Runs a command line. `given` holds VW's flags by their long names, and `say` prints the progress."""
    compiled.on_compile = say
    cluster = Cluster(**Options(given).take_fields(Cluster))
    args = CommandLine.resolve(given)
    check_files(args)
    with ExitStack() as stack:
        scratch = stack.enter_context(run_folder())
        communicator = stack.enter_context(cluster.connect(args.cluster_settings))
        examples = Examples.open(args, scratch, warn)
        size = sum(split.size for split in examples.splits)
        # A second thread would be waiting for more of a stream when the first has an error to report.
        threads = 1 if examples.stream else machine_cores()
        context = Context(scratch, threads, process_memory(None), lambda _: None, warn, size)
        args, blocks = _with_indexing(args, examples.lazy_blocks(), communicator)
        session = _Session(args, examples, context, communicator, Predictions(args, stack), say)
        fit = session.bfgs if args.schedule.bfgs and not args.schedule.testonly else session.online
        save_model(args, fit(blocks), examples)


def _with_indexing(
    args: CommandLine, blocks: LazyBlocks, communicator: Communicator
) -> tuple[CommandLine, LazyBlocks]:
    """Infers `--indexing 0` if any node's first block has the label 0. Returns the arguments and all the blocks."""
    if args.outputs == 1 or "indexing" in args.flags or args.initial_model:
        return args, blocks
    blocks = iter(blocks)
    first = [parse] if (parse := next(blocks, None)) else []
    [zeros] = allreduce_scalars(communicator, any(0 in parse().rows.labels for parse in first))
    return replace(args, flags=args.flags | {"indexing": 0}) if zeros else args, chain(first, blocks)


@dataclass(frozen=True)
class _Session:
    args: CommandLine
    examples: Examples
    context: Context
    communicator: Communicator
    predictions: Predictions
    say: Note

    def online(self, blocks: LazyBlocks) -> LinearModel:
        """Makes the online passes. Returns the last pass's model, or the best one's if rows are held out."""
        schedule, progress = self.args.schedule, Progress(self.args, self.say)
        learner = Online(self.args, self.context, self.communicator, self.predictions, progress)
        best: Pass | None = None
        best_number = 0
        for number in range(1, schedule.passes + 1):
            rows = self._labelled_rows(learner.read(blocks if number == 1 else self.examples.lazy_blocks()))
            if schedule.testonly and self.args.initial_model:
                best = Pass(self.args.initial_model, None)
                break
            done = learner.end_pass({"rows": rows, "passes": number})
            save_pass(self.args.files, done.model, number)
            if not best or best.held_out_loss is None or (done.held_out_loss or 0) < best.held_out_loss:
                best, best_number = done, number
            if 0 < schedule.early_terminate <= number - best_number:
                break
        assert best
        progress.finish(self.communicator, number, best.held_out_loss)
        return best.model

    def bfgs(self, blocks: LazyBlocks) -> LinearModel:
        """Fits with L-BFGS, and then makes one test pass for the predictions and the summary."""
        from terafit.vw.bfgs import fit_bfgs

        models = fit_bfgs(self.args, self.examples, self.context, self.communicator, self.say)
        for number, model in enumerate(models, 1):
            save_pass(self.args.files, model, number)
        schedule = replace(self.args.schedule, testonly=True, passes=1)
        return replace(self, args=replace(self.args, initial_model=model, schedule=schedule)).online(blocks)

    def _labelled_rows(self, stats: LabelStats) -> int:
        """Returns the number of labelled rows on all nodes. Refuses an input from which nothing can be learnt."""
        local = stats.rows, stats.labelled, stats.weight, stats.features
        rows, labelled, weight, features = allreduce_scalars(self.communicator, *local)
        if not self.args.schedule.testonly:
            for count, cause in [
                (rows, "no rows"),
                (labelled or self.args.initial_model, "no row has a label"),
                (weight or not labelled, "every row has weight 0"),
                (features, "no row has a feature"),
            ]:
                if not count:
                    raise DataError(f"{self.examples.name}: {cause}")
        return int(labelled)
