"""The default solver against independent ones, by the objective that the saved weights really have."""

import gzip

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import linear_model, svm
from sklearn.datasets import load_svmlight_file

from tests.running import coefficients, evaluate, terafit, train, write_lines, write_matrix

VALUES = {
    "logistic": lambda y, z: np.logaddexp(0, -y * z[:, 0]),
    "multinomial": lambda y, z: special.logsumexp(z, axis=1) - z[np.arange(len(y)), y],
    "squared": lambda y, z: (y - z[:, 0]) ** 2 / 2,
    "hinge": lambda y, z: np.maximum(1 - y * z[:, 0], 0),
    "squared-hinge": lambda y, z: np.maximum(1 - y * z[:, 0], 0) ** 2,
    "quantile": lambda y, z: np.maximum(0.8 * (y - z[:, 0]), -0.2 * (y - z[:, 0])),
    "poisson": lambda y, z: special.xlogy(y, y) - y * z[:, 0] - y + np.exp(z[:, 0]),
}


def objective(loss, matrix, labels, weights, coef, intercept, l1=0.0, l2=0.0):
    coef = coef.reshape(matrix.shape[1], -1)
    return (
        (weights * VALUES[loss](labels, matrix @ coef + intercept)).sum()
        + l1 * abs(coef).sum()
        + l2 / 2 * (coef**2).sum()
    )


def problem(loss, rows=600, columns=25, density=0.3):
    random = np.random.default_rng(1)
    matrix = sparse.random(rows, columns, density, "csr", rng=random)
    scores = matrix @ random.normal(size=(columns, 4)) + random.normal(size=(rows, 4))
    if loss == "multinomial":
        labels = scores.argmax(axis=1)
    elif loss == "poisson":
        labels = random.poisson(np.exp(scores[:, 0] / 2))
    else:
        labels = (
            scores[:, 0] * 30 + 500 if loss in ("squared", "quantile") else np.where(scores[:, 0] > 0, 1, -1)
        )
    return matrix, labels, random.integers(1, 4, rows)


def peer(loss, l1, l2, total):
    tight = {"tol": 1e-10, "max_iter": 100_000}
    if loss in ("logistic", "multinomial"):
        solver = "saga" if l1 else "newton-cg"
        return linear_model.LogisticRegression(
            C=1 / (l1 + l2), l1_ratio=l1 / (l1 + l2), solver=solver, **tight
        )
    return {
        "squared": lambda: (
            linear_model.ElasticNet((l1 + l2) / total, l1_ratio=l1 / (l1 + l2), **tight)
            if l1
            else linear_model.Ridge(l2, **tight)
        ),
        "hinge": lambda: svm.SVC(C=1 / l2, kernel="linear", tol=1e-7),
        "squared-hinge": lambda: svm.LinearSVC(C=1 / l2, dual=False, intercept_scaling=300, **tight),
        "quantile": lambda: linear_model.QuantileRegressor(quantile=0.8, alpha=l1 / total),
        "poisson": lambda: linear_model.PoissonRegressor(alpha=l2 / total, solver="newton-cholesky", **tight),
    }[loss]()


