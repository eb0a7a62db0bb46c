"""The kernel SVM, as a scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from terafit.learner.models.svm.model import KernelModel
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Indices
from terafit.python.estimators.aliases import estimator
from terafit.python.estimators.supervised import Classifier


@estimator
class KernelSVC(Classifier):
    """A kernel SVM, like scikit-learn's `SVC`. It also takes the parameters of `Classifier`.

    More than two classes are fitted one against one.

    Parameters
    ----------
    C : float, optional
        The cost of a unit of hinge loss. By default it is 1 / the mean row weight.
    kernel : {"rbf", "poly"}, default "rbf"
        The kernel: exp(-gamma |x - z|^2), or (gamma x.z + coef0)^degree.
    gamma, degree, coef0
        The kernel's parameters. By default gamma is 1 / the columns' total variance, and degree is 3. Unlike in `SVC`,
        coef0 is 1, so that the polynomial has terms of every degree.
    scale : {"auto", "standard", "none"}, default "auto"
        Whether to standardise the columns.
    solver : {"exact", "icf", "packed-sgd"}, default "exact"
        LIBSVM's optimum, a low-rank kernel by incomplete Cholesky, or kernel SGD, which is for comparison.
    rank : int, default 1500
        The most support vectors that `icf` gives a pair of classes.
    tol : float, default 0.001
        How far a row may violate the optimality conditions.
    passes : int, optional
        The most passes over the rows.

    Examples
    --------
    >>> from terafit import KernelSVC
    >>> corners = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> KernelSVC().fit(corners, [0, 0, 1, 1]).predict(corners).tolist()
    [0, 0, 1, 1]
    """

    FAMILY = "kernel-svm"
    SUPPORTS_MULTICLASS_HINGE = True

    loss: str = "hinge"
    C: float | None = None
    kernel: str = "rbf"
    gamma: float | str | None = None
    degree: int = 3
    coef0: float = 1.0
    scale: str = "auto"
    solver: str = "exact"
    rank: int = KernelSettings.rank
    tol: float = 1e-3
    passes: int | None = None

    def _options(self) -> dict[str, Any]:
        """Ignores the parameters of other kernels and solvers, as scikit-learn does, so that a grid may mix them."""
        options = super()._options()
        for name in KernelSettings(kernel=options["kernel"], solver=options["solver"]).unused_settings():
            options.pop(name, None)
        return options | ({"gamma": None} if options["gamma"] == "scale" else {})

    @property
    def _fitted(self) -> KernelModel:
        check_is_fitted(self)
        assert isinstance(self.model_.fitted, KernelModel)
        return self.model_.fitted

    @property
    def support_(self) -> Indices:
        """The row indices of the support vectors, class by class."""
        by_class = np.split(self._fitted.rows, np.cumsum(self._fitted.counts)[:-1])
        return np.concatenate([by_class[index] for index in self._places])

    @property
    def n_support_(self) -> Indices:
        """The number of support vectors of each class."""
        return self._fitted.counts[self._places]

    @property
    def gamma_(self) -> float | None:
        """The kernel's gamma, as given or as chosen from the data."""
        return self._fitted.settings.gamma
