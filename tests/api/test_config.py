import pytest

from terafit import __version__
from terafit.cli import terafit as command_line
from terafit.learner.errors import OptionError
from terafit.learner.models.model_file import load_model
from tests.running import write_lines


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.csv", ["yes,a,x", "no,b,y", "no,a,y"])

    def run(text, *arguments):
        (tmp_path / "run.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        command_line.main([*arguments, "--config", "run.toml"], standalone_mode=False)

    return run


CONFIG = """\ufeff
no-header = true
threads = 1

[train]
data = "*.csv"
output = "model"
label = 1
l2 = 3
b = 12
q = ["c2,c3"]
noconstant = true
permutations = false
class_weight = { yes = 2 }

[predict]
probabilities = true
"""


def test_the_command_line_wins_and_the_model_records_the_run(run, tmp_path):
    run(CONFIG, "train", "--l2", "5")
    assert load_model("model").origin | {"empty_shares": None, "value_samples": None} == {
        "terafit": __version__,
        "inputs": {"patterns": [str(tmp_path / "*.csv")], "files": 1, "bytes": 22},
        "options": {
            **{"header": False, "label": "1", "l2": 5, "bits": 12, "quadratic": ["c2,c3"]},
            **{"noconstant": True, "class_weight": {"yes": 2}},
        },
        "empty_shares": None,
        "value_samples": None,
    }
    run(CONFIG, "predict", "model", "rows.csv", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("prediction,probability_no,probability_yes")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 1", "did you mean 'learning-rate'"),
        ("[trian]\nl2 = 1", "did you mean 'train'"),
        ("config = 'other.toml'", "no option 'config'"),
        ("passes = 1.5", "passes: '1.5' is not a valid integer"),
        ("loss = 'logistc'", "loss: 'logistc' is not one of"),
        ("l1 = [1, 2]", "single value"),
        ("noconstant = 'no'", "true or false"),
        ("l2 = auto", "line 1"),
        ("l2 = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_mistakes_are_refused(run, text, message):
    with pytest.raises(OptionError, match=f"run.toml.*{message}"):
        run(text, "train", "rows.csv", "-o", "model")
