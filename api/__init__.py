"""Fit classical models to data too big for one machine.

The names here load on first use, so that importing terafit costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from terafit.learner.errors import DataError as DataError
    from terafit.learner.errors import OptionError as OptionError
    from terafit.learner.errors import TerafitError as TerafitError
    from terafit.learner.models.settings import Range as Range
    from terafit.python.estimators import BoostingClassifier as BoostingClassifier
    from terafit.python.estimators import BoostingRegressor as BoostingRegressor
    from terafit.python.estimators import ForestClassifier as ForestClassifier
    from terafit.python.estimators import ForestRegressor as ForestRegressor
    from terafit.python.estimators import KernelSVC as KernelSVC
    from terafit.python.estimators import KMeans as KMeans
    from terafit.python.estimators import LatentDirichletAllocation as LatentDirichletAllocation
    from terafit.python.estimators import LinearClassifier as LinearClassifier
    from terafit.python.estimators import LinearRegressor as LinearRegressor
    from terafit.python.estimators import SpectralClustering as SpectralClustering
    from terafit.python.estimators import TreeClassifier as TreeClassifier
    from terafit.python.estimators import TreeRegressor as TreeRegressor
    from terafit.python.model import DriftWarning as DriftWarning
    from terafit.python.model import Model as Model
    from terafit.python.model import load_model as load_model
    from terafit.python.training import ConvergenceWarning as ConvergenceWarning
    from terafit.python.training import cluster as cluster
    from terafit.python.training import topics as topics
    from terafit.python.training import train as train
    from terafit.python.training import tune as tune

__version__ = "0.1.0"

_EXPORTS = {
    "python.training": "train tune cluster topics ConvergenceWarning",
    "python.model": "load_model Model DriftWarning",
    "python.estimators": "LinearClassifier LinearRegressor KernelSVC TreeClassifier TreeRegressor ForestClassifier "
    "ForestRegressor BoostingClassifier BoostingRegressor KMeans SpectralClustering LatentDirichletAllocation",
    "learner.models.settings": "Range",
    "learner.errors": "TerafitError OptionError DataError",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
"""The module that defines each public name."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'terafit' has no attribute {name!r}")
    return getattr(import_module(f"terafit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
