"""`--bootstrap K`: K fits by any solver, in each of which a row counts a Poisson number of times.

This is online bagging (Oza and Russell, 2001), which needs no row to know of another. The model is the fits' mean.
The out-of-bag rows, which a fit left out, show how far labels lie from its predictions.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.batch.objective import total_loss
from terafit.learner.models.linear.data.dataset import Dataset, row_ids
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.states import make_state
from terafit.learner.task import Round, State

_POISSON_CDF = np.cumsum([0.36787944117144233 / math.factorial(count) for count in range(16)])
"""The distribution function of Poisson(1). Its 1/e is written out, so that every processor has the same bits."""


@dataclass(frozen=True)
class _Resample(Dataset):
    """One replicate's reweighted rows. With `out_of_bag`, only the rows that it left out have a weight."""

    replicate: int = 0
    out_of_bag: bool = False

    def batches(self, chunk: Chunk) -> Iterator[tuple[Rows, slice]]:
        seed = self.targets.settings.seed + ((self.replicate + 1) << 32)
        for rows, span in super().batches(chunk):
            counts = _POISSON_CDF.searchsorted(uniform_draws(row_ids(chunk, span), seed))
            yield rows._replace(weights=rows.weights * (counts == 0 if self.out_of_bag else counts)), span


def bootstrap(
    solve: Callable[[FitContext, State | None], Iterator[Round]], fit: FitContext, state: State | None
) -> Iterator[Round]:
    """Yields a state after each finished fit. A penalty that is chosen from the data is chosen by the first."""
    none_yet = np.empty((fit.dataset.union.size, 0))
    state = state or make_state(replicate_weights=none_yet, passes=0, out_of_bag=np.zeros(2))
    for index in range(state["replicate_weights"].shape[1], fit.settings.bootstrap):
        settings = replace(fit.settings, l2=float(state["l2"])) if index else fit.settings
        resample = _Resample(**vars(fit.dataset.with_settings(settings)), replicate=index)
        warm = index and not (fit.prior or settings.traits.streams)
        start = state["weights"] if warm else fit.initial_weights
        progress = {"stage": "bootstrap", "fit": index + 1}
        for done in solve(replace(fit, dataset=resample, initial_weights=start), None):
            yield Round(done.progress | progress, {})
        weights = done.state["weights"]
        replicates = np.hstack([state["replicate_weights"], weights])
        gaps = [float(known["gap"]) for known in (state, done.state) if "gap" in known]
        state = make_state(
            weights=replicates.mean(axis=1, keepdims=True),
            replicate_weights=replicates,
            out_of_bag=state["out_of_bag"] + total_loss(replace(resample, out_of_bag=True), weights),
            l2=done.state["l2"],
            passes=state["passes"] + done.state["passes"] + 1,
            **{"gap": max(gaps)} if gaps else {},
        )
        yield Round(progress | {"all_passes": int(state["passes"])}, state)
