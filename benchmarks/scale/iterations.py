"""Times one iteration on this machine, on the test Hadoop, and as a separate MapReduce job on that Hadoop."""

import base64
import io
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from scipy import special

from benchmarks.harness import Json
from benchmarks.measure import ToolError
from benchmarks.workloads import ROOT, Workload, hashed_blocks
from terafit.commands.dispatch import Commands
from terafit.jobs.listener import Quiet
from terafit.learner.data.features.options import Features
from terafit.learner.data.storage.libhdfs import SMALL_JVM
from terafit.learner.runtime.compiled import FOLDER_VARIABLE, kernel_folder

WORKERS = 2
_FEATURES = Features()
_JOB_SETTINGS = (
    f"mapreduce.job.maps={WORKERS}",
    "mapreduce.job.reduces=0",
    "mapreduce.map.memory.mb=2048",
    f"mapreduce.map.java.opts={SMALL_JVM} -Xmx512m",
)


class _Clock(Quiet):
    def __init__(self) -> None:
        self.started, self.rounds = time.monotonic(), []

    def round(self, progress: Json) -> None:
        self.rounds.append((time.monotonic(), progress["passes"]))


def _timed_fit(workload: Workload, data: object, model: Path, **where: object) -> Json:
    clock = _Clock()
    Commands(clock, in_child_process=True).train(data, model, l2=workload.spec.l2, **where)
    (online, _), (first, first_passes), *_, (last, passes) = clock.rounds
    return {
        "rows": workload.rows(),
        "features": workload.matrix().rows.nnz,
        "first_pass": online - clock.started,
        "later_pass": (last - first) / (passes - first_passes),
        "passes": passes,
    }


def measure_here(workload: Workload) -> Iterator[Json]:
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(3):
            yield _timed_fit(workload, workload.text(), Path(folder, "model"))


def measure_on_hadoop(workload: Workload) -> Iterator[Json]:
    from tests.hadoop_cluster.cluster import Cluster

    if not (client := shutil.which("hadoop")):
        raise ToolError('there is no hadoop: make hadoop-up; eval "$(make hadoop-env)"')
    cluster, remote = Cluster(Path(client).parent.parent), f"hdfs:///tmp/bench-{secrets.token_hex(4)}"
    data, seconds = f"{remote}/train.vw", []
    [jar] = cluster.home.rglob("tools/**/hadoop-streaming-*.jar")
    cluster.hadoop("fs", "-mkdir", "-p", remote)
    try:
        cluster.hadoop("fs", "-put", workload.text(), data)
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model")
            found = _timed_fit(workload, data, model, runner="hadoop", workers=WORKERS, python=sys.executable)
            for repeat in range(3):
                started = time.monotonic()
                cluster.hadoop(
                    *("jar", jar, "-files", model, *(f"-D{setting}" for setting in _JOB_SETTINGS)),
                    *("-cmdenv", f"PYTHONPATH={ROOT}", "-cmdenv", f"{FOLDER_VARIABLE}={kernel_folder()}"),
                    *("-mapper", f"{sys.executable} -m {__name__}"),
                    *("-input", data, "-output", f"{remote}/{repeat}"),
                )
                seconds.append(time.monotonic() - started)
            summed = sum(map(_unpacked, cluster.hadoop("fs", "-cat", f"{remote}/0/part-*").splitlines()))
            if not np.allclose(summed, _gradient(workload.text(), model), atol=1e-6):
                raise ToolError("the MapReduce job gave another gradient")
    finally:
        cluster.hadoop("fs", "-rm", "-r", "-skipTrash", remote)
    yield found | {"job": median(seconds)}


def _gradient(data: Path, model: Path) -> np.ndarray:
    weights, gradient = np.zeros((2, 1 << _FEATURES.bits))
    with np.load(model) as archive:
        intercept, weights[archive["slots"]] = archive["weights"][0], archive["weights"][1:, 0]
    for rows, labels in hashed_blocks(data, _FEATURES):
        gradients = -labels * special.expit(-labels * (rows @ weights + intercept))
        np.add.at(gradient, rows.indices, rows.data * np.repeat(gradients, np.diff(rows.indptr)))
    return gradient


def _packed(gradient: np.ndarray) -> str:
    buffer, slots = io.BytesIO(), np.flatnonzero(gradient).astype(np.uint32)
    np.savez(buffer, slots=slots, values=gradient[slots])
    return f"gradient\t{base64.b64encode(buffer.getvalue()).decode()}"


def _unpacked(line: str) -> np.ndarray:
    gradient = np.zeros(1 << _FEATURES.bits)
    with np.load(io.BytesIO(base64.b64decode(line.split()[1]))) as archive:
        gradient[archive["slots"]] = archive["values"]
    return gradient


def _map() -> np.ndarray:
    with Path("split.vw").open("wb") as split:
        shutil.copyfileobj(sys.stdin.buffer, split)
    return _gradient(Path("split.vw"), Path("model"))


if __name__ == "__main__":
    print(_packed(_map()))
