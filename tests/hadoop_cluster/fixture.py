import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.conftest import unavailable
from tests.hadoop_cluster.cluster import CACHE, Cluster, missing_tools


@pytest.fixture(scope="session")
def hadoop():
    """The test cluster, with its `hadoop` on the path: that of `make hadoop-env` if in use, else a new one."""
    kept = Cluster(CACHE / "cluster")
    if shutil.which("hadoop") == str(kept.home / "bin" / "hadoop") and kept.is_up():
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
