"""The other solvers of the same objective, against the default one, which `test_optimum` checks."""

import gzip

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from terafit.commands.planning import plan_training
from terafit.jobs import driver
from terafit.learner.errors import OptionError
from terafit.learner.losses.registry import LOSSES, get_loss
from terafit.learner.models.linear.solvers import cocoa
from terafit.learner.models.linear.solvers.registry import SOLVERS
from terafit.learner.models.model_file import load_model
from tests.jobs.faulty import faulty
from tests.jobs.toy import Recorder
from tests.learner.models.linear.ranks import linear_fit
from tests.learner.models.linear.test_optimum import objective, peer, problem
from tests.running import coefficients, terafit, write_lines, write_matrix

EXACT = "cg", "newton", "cocoa", "cocoa-primal", "admm"
PAIRS = [(solver, loss) for solver in EXACT for loss in LOSSES if SOLVERS[solver].fits(get_loss(loss))]
L1_SOLVERS = [solver for solver in ("lbfgs", *EXACT) if SOLVERS[solver].l1]


def assert_optimal(model, wanted, *, unaided=True):
    summary = model.summary
    assert summary["converged"] and not (unaided and "handed_over" in summary)
    assert summary["objective"] == pytest.approx(wanted, rel=1e-4)


def optimum(path, **options):
    return linear_fit(path, **options | {"solver": "lbfgs", "tol": 1e-6})[0].summary["objective"]


def rows_with_offsets(folder, loss, *shape):
    """Also with row weights, and with a feature that some rows name several times."""
    matrix, labels, weights = problem(loss, *shape)
    lines = write_matrix(folder / "rows.vw", matrix, labels, weights).read_text().splitlines()
    lines = (line.replace(" |", f" {i % 3 / 5} |") + " twice" * (i % 4) for i, line in enumerate(lines))
    return write_lines(folder / "rows.vw", lines)


@pytest.mark.parametrize(("solver", "loss"), PAIRS)
def test_every_loss_with_weights_and_offsets(tmp_path, solver, loss):
    path, options = rows_with_offsets(tmp_path, loss, 300), {"loss": loss, "l2": 2, "tau": 0.8}
    wanted = optimum(path, **options)
    model, states = linear_fit(path, solver=solver, **options)
    assert_optimal(model, wanted)
    assert all(state["objective"] * (1 - state["gap"]) <= wanted * (1 + 1e-6) for state in states[-3:])


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize(("loss", "l1"), [("squared", 100), ("logistic", 1)])
def test_l1_gives_exactly_scikit_learns_zeros(tmp_path, loss, l1, l2):
    matrix, labels, weights = problem(loss, 150, 1500, 0.02)
    other = peer(loss, l1, l2, weights.sum()).fit(matrix.toarray(), labels, sample_weight=weights)
    wanted = other.coef_.ravel()
    best = objective(loss, matrix, labels, weights, wanted, other.intercept_, l1, l2)
    # The peer's answer meets the optimality conditions strictly, so no other set of zeros is optimal.
    scores = matrix @ wanted + other.intercept_
    residuals = scores - labels if loss == "squared" else -labels / (1 + np.exp(labels * scores))
    gradient = matrix.T @ (weights * residuals) + l2 * wanted
    np.testing.assert_allclose(gradient[wanted != 0], -l1 * np.sign(wanted[wanted != 0]), rtol=1e-5)
    assert np.abs(gradient[wanted == 0]).max() < 0.9999 * l1 and 20 < np.count_nonzero(wanted) < 500

    path, options = write_matrix(tmp_path / "rows.vw", matrix, labels, weights), {"l1": l1, "l2": l2}
    for solver in L1_SOLVERS:
        assert_optimal(linear_fit(path, 2, solver=solver, loss=loss, **options)[0], best)
        # Within the default tolerance of the optimum, a weight may still be on its way to zero or from it.
        model = linear_fit(path, 2, solver=solver, loss=loss, tol=1e-8, **options)[0]
        assert_optimal(model, best)
        assert model.slots.tolist() == np.flatnonzero(wanted).tolist(), solver
        value = objective(loss, matrix, labels, weights, *coefficients(model, 1500), l1, l2)
        assert value == pytest.approx(model.summary["objective"], rel=1e-9)


