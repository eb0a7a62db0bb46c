"""`terafit tune`, as users type it."""

import base64
import json
import re
import shlex

import pandas as pd
import pytest
from click.testing import CliRunner

from terafit.cli import terafit as command
from terafit.learner.errors import OptionError
from terafit.learner.models.model_file import load_model
from tests.running import terafit, write_lines


@pytest.fixture
def run(clicks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.vw", (clicks / "test.vw").read_text().splitlines()[:1000])

    def run(line):
        result = CliRunner().invoke(command, shlex.split(line))
        if result.exception:
            raise result.exception
        return result.stdout

    return run


def test_a_bare_search_saves_the_model_that_its_pinned_options_give(run):
    done = terafit("tune", "rows.vw", "-o", "model", "--table", "trials.csv")
    pins = re.search(r"to pin the best: (--l2 \S+ --scale standard)\n", done.stdout)[1]
    trials, tuned = pd.read_csv("trials.csv"), load_model("model").summary
    assert len(trials) == 20 and trials["log_loss"].is_monotonic_increasing
    assert (trials["status"][0], trials["l2"][0]) == ("best", float(pins.split()[1]))
    assert len(re.findall(r"(?m)^\d+ +(best|finished|dropped) ", done.stdout)) == 20
    pinned = json.loads(run(f"train rows.vw -o pinned {pins} --json"))
    assert (tuned["rows"], tuned["objective"]) == (1000, pytest.approx(pinned["objective"], rel=1e-4))
    assert f"to pin the best: {pins}\n" in run("inspect model")


def test_the_report_draws_the_trials(run, tmp_path):
    space = "--learning-rate 0.01:1 --class-weight none,balanced --passes 9 --trials 9"
    run(f"tune rows.vw -o model --solver online {space} --report page.html --table trials.parquet")
    page, trials = (tmp_path / "page.html").read_text(), pd.read_parquet("trials.parquet")
    plots = dict(re.findall(r'alt="Trials by (.*?)" src="data:image/svg\+xml;base64,(.*?)"', page))
    assert list(plots) == ["work", "--class-weight", "--learning-rate"]
    assert b">balanced<" in base64.b64decode(plots["--class-weight"])
    assert all(f"{loss:.6g}" in page for loss in trials["log_loss"]) and "To pin it" in page
    assert set(trials["class_weight"].fillna("")) == {"", "balanced"}


@pytest.mark.parametrize(
    ("typed", "space"),
    [
        ("--l2 1,2 --l2 3 --l1 0.5", {"l2": [1, 2, 3]}),
        ("--l2 1:100", {"l2": {"low": 1, "high": 100, "log": True}}),
        ("--l2 1:10", {"l2": {"low": 1, "high": 10, "log": False}}),
        ("--l2 1:100:linear", {"l2": {"low": 1, "high": 100, "log": False}}),
        ("--l2 'auto, 5'", {"l2": ["auto", 5]}),
        ("--config tune.toml", {"l1": {"low": 0.1, "high": 1, "log": True}, "l2": [1, 2.5]}),
    ],
)
def test_lists_and_ranges(run, tmp_path, typed, space):
    (tmp_path / "tune.toml").write_text('[tune]\nl2 = [1, 2.5]\nl1 = "0.1:1:log"\nrefit = false\n')
    tuning = json.loads(run(f"tune rows.vw -o model --trials 2 --json {typed}"))["tuning"]
    assert (tuning["space"], tuning["refitted"]) == (space, "--config" not in typed)


def test_a_best_value_at_the_end_of_its_range_is_pointed_out(run):
    result = CliRunner().invoke(
        command, ["tune", "rows.vw", "-o", "model", "--l2", "1000:100000", "--trials", "10"]
    )
    assert re.search(r"the best --l2, \d+, is near an end of its range, 1000:100000", result.stderr)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("--l2 1,-1", "--l2 must be auto, or 0 or more, not -1"),
        ("--l2 1,,2", "--l2 must be"),
        ("--l2 10:1", "LOW:HIGH, in rising numbers"),
        ("--l2 1:inf", "LOW:HIGH"),
        ("--l2 0:1:log", "must start above 0"),
        ("--model boosting --depth 1.5:4", "in rising whole numbers"),
        ("--model boosting --depth 1:400", "--depth must be"),
        ("--model kernel-svm --degree 2,3", "--degree applies only with --kernel poly"),
        ("--depth 2,3", "does not apply to a linear model"),
        ("--l2 1", "nothing to search.*leave out --l2"),
        ("--holdout 0", "trials need held-out rows"),
        ("--validation rows.vw --refit", "--refit is for --holdout"),
        ("--trials 2001", "from 1 to 2,000"),
        ("--search random --factor 2", "--factor is for"),
        ("--budget 9:3", "LEAST:MOST"),
        ("--budget l2=1:9", "a budget is one of rows, passes"),
        ("--budget 1:9 --passes 5", "--passes is the budget"),
        ("--metric rmse", "cannot rank"),
        ("--table trials.txt", "ends in .csv"),
        ("--table page.csv --report page.csv", "would be overwritten"),
    ],
)
def test_a_wrong_search_is_refused_before_any_work(run, tmp_path, typed, message):
    with pytest.raises(OptionError, match=message):
        run(f"tune rows.vw -o model {typed}")
    assert [path.name for path in tmp_path.iterdir()] == ["rows.vw"]


def test_the_table_never_replaces_an_input(run, tmp_path):
    rows = write_lines(tmp_path / "rows.csv", ["y,x", *["0,1", "1,2"] * 20])
    with pytest.raises(OptionError, match="would be overwritten"):
        run("tune *.csv --label y -o model --table rows.csv")
    assert rows.read_text().startswith("y,x")


def test_python_tunes_files_too(run):
    import terafit

    model = terafit.tune("rows.vw", l2=[1, 1000], table="trials.tsv", output="model")
    assert model.summary["tuning"]["best"] == {"l2": pd.read_csv("trials.tsv", sep="\t")["l2"][0]}
    with pytest.raises(OptionError, match="--loss takes one value"):
        terafit.tune("rows.vw", loss=["logistic", "hinge"])
