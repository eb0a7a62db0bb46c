"""Boosting's float32 gradients against the losses' own, in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from terafit.learner.losses.boosting import write_gradients
from terafit.learner.losses.kernels import differentiate
from terafit.learner.losses.registry import LOSSES, get_loss


@pytest.mark.parametrize("name", LOSSES)
def test_a_pages_gradients_and_hessians_are_those_of_the_loss(name):
    random, loss, page = np.random.default_rng(0), get_loss(name, 0.8), slice(30, 170)
    outputs = 4 if loss.multiclass else 1
    labels = random.choice([-1.0, 1.0] if loss.binary else [0.0, 1.0, 2.0, 3.0], 200)
    weights, scores = random.integers(0, 5, 200) / 4, random.normal(0, 2, (200, outputs))
    out = np.full((2, outputs, 200), np.nan, np.float32)
    write_gradients(loss, labels, weights.astype(np.float32), scores.T.copy(), page, 1.0, out)

    expected = differentiate(loss, labels, weights, scores)
    hessians = expected.hessians * (4 / 3 if loss.multiclass else 1)
    if loss.kinked or loss.residual:
        hessians = np.maximum(hessians, weights[:, None])
    assert_allclose(out[0].T[page], expected.gradients[page], rtol=1e-5, atol=1e-6)
    assert_allclose(out[1].T[page], hessians[page], rtol=1e-5, atol=1e-6)
    assert np.isnan(out[:, :, :30]).all() and np.isnan(out[:, :, 170:]).all()
