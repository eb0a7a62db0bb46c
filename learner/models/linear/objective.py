"""The sum of the rows' losses and its gradient, over all ranks. The AllReduce lives here, so solvers never see it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.store import Chunk
from terafit.learner.losses import Loss, differentiate
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.products import scatter, scores_of
from terafit.learner.runtime.arrays import Floats


class Evaluation(NamedTuple):
    weights: Floats
    loss: float
    smooth_loss: float
    """A lower bound on the loss, everywhere, that equals it unless it has kinks."""
    dual_move: float
    gradient: Floats
    """Of the smooth loss."""


def evaluate(examples: Examples, loss: Loss, weights: Floats, duals_from: Loss | None = None) -> Evaluation:
    """One pass. With `duals_from`, each row's dual first becomes its slope under that earlier rounding."""
    if (scaling := examples.scaling) and scaling.raw_is_precise:
        raw = evaluate(replace(examples, scaling=None), loss, scaling.raw_weights(weights), duals_from)
        return raw._replace(weights=weights, gradient=scaling.scaled_gradient(raw.gradient))
    own, shard = examples.union.to_local(weights), examples.shard

    def add(chunk: Chunk, gradient: Floats, sums: Floats) -> None:
        duals = shard.store.state(chunk) if loss.width else np.empty(0, np.float32)
        for rows, place in examples.batches(chunk):
            scores = scores_of(rows, own)
            if duals_from:
                counted = (rows.weights > 0).astype(np.float64)
                duals[place] = differentiate(duals_from, rows.labels, counted, scores, duals[place]).slopes[
                    :, 0
                ]
            *values, slopes, _ = differentiate(loss, rows.labels, rows.weights, scores, duals[place])
            scatter(rows, slopes, gradient)
            sums += values
        if duals_from:
            shard.store.set_state(chunk, duals)

    gradient, sums = examples.sum_over_rows([own.shape, (3,)], add)
    value, smooth_value, dual_move = examples.union.communicator.allreduce(sums).tolist()
    return Evaluation(weights, value, smooth_value, dual_move, examples.union.allreduce(gradient))


def losses_between(
    examples: Examples, weights: Floats, intercepts: Floats, shares: Floats
) -> tuple[Floats, float]:
    """The loss at each share of the way from a constant model to these weights, and the rows' total weight."""
    own, loss = examples.union.to_local(weights), examples.targets.loss

    def add(chunk: Chunk, sums: Floats) -> None:
        for rows, _ in examples.batches(chunk):
            constant = rows.offsets[:, None] + intercepts
            scores = scores_of(rows, own) if shares.any() else constant
            for i, share in enumerate(shares):
                mixed = share * scores + (1 - share) * constant if share else constant
                sums[i] += differentiate(loss, rows.labels, rows.weights, mixed).value
            sums[-1] += rows.weights.sum()

    [sums] = examples.sum_over_rows([(len(shares) + 1,)], add)
    examples.union.communicator.allreduce(sums)
    return np.nan_to_num(sums[:-1], nan=np.inf), float(sums[-1])
