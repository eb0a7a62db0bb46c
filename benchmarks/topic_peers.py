"""Topic models as programs: `python topic_peers.py TOOL TOPICS PASSES OUTPUT INPUT`.

Each saves `topics`, a row of word weights for each topic, and `alpha`. It also prints the time of its fit alone.
"""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))
ALPHA, ETA = 0.03, 0.03


def _bags(path):
    lines = Path(path).read_text().replace(":", " ").splitlines()
    numbers = (list(map(int, line.split())) for line in lines)
    return [list(zip(row[1::2], row[2::2], strict=True)) for row in numbers]


@contextmanager
def _timed():
    print(f"the data is loaded at {time.time()}", flush=True)
    started = time.perf_counter()
    yield
    print(f"fitted in {time.perf_counter() - started} s")


def tomotopy(k, passes, path):
    """Fits tomotopy's Gibbs sampler, which learns alpha."""
    import tomotopy

    model = tomotopy.LDAModel(k=k, alpha=0.1, eta=ETA, seed=1)
    for bag in _bags(path):
        model.add_doc([text for word, count in bag for text in [str(word)] * count])
    with _timed():
        model.train(passes, workers=CORES)
    order = np.argsort(list(map(int, model.used_vocabs)))
    return np.array([model.get_topic_word_dist(topic)[order] for topic in range(k)]), model.alpha


def gensim(k, passes, path):
    from gensim.models import LdaMulticore

    bags = _bags(path)
    words = {word: str(word) for word in range(max(word for bag in bags for word, _ in bag) + 1)}
    settings = {
        "chunksize": len(bags) // 14 + 1,
        "alpha": ALPHA,
        "eta": ETA,
        "eval_every": None,
        "random_state": 0,
    }
    with _timed():
        model = LdaMulticore(bags, k, words, workers=CORES, passes=passes, **settings)
    return model.get_topics(), model.alpha


def terafit(k, passes, path, solver):
    from scipy import sparse

    from terafit import LatentDirichletAllocation

    matrix, model = (
        sparse.load_npz(path),
        LatentDirichletAllocation(n_components=k, passes=passes, solver=solver),
    )
    with _timed():
        model.fit(matrix)
    return model.components_, model.doc_topic_prior_


if __name__ == "__main__":
    tool, k, passes, output, *inputs = sys.argv[1:]
    topics, alpha = globals()[tool](int(k), int(passes), *inputs)
    np.savez(output, topics=topics, alpha=alpha)
