"""XGBoost's `label:weight` in LIBSVM, beside rows that have no label."""

import numpy as np
import pytest

from terafit.learner.data.features.options import Features
from terafit.learner.data.source import Source
from terafit.learner.data.splits import cut
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError
from tests.running import evaluate, parse, predict, train, write_lines


@pytest.mark.parametrize(
    ("text", "labels", "weights", "slots"),
    [
        (b"1:5 0:2 1:0.5\n0:3 0:1 1:2", [1, 0], [5, 3], [0, 1, 0, 1]),
        (b"1:2 7:1\n-1:0.5 8:1", [1, -1], [2, 0.5], [7, 8]),
        (b"2.5:2 7:1", [2.5], [2], [7]),
        (b"1:2 qid:4 7:1", [1], [2], [7]),
        (b"1 7:1\n1:4 8:1\n1:0", [1, 1, 1], [1, 4, 0], [7, 8]),
        (b"1:2 7:1\n3:1 7:1", [np.nan] * 2, [1, 1], [1, 7, 3, 7]),
        (b"7:1 3:2", [np.nan], [1], [7, 3]),
        (b"1 7:1\n 1:4 8:1", [1, np.nan], [1, 1], [7, 1, 8]),
        (b"1 7:1\n5:4 8:1", [1, np.nan], [1, 1], [7, 5, 8]),
    ],
)
def test_a_first_pair_is_a_label_only_where_the_lines_show_it(text, labels, weights, slots):
    block = parse(text, "libsvm")
    np.testing.assert_array_equal(block.rows.labels, labels)
    assert (block.rows.weights.tolist(), block.rows.slots.tolist(), block.bad_rows) == (weights, slots, [])


def test_a_wrong_weight_is_named():
    [(_, cause)] = parse(b"-1:2 7:1\n1:-2 7:1", "libsvm").bad_rows
    assert cause == "the weight in '1:-2' is not a finite number of 0 or more"


def test_weights_count_in_training_and_are_no_features_in_prediction(tmp_path):
    """The optimum is the weighted share of positives: 3 of 4 for one feature, and 1 of 2 for the other."""
    rows = write_lines(tmp_path / "rows.txt", ["1:3 10:1", "0:1 10:1", "0:1 11:1", "1:1 11:1"] * 20)
    assert sorted(train(rows, tmp_path, l2=1e-6).slots) == [10, 11]
    np.testing.assert_allclose(predict(tmp_path, rows)[:4], [0.75, 0.75, 0.5, 0.5], atol=1e-2)
    assert evaluate(tmp_path, rows)["mean_label"] == pytest.approx(4 / 6)
    bare = write_lines(tmp_path / "bare.libsvm", ["10:1 12:2", "11:1 12:3"])
    np.testing.assert_allclose(predict(tmp_path, bare), [0.75, 0.5], atol=1e-2)

    train(write_lines(rows, ["1 0:1 1:2", "0 0:2 1:0.5"] * 20), tmp_path, l2=1)
    weighted = write_lines(tmp_path / "weighted.txt", ["1:5 0:2 1:0.5", "0:5 0:1 1:2"])
    assert predict(tmp_path, weighted).tolist() == predict(tmp_path, rows)[[1, 0]].tolist()


def test_one_hot_rows_without_labels_are_not_trained_on(tmp_path):
    with pytest.raises(DataError, match="label"):
        train(write_lines(tmp_path / "rows.libsvm", ["1:1 5:1", "2:1 6:1"] * 9), tmp_path)


def test_weights_that_start_far_down_a_file_are_read_alike_in_every_split(tmp_path):
    rows = write_lines(tmp_path / "rows.libsvm", ["1 7:1", "0 8:1"] * 10_000 + ["1:2 7:1"] * 200_000)
    reader = Source("libsvm", Features()).reader()
    splits = cut(find_files([str(rows)]), 3, reader.splittable)
    assert (
        sum(parse().rows.weights.sum() for split in splits for parse in reader.lazy_blocks(split)) == 420_000
    )
