"""The benchmark harness, on tiny inputs and with VW as the only peer. Nothing here checks a speed."""

import json
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from sklearn.datasets import load_svmlight_file

from benchmarks import measure, scoring
from benchmarks.tools import Vw
from benchmarks.workloads import Workload
from tests.conftest import ROOT


def test_cases_are_measured_and_fill_in_a_page(tmp_path):
    def bench(*arguments):
        options = "--scale", "0.001", "--repeats", "1", "--cap", "100", "--folder", tmp_path
        subprocess.run([sys.executable, "-m", "benchmarks", *options, *arguments], cwd=ROOT, check=True)

    bench("--only", "online-cross,vw-text")
    results = json.loads((tmp_path / "0.001/results.json").read_text())
    [online], [batch] = results["online-cross"], results["vw-text"]
    assert online["ours"]["quality"] == pytest.approx(online["other"]["quality"], rel=0.005)
    assert all(-1e-5 < batch[side]["quality"]["gap"] <= 1e-3 for side in ("ours", "other"))

    (page := tmp_path / "linear.md").write_text(
        "Above\n<!-- results -->\nstale\n<!-- end of results -->\nBelow"
    )
    bench("--render", tmp_path)
    text = page.read_text()
    assert "| To within 1e-3, text | VW" in text and "stale" not in text and text.endswith("Below")
    assert "Target" not in text and "Verdict" not in text
    assert "One online pass, cross: VW" in page.with_suffix(".svg").read_text()


def test_the_manual_shows_the_recorded_results(tmp_path):
    pages = shutil.copytree(ROOT / "docs/benchmarks", tmp_path / "pages")
    subprocess.run([sys.executable, "-m", "benchmarks", "--render", pages], cwd=ROOT, check=True)
    for page in pages.glob("*.md"):
        assert page.read_text() == (ROOT / "docs/benchmarks" / page.name).read_text(), page.name


def test_peers_get_the_features_that_vw_scores(tmp_path):
    workload = Workload("cross", 0.001, tmp_path)
    vw, predictions = Vw(workload, tmp_path), tmp_path / "predictions"
    measure.run([vw.online(), vw.predict(workload.text("test"), predictions)], tmp_path / "log")
    evaluated = scoring.quality(vw.model(), workload, objective=False)["test_loss"]
    assert evaluated == pytest.approx(
        scoring.prediction_loss(predictions, workload.matrix("test").labels), 1e-4
    )
    rows, labels = load_svmlight_file(workload.libsvm(), zero_based=False)
    assert (rows != workload.matrix().rows).nnz == 0 and np.array_equal(labels, workload.matrix().labels)


def test_a_stopped_tool_leaves_no_child_and_a_failed_one_is_reported(tmp_path):
    done = measure.run([["sh", "-c", "sleep 60 & echo $!; wait"]], tmp_path / "log", enough=str.strip)
    assert done.stopped and done.peak
    children = [process for process in psutil.process_iter() if process.pid == int(done.log)]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 1)[1])
    with pytest.raises(measure.ToolError, match="exited with 3:\nthe cause"):
        measure.run([["sh", "-c", "echo the cause; exit 3"]], tmp_path / "log")
