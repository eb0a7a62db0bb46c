import json

import pytest

from terafit.commands.dispatch import Commands
from terafit.commands.gates import Rule
from terafit.learner.errors import OptionError
from tests.running import evaluate, terafit, train, write_lines

METRICS = {
    "auc": 0.75,
    "loss": 2.0,
    "old": 4.0,
    "none": None,
    "columns": {"a.b": {"x": 0.5}, "c": {"x": None}},
}


@pytest.mark.parametrize(
    ("rule", "passed"),
    [
        ("auc>=0.75", [True]),
        (" auc > .75 ", [False]),
        ("auc<7.6e-1", [True]),
        ("loss<=0.5*old", [True]),
        ("loss<0.5 * old", [False]),
        ("old<loss", [False]),
        ("none>=-1", [False]),
        ("auc>none", [False]),
        ("columns.*.x<0.6", [True]),
        ("columns.c*.x<0.6", [False]),
    ],
)
def test_rules(rule, passed):
    assert [gate["passed"] for gate in Rule.parse(rule).apply(METRICS)] == passed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`model` fits `rows.vw` better than `old` does."""
    folder = tmp_path_factory.mktemp("gates")
    data = write_lines(folder / "rows.vw", ["1 | a", "1 | a", "-1 | a", "-1 | b"] * 10)
    train(data, folder, l2=0.1)
    Commands().train(data, folder / "old", l2=100, bits=10)
    Commands().train(data, folder / "squared", loss="squared")
    return folder


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": "auc"}, "Quote it"),
        ({"require": "auc=0.7"}, "such as"),
        ({"require": "auc>=nan"}, "no figure 'nan'"),
        ({"require": "logloss<1"}, "did you mean log_loss"),
        ({"require": "rmse<1"}, "no figure 'rmse'"),
        ({"require": "auc>baseline_auc"}, "needs --baseline"),
        ({"baseline": "squared"}, "do not compare"),
    ],
)
def test_mistakes_are_refused_before_any_job(folder, monkeypatch, options, message):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(Commands, "_run", None)
    with pytest.raises(OptionError, match=message):
        evaluate(folder, "rows.vw", **options)


def test_a_baseline_is_measured_on_the_same_rows(folder):
    def gates(model, baseline, **options):
        summary = (
            Commands()
            .evaluate(folder / model, folder / "rows.vw", baseline=folder / baseline, **options)
            .summary
        )
        return [(gate["rule"], gate["passed"]) for gate in summary["gates"]]

    assert gates("model", "old") == gates("model", "model") == [("log_loss<=baseline_log_loss", True)]
    assert gates("old", "model", require="rows>0") == [
        ("rows>0", True),
        ("log_loss<=baseline_log_loss", False),
    ]
    lenient = "log_loss<=2*baseline_log_loss"
    assert gates("old", "model", require=lenient) == [(lenient, True)]


def test_a_failed_gate_has_its_own_exit_code_and_still_prints(folder):
    command = "evaluate", "model", "rows.vw", "--require", "auc>=0.7"
    assert "auc>=0.7" in terafit(*command, "--baseline", "old", cwd=folder).stdout
    done = terafit(*command, "--require", "auc>=0.9", "--workers", 2, "--json", cwd=folder, code=8)
    assert [gate["passed"] for gate in json.loads(done.stdout)["gates"]] == [True, False]
    assert "auc>=0.9: auc is 0.75" in done.stderr
