"""Generates VW text with heavy-tailed features. The labels come from the same planted model for every seed."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

_BATCH_FEATURES = 4_000_000


def batches(rows: int, features_a_row: float) -> Iterator[slice]:
    step = int(_BATCH_FEATURES / features_a_row) + 1
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def words(prefix: str, values: np.ndarray | pa.Array, suffix: str = "") -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(values).cast(pa.string()), suffix, "")


def write_tokens(stream: BinaryIO, dictionary: pa.Array, codes: np.ndarray) -> None:
    """Writes the given tokens in order. Arrow stores strings end to end, so one `take` builds all the lines."""
    text = dictionary.take(codes)
    stream.write(text.buffers()[2][: np.frombuffer(text.buffers()[1], np.int32)[len(text)]])


def write_pairs(
    stream: BinaryIO, labels: np.ndarray, rows: sparse.csr_array, names: pa.Array, bar: str = " |f"
) -> None:
    """Writes lines of `name:value` pairs: VW text, or LIBSVM if `bar` is empty."""
    heads, values = pc.dictionary_encode(pa.array(labels)), pc.dictionary_encode(pa.array(rows.data))
    parts = [names, words(":", values.dictionary), words("", heads.dictionary, bar), pa.array(["\n"])]
    first_value, first_head, line_end, _ = np.cumsum([len(part) for part in parts]).tolist()
    pairs = np.column_stack([rows.indices, values.indices.to_numpy() + first_value]).ravel()
    edges = np.column_stack([heads.indices.to_numpy() + first_head, np.full(len(labels), line_end)])
    positions = 2 * np.column_stack([rows.indptr[:-1], rows.indptr[1:]])
    write_tokens(stream, pa.concat_arrays(parts), np.insert(pairs, positions.ravel(), edges.ravel()))


def _ranks(random: np.random.Generator, shape: int | tuple[int, ...], limit: int | np.ndarray) -> np.ndarray:
    """Draws integers from 0 to below the limit, by Zipf's law."""
    ranks = np.exp(random.random(shape, np.float32) * np.log(limit + 1, dtype=np.float32)).astype(np.int32)
    return np.minimum(ranks, limit) - 1


def _labels(random: np.random.Generator, scores: np.ndarray) -> np.ndarray:
    """Draws labels: ±1 from one column of scores, or 1 to k from k columns."""
    if scores.shape[1] == 1:
        return np.where(scores[:, 0] > random.logistic(size=len(scores)), 1, -1)
    return np.argmax(scores + random.gumbel(size=scores.shape), axis=1) + 1


def documents(
    stream: BinaryIO, rows: int, seed: int, *, vocabulary: int, draws: int, classes: int = 1, stem: str = ""
) -> None:
    """Writes bags of words of uneven length, as tf-idf values of unit norm. A word is the stem and a number."""
    random, planted = np.random.default_rng(seed), np.random.default_rng(1000)
    weights = planted.normal(0, 3, (vocabulary, classes)).astype(np.float32)
    names = words(f" {stem}", np.arange(1, vocabulary + 1))
    rarity = np.log(np.arange(vocabulary, dtype=np.float32) + 2)
    for batch in batches(rows, draws):
        count = batch.stop - batch.start
        lengths = np.ceil(draws * random.lognormal(-0.18, 0.6, count)).astype(np.int32)
        owners = np.repeat(np.arange(count, dtype=np.int64) << 32, lengths)
        keys, repeats = np.unique(owners | _ranks(random, len(owners), vocabulary), return_counts=True)
        ids, starts = keys.astype(np.int32), np.searchsorted(keys, np.arange(count + 1) << 32)
        values = (1 + np.log(repeats, dtype=np.float32)) * rarity[ids]
        values /= np.repeat(np.sqrt(np.add.reduceat(values * values, starts[:-1])), np.diff(starts))
        matrix = sparse.csr_array((values.round(4), ids, starts.astype(np.int32)), (count, vocabulary))
        write_pairs(stream, _labels(random, matrix @ weights), matrix, names)


def dense(stream: BinaryIO, rows: int, seed: int, *, columns: int) -> None:
    """Writes correlated columns with Student's t tails, on scales from 0.1 to 10."""
    random, planted = np.random.default_rng(seed), np.random.default_rng(1000)
    mixing, scales = planted.normal(0, 0.3, (10, columns)), np.geomspace(0.1, 10, columns)
    weights, names = planted.normal(0, 0.1, (columns, 1)), words(" ", np.arange(1, columns + 1))
    for batch in batches(rows, columns):
        count = batch.stop - batch.start
        table = random.standard_t(4, (count, columns)) + random.normal(size=(count, 10)) @ mixing
        matrix = sparse.csr_array((table * scales).round(3))
        write_pairs(stream, _labels(random, table @ weights), matrix, names)


def crossed(stream: BinaryIO, rows: int, seed: int) -> None:
    """Writes the namespaces u, i and c, of ten categories each. The labels depend on single categories and on pairs."""
    random, planted = np.random.default_rng(seed), np.random.default_rng(1000)
    sizes = np.tile(np.geomspace(4, 100_000, 10).astype(np.int32), 3)
    firsts, total = np.cumsum(sizes) - sizes, int(sizes.sum())
    weights, factors = planted.normal(0, 0.2, total), planted.normal(0, 0.28, total)
    marks = pa.array(["-1 |u", "1 |u", " |i", " |c", "\n"])
    dictionary = pa.concat_arrays([words(" x", np.arange(total)), marks])
    for batch in batches(rows, len(sizes)):
        ids = _ranks(random, (batch.stop - batch.start, len(sizes)), sizes) + firsts
        u, i, c = factors[ids].reshape(-1, 3, 10).sum(axis=2).T
        labels = _labels(random, (weights[ids].sum(axis=1) + u * i + u * c + i * c - 1)[:, None])
        codes = np.insert(ids, [0, 10, 20, 30], total + np.array([0, 2, 3, 4]), axis=1)
        codes[:, 0] += labels > 0
        write_tokens(stream, dictionary, codes.ravel())
