import pytest

from terafit.learner.errors import DataError, OptionError
from tests.running import evaluate, predict, terafit, train, write_lines


@pytest.fixture
def files(tmp_path):
    lines = {
        "words.vw": ["1 | a", "-1 | b"],
        "digits.vw": ["1 | 1:2", "-1 | 2:1"],
        "digits.libsvm": ["1 1:2", "-1 2:1"],
        "table.csv": ["label,x", "1,2", "0,1"],
    }
    return {name: write_lines(tmp_path / name, rows) for name, rows in lines.items()}


@pytest.mark.parametrize(
    ("first", "second"),
    [("words.vw", "digits.libsvm"), ("digits.libsvm", "words.vw"), ("table.csv", "words.vw")],
)
def test_rows_of_another_kind_are_refused(tmp_path, files, first, second):
    train(files[first], tmp_path)
    for attempt in (
        lambda: predict(tmp_path, files[second]),
        lambda: train(files[second], tmp_path, prior=tmp_path / "model"),
        lambda: train(files[first], tmp_path, validation=files[second]),
    ):
        with pytest.raises(DataError, match="has almost none of the model's features"):
            attempt()


def test_the_same_features_in_another_format_are_not(tmp_path, files):
    train(files["digits.libsvm"], tmp_path)
    assert evaluate(tmp_path, files["digits.vw"])["accuracy"] == 1


def test_data_is_not_replaced_by_a_model_or_by_predictions(tmp_path, files):
    for _ in range(2):
        terafit("train", files["words.vw"], "-o", tmp_path / "model.vw")
    before = files["digits.vw"].read_text()
    for command in ["train"], ["predict", tmp_path / "model.vw"]:
        assert (
            "looks like a data file"
            in terafit(*command, files["words.vw"], "-o", files["digits.vw"], code=2).stderr
        )
    assert files["digits.vw"].read_text() == before


def test_class_weights_must_leave_two_classes(tmp_path, files):
    with pytest.raises(OptionError, match="two classes with a weight"):
        train(files["words.vw"], tmp_path, class_weight={1: 0})
