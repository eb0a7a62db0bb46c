"""Under default settings, changes that keep the information in a table keep every family's test loss."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score

import terafit

ROWS = 1500
FITS = {
    "linear": {},
    "linear, many classes": {},
    "linear, squared": {"loss": "squared"},
    "kernel-svm": {},
    "tree": {},
    "forest": {},
    "boosting": {},
    "boosting, squared": {"loss": "squared"},
    "kmeans": {"k": 3},
}
NOISE = 0.05
"""Of the test loss. Other seeds move a tree's by about half of this."""


def rows(seed, count, name):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, count))
    kind = rng.integers(0, 3, count)
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "weight": rng.uniform(0.5, 2, count)})
    if name == "kmeans":
        return frame.assign(a=a + 3 * kind, b=b + 4 * (kind == 1), label=kind)
    signal = 1.5 * a - b + 0.5 * c + kind - 1 + rng.logistic(size=count)
    edges = [-1, 1] if "many" in name else [0]
    label = signal if "squared" in name else np.digitize(signal, edges)
    return frame.assign(kind=np.array(["x", "y", "z"])[kind], label=label)


def renamed_classes(frame, rng):
    if frame.label.dtype.kind == "f":
        return frame
    names = ["yes", "no"] if frame.label.max() == 1 else ["Zed", "07", "alpha"]
    return frame.assign(label=np.array(names)[frame.label])


CHANGES = {
    "none": lambda frame, rng: frame,
    "small unit": lambda frame, rng: frame.assign(a=frame.a * 1e-6),
    "large unit": lambda frame, rng: frame.assign(a=frame.a * 1e7),
    "shift": lambda frame, rng: frame.assign(a=frame.a + 1.7e9, b=frame.b - 2000),
    "light weights": lambda frame, rng: frame.assign(weight=frame.weight / 1e5),
    "heavy weights": lambda frame, rng: frame.assign(weight=frame.weight * 1e5),
    "renamed columns": lambda frame, rng: frame.rename(columns={"a": "V418", "b": "V630", "c": "v418"}),
    "renamed classes": renamed_classes,
    "shuffled rows": lambda frame, rng: frame.iloc[rng.permutation(len(frame))],
    "sorted rows": lambda frame, rng: frame.sort_values(["label", "a"]),
    "blanks": lambda frame, rng: frame.assign(b=(frame.b + 2000).mask(rng.random(len(frame)) < 0.01)),
}


@cache
def loss_after(change, name, seed):
    rng = np.random.default_rng(seed)
    train, test = (CHANGES[change](rows(seed + i, n, name), rng) for i, n in enumerate([ROWS, 4 * ROWS]))
    model = terafit.train(train, model=name.split(",")[0], weight="weight", **FITS[name])
    if name == "kmeans":
        return normalized_mutual_info_score(test.label, model.predict(test))  # Inertia has a unit.
    return model.evaluate(test)[model.fitted.loss_metric]


@pytest.mark.parametrize("seed", [0, 10])
@pytest.mark.parametrize("change", list(CHANGES)[1:])
@pytest.mark.parametrize("name", FITS)
def test_the_test_loss_stays(name, change, seed):
    assert loss_after(change, name, seed) == pytest.approx(loss_after("none", name, seed), rel=NOISE)


def documents(seed, count):
    rng = np.random.default_rng(seed)
    topics = np.random.default_rng(0).dirichlet(np.full(200, 0.05), 4)
    words = np.array([f"word{i:03}" for i in range(200)])
    mixtures = rng.dirichlet(np.full(4, 0.2), count) @ topics
    return pd.DataFrame({"body": [" ".join(rng.choice(words, 40, p=shares)) for shares in mixtures]})


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.rename(columns={"body": "Other Name"}),
        lambda frame: frame.sort_values("body"),
        lambda frame: frame.assign(body=frame.body.mask(frame.index % 100 == 0)),
    ],
)
def test_the_perplexity_of_topics_stays(change):
    def perplexity(train, test):
        return terafit.train(train, model="lda", k=4, text=1).evaluate(test)["perplexity"]

    train, test = documents(1, 1000), documents(2, 1000)
    assert perplexity(change(train), change(test)) == pytest.approx(perplexity(train, test), rel=NOISE)
