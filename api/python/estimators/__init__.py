"""scikit-learn estimators: a module for each family."""

try:
    from terafit.python.estimators.linear import LinearClassifier as LinearClassifier
    from terafit.python.estimators.linear import LinearRegressor as LinearRegressor
except ImportError as error:
    raise ImportError(
        "the estimators need scikit-learn 1.6 or later: pip install 'terafit[sklearn]'"
    ) from error
