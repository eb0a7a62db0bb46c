"""Cached kernels belong to one loss, and to one version of its source."""

import os
import subprocess
import sys

from tests.conftest import ROOT

SCRIPT = """
import pkgutil, sys
import numpy as np
from terafit.learner.losses.kernels import differentiate

for name in sys.argv[1:]:
    print(differentiate(pkgutil.resolve_name(name)(), np.zeros(1), np.ones(1), np.full((1, 1), 3.0)).value)
"""


def test_kernels_from_several_processes_serve_their_own_loss_as_it_is_now(tmp_path):
    def values(*losses):
        environment = os.environ | {"TERAFIT_KERNELS": str(tmp_path / "kernels")}
        command = sys.executable, "-B", "-c", SCRIPT, *losses
        return list(map(float, subprocess.check_output(command, cwd=tmp_path, env=environment).split()))

    source, squared = (
        (ROOT / "tests/learner/losses/huber.py").read_text(),
        "terafit.learner.losses.squared:Squared",
    )
    (tmp_path / "huber.py").write_text(source)
    assert values("huber:Huber") + values(squared) == values("huber:Huber", squared) == [2.5, 4.5]
    (tmp_path / "huber.py").write_text(source.replace("-1.0), 1.0)", "-2.0), 2.0)"))
    assert values("huber:Huber") == [4.0]