@pytest.mark.parametrize(
    ("solver", "more"),
    [(solver, {}) for solver in EXACT]
    + [("cocoa", {"aggregation": "average"}), ("cocoa", {"loss": "hinge"})],
)
def test_other_ranks_go_on_from_a_round(tmp_path, solver, more):
    path = rows_with_offsets(tmp_path, "logistic", 600)
    wanted = optimum(path, l2=3, loss=more.get("loss", "logistic"))
    model, states = linear_fit(path, 3, idle=1, solver=solver, l2=3, **more)
    assert_optimal(model, wanted)
    assert_optimal(linear_fit(path, 2, state=states[1], solver=solver, l2=3, **more)[0], wanted)


@pytest.mark.parametrize("solver", EXACT)
def test_starts_priors_holdouts_and_no_constant(tmp_path, solver):
    matrix, labels, weights = problem("logistic")
    path, initial_model = write_matrix(tmp_path / "rows.vw", matrix, labels, weights), tmp_path / "earlier"
    with initial_model.open("wb") as stream:
        linear_fit(path, l2=30)[0].to_archive().write(stream)
    for options in (
        {"init": initial_model, "l2": 3},
        {"prior": initial_model, "l2": 3},
        {"l2": "auto"},
        {"holdout": 0.3, "early_stop": 0, "l2": 3},
        {"noconstant": True, "class_weight": "balanced", "l2": 3},
    ):
        assert_optimal(linear_fit(path, solver=solver, **options)[0], optimum(path, **options))


@pytest.mark.parametrize("solver", EXACT)
def test_wild_columns_and_sorted_rows_end_at_the_optimum(tmp_path, solver):
    matrix, labels, _ = problem("logistic", 400, 6, 1.0)
    wild, order = (
        matrix.toarray() * [1e-9, 1e9, 30, 1e3, 1, 1] + [0, 0, 20240131, 0, -122, 0],
        labels.argsort(),
    )
    path = write_matrix(tmp_path / "rows.libsvm", wild[order], labels[order])
    model = linear_fit(path, 2, solver=solver, l2=1)[0]
    assert_optimal(model, optimum(path, l2=1), unaided=solver in ("cg", "newton"))


@pytest.mark.parametrize("solver", EXACT)
def test_running_out_of_passes_is_not_convergence(tmp_path, solver):
    matrix, labels, weights = problem("logistic")
    model = linear_fit(
        write_matrix(tmp_path / "rows.vw", matrix, labels, weights), solver=solver, l2=0.1, passes=4
    )[0]
    value = objective("logistic", matrix, labels, weights, *coefficients(model, 25), l2=0.1)
    assert model.summary["converged"] is False and model.summary["objective"] == pytest.approx(value)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_cocoa_on_crossed_rows_without_an_active_set(tmp_path, monkeypatch, loss):
    monkeypatch.setattr(cocoa, "_FEW_FEATURES", 0)
    path = write_matrix(tmp_path / "rows.vw", *problem(loss, 5000, 60, 0.1))
    options = {"loss": loss, "l2": 30, "quadratic": "::"}
    models = [linear_fit(path, threads=threads, solver="cocoa", **options)[0] for threads in (3, 3)]
    assert_optimal(models[0], linear_fit(path, solver="lbfgs", **options)[0].summary["objective"])
    assert np.array_equal(models[0].weights, models[1].weights)


def test_columns_that_outgrow_the_memory_are_left_to_lbfgs(tmp_path, monkeypatch):
    monkeypatch.setattr("terafit.learner.models.linear.solvers.cocoa_primal._ENTRY_BYTES", 1 << 30)
    path = rows_with_offsets(tmp_path, "squared", 300)
    model = linear_fit(path, 2, solver="cocoa-primal", loss="squared", l1=50, l2=0)[0]
    assert model.summary["handed_over"]
    assert_optimal(model, optimum(path, loss="squared", l1=50, l2=0), unaided=False)


