"""The scikit-learn estimators, in a module for each family. Users' pickles name these modules, so they stay here."""

try:
    from terafit.python.estimators.clusters import KMeans as KMeans
    from terafit.python.estimators.clusters import SpectralClustering as SpectralClustering
    from terafit.python.estimators.kernel import KernelSVC as KernelSVC
    from terafit.python.estimators.linear import LinearClassifier as LinearClassifier
    from terafit.python.estimators.linear import LinearRegressor as LinearRegressor
    from terafit.python.estimators.topics import LatentDirichletAllocation as LatentDirichletAllocation
    from terafit.python.estimators.trees import BoostingClassifier as BoostingClassifier
    from terafit.python.estimators.trees import BoostingRegressor as BoostingRegressor
    from terafit.python.estimators.trees import ForestClassifier as ForestClassifier
    from terafit.python.estimators.trees import ForestRegressor as ForestRegressor
    from terafit.python.estimators.trees import TreeClassifier as TreeClassifier
    from terafit.python.estimators.trees import TreeRegressor as TreeRegressor
except ImportError as error:
    raise ImportError(
        "the estimators need scikit-learn 1.6 or later: pip install 'terafit[sklearn]'"
    ) from error
