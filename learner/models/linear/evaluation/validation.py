"""Validation of a linear fit on held-out rows: metrics after each round, and early stopping."""

from collections.abc import Iterator

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.products import score_rows
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.supervised.metrics import LossMetrics
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Round, State

_BEST = "best_"
"""The prefix under which a state carries the best round so far, so that it survives a lost worker."""
_ROUND_BINS = 1 << 14
"""The bins of each round's AUC. They are summed over the ranks every round, so they are fewer than at the end."""
_BATCH_TOLERANCE = 0.005
"""A batch solver's iterates wander on their way to the optimum, so only a larger relative rise counts as worse."""


def measure_metrics(dataset: Dataset, weights: Floats, bins: int) -> LossMetrics:
    """Returns the metrics of the weights on all ranks' rows, with this many bins for the AUC."""
    accumulator, local = LossMetrics(dataset.targets, bins), dataset.union.to_local(weights)

    def add(chunk: Chunk, ordered: OrderedSection) -> None:
        batches = (rows for rows, _ in dataset.batches(chunk))
        sums = [accumulator.measure(rows, score_rows(rows, local), rows.weights > 0) for rows in batches]
        ordered.begin()
        for part in sums:
            accumulator.add(*part)

    parallel_ordered(dataset.chunks, dataset.shard.threads, add)
    return accumulator.allreduce(dataset.communicator)


def with_validation(rounds: Iterator[Round], held_out: Dataset, state: State | None) -> Iterator[Round]:
    """Yields the rounds with their held-out metrics, until `--early-stop` of them in a row are worse than the best."""
    settings = held_out.targets.settings
    tolerance = 0.0 if settings.traits.streams else _BATCH_TOLERANCE
    best = {name: array for name, array in (state or {}).items() if name.startswith(_BEST)}
    worse = int(state.get("worse", 0)) if state else 0
    while not 0 < settings.early_stop <= worse and (done := next(rounds, None)):
        if not done.state:
            yield done
            continue
        found = measure_metrics(held_out, done.state["weights"], _ROUND_BINS)
        if not best or found.loss < best[f"{_BEST}held_out"]:
            best = {_BEST + name: array for name, array in done.state.items()}
            best[f"{_BEST}held_out"] = np.array(found.loss)
        worse = worse + 1 if found.loss > best[f"{_BEST}held_out"] * (1 + tolerance) else 0
        metrics = {f"validation_{name}": value for name, value in found.metrics().items() if name != "rows"}
        yield Round(done.progress | metrics, done.state | best | {"worse": np.array(worse)})


def state_to_save(last: State, settings: LinearSettings) -> tuple[State, bool]:
    """Returns the state to save, and whether it is the best round's, chosen by early stopping, and not the last."""
    patience = 1 if settings.traits.streams else settings.early_stop
    if not settings.early_stop or int(last.get("worse", 0)) < patience:
        return last, False
    return {name.removeprefix(_BEST): array for name, array in last.items() if name.startswith(_BEST)}, True
