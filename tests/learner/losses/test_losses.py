"""One suite for every loss in the registry, and for one that is not shipped."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import minimize, minimize_scalar

from terafit.learner.losses.kernels import differentiate
from terafit.learner.losses.registry import LOSSES, get_loss
from tests.learner.losses.huber import Huber

ALL = [*(get_loss(name, 0.3) for name in LOSSES), Huber()]
SCORES = -3.0, 0.2, 2.5


def each_loss(condition=lambda loss: True):
    return pytest.mark.parametrize("loss", list(filter(condition, ALL)), ids=lambda loss: loss.name)


def valid_labels(loss):
    labels = np.array([0, 1, 2] if loss.multiclass else [-1, 1] if loss.binary else [-3.5, 0, 1, 7], float)
    return labels[~loss.invalid_labels(labels)]


def random_rows(loss):
    random = np.random.default_rng(0)
    scores = random.normal(0, 2, (200, 3 if loss.multiclass else 1))
    return random.choice(valid_labels(loss), 200), random.random(200), scores


def test_each_loss_has_the_name_that_it_is_registered_under():
    assert [get_loss(name).name for name in LOSSES] == list(LOSSES)


@each_loss()
def test_gradients_match_finite_differences(loss):
    loss = loss._replace(width=0.7) if loss.kinked else loss
    labels, weights, scores = random_rows(loss)
    direction = np.random.default_rng(1).normal(size=scores.shape)
    before, here, after = (
        differentiate(loss, labels, weights, scores + h * direction) for h in (-1e-6, 0, 1e-6)
    )
    expected = (after.smooth_value - before.smooth_value) / 2e-6
    assert (here.gradients * direction).sum() == pytest.approx(expected, rel=1e-5)
    assert here.smooth_value <= here.value


@each_loss()
def test_hessians_match_finite_differences(loss):
    labels, weights, scores = random_rows(loss)
    first = np.eye(scores.shape[1])[0]
    before, here, after = (differentiate(loss, labels, weights, scores + h * first) for h in (-1e-6, 0, 1e-6))
    expected = (after.gradients - before.gradients)[:, 0] / 2e-6
    assert here.hessians[:, 0] == pytest.approx(expected, rel=1e-5, abs=2e-6)


@each_loss()
def test_a_weight_counts_as_that_many_copies_of_the_row(loss):
    labels, _, scores = random_rows(loss)
    counts = np.arange(200) % 4
    copies = np.repeat(np.arange(200), counts)
    labels[counts == 0] = np.nan
    weighted = differentiate(loss, labels, counts.astype(float), scores)
    repeated = differentiate(loss, labels[copies], np.ones(len(copies)), scores[copies])
    assert weighted.value == pytest.approx(repeated.value)
    assert weighted.gradients.sum(axis=0) == pytest.approx(repeated.gradients.sum(axis=0))
    assert weighted.hessians.sum(axis=0) == pytest.approx(repeated.hessians.sum(axis=0))


@each_loss()
def test_the_baseline_is_the_best_constant(loss):
    labels = valid_labels(loss)
    weights = np.array([5.0, 2, 3, 1][: len(labels)])

    def total(constant):
        return differentiate(loss, labels, weights, np.tile(constant, (len(labels), 1))).value

    scores = loss.constant_scores(labels, weights)
    best = minimize(total, scores + 0.4, method="Nelder-Mead", tol=1e-10)
    assert loss.constant_loss(labels, weights) == pytest.approx(best.fun)
    assert total(np.sign(scores) if loss.kinked and loss.binary else scores) == pytest.approx(best.fun)
    if loss.predicts_mean:
        mean = np.average(labels, weights=weights)
        sums = weights @ loss.label_terms(labels), weights @ labels
        assert loss.loss_at_mean(*sums, mean) == pytest.approx(best.fun)
        assert loss.predict(scores[None]) == pytest.approx([mean])
    if loss.gives_probabilities:
        assert loss.probabilities(scores[None])[0] == pytest.approx(weights / weights.sum())


@each_loss(lambda loss: loss.has_conjugate)
def test_the_conjugate_meets_the_fenchel_young_inequality_exactly_at_the_gradient(loss):
    for y in valid_labels(loss).tolist():
        for score in SCORES:
            value, gradient, _ = loss.derivatives(y, score)
            assert value + loss.conjugate(y, gradient) == pytest.approx(gradient * score, abs=1e-9)
            low, high = loss.dual_range(y)
            assert low <= gradient <= high
            for dual in np.linspace(max(low, -9), min(high, 9), 7):
                assert value + loss.conjugate(y, dual) >= dual * score - 1e-9


@each_loss(lambda loss: loss.has_conjugate)
def test_a_dual_step_maximises_the_dual_objective_of_its_row(loss):
    for y in valid_labels(loss).tolist():
        old = loss.derivatives(y, 0.5)[1]
        for score in SCORES:
            for step in 0.1, 4.0:

                def objective(new, y=y, score=score, step=step, old=old):
                    return loss.conjugate(y, new) - new * score + step / 2 * (new - old) ** 2

                best = minimize_scalar(objective, bounds=np.clip(loss.dual_range(y), -50, 50))
                tolerance = 1e-4 if loss.closed_form_dual else 1e-2
                found = loss.dual_step(y, score, old, step)
                assert found == pytest.approx(best.x, rel=tolerance, abs=tolerance)


@each_loss(lambda loss: not loss.multiclass)
def test_an_online_step_solves_the_gradient_flow(loss):
    for y in valid_labels(loss).tolist():
        for score in SCORES:
            for time in 0.001, 0.24, 0.45, 3.0:
                flow = solve_ivp(
                    lambda _, at, y=y: -loss.derivatives(y, at[0])[1],
                    (0, time),
                    [score],
                    rtol=1e-4,
                    max_step=time / 20,
                )
                step = loss.online_step(y, score, loss.derivatives(y, score)[1], time)
                assert step == pytest.approx(flow.y[0, -1] - score, rel=2e-3, abs=5e-3 * time * loss.kinked)
