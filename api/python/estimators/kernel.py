"""The kernel SVM's estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from terafit.learner.models.svm.model import KernelModel
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Indices
from terafit.python.estimators.supervised import Classifier


@dataclass(kw_only=True, repr=False, eq=False)
class KernelSVC(Classifier):
    """A kernel SVM, as scikit-learn's `SVC`. More than two classes are fitted one against one.

    The parameters are the options of `terafit.train`, and `options` takes any that have no parameter.
    `model_` is the fitted `terafit.Model`.
    """

    FAMILY = "kernel-svm"
    HINGE_TAKES_MANY = True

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
        """As in scikit-learn, a parameter of another kernel or solver is passed over, so a grid may mix them."""
        options = super()._options()
        for name in KernelSettings(kernel=options["kernel"], solver=options["solver"]).without_effect():
            options.pop(name, None)
        return options | ({"gamma": None} if options["gamma"] == "scale" else {})

    @property
    def _fitted(self) -> KernelModel:
        check_is_fitted(self)
        assert isinstance(self.model_.fitted, KernelModel)
        return self.model_.fitted

    @property
    def support_(self) -> Indices:
        """The support vectors' row numbers, class by class."""
        by_class = np.split(self._fitted.rows, np.cumsum(self._fitted.counts)[:-1])
        return np.concatenate([by_class[place] for place in self._places])

    @property
    def n_support_(self) -> Indices:
        return self._fitted.counts[self._places]

    @property
    def gamma_(self) -> float | None:
        return self._fitted.settings.gamma
