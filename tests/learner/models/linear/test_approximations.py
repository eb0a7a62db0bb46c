"""The methods that do not end at the optimum, and the intervals of `--bootstrap`."""

import gzip

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import terafit
from terafit.commands.planning import plan_training
from terafit.jobs import driver
from terafit.learner.errors import OptionError
from terafit.learner.models.model_file import load_model
from tests import running
from tests.jobs.faulty import faulty
from tests.jobs.toy import Recorder
from tests.learner.models.linear.ranks import linear_fit
from tests.learner.models.linear.test_optimum import objective, problem
from tests.running import coefficients, write_matrix


def excess(model, loss, matrix, labels, weights, best, l2):
    return objective(loss, matrix, labels, weights, *coefficients(model, 25), l2=l2) / best - 1


def test_average_is_the_mean_of_each_shards_ridge(tmp_path):
    matrix, labels, _ = problem("squared")
    (folder := tmp_path / "rows").mkdir()
    for k in range(2):  # Compressed files are not cut.
        text = write_matrix(tmp_path / "part.libsvm", matrix[k::2], labels[k::2]).read_bytes()
        (folder / f"{k}.libsvm.gz").write_bytes(gzip.compress(text))
    model = linear_fit(folder, 2, idle=1, solver="average", loss="squared", l2=8, tol=1e-10)[0]
    halves = [Ridge(4).fit(matrix[k::2].toarray(), labels[k::2]) for k in range(2)]
    coef, intercept = coefficients(model, 25)
    np.testing.assert_allclose(coef[:, 0], np.mean([half.coef_ for half in halves], axis=0), atol=1e-3)
    assert model.summary["converged"] is None
    assert model.summary["objective"] == pytest.approx(
        objective("squared", matrix, labels, 1, coef, intercept, l2=8)
    )


@pytest.mark.parametrize("loss", ["logistic", "squared", "multinomial", "hinge"])
def test_minibatch_heads_for_the_penalised_optimum(tmp_path, loss):
    matrix, labels, weights = problem(loss)
    path = write_matrix(tmp_path / "rows.vw", matrix, labels, weights)
    best = linear_fit(path, loss=loss, l2=20, solver="lbfgs")[0].summary["objective"]
    options = {"solver": "minibatch", "loss": loss, "l2": 20, "batch_size": 100}
    _, states = linear_fit(path, 2, idle=1, passes=5, **options)
    model, later = linear_fit(path, state=states[-1], passes=60, **options)
    assert len(later) == 55 and 0 < excess(model, loss, matrix, labels, weights, best, 20) < 0.01


def test_whole_batches_give_the_same_steps_on_any_ranks(tmp_path):
    path = write_matrix(tmp_path / "rows.vw", *problem("logistic"))
    one, three = (linear_fit(path, ranks, solver="minibatch", passes=4, l1=20)[0] for ranks in (1, 3))
    np.testing.assert_allclose(coefficients(one, 25)[0], coefficients(three, 25)[0], atol=1e-9)
    assert 0 < len(one.slots) < 25


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_feature_shards_and_their_master_come_near_the_joint_fit(tmp_path, loss):
    matrix, labels, weights = problem(loss, 4000)
    path = write_matrix(tmp_path / "rows.vw", matrix, labels, weights)
    best = linear_fit(path, loss=loss, l2=0)[0].summary["objective"]
    options = {"solver": "feature-shard", "loss": loss, "shards": 3}
    alone, states = linear_fit(path, passes=3, **options)
    shared, later = linear_fit(path, 3, idle=1, state=states[0], passes=3, **options)
    assert len(later) == 2 and not np.allclose(states[-1]["master"][1:], 1 / 3, atol=0.1)
    for model in alone, shared:
        assert (
            0 < excess(model, loss, matrix, labels, weights, best, 0) < (0.03 if loss == "logistic" else 0.1)
        )


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "average"},
        {"solver": "minibatch", "passes": 3},
        {"solver": "feature-shard", "passes": 3},
        {"bootstrap": 3},
    ],
    ids=lambda options: options.get("solver", "bootstrap"),
)
def test_a_lost_worker_is_made_up_for(tmp_path, options):
    matrix, labels, weights = problem("logistic", 4000)
    path, output = write_matrix(tmp_path / "rows.vw", matrix, labels, weights), str(tmp_path / "model")
    job = plan_training(path, output, options | {"workers": 2}, print)
    spec = faulty(job.spec, tmp_path / "marks", {"at": "round", "rank": 1, "round": 2, "do": "kill"})
    assert driver.run(spec, job.splits, job.where, output=output, listener=Recorder()).recoveries == 1
    unbroken = objective(
        "logistic", matrix, labels, weights, *coefficients(linear_fit(path, 2, **options)[0], 25)
    )
    assert abs(excess(load_model(output), "logistic", matrix, labels, weights, unbroken, 0)) < 0.02


