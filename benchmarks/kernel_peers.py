"""Kernel SVM libraries as programs, each importing only what it needs.

python kernel_peers.py train TOOL C GAMMA DATA MODEL
python kernel_peers.py predict TOOL MODEL DATA PREDICTIONS
python kernel_peers.py in_memory TOOL C GAMMA DATA TEST
"""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from peers import LOADED
from sklearn.datasets import load_svmlight_file

CACHE_MB = 4000


def _load(path, columns=None):
    rows, labels = load_svmlight_file(path, n_features=columns, zero_based=False)
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return rows, labels


def _for_estimators(path, columns=None):
    """Makes the rows dense if they have enough non-zeros for `SVC` to be faster that way."""
    rows, labels = _load(path, columns)
    return rows.toarray() if rows.nnz > 0.15 * np.prod(rows.shape) else rows, labels


def _estimator(tool, cost, gamma):
    if tool == "terafit":
        from terafit import KernelSVC

        return KernelSVC(C=float(cost), gamma=float(gamma))
    from sklearn.svm import SVC

    return SVC(C=float(cost), gamma=float(gamma), cache_size=CACHE_MB)


def train(tool, cost, gamma, data, model):
    if tool == "SVC":
        Path(model).write_bytes(pickle.dumps(_estimator(tool, cost, gamma).fit(*_for_estimators(data))))
        return
    from libsvm.svmutil import svm_save_model, svm_train

    rows, labels = _load(data)
    svm_save_model(model, svm_train(labels, rows, f"-c {cost} -g {gamma} -m {CACHE_MB} -q"))


def predict(tool, model, data, predictions):
    if tool == "SVC":
        fitted = pickle.loads(Path(model).read_bytes())
        rows = _load(data, fitted.n_features_in_)[0]
        found = fitted.predict(rows.toarray() if isinstance(fitted.support_vectors_, np.ndarray) else rows)
    else:
        from libsvm.svmutil import svm_load_model, svm_predict

        found = svm_predict([], _load(data)[0], svm_load_model(model), "-q")[0]
    np.savetxt(predictions, found, "%d")


def in_memory(tool, cost, gamma, data, test):
    """Times `fit` alone. A first fit on a few rows loads the code, as in all but the first fit of a grid search."""
    (rows, labels), estimator = _for_estimators(data), _estimator(tool, cost, gamma)
    estimator.fit(rows[:200], labels[:200])
    print(f"{LOADED} at {time.time()}", flush=True)
    started = time.perf_counter()
    estimator.fit(rows, labels)
    print(f"fitted in {time.perf_counter() - started} s", flush=True)
    others, answers = _load(test, rows.shape[1])
    print("accuracy", estimator.score(others.toarray() if isinstance(rows, np.ndarray) else others, answers))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