@pytest.mark.parametrize("shape", [(600, 25, 0.3), (150, 1500, 0.02)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("loss", "l1", "l2"),
    [(loss, 0, 0.5) for loss in VALUES if loss != "quantile"]
    + [
        ("quantile", 0.7, 0),
        ("logistic", 3, 0),
        ("multinomial", 1, 0.5),
        ("squared", 100, 0),
        ("squared", 50, 2),
    ],
)
def test_every_loss_reaches_an_independent_solvers_optimum(tmp_path, loss, l1, l2, shape):
    matrix, labels, weights = problem(loss, *shape)
    model = train(
        write_matrix(tmp_path / "rows.vw", matrix, labels, weights),
        tmp_path,
        loss=loss,
        l1=l1,
        l2=l2,
        tau=0.8,
    )
    other = peer(loss, l1, l2, weights.sum()).fit(matrix.toarray(), labels, sample_weight=weights)
    coef, intercept = coefficients(model, shape[1])
    ours = objective(loss, matrix, labels, weights, coef, intercept, l1, l2)
    assert model.summary["converged"] and model.summary["objective"] == pytest.approx(ours, rel=1e-9)
    assert ours == pytest.approx(
        objective(loss, matrix, labels, weights, other.coef_.T, other.intercept_, l1, l2), rel=1e-4
    )
    if l1 and loss != "quantile":
        zeros = other.coef_.T.reshape(coef.shape) == 0
        assert zeros.any() and np.mean(zeros == (coef == 0)) > 0.98


@pytest.mark.parametrize("solver", ["hybrid", "lbfgs"])
@pytest.mark.parametrize("loss", ["logistic", "squared", "hinge", "poisson", "multinomial"])
def test_the_scale_and_place_of_columns_do_not_matter(tmp_path, loss, solver):
    """Without a penalty, an affine change of the columns leaves the optimum as it is."""
    matrix, labels, _ = problem(loss, 2000, 8, 1.0)
    plain = np.round(matrix.toarray() * 1000)
    plain[:, 7] = np.round(plain[:, 7] / 100)
    wild = plain * [1e-20, 1e20, 1, 1, 1e-3, 1e3, 1, 1] + [0, 0, 20240131, 1.7e12, -122, 0, 0, 0]
    wild[:, 6] = (
        1.7e9 + 1e4 * plain[:, 6]
    )  # A start time, and an end time that differs from it only slightly.
    wild[:, 7] = wild[:, 6] + plain[:, 7]
    wild = np.column_stack([wild, np.full(2000, 2027.0), wild[:, 1]])
    wanted, found = (
        train(
            write_matrix(tmp_path / "rows.libsvm", columns, labels), tmp_path, loss=loss, l2=0, solver=solver
        ).summary
        for columns in (plain / 1000 - 0.5, wild)
    )
    assert found["converged"] and found["objective"] == pytest.approx(wanted["objective"], rel=1e-4)


def test_no_constant(tmp_path):
    matrix, labels, _ = problem("squared")
    coef, intercept = coefficients(
        train(
            write_matrix(tmp_path / "rows.vw", matrix, labels),
            tmp_path,
            loss="squared",
            l2=2,
            noconstant=True,
        ),
        25,
    )
    assert intercept == 0
    np.testing.assert_allclose(
        coef[:, 0],
        np.linalg.solve((matrix.T @ matrix).toarray() + 2 * np.eye(25), matrix.T @ labels),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("name", "reference", "test_loss"), [("a9a", 10528.572, 0.32406), ("ijcnn1", 9389.241, 0.21092)]
)
@pytest.mark.parametrize(
    ("workers", "by_label"), [(1, False), (2, False), (7, False), (1, True), (2, True), (7, True)]
)
def test_public_sets_reach_their_references(data, tmp_path, name, reference, test_loss, workers, by_label):
    lines = gzip.decompress((data / f"{name}.train.libsvm.gz").read_bytes()).decode().splitlines()
    lines = sorted(lines, key=lambda line: float(line.split()[0])) if by_label else lines
    inputs = [write_lines(tmp_path / "empty.libsvm", []), write_lines(tmp_path / "rows.libsvm", lines)]
    model = train(inputs, tmp_path, l2=1, workers=workers)
    matrix, labels = load_svmlight_file(inputs[1], zero_based=True)
    assert objective(
        "logistic", matrix, labels, 1, *coefficients(model, matrix.shape[1]), l2=1
    ) == pytest.approx(reference, rel=1e-4)
    assert (model.summary["converged"], model.summary["rows"]) == (True, len(lines))
    assert evaluate(tmp_path, data / f"{name}.test.libsvm.gz")["log_loss"] == pytest.approx(
        test_loss, abs=1e-4
    )


@pytest.mark.parametrize(("name", "accuracy"), [("ijcnn1", 0.9211), ("mnist38", 0.9693)])
def test_hinge_loss_on_public_sets(data, tmp_path, name, accuracy):
    assert train(data / f"{name}.train.libsvm.gz", tmp_path, l2=1, loss="hinge").summary["converged"]
    assert evaluate(tmp_path, data / f"{name}.test.libsvm.gz")["accuracy"] == pytest.approx(
        accuracy, abs=0.002
    )


@pytest.mark.parametrize("workers", [1, 3])
def test_the_same_command_saves_the_same_bytes(tmp_path, clicks, workers):
    for name in "ab":
        terafit("train", clicks / "train.vw", "-o", tmp_path / name, "--workers", workers, "--threads", 3)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_warm_start_saves_passes_and_changes_nothing_else(clicks, tmp_path):
    rows = clicks / "test.vw"
    cold = train(rows, tmp_path, l2=1, solver="lbfgs").summary
    for solver in "lbfgs", "hybrid":
        warm = train(rows, tmp_path, l2=1, solver=solver, init=tmp_path / "model").summary
        assert warm["passes"] < cold["passes"] / 2 and warm["objective"] == pytest.approx(
            cold["objective"], rel=1e-4
        )


def test_running_out_of_passes_is_said(clicks, tmp_path):
    done = terafit("train", clicks / "test.vw", "-o", tmp_path / "m", "--l2", 1, "--passes", 4, code=4)
    assert (
        "did not converge" in done.stderr
        and done.stdout.split()[-2:] == ["converged", "no"]
        and (tmp_path / "m").exists()
    )
