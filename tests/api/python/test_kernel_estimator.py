import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from terafit import KernelSVC
from tests.learner.models.svm.shapes import rings


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass_but_for_those_that_svc_fails():
    """Those two want a weight to equal repetition within 1e-7, far inside the solver's tolerance."""
    results = check_estimator(KernelSVC(), on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert len(results) > 50
    assert failed.keys() <= {
        f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")
    }, failed


@pytest.mark.parametrize("names", [["legit", "fraud"], ["b", "C", "a"]])
def test_it_is_svc(names):
    X, indices = rings(400, len(names))
    y, options = np.array(names)[indices], {"C": 3, "gamma": 0.5, "class_weight": "balanced", "tol": 1e-5}
    ours, theirs = KernelSVC(**options).fit(X, y), SVC(break_ties=True, **options).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    assert ours.support_.tolist() == theirs.support_.tolist()
    assert ours.n_support_.tolist() == theirs.n_support_.tolist()
    assert not hasattr(ours, "predict_proba")


@pytest.mark.filterwarnings("ignore:the model is hardly")
def test_a_grid_may_mix_kernels():
    grid = {"kernel": ["poly", "rbf"], "degree": [1], "gamma": ["scale"]}
    assert (
        GridSearchCV(KernelSVC(), grid, cv=2, error_score="raise").fit(*rings(300)).best_params_["kernel"]
        == "rbf"
    )
