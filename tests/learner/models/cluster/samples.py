"""Made-up rows with clusters in them."""

import numpy as np
from scipy import sparse
from sklearn.datasets import make_blobs

from tests.running import write_lines

TOPICS = [
    ["bread", "butter", "salt", "oven"],
    ["goal", "keeper", "match", "pitch"],
    ["vote", "law", "mayor", "tax"],
]


def blobs(rows, width, spread=4.0):
    """Returns blobs that overlap, so that k-means takes many passes. Their values are exact in float32."""
    matrix = make_blobs(rows, width, centers=9, cluster_std=spread * width**0.25, random_state=0)[0]
    return matrix.astype(np.float32).astype(np.float64)


def sparse_rows(rows, width):
    return sparse.random_array((rows, width), density=0.03, rng=0, format="csr", dtype=np.float32).astype(
        float
    )


def texts(count):
    random = np.random.default_rng(0)
    topics, filler = np.arange(count) % 3, [f"w{i}" for i in range(200)]
    words = ([*random.choice(TOPICS[topic], 5), *["the"] * 3, *random.choice(filler, 3)] for topic in topics)
    return [" ".join(row) for row in words], topics


def write_csv(path, matrix, **more):
    columns = {f"x{j}": column.tolist() for j, column in enumerate(matrix.T)} | more
    rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    return write_lines(path, [",".join(columns), *rows])