@pytest.fixture(scope="module")
def planted():
    random = np.random.default_rng(0)
    matrix, slopes = random.normal(size=(4000, 5)), random.normal(size=5)
    return matrix, matrix @ slopes + 3 + 2 * random.normal(size=4000)


def test_intervals_match_the_closed_form_and_cover_new_labels(planted, tmp_path):
    (matrix, labels), known = planted, slice(0, 1000)
    model = terafit.train(matrix[known], labels[known], loss="squared", l2=0, bootstrap=60)
    design = np.column_stack([matrix, np.ones(4000)])
    errors = 2 * np.sqrt((design @ np.linalg.inv(design[known].T @ design[known]) * design).sum(axis=1))
    bounds, of_labels = (model.predict_interval(matrix, 0.9, of_labels=wanted) for wanted in (False, True))
    assert np.mean(np.diff(bounds)[:, 0] / (2 * 1.645 * errors)) == pytest.approx(1, abs=0.12)
    np.testing.assert_allclose(bounds.mean(axis=1), model.predict(matrix))
    assert np.mean(((of_labels[:, 0] < labels) & (labels < of_labels[:, 1]))[1000:]) == pytest.approx(
        0.9, abs=0.025
    )

    model.save(tmp_path / "model")
    path = write_matrix(tmp_path / "rows.libsvm", matrix[:9], labels[:9])
    printed = np.loadtxt(
        running.terafit("predict", tmp_path / "model", path, "--interval", 0.9).stdout.splitlines()
    )
    np.testing.assert_allclose(printed[:, 1:], np.hstack([bounds, of_labels])[:9])
    np.testing.assert_allclose(model.predict_interval(path), bounds[:9])


@pytest.mark.parametrize("solver", ["online", "cocoa"])
def test_bounds_on_probabilities_narrow_with_more_rows(planted, solver):
    matrix, labels = planted[0], planted[1] > 3
    widths = []
    for rows in 250, 4000:
        model = terafit.LinearClassifier(solver=solver, bootstrap=12).fit(matrix[:rows], labels[:rows]).model_
        (lower, upper), chances = model.predict_interval(matrix).T, model.predict(matrix)
        assert ((lower > 0) & (lower < chances) & (chances < upper) & (upper < 1)).all()
        widths.append(np.mean(upper - lower))
    assert widths[1] < widths[0] / 1.8


def test_replicates_do_not_depend_on_the_ranks(tmp_path):
    path = write_matrix(tmp_path / "rows.libsvm", *problem("logistic")[:2])
    one, states = linear_fit(path, bootstrap=3, l2=1, holdout=0.2)
    two, _ = linear_fit(path, 2, state=states[0], bootstrap=3, l2=1, holdout=0.2)
    np.testing.assert_allclose(one.replicates[1:][one.slots.argsort()], two.replicates[1:], atol=1e-3)
    assert one.summary["converged"] and one.summary["validation"]["rows"]


def test_intervals_are_refused_without_replicates_or_a_level(planted):
    plain, bagged = (terafit.train(*planted, loss="squared", l2=1, bootstrap=fits) for fits in (0, 2))
    with pytest.raises(OptionError, match="trained with --bootstrap"):
        plain.predict_interval(planted[0])
    with pytest.raises(OptionError, match="between 0 and 1"):
        bagged.predict_interval(planted[0], 90)


@pytest.mark.parametrize(
    ("solver", "loss", "ranks"),
    [("online", "logistic", 1), ("average", "logistic", 2), ("minibatch", "squared", 2)],
)
def test_rows_sorted_by_label_bring_a_warning(tmp_path, solver, loss, ranks):
    matrix, labels, _ = problem(loss)
    for order, warned in (labels.argsort(), True), (np.arange(len(labels)), False):
        path = write_matrix(tmp_path / "rows.libsvm", matrix[order], labels[order])
        summary = linear_fit(path, ranks, solver=solver, loss=loss, l2=1)[0].summary
        assert ("sorted or grouped by label" in summary.get("warning", "")) == warned
