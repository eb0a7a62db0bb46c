"""Libraries as programs: `python cluster_peers.py TOOL K INPUT OUTPUT OPTIONS`, with the options as JSON.

Each imports only what it needs. k-means saves its centres, and spectral clustering its labels. The time of `fit`
alone is printed.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from peers import CORES, LOADED, spark_session


def _load(path):
    if path.endswith(".npy"):
        return np.load(path)
    if path.endswith(".npz"):
        from scipy.sparse import load_npz

        return load_npz(path)
    if path.endswith(".csv"):
        import polars  # Quicker from this CSV to a matrix than pyarrow or numpy.

        return polars.read_csv(path, schema=dict.fromkeys(_columns(path), polars.Float32)).to_numpy(
            order="c", writable=True
        )
    from sklearn.datasets import load_svmlight_file

    rows = load_svmlight_file(path, dtype=np.float32, zero_based=False)[0]
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return rows


def _columns(path):
    with Path(path).open() as stream:
        return stream.readline().strip().replace('"', "").split(",")


def _timed(fit, path):
    rows = _load(path)
    print(f"{LOADED} at {time.time()}", flush=True)
    started = time.perf_counter()
    result = fit(rows)
    print(f"fitted in {time.perf_counter() - started} s")
    return result


def terafit(k, path, start=None, passes=300):
    from terafit import KMeans

    return _timed(KMeans(k, init=start and np.load(start), passes=passes).fit, path).cluster_centers_


def scikit_learn(k, path, algorithm, start=None, passes=300):
    from sklearn.cluster import KMeans

    init = np.load(start) if start else "k-means++"
    model = KMeans(k, init=init, n_init=1, max_iter=passes, algorithm=algorithm, copy_x=False, random_state=0)
    return _timed(model.fit, path).cluster_centers_


def faiss(k, path, start=None, passes=25, all_rows=True, pruning=False):
    # The OpenBLAS in faiss's wheel does not know recent processors, and would fall back on slow code.
    flags = Path("/proc/cpuinfo").read_text()
    if "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512vl" in flags else "Haswell"
    from faiss import Kmeans, SuperKmeans

    def fit(rows):
        every = {"max_points_per_centroid": len(rows)} if all_rows else {}
        model = (SuperKmeans if pruning else Kmeans)(rows.shape[1], k, niter=passes, **every)
        model.train(rows, init_centroids=start and np.load(start))
        return model

    return _timed(fit, path).centroids


def spark(k, path, columns, scratch):
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler

    reader = spark_session(scratch).read
    if path.endswith(".csv"):
        names = _columns(path)
        table = reader.csv(path, ", ".join(f"{name} float" for name in names), header=True)
        data = VectorAssembler(inputCols=names, outputCol="features").transform(table).select("features")
    else:
        data = reader.format("libsvm").option("numFeatures", columns).load(path)
    return np.array(KMeans(k=k, seed=0).fit(data).clusterCenters())


def terafit_spectral(k, path, affinity="auto"):
    from terafit import SpectralClustering

    return _timed(SpectralClustering(k, affinity=affinity).fit, path).labels_


def scikit_learn_spectral(k, path, solver):
    from sklearn.cluster import SpectralClustering

    model = SpectralClustering(
        k, affinity="nearest_neighbors", eigen_solver=solver, n_jobs=CORES, random_state=0
    )
    return _timed(model.fit, path).labels_


if __name__ == "__main__":
    tool, k, path, output, options = sys.argv[1:]
    np.save(output, globals()[tool](int(k), path, **json.loads(options)))
