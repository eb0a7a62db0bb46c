"""Watching a fit on rows that it does not learn from: metrics after each round, and early stopping."""

from collections.abc import Iterator

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.products import scores_of
from terafit.learner.models.supervised.metrics import BINS, LossMetrics
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Round, State

_BEST = "best_"
_ROUGH_BINS = 1 << 14
_BATCH_SLACK = 0.005
"""Iterates on their way to the optimum are let be unless they are this much worse than the best."""


def measure(examples: Examples, weights: Floats, bins: int = BINS) -> LossMetrics:
    meter, own = LossMetrics(examples.targets, bins), examples.union.to_local(weights)

    def add(chunk: Chunk, ordered: OrderedSection) -> None:
        sums = [
            meter.measure(rows, scores_of(rows, own), rows.weights > 0) for rows, _ in examples.batches(chunk)
        ]
        ordered.begin()
        for part in sums:
            meter.add(*part)

    parallel_ordered(examples.chunks, examples.shard.threads, add)
    return meter.allreduce(examples.union.communicator)


def watched(rounds: Iterator[Round], held_out: Examples, state: State | None) -> Iterator[Round]:
    """The rounds with their metrics, until the held-out loss has been worse than its best for too long.

    The best round so far travels in the state, so that it survives a lost worker.
    """
    settings = held_out.targets.settings
    slack = 0.0 if settings.method.streams else _BATCH_SLACK
    best = {name: array for name, array in (state or {}).items() if name.startswith(_BEST)}
    worse = int(state.get("worse", 0)) if state else 0
    while not 0 < settings.early_stop <= worse and (done := next(rounds, None)):
        if not done.state:
            yield done
            continue
        meter = measure(held_out, done.state["weights"], _ROUGH_BINS)
        if not best or meter.loss < best[f"{_BEST}held_out"]:
            best = {
                _BEST + name: array
                for name, array in (done.state | {"held_out": np.array(meter.loss)}).items()
            }
        worse = worse + 1 if meter.loss > best[f"{_BEST}held_out"] * (1 + slack) else 0
        figures = {f"validation_{name}": value for name, value in meter.metrics().items() if name != "rows"}
        yield Round(done.progress | figures, done.state | best | {"worse": np.array(worse)})


def round_to_keep(state: State, early_stop: int, *, online: bool) -> tuple[State, bool]:
    """From the last state of a fit, watched or not: the round to save, and whether it is an earlier one."""
    worse = int(state.get("worse", 0))
    if not early_stop or worse < (1 if online else early_stop):
        return state, False
    return {name.removeprefix(_BEST): array for name, array in state.items() if name.startswith(_BEST)}, True
