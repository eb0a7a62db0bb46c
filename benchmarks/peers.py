"""Libraries as programs: `python peers.py TOOL SOLVER STOP L2 OUTPUT INPUT...`.

Each imports only what it needs, and saves an array: the intercepts, then a row for each column.
"""

import os
import sys
import time

import numpy as np

LOADED = "the data is loaded"
CORES = len(os.sched_getaffinity(0))


def _load(path):
    from sklearn.datasets import load_svmlight_file

    rows, labels = load_svmlight_file(path, zero_based=False)
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    print(LOADED, flush=True)
    return rows, labels


def _table(model):
    return np.vstack([np.ravel(model.intercept_), np.atleast_2d(model.coef_).T])


def scikit_learn(solver, stop, l2, path):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=1 / l2, solver=solver, max_iter=int(stop), tol=1e-12, random_state=0)
    return _table(model.fit(*_load(path)))


def liblinear(solver, stop, l2, path):
    from liblinear.liblinearutil import train

    rows, labels = _load(path)
    model = train(labels, rows, f"-s 0 -c {1 / l2} -B 1 -R -e {stop} -m {CORES} -q")
    weights = np.ctypeslib.as_array(model.w, (rows.shape[1] + 1,))
    return np.roll(weights, 1)[:, None] * model.get_labels()[0]


def spark_session(scratch):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": "12g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": scratch,
        "spark.ui.enabled": "false",
    }
    return SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()


def spark(solver, stop, l2, path, rows, columns, scratch):
    from pyspark.ml.classification import LogisticRegression

    data = spark_session(scratch).read.format("libsvm").option("numFeatures", columns).load(path)
    # Spark penalises the mean loss, and with standardization the weights of the scaled columns.
    learner = LogisticRegression(regParam=l2 / int(rows), standardization=False, maxIter=int(stop), tol=0)
    model = learner.fit(data.withColumn("label", (data["label"] + 1) / 2))
    return np.append(model.intercept, model.coefficients.toArray())[:, None]


def _timed_fit(model, *paths, dtype=np.float32):
    from scipy import sparse

    *arrays, labels, slots = map(np.load, paths)
    rows = sparse.csr_matrix(tuple(arrays), (len(labels), len(slots)), dtype)
    print(f"{LOADED} at {time.time()}", flush=True)
    started = time.perf_counter()
    model.fit(rows, labels)
    print(f"fitted in {time.perf_counter() - started} s")
    return _table(model)


def snap_ml(solver, stop, l2, *paths):
    from snapml import LogisticRegression

    settings = {"regularizer": l2, "fit_intercept": True, "n_jobs": CORES, "tol": 1e-12, "random_state": 0}
    return _timed_fit(LogisticRegression(dual=solver == "dual", max_iter=int(stop), **settings), *paths)


def terafit_fit(solver, stop, l2, *paths):
    from terafit import LinearClassifier

    return _timed_fit(LinearClassifier(l2=l2, solver=solver, passes=int(stop)), *paths)


def _lasso(solver, stop, l1):
    """Returns scikit-learn's lasso for the summed loss. Its Gram solver is much faster on few columns, but needs dense
    rows.
    """
    from sklearn.linear_model import Lasso

    class Summed(Lasso):
        def fit(self, rows, labels):
            self.alpha = l1 / len(labels)
            return super().fit(rows.toarray(order="F") if solver == "gram" else rows, labels)

    return Summed(precompute=solver == "gram", tol=stop, max_iter=100_000, copy_X=False)


def lasso(solver, stop, l1, path):
    return _table(_lasso(solver, stop, l1).fit(*_load(path)))


def lasso_fit(solver, stop, l1, *paths):
    """Times the lasso in float64, because in float32 its coordinate descent can stall before it reaches the gap."""
    return _timed_fit(_lasso(solver, stop, l1), *paths, dtype=np.float64)


def terafit_lasso_fit(solver, stop, l1, *paths):
    from terafit import LinearRegressor

    return _timed_fit(LinearRegressor(l1=l1, l2=0, solver=solver, tol=stop), *paths, dtype=np.float64)


if __name__ == "__main__":
    tool, solver, stop, l2, output, *inputs = sys.argv[1:]
    np.save(output, globals()[tool](solver, float(stop), float(l2), *inputs))
