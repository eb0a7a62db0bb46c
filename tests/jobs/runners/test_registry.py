"""A new runner is one module, such as this one, and one line in the registry."""

import subprocess
import sys

import pytest

from terafit.jobs.runners.local import LocalRunner
from terafit.jobs.runners.registry import RUNNERS, RunnerOption, RunnerSpec
from terafit.jobs.where import Where
from terafit.learner.errors import OptionError

OPTIONS = (RunnerOption("executor_cores", "N", "The cores of each executor.", type=int),)


class ExecutorRunner(LocalRunner):
    def __init__(self, where):
        super().__init__(where)
        self.threads = where.runner_options["executor_cores"]


@pytest.fixture
def registered(monkeypatch):
    spec = RunnerSpec("new", f"{__name__}:ExecutorRunner", declared_options=f"{__name__}:OPTIONS")
    monkeypatch.setitem(RUNNERS, "new", spec)


def test_a_new_runner_runs_a_job_with_an_option_of_its_own(registered, numbers):
    assert "executor_cores" in Where.option_names()
    where = Where.from_options({"runner": "new", "workers": 2, "executor_cores": 7})
    result = numbers.run(**vars(where))
    numbers.check(result)
    assert (result.workers, result.summary["threads"]) == (2, 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"executor_cores": 7}, "--executor-cores needs --runner new"),
        ({"runner": "new", "queue": "a"}, "--queue needs --runner hadoop"),
        ({"runner": "hadoop", "tags": {"a": "b"}}, "--tag needs --runner emr"),
    ],
)
def test_the_option_of_another_runner_is_refused(registered, options, message):
    with pytest.raises(OptionError, match=message):
        Where.from_options(options)


def test_knowing_every_runner_and_option_imports_nothing_heavy():
    script = "import sys; from terafit.jobs.where import Where; Where(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "terafit.deploy.emr.options" in imported
    assert not {"mrjob", "boto3", "numpy", "click"} & set(imported)