@pytest.mark.parametrize("solver", EXACT)
def test_public_sets_reach_their_references(data, tmp_path, solver):
    for name, reference in ("ijcnn1", 9389.241), ("a9a", 10528.572):
        path = tmp_path / f"{name}.libsvm"
        path.write_bytes(gzip.decompress((data / f"{name}.train.libsvm.gz").read_bytes()))
        assert_optimal(linear_fit(path, solver=solver, l2=1)[0], reference)


@pytest.mark.parametrize("solver", EXACT)
def test_five_workers_of_which_one_is_lost_reach_scikit_learns_optimum(tmp_path, solver):
    matrix, labels, _ = problem("logistic", 20_000, 120, 0.1)
    matrix, path = matrix.ceil(), write_matrix(tmp_path / "rows.libsvm", matrix.ceil(), labels)
    other = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(matrix, labels)
    reference = objective("logistic", matrix, labels, 1, other.coef_, other.intercept_, l2=1)
    job = plan_training(
        path, output := str(tmp_path / "model"), {"solver": solver, "l2": 1, "workers": 5}, print
    )
    spec = faulty(job.spec, tmp_path / "marks", {"at": "round", "rank": 1, "round": 2, "do": "kill"})
    assert driver.run(spec, job.splits, job.where, output=output, listener=Recorder()).recoveries == 1
    assert_optimal(model := load_model(output), reference)
    value = objective("logistic", matrix, labels, 1, *coefficients(model, matrix.shape[1]), l2=1)
    assert value == pytest.approx(reference, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, "hybrid"),
        ({"loss": "hinge"}, "cocoa"),
        ({"loss": "hinge", "busy": 2}, "hybrid"),
        ({"loss": "hinge", "l2": 0, "passes": 3}, "hybrid"),
        ({"loss": "hinge", "solver": "hybrid", "passes": 3}, "hybrid"),
        ({"loss": "squared", "l1": 9, "l2": 0}, "cocoa-primal"),
    ],
)
def test_the_default_picks_by_the_problem(tmp_path, options, wanted):
    matrix = sparse.random(1000, 40, 0.3, "csr", rng=0)
    path = write_matrix(
        tmp_path / "rows.libsvm", matrix, np.where(matrix @ np.resize([1, -1], 40) > 0, 1, -1)
    )
    assert linear_fit(path, **{"l2": 1} | options)[0].summary["solver"] == wanted


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"solver": "newton", "loss": "hinge"},
            "newton cannot fit hinge loss; .*: auto, hybrid, lbfgs, cg, cocoa,",
        ),
        ({"solver": "cocoa", "l1": 1}, "cannot take --l1"),
        ({"solver": "cocoa-primal", "l2": 0}, "without a penalty"),
        ({"solver": "minibatch", "l2": "auto"}, "cannot choose a penalty"),
        ({"solver": "feature-shard", "l2": 1}, "cannot take --l2"),
        ({"batch_size": 9}, "applies only with --solver minibatch"),
        ({"bootstrap": 1}, "from 2 to 1,000"),
        ({"bootstrap": 5, "loss": "multinomial"}, "one score a row"),
    ],
)
def test_a_bad_pairing_is_refused_before_any_job(clicks, tmp_path, options, cause):
    with pytest.raises(OptionError, match=cause):
        plan_training(clicks / "train.vw", tmp_path / "model", options, print)


def test_the_help_names_the_solvers_that_exist_for_comparison():
    assert "for comparison: admm, minibatch, feature-shard." in " ".join(
        terafit("train", "--help").stdout.split()
    )


def test_a_refusal_on_the_command_line(clicks, tmp_path):
    done = terafit("train", clicks / "train.vw", "-o", tmp_path / "m", "--solver", "cg", "--l1", 1, code=2)
    assert "--solver cg cannot take --l1" in done.stderr
