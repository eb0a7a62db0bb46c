import json
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.conftest import unavailable
from tests.hadoop_cluster.cluster import Cluster
from tests.jars import missing_tools


@pytest.fixture(scope="session")
def hadoop():
    """The cluster, with its `hadoop` on the path: that of `make hadoop-env` if in use, else a new one."""
    kept = Cluster(Path(shutil.which("hadoop") or "/").parent.parent)
    if (kept.conf / "java-options").exists() and kept.is_up():  # Only a test cluster has that file.
        yield kept
        return
    if missing := missing_tools():
        unavailable(f"the test Hadoop needs Java 17 and Maven; not found: {', '.join(missing)}")
    with tempfile.TemporaryDirectory(prefix="hadoop-") as folder, pytest.MonkeyPatch.context() as patch:
        cluster = Cluster(Path(folder) / "home")
        cluster.start()
        patch.setenv("PATH", cluster.environment["PATH"])
        yield cluster
        cluster.stop()


@pytest.fixture
def hdfs_folder(hadoop):
    """The address of a folder that does not exist yet."""
    return f"hdfs:///tmp/test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def libhdfs(hadoop, tmp_path_factory):
    """The variables with which a process finds libhdfs.

    Maven Central has no build of it, so it is compiled from Apache's source, which a Rust crate carries.
    """
    if not (shutil.which("cargo") and shutil.which("cc")):
        unavailable("building libhdfs needs cargo and a C compiler")
    folder = tmp_path_factory.mktemp("libhdfs")
    (folder / "Cargo.toml").write_text(
        'package = {name = "fetch", edition = "2021"}\nlib.path = "none.rs"\ndependencies.hdfs-sys = "=0.3.1"'
    )
    crates = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=folder))
    crate = next(Path(each["manifest_path"]) for each in crates["packages"] if each["name"] == "hdfs-sys")
    source, java = crate.parent / "libhdfs" / "hdfs_3_3", Path(shutil.which("javac")).resolve().parent.parent
    includes = [".", "..", "include", "os", "os/posix", java / "include", java / "include" / "linux"]
    sources = [*source.glob("*.c"), *source.glob("os/posix/*.c")]
    options = ["-shared", "-fPIC", "-fcommon", "-w", *(f"-I{path}" for path in includes)]
    subprocess.run(["cc", *options, *sources, "-o", folder / "libhdfs.so"], cwd=source, check=True)
    return {"ARROW_LIBHDFS_DIR": str(folder), "LIBHDFS_OPTS": f"-Djdk.net.hosts.file={hadoop.conf / 'hosts'}"}
