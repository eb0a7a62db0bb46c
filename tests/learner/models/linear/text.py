"""Generated documents, as a table of text and as the sparse tf-idf rows of a corpus such as RCV1."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from tests.running import write_matrix


def documents(count, classes, *, log_length=3, shares=None):
    """Returns texts of very different lengths, with Zipf's law, bursts of one word, and some words for each class."""
    random = np.random.default_rng(0)
    labels, texts = random.integers(classes, size=count), []
    labels = random.choice(classes, count, p=shares) if shares else labels
    for label in labels:
        length = int(random.lognormal(log_length, 1)) + 3
        common, topical = random.zipf(1.2, length) % 3000, 3000 + 200 * label + random.zipf(1.3, length) % 250
        words = np.where(random.random(length) < 0.1, topical, common)
        texts.append(" ".join(f"w{word}" for word in np.repeat(words, random.zipf(2.2, length).clip(max=40))))
    return pd.DataFrame({"label": labels, "text": texts})


def write_tf_idf(folder, test_rows=1000):
    """Writes 1,000 training rows, which have fewer rows than columns, and some test rows. Returns both paths."""
    frame = documents(1000 + test_rows, 2, log_length=4)
    matrix, labels = TfidfVectorizer().fit_transform(frame.text), 2 * frame.label.to_numpy() - 1
    parts = {"train.vw": slice(1000), "test.vw": slice(1000, None)}
    return [write_matrix(folder / name, matrix[part], labels[part]) for name, part in parts.items()]
