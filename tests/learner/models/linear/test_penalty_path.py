import numpy as np
import pytest

from tests.running import evaluate, train, write_matrix

CRITEO = {"header": False, "label": "1", "bucket": "2-14"}


def regret(folder, training, test, grid, metric="log_loss", **options):
    """The test loss under the chosen penalty, over that under the best of a grid."""
    losses = []
    for l2 in ["auto", *grid]:
        assert train(training, folder, l2=l2, **options).summary["converged"]
        losses.append(evaluate(folder, test)[metric])
    assert min(losses[1:]) < max(losses[1:]) / 1.01  # The choice matters.
    return losses[0] / min(losses[1:])


@pytest.mark.parametrize(
    ("files", "grid", "options"),
    [
        ("a9a.{}.libsvm.gz", [0.1, 1, 3, 10, 30, 300], {}),
        ("ijcnn1.{}.libsvm.gz", [0.001, 0.01, 0.1, 0.3, 1, 3, 10], {}),
        ("mnist38.{}.libsvm.gz", [0.3, 1, 3, 10, 30], {}),
        ("rcv1-small.{}.vw.gz", [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1], {}),
        ("criteo.{}.tsv.gz", [1, 5, 10, 20, 40], CRITEO),
    ],
)
def test_auto_is_within_half_a_percent_of_the_best_fixed_value(data, tmp_path, files, grid, options):
    assert (
        regret(tmp_path, data / files.format("train"), data / files.format("test"), grid, **options) < 1.005
    )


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
