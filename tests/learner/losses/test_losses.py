import numba
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from terafit.learner.losses import Loss, differentiate, invariant_step, pointwise
from terafit.learner.models.supervised.settings import LOSSES

LABELS = {"multinomial": [0, 1, 2], "squared": [-3.5, 2], "quantile": [-3.5, 2], "poisson": [0, 1, 7]}


@pytest.mark.parametrize("name", LOSSES)
def test_slopes_are_the_derivatives_of_values(name):
    random = np.random.default_rng(0)
    loss = Loss.named(name, 0.3)
    loss = loss._replace(width=0.7) if loss.kinked else loss
    labels, weights = random.choice(LABELS.get(name, [-1, 1]), 200).astype(float), random.random(200)
    scores, direction = random.normal(0, 2, (2, 200, 3 if name == "multinomial" else 1))
    before, here, after = (
        differentiate(loss, labels, weights, scores + step * direction) for step in (-1e-6, 0, 1e-6)
    )
    assert (after.smooth_value - before.smooth_value) / 2e-6 == pytest.approx(
        (here.slopes * direction).sum(), rel=1e-5
    )
    assert here.smooth_value <= here.value


@numba.njit
def slope_and_step(loss, y, z, reach):
    slope = pointwise(loss, y, z)[1]
    return slope, invariant_step(loss, y, z, slope, reach)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "multinomial"])
def test_a_step_is_where_following_the_slope_leads(name):
    loss = Loss.named(name, 0.3)
    for y in map(float, LABELS.get(name, [-1, 1])):
        for z in -3.0, 0.2, 2.5:
            for reach in 0.001, 0.24, 0.45, 3.0:
                flow = solve_ivp(
                    lambda _, at, y=y: -slope_and_step(loss, y, at[0], 0.0)[0],
                    (0, reach),
                    [z],
                    rtol=1e-4,
                    max_step=reach / 20,
                )
                assert slope_and_step(loss, y, z, reach)[1] == pytest.approx(
                    flow.y[0, -1] - z, rel=2e-3, abs=5e-3 * reach * loss.kinked
                )
