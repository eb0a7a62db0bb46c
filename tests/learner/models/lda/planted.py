"""Documents drawn from known topics, in each format."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from tests.running import write_lines

K, WORDS, ALPHA = 5, 200, 0.2
EVERY_WORD = {"min_df": 1, "max_df": 1}
TOPICS = np.random.default_rng(0).dirichlet(np.full(WORDS, 0.05), K)


def documents(count=600, seed=1, length=60):
    """Their counts, and their true shares."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.full(K, ALPHA), count)
    return sparse.csr_array(random.multinomial(length, shares @ TOPICS)), shares


def bags(counts):
    return [{f"w{word}": int(row[word]) for word in np.flatnonzero(row)} for row in counts.toarray()]


def write_vw(path, counts):
    return write_lines(path, (" ".join(["|", *(f"{w}:{n}" for w, n in bag.items())]) for bag in bags(counts)))


def matched(model):
    """The model's topic for each planted one, and the largest total variation between such a pair."""
    found = np.zeros((model.outputs, WORDS))
    found[:, [int(word.lstrip("w")) for word in model.keys]] = model.fixed_topics.phi.T
    distances = np.abs(TOPICS[:, None] - found).sum(axis=2) / 2
    pairs = linear_sum_assignment(distances)
    return pairs[1], distances[pairs].max()


def occurrences(model):
    return dict(zip(model.words, np.rint(model.estimate.counts.sum(axis=1)).tolist(), strict=True))
