"""Every family in the registry fulfils the contracts through which the commands use it."""

import inspect
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from click.testing import CliRunner

from terafit.cli import terafit
from terafit.families.description import Description, Preview
from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.training import Trainer, trainer_class
from terafit.report.content import Report, report_of
from tests.running import write_matrix


def parameter_kinds(function):
    return [parameter.kind for parameter in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_has_all_its_parts(name):
    family = FAMILIES[name]
    assert issubclass(family.model, Model) and name == family.model.FAMILY
    assert issubclass(trainer_class(name), Trainer) and not inspect.isabstract(trainer_class(name))
    description = import_module(f"terafit.families.{family.folder}.description")
    contracts = [(Description, description), (Report, report_of(name))]
    for protocol, module in contracts + [(Preview, description)] * (family.command == "topics"):
        for member, function in inspect.getmembers(protocol, inspect.isfunction):
            if not member.startswith("_"):
                assert parameter_kinds(getattr(module, member)) == parameter_kinds(function)[1:], member


@pytest.mark.parametrize(
    ("fit", "rows"),
    [
        ("train --l2 1", "weights"),
        ("train --model kernel-svm", "support vectors"),
        ("train --model tree", "importances"),
        ("cluster -k 2", "features of the centres"),
        ("topics -k 2 --passes 3", "words of topics"),
    ],
)
def test_inspect_says_what_it_wrote(tmp_path, fit, rows):
    counts = np.random.default_rng(0).poisson(0.7, (60, 20))
    data, model = write_matrix(tmp_path / "rows.vw", counts, (counts[:, 0] > 0) * 1), tmp_path / "model"
    for command in f"{fit} {data} -o {model}", f"inspect {model} -o {tmp_path}/table.csv":
        done = CliRunner().invoke(terafit, command, catch_exceptions=False)
        assert done.exit_code == 0, done.output
    assert f" {rows} to " in done.stderr


def test_the_registry_imports_no_family():
    code = "import sys, terafit.learner.models.registry; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    folders = {f"terafit.learner.models.{family.folder}" for family in FAMILIES.values()}
    assert not {"numpy", *folders} & set(modules.split())
