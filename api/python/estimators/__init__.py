"""scikit-learn estimators: a module for each family."""

try:
    from terafit.python.estimators.kernel import KernelSVC as KernelSVC
    from terafit.python.estimators.linear import LinearClassifier as LinearClassifier
    from terafit.python.estimators.linear import LinearRegressor as LinearRegressor
    from terafit.python.estimators.topics import LatentDirichletAllocation as LatentDirichletAllocation
except ImportError as error:
    raise ImportError(
        "the estimators need scikit-learn 1.6 or later: pip install 'terafit[sklearn]'"
    ) from error
