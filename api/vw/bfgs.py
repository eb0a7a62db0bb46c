"""Implements `--bfgs`: VW's objective, minimised by terafit's L-BFGS. With `--oaa`, each class is a separate fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.features.vocabulary import relocated
from terafit.learner.data.source import Note
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online import OptimiserState
from terafit.learner.models.linear.settings import MAX_BATCH_PASSES
from terafit.learner.models.linear.training import LinearTrainer
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.runtime.arrays import Floats, Slots
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, Json
from terafit.vw.command_line import CommandLine
from terafit.vw.conversion import batch_metadata, constant_slot, make_model, targets_for
from terafit.vw.examples import BlockParsers, Examples, check_labels, encode_labels

_CONSTANT_GROUP = 0x80
"""The namespace of the constant feature in VW, which no wildcard matches."""


def fit_bfgs(
    args: CommandLine, examples: Examples, context: Context, communicator: Communicator, say: Note
) -> Iterator[LinearModel]:
    """Yields the fitted model. With `--save_per_pass`, it first yields the model of each iteration."""
    fits: list[tuple[Slots, Floats]] = []
    summaries: list[Json] = []
    for output in range(args.outputs):
        trainer = _make_trainer(args, examples.name, context, output)
        trainer.load_blocks(communicator.rank, partial(_blocks, args, examples, output))
        for done in trainer.rounds(communicator, None):
            passes, gap = done.progress["passes"], done.progress["gap"]
            objective = done.progress["objective"] * _loss_ratio(args)
            say(f"pass {passes}: objective {objective:.8g}, within {gap:.1e} of the optimum")
            if args.files.save_per_pass and args.outputs == 1:
                yield _merge_fits(args, [(done.state["slots"], done.state["weights"])], {})
        assert trainer.model
        fits.append((trainer.model.slots, trainer.model.weights))
        summaries.append(trainer.model.summary)
    converged = all(summary["converged"] for summary in summaries)
    if not converged:
        context.on_note("--bfgs stopped short of the optimum: raise --passes, or add --l2")
    passes = max(summary["passes"] for summary in summaries)
    objective = _loss_ratio(args) * sum(summary["objective"] for summary in summaries)
    summary = {"rows": summaries[0]["rows"], "passes": passes, "objective": objective, "converged": converged}
    yield _merge_fits(args, fits, summary)


def _loss_ratio(args: CommandLine) -> int:
    """Returns the ratio of VW's loss to terafit's, whose squared loss has a factor of a half."""
    return 2 if args.loss_name == "squared" else 1


def _penalises_constant(args: CommandLine) -> bool:
    """Returns whether the intercept is penalised, in which case it is fitted as an ordinary feature."""
    return not (args.features.noconstant or args.schedule.no_bias_regularization)


def _make_trainer(args: CommandLine, name: str, context: Context, output: int) -> LinearTrainer:
    """Returns the trainer for one output: the only one, or one class against the rest."""
    features = args.features
    if _penalises_constant(args):
        keep = features.keep and (*features.keep, f"\\x{_CONSTANT_GROUP:x}")
        features = replace(features, noconstant=True, keep=keep)
    targets = targets_for(
        {name: value for name, value in args.flags.items() if name != "oaa"},
        solver="lbfgs",
        l1=args.rule.l1 / _loss_ratio(args),
        l2=args.rule.l2 / _loss_ratio(args),
        tol=args.schedule.termination,
        passes=args.schedule.passes if args.schedule.passes > 1 else MAX_BATCH_PASSES,
    )
    slots, weights = np.empty(0, np.uint32), np.zeros((1, 1))
    if args.initial_model:
        slots, weights = args.initial_model.slots, args.initial_model.weights[:, [output]]
        weights[0] *= not features.noconstant
    # An initial model brings the classes with it, so the data need not have both.
    initial = make_model(features, targets, slots, OptimiserState.starting_at(weights), {}, {})
    spec = TrainingSpec(initial.FAMILY, initial.source, targets.settings, {}, name, targets.classes)
    return LinearTrainer(spec, context, initial)


def _blocks(args: CommandLine, examples: Examples, output: int) -> BlockParsers:
    """Yields the blocks for one output's fit, with a constant feature added if the intercept is penalised."""

    def prepare(parse: Callable[[], Block]) -> Block:
        block = parse()
        check_labels(args, block)
        rows, labels = block.rows, encode_labels(args, block.rows.labels)
        if args.outputs > 1:
            labels = np.where(np.isnan(labels), np.nan, np.where(labels == output, 1.0, -1.0))
        if _penalises_constant(args):
            ends, grouped = rows.starts[1:], args.features.needs_groups
            rows = rows._replace(
                starts=rows.starts + np.arange(len(rows.starts)),
                slots=np.insert(rows.slots, ends, constant_slot(args.features)),
                values=np.insert(rows.values, ends, 1),
                groups=np.insert(rows.groups, ends, _CONSTANT_GROUP) if grouped else rows.groups,
            )
        return replace(block, rows=rows._replace(labels=labels))

    return (partial(prepare, parse) for parse in examples.lazy_blocks())


def _merge_fits(args: CommandLine, fits: list[tuple[Slots, Floats]], summary: Json) -> LinearModel:
    """Returns one model from the slots and weights of each output's fit."""
    slots = np.unique(np.concatenate([fit_slots for fit_slots, _ in fits]))
    weights = np.hstack([relocated(table, fit_slots, slots) for fit_slots, table in fits])
    if _penalises_constant(args):
        weights[0] = weights[1:][slots == constant_slot(args.features)].sum(axis=0)
    metadata = batch_metadata(args.flags, args.rule.min_prediction, args.rule.max_prediction)
    state = OptimiserState.starting_at(weights)
    return make_model(args.features, targets_for(args.flags), slots, state, metadata, summary)
