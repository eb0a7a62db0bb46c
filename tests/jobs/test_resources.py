import resource
import subprocess
import sys

import pytest

from terafit.jobs import resources
from terafit.learner.errors import ResourceError
from tests.conftest import ROOT, unavailable

V2 = {
    "membership": "0::/pod/job",
    "pod/job/memory.max": "max",
    "pod/memory.max": "1048576",
    "pod/job/cpu.max": "50000 100000",
    "pod/cpu.max": "max 100000",
    "pod/job/memory.events": "low 0\noom 9\noom_kill 3",
}
V1_IN_A_CONTAINER = {
    "membership": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
    "memory/memory.limit_in_bytes": "1048576",
    "cpu,cpuacct/cpu.cfs_quota_us": "100000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3",
}


@pytest.mark.parametrize("files", [V2, V1_IN_A_CONTAINER])
def test_the_tightest_cgroup_limit_counts(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    assert (resources.machine_memory(), resources.machine_cores(), resources.oom_kills()) == (1 << 20, 1, 3)


class Greedy:
    def __init__(self, settings, context):
        resource.setrlimit(resource.RLIMIT_AS, (1 << 31, 1 << 31))
        assert resources.process_memory(1 << 40) == 1 << 31
        self.hoard = bytearray(1 << 32)


def test_running_out_of_memory_comes_with_the_remedy(numbers):
    with pytest.raises(ResourceError, match=r"ran out of memory.*lower -b"):
        numbers.run(task="tests.jobs.test_resources:Greedy", runner="local")


FULL_DISK = """
import sys, tempfile
from pathlib import Path
from terafit.learner.errors import TerafitError
from tests.jobs.toy import Numbers

small, large = map(Path, sys.argv[1:])
numbers = Numbers(large / "numbers", rows=20_000)
(small / "model").write_text("earlier")
for tempfile.tempdir, options in [(str(small), {"workers": 2}), (str(large), {"settings": {"width": 10**6}})]:
    try:
        numbers.run(output=small / "model", **options)
    except TerafitError as error:
        print(type(error).__name__, error)
print([(path.name, path.read_text()) for path in small.iterdir()])
"""


def test_a_full_disk_is_explained_and_the_earlier_model_survives(tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    script = 'mount -t tmpfs -o size=512k none "$0" && exec "$@"'
    on_small_disk = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, small]
    if subprocess.run(["env", *on_small_disk, "true"]).returncode:
        unavailable("cannot mount a small disk in a namespace")
    command = [*on_small_disk, sys.executable, "-c", FULL_DISK, small, tmp_path]
    cache, model, left = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert cache.startswith("ResourceError") and "No space left" in cache and "TMPDIR" in cache
    assert model == f"StorageError cannot write {small}/model: No space left on device"
    assert left == "[('model', 'earlier')]"
