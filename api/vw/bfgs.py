"""`--bfgs`: VW's objective, solved by terafit's L-BFGS. With `--oaa`, each class is a fit of its own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from terafit.learner.data.block import Block, Slots
from terafit.learner.data.features import Features
from terafit.learner.data.source import Source
from terafit.learner.data.vocabulary import relocated
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online import OptimiserState
from terafit.learner.models.linear.settings import MOST_BATCH_PASSES
from terafit.learner.models.linear.training import LinearTrainer
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, Json
from terafit.vw.command_line import CommandLine
from terafit.vw.conversion import constant_slot, model_of, targets_for
from terafit.vw.examples import Examples, Pieces, check_labels, encoded
from terafit.vw.model_files import LARGEST_FLOAT

_CONSTANT_GROUP = 0x80
"""As in VW, where no wildcard reaches it."""


def fit_bfgs(
    line: CommandLine,
    examples: Examples,
    context: Context,
    communicator: Communicator,
    say: Callable[[str], None],
) -> Iterator[LinearModel]:
    """Yields the model; before that, for `--save_per_pass`, the iterates."""
    fits: list[tuple[Slots, Floats]] = []
    summaries: list[Json] = []
    for output in range(line.outputs):
        training = _training(line, examples.name, context, output)
        training.load_blocks(communicator.rank, partial(_pieces, line, examples, output))
        for done in training.rounds(communicator, None):
            figures = done.progress
            objective = figures["objective"] * _gain(line)
            say(
                f"pass {figures['passes']}: objective {objective:.8g}, within {figures['gap']:.1e} of the optimum"
            )
            if line.files.save_per_pass and line.outputs == 1:
                yield _joined(line, [(done.state["slots"], done.state["weights"])], {})
        assert training.model
        fits.append((training.model.slots, training.model.weights))
        summaries.append(training.model.summary)
    converged = all(summary["converged"] for summary in summaries)
    if not converged:
        context.on_note("--bfgs stopped short of the optimum: raise --passes, or add --l2")
    yield _joined(
        line,
        fits,
        {
            "rows": summaries[0]["rows"],
            "passes": max(summary["passes"] for summary in summaries),
            "objective": _gain(line) * sum(summary["objective"] for summary in summaries),
            "converged": converged,
        },
    )


def _gain(line: CommandLine) -> int:
    """VW's squared loss is twice ours."""
    return 2 if line.loss_name == "squared" else 1


def _penalises_constant(line: CommandLine) -> bool:
    """Then it is a feature like any other."""
    return not (line.features.noconstant or line.schedule.no_bias_regularization)


def _training(line: CommandLine, name: str, context: Context, output: int) -> LinearTrainer:
    features: Features = line.features
    if _penalises_constant(line):
        keep = features.keep and (*features.keep, f"\\x{_CONSTANT_GROUP:x}")
        features = replace(features, noconstant=True, keep=keep)
    targets = targets_for(
        {name: value for name, value in line.flags.items() if name != "oaa"},
        solver="lbfgs",
        l1=line.rule.l1 / _gain(line),
        l2=line.rule.l2 / _gain(line),
        tol=line.schedule.termination,
        passes=line.schedule.passes if line.schedule.passes > 1 else MOST_BATCH_PASSES,
    )
    slots, weights = np.empty(0, np.uint32), np.zeros((1, 1))
    if line.initial_model:
        slots, weights = line.initial_model.slots, line.initial_model.weights[:, [output]]
        weights[0] *= not features.noconstant
    # A start brings the classes with it, so the data need not have both.
    start = model_of(features, targets, slots, OptimiserState.starting_at(weights), {}, {})
    return LinearTrainer(
        TrainingSpec("linear", Source("vw", features), targets.settings, {}, name, targets.classes),
        context,
        start,
    )


def _pieces(line: CommandLine, examples: Examples, output: int) -> Pieces:
    def prepared(parse: Callable[[], Block]) -> Block:
        block = parse()
        check_labels(line, block)
        rows, labels = block.rows, encoded(line, block.rows.labels)
        if line.outputs > 1:
            labels = np.where(np.isnan(labels), np.nan, np.where(labels == output, 1.0, -1.0))
        if _penalises_constant(line):
            ends = rows.starts[1:]
            rows = rows._replace(
                starts=rows.starts + np.arange(len(rows.starts)),
                slots=np.insert(rows.slots, ends, constant_slot(line.features)),
                values=np.insert(rows.values, ends, 1),
                groups=np.insert(rows.groups, ends, _CONSTANT_GROUP)
                if line.features.needs_groups
                else rows.groups,
            )
        return replace(block, rows=rows._replace(labels=labels))

    return (partial(prepared, parse) for parse in examples.lazy_blocks())


def _joined(line: CommandLine, fits: list[tuple[Slots, Floats]], summary: Json) -> LinearModel:
    slots = np.unique(np.concatenate([own for own, _ in fits]))
    weights = np.hstack([relocated(table, own, slots) for own, table in fits])
    if _penalises_constant(line):
        weights[0] = weights[1:][slots == constant_slot(line.features)].sum(axis=0)
    lowest, highest = line.rule.min_prediction, line.rule.max_prediction
    record = {
        "flags": line.flags,
        "lowest": -LARGEST_FLOAT if lowest is None else lowest,
        "highest": LARGEST_FLOAT if highest is None else highest,
        "time": 0.0,
    }
    return model_of(
        line.features, targets_for(line.flags), slots, OptimiserState.starting_at(weights), record, summary
    )
