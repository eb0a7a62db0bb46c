import os
import subprocess
import sys

from tests.conftest import ROOT


def test_damaged_text_stays_within_the_buffers():
    command = [sys.executable, "-m", "tests.learner.data.formats.fuzz", "10000"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert min(map(int, done.stdout.split())) > 2000  # Both rows and faults were reached.
