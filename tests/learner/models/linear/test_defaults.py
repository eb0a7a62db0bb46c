"""What a linear fit decides by itself: the number of classes, empty numbers, and whether it has converged."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import terafit
from terafit.learner.errors import DataError
from terafit.learner.models.linear.batch.solver import Iterate
from terafit.learner.models.linear.solvers import cg, convergence
from tests.learner.models.linear.ranks import linear_fit
from tests.running import predict, train, write_lines


@pytest.mark.parametrize(("workers", "options"), [(1, {}), (2, {"l2": 1}), (1, {"solver": "online"})])
def test_a_third_class_far_down_the_file_makes_the_loss_multinomial(tmp_path, workers, options):
    padding = "x" * 500  # The third class lies beyond the rows that the driver samples.
    lines = [f"{label} | c{label} {padding}" for label in [0, 1] * 1200 + [2] * 200]
    path = write_lines(tmp_path / "rows.vw", lines)
    model, _ = linear_fit(path, workers, **options)
    assert model.settings.loss == "multinomial" and model.classes.names == ("0", "1", "2")
    assert model.weights[1:].max(axis=0).min() > 0


def test_many_classes_are_found_by_a_search_too():
    frame = pd.DataFrame({"label": ["a", "b", "c"] * 40, "x": [0.0, 1.0, 2.0] * 40})
    assert list(terafit.tune(frame, trials=3).predict(frame[:3])) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1, 2], {"loss": "logistic"}, "line .: logistic loss takes two classes"),
        ([0, 1, 2], {"solver": "cocoa"}, "line .: logistic loss takes two classes"),
        ([0.5, 1, 2], {}, "use --loss squared to predict a number"),
    ],
)
def test_many_labels_are_not_always_classes(tmp_path, labels, options, message):
    with pytest.raises(DataError, match=message):
        train(write_lines(tmp_path / "rows.vw", [f"{label} | a" for label in labels]), tmp_path, **options)


def test_empty_numbers_leave_the_slope_alone_even_in_crosses():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"year": random.integers(2000, 2030, 2000) * 1.0, "g": random.choice(["a", "b"], 2000)}
    )
    labels = (frame.year - 2015) / 2
    gapped = frame.assign(year=frame.year.mask(random.random(2000) < 0.05))
    for options in {}, {"quadratic": "year,g"}:
        assert_allclose(
            terafit.train(gapped, labels, loss="squared", **options).predict(frame), labels, atol=0.1
        )


@pytest.mark.parametrize("solver", ["online", "minibatch"])
@pytest.mark.parametrize("first_gap", [0, 29_000])
def test_solvers_that_stream_see_the_mean_in_an_empty_cell(tmp_path, solver, first_gap):
    random = np.random.default_rng(0)
    x = random.normal(1, 1, 30_000)
    frame = pd.DataFrame({"label": x + 1, "x": x, "note": "n" * 60})
    frame.loc[first_gap::7, "x"] = np.nan
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    train(path, tmp_path, loss="squared", solver=solver, passes=1 if solver == "online" else 10)
    assert_allclose(predict(tmp_path, path), frame.x.fillna(1) + 1, atol=0.4)


def test_one_online_pass_learns_no_part_of_a_date_that_the_model_leaves_out():
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(3000) % 20, "D")
    frame = pd.DataFrame({"day": days})
    assert_allclose(
        terafit.train(frame, np.full(3000, 3.0), loss="squared", solver="online").predict(frame), 3, 0.02
    )


@pytest.mark.parametrize("passes", [2, None])
def test_a_solver_whose_objective_rose_has_not_converged(monkeypatch, passes):
    def faulty(fit, start):
        *_, (best, _) = convergence.batch_steps(fit, start)
        yield best._replace(gap=1.0), 1
        yield Iterate(3 * best.weights, 2 * best.objective, 0.0), 2

    random = np.random.default_rng(0)
    columns, labels = random.normal(size=(100, 3)), random.integers(2, size=100)
    optimum = terafit.train(columns, labels, l2=1).summary["objective"]
    monkeypatch.setattr(cg, "solve", lambda fit, state: convergence.converge(fit, state, "faulty", faulty))
    if passes:
        with pytest.warns(terafit.ConvergenceWarning):
            assert not terafit.train(columns, labels, l2=1, solver="cg", passes=passes).summary["converged"]
    else:
        summary = terafit.train(columns, labels, l2=1, solver="cg").summary
        assert summary["handed_over"] == 2 and summary["objective"] == pytest.approx(optimum)
