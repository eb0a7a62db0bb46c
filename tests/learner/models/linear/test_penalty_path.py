"""`--l2 auto`, against the best penalty of a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.learner.models.linear.text import write_tf_idf
from tests.running import evaluate, train, write_matrix


def regret(folder, training, test, grid, metric="log_loss", **options):
    """Returns the test loss under the chosen penalty, over that under the best of a grid."""
    losses = []
    for l2 in ["auto", *grid]:
        assert train(training, folder, l2=l2, **options).summary["converged"]
        losses.append(evaluate(folder, test)[metric])
    assert min(losses[1:]) < max(losses[1:]) / 1.01  # The choice matters.
    return losses[0] / min(losses[1:])


def write_halves(folder, columns, scores, rows):
    """Writes `rows` training rows and the rest as test rows, with labels drawn from the scores."""
    labels = np.where(np.random.default_rng(1).random(len(scores)) < expit(scores), 1, -1)
    parts = {"train.libsvm": slice(rows), "test.libsvm": slice(rows, None)}
    return [write_matrix(folder / name, columns[part], labels[part]) for name, part in parts.items()]


def indicators(folder, random):
    columns = np.hstack([np.eye(10)[random.zipf(1.5, 13_000) % 10] for _ in range(12)])
    return write_halves(folder, columns, columns @ random.normal(0, 0.5, 120), 3000)


def small_numbers(folder, random):
    columns = random.normal(0, 0.1, (16_000, 20))
    return write_halves(folder, columns, columns @ random.normal(0, 8, 20) - 2, 6000)


def correlated_pixels(folder, random):
    factors = random.normal(size=(9000, 20))
    columns = (factors @ random.normal(0, 0.1, (20, 200)) + random.normal(0, 0.2, (9000, 200))).clip(0, 1)
    return write_halves(folder, columns.round(2), factors @ random.normal(size=20), 3000)


def text(folder, random):
    return write_tf_idf(folder, 3000)


def rare_categories(folder, random):
    codes = random.zipf(1.3, (15_000, 12)) % 5000
    scores = random.normal(0, 0.3, (5000, 12))[codes, np.arange(12)].sum(axis=1) - 1
    frame = pd.DataFrame(codes).map("c{}".format).assign(label=1 * (random.random(15_000) < expit(scores)))
    frame[:5000].to_csv(folder / "train.csv", index=False)
    frame[5000:].to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", folder / "test.csv"


@pytest.mark.parametrize(
    ("write", "grid"),
    [
        (indicators, [0.1, 1, 3, 10, 30, 300]),
        (small_numbers, [0.001, 0.01, 0.1, 0.3, 1, 3, 10]),
        (correlated_pixels, [0.3, 1, 3, 10, 30]),
        (text, [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1]),
        (rare_categories, [1, 5, 10, 20, 40]),
    ],
)
def test_auto_is_within_half_a_percent_of_the_best_fixed_value(tmp_path, write, grid):
    assert regret(tmp_path, *write(tmp_path, np.random.default_rng(0)), grid) < 1.005


def test_auto_finds_signal_in_columns_of_a_far_smaller_scale(tmp_path):
    random = np.random.default_rng(0)
    columns = random.normal(size=(8000, 9))
    labels, columns = columns[:, 0] + columns[:, 1] + random.normal(size=8000), columns * [1e-5, *[1] * 8]
    files = [write_matrix(tmp_path / f"{i}.libsvm", columns[i::2], labels[i::2]) for i in (0, 1)]
    assert regret(tmp_path, *files, [0, 1], "rmse", loss="squared") < 1.005


def test_the_choice_does_not_depend_on_the_workers_and_can_be_pinned(tmp_path, clicks):
    alone, together = (train(clicks / "train.vw", tmp_path, workers=workers).summary for workers in (1, 3))
    assert alone["l2"] == pytest.approx(together["l2"], rel=0.1)
    assert train(clicks / "train.vw", tmp_path, l2=alone["l2"], scale="standard").summary[
        "objective"
    ] == pytest.approx(alone["objective"], rel=1e-4)
