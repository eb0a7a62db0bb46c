"""The corpora of the topic benchmarks, and the perplexity by which every tool's topics are evaluated."""

import tarfile
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.workloads import REAL_DATA

TOPICS = 100
AP = REAL_DATA / "ap-lda.tar.gz"
_DOCUMENTS, _TEST_DOCUMENTS, _WORDS, _LENGTH = 30_000, 500, 30_000, 120
_ROUNDS = 40


def _counted(documents: np.ndarray, words: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(words), np.int32), (documents, words)), shape)


def associated_press() -> tuple[sparse.csr_array, sparse.csr_array]:
    """Returns the word counts of the AP corpus for training and testing. Every fifth article is a test document."""
    with tarfile.open(AP) as archive:
        lines = archive.extractfile("ap/ap.dat").read().decode().splitlines()
    entries = [(row, *pair.split(":")) for row, line in enumerate(lines) for pair in line.split()[1:]]
    rows, words, counts = np.array(entries, np.int32).T
    matrix, fifth = sparse.csr_array((counts, (rows, words))), np.arange(len(lines)) % 5 == 4
    return matrix[~fifth], matrix[fifth]


def generated(count: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Samples documents from an LDA model of 150 overlapping topics, with unequal sizes and Zipf-like words."""
    random, planted, total = np.random.default_rng(0), 150, count + _TEST_DOCUMENTS
    zipf = 1 / (np.arange(_WORDS) + 20)
    topics = random.dirichlet(1500 * zipf / zipf.sum(), planted)
    shares = random.dirichlet(3 * random.dirichlet(np.full(planted, 2.0)), total)
    lengths = np.ceil(random.lognormal(np.log(_LENGTH) - 0.18, 0.6, total)).astype(int)
    split = random.multinomial(lengths, shares)
    documents = np.concatenate([np.repeat(np.arange(total), column) for column in split.T])
    words = np.concatenate([random.choice(_WORDS, n, p=p) for n, p in zip(split.sum(0), topics, strict=True)])
    matrix = _counted(documents, words, (total, _WORDS))
    return matrix[:count], matrix[count:]


@dataclass(frozen=True)
class Corpus:
    """A corpus without the words that no training document has, so that all tools have the same vocabulary."""

    name: str
    scale: float
    folder: Path

    @cached_property
    def matrices(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        if self.name == "AP":
            train, test = associated_press()
            train = train[: max(round(self.scale * train.shape[0]), 50)]
        else:
            train, test = generated(max(round(self.scale * _DOCUMENTS), 50))
        used = np.flatnonzero(train.sum(axis=0))
        return train[:, used], test[:, used]

    def file(self, suffix: str) -> Path:
        """Returns the training counts as an `npz`, `ldac` or `vw` file."""
        path, train = self.folder / f"topics-{self.name}.{suffix}", self.matrices[0]
        if path.exists():
            return path
        self.folder.mkdir(parents=True, exist_ok=True)
        with (partial := path.with_suffix(".partial")).open("wb") as stream:
            if suffix == "npz":
                sparse.save_npz(stream, train, compressed=False)
            for first, last in pairwise(train.indptr) if suffix != "npz" else ():
                pairs = list(
                    map("{}:{}".format, train.indices[first:last].tolist(), train.data[first:last].tolist())
                )
                stream.write(f"{'|' if suffix == 'vw' else len(pairs)} {' '.join(pairs)}\n".encode())
        return partial.rename(path)

    def perplexity(self, topics: np.ndarray, alpha: np.ndarray) -> float:
        return completion_perplexity(self.matrices[1], topics, alpha)


def completion_perplexity(test: sparse.csr_array, topics: np.ndarray, alpha: np.ndarray) -> float:
    """Half of each document's words, drawn at random, give its topic shares, and these predict the rest.

    `topics` has a row of word weights for each topic. The shares come from CVB0 (Asuncion et al. 2009).
    """
    phi = np.ascontiguousarray((topics / topics.sum(axis=1, keepdims=True)).T, np.float32)
    entries = test.tocoo()
    documents, words = np.repeat(entries.row, entries.data), np.repeat(entries.col, entries.data)
    seen = np.random.default_rng(0).random(len(words)) < 0.5
    owners = _counted(documents[seen], np.arange(seen.sum()), (test.shape[0], seen.sum())).astype(np.float32)
    likelihoods, alpha = phi[words[seen]], np.asarray(alpha, np.float32)
    splits = likelihoods / likelihoods.sum(axis=1, keepdims=True)
    for _ in range(_ROUNDS):
        splits = likelihoods * ((owners @ splits + alpha)[documents[seen]] - splits)
        splits /= splits.sum(axis=1, keepdims=True)
    shares = owners @ splits + alpha
    shares /= shares.sum(axis=1, keepdims=True)
    return float(
        np.exp(-np.log((shares[documents[~seen]] * phi[words[~seen]]).sum(axis=1, dtype=float)).mean())
    )
