"""`--bootstrap K`: K fits by any solver, in each of which a row counts a Poisson number of times. Approximate.

This is online bagging (Oza and Russell, 2001), which needs no row to know of another. The model is the fits' mean.
The rows that a fit left out tell how far labels lie from its predictions.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.objective import losses_between
from terafit.learner.models.linear.solvers.fit import Fit, state_of
from terafit.learner.task import Round, State

_AT_MOST = np.cumsum([0.36787944117144233 / math.factorial(count) for count in range(16)])
"""The distribution function of Poisson(1)."""


@dataclass(frozen=True)
class _Resampled(Examples):
    replicate: int = 0
    left_out: bool = False
    """Whether to give just the rows that the replicate lacks."""

    def batches(self, chunk: Chunk) -> Iterator[tuple[Rows, slice]]:
        seed = self.targets.settings.seed + ((self.replicate + 1) << 32)
        for rows, place in super().batches(chunk):
            counts = _AT_MOST.searchsorted(
                uniform_draws(chunk.first_row + np.arange(place.start, place.stop), seed)
            )
            yield rows._replace(weights=rows.weights * (counts == 0 if self.left_out else counts)), place


def bagged(
    solve: Callable[[Fit, State | None], Iterator[Round]], fit: Fit, state: State | None
) -> Iterator[Round]:
    """A round for each finished fit. A penalty that is chosen from the data is chosen by the first."""
    state = state or state_of(
        replicate_weights=np.empty((fit.examples.union.size, 0)), passes=0, left_out_sums=np.zeros(2)
    )
    for number in range(state["replicate_weights"].shape[1], fit.settings.bootstrap):
        replicates, settings = state["replicate_weights"], fit.settings
        if number:
            settings = replace(settings, l2=float(state["l2"]))
        fields: dict[str, Any] = vars(fit.examples) | {
            "targets": replace(fit.examples.targets, settings=settings)
        }
        own = replace(fit, examples=_Resampled(**fields, replicate=number))
        if number and not (fit.prior or settings.method.streams):
            own = replace(own, initial_model=state["weights"])
        for done in solve(own, None):
            yield Round(done.progress | {"stage": "bootstrap", "fit": number + 1}, {})
        weights = done.state["weights"]
        [loss], weight = losses_between(
            _Resampled(**fields, replicate=number, left_out=True), weights, weights[0], np.ones(1)
        )
        replicates = np.hstack([replicates, weights])
        gaps = [float(known["gap"]) for known in (state, done.state) if "gap" in known]
        state = state_of(
            weights=replicates.mean(axis=1, keepdims=True),
            replicate_weights=replicates,
            left_out_sums=state["left_out_sums"] + [loss, weight],
            l2=done.state["l2"],
            passes=state["passes"] + done.state["passes"] + 1,
            **{"gap": max(gaps)} if gaps else {},
        )
        yield Round({"stage": "bootstrap", "fit": number + 1, "all_passes": int(state["passes"])}, state)
