"""The hadoop runner, which submits a streaming job and cleans up after it."""

import contextlib
import posixpath
import secrets
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

from terafit.jobs.runners.base import Events, Runner
from terafit.jobs.runners.hadoop.client import YarnJob
from terafit.jobs.runners.hadoop.command import mrjob_options, streaming_command
from terafit.jobs.runners.hadoop.sizing import MEMORY_SETTING, size_container
from terafit.jobs.where import Where
from terafit.learner.data.storage import explained, hadoop_install, storage_of
from terafit.learner.data.storage.hdfs import default_authority
from terafit.learner.data.storage.webhdfs import namenode_urls
from terafit.learner.errors import ClusterError, OptionError

STARTING_SECONDS = 120
"""How long a share of the splits is kept for a container that is granted, since its node may be unpacking Python."""
LINGER_SECONDS = 15
"""How long a finished run's application may take to end by itself, and so to count as a success on YARN."""


class HadoopRunner(Runner):
    """Sizes the containers, copies Python and the task list to HDFS, and runs the job through Hadoop's client."""

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        options = mrjob_options(where)
        self._hadoop: list[str] = options["hadoop_bin"]
        if not self._hadoop:
            raise ClusterError("--runner hadoop needs the `hadoop` command, on the PATH or in HADOOP_HOME")
        self._jobconf = {name: str(value) for name, value in options["jobconf"].items()}
        self._temporary = _on_hdfs(options["hadoop_tmp_dir"])
        self._folder = f"{self._temporary}/terafit-{secrets.token_hex(6)}"
        with explained("find the cluster of", self._temporary):
            self._settings = {**hadoop_install.settings(), **self._jobconf}
            self.host = where.driver_host or _local_address(self._temporary, self._settings)
        self._storage = storage_of(self._folder)
        self._job: YarnJob | None = None
        self._max_granted = 0
        container = size_container(where.task_bytes, self._jobconf, self._settings)
        self._jobconf[MEMORY_SETTING] = str(container.megabytes)
        self.memory, self.threads = container.worker_bytes, container.cores

    def start(self, token_file: Path, events: Events) -> None:
        self._events = events
        archive = self.where.python_archive and self._upload(Path(self.where.python_archive))
        tasks, output = f"{self._folder}/tasks", f"{self._folder}/output"
        command = streaming_command(self.where, self._jobconf, token_file, archive, tasks, output)
        with explained("write", tasks), self._storage.create(tasks) as lines:
            lines.writelines(b"%d\n" % task for task in range(self.where.tasks))
        self._job = YarnJob(self._hadoop, command, self._settings, events, lambda: self._last_error(output))

    def registration_wait_with(self, registered: int) -> float:
        granted = self._job.granted() if self._job else 0
        self._max_granted = max(self._max_granted, granted)
        return STARTING_SECONDS if granted > registered else self.registration_wait

    def kill_attempt(self, attempt_id: str) -> None:
        if self._job and attempt_id:
            self._job.fail_attempt(attempt_id)

    def stop(self, succeeded: bool) -> None:
        leftovers = [self._folder]
        if self._job:
            # Queued tasks would each still start, only to exit.
            many_queued = 0 < 2 * self._max_granted < self.where.tasks
            self._job.end(LINGER_SECONDS if succeeded and not many_queued else 0)
        if self._job and self._job.id:  # A killed job leaves its files, and the token among them.
            staging = self._settings.get("yarn.app.mapreduce.am.staging-dir", "/tmp/hadoop-yarn/staging")
            leftovers.append(f"{_on_hdfs(staging)}/{hadoop_install.user()}/.staging/job_{self._job.id}")
        with contextlib.suppress(OSError, OptionError):
            for folder in leftovers:
                storage_of(folder).remove(folder)

    def _upload(self, archive: Path) -> str:
        """Copies the archive to HDFS unless it is there, and returns its URI. Nodes then also unpack it only once."""
        uri = f"{self._temporary}/terafit-{archive.name}"
        with explained("write", uri):
            if not self._storage.stat(uri):
                self._events.note(f"copying Python to {uri} ({archive.stat().st_size >> 20} MB)")
                copy = f"{self._folder}/{archive.name}"
                with archive.open("rb") as content, self._storage.create(copy) as stream:
                    shutil.copyfileobj(content, stream)
                # Replacing one that another run has put there meanwhile would fail that run.
                if not self._storage.stat(uri):
                    self._storage.rename(copy, uri)
        return uri

    def _last_error(self, output: str) -> str:
        """Returns the error output of a task that never reached the driver, which task.sh makes the task's output."""
        with contextlib.suppress(OSError):
            for part in self._storage.walk(output):
                if part.size:
                    with self._storage.open(part.uri) as stream:
                        return " ".join(stream.read(2000).decode(errors="replace").split())
        return ""


def _on_hdfs(path: str) -> str:
    """Returns the path as a URI. As in Hadoop, a relative path starts at the user's home."""
    home = f"/user/{hadoop_install.user()}"
    return path.rstrip("/") if "://" in path else "hdfs://" + posixpath.join(home, path)


def _local_address(uri: str, settings: dict[str, str]) -> str:
    """Returns this machine's IP address on the route to the NameNode. The host name often resolves to another one."""
    namenode = urlsplit(namenode_urls(urlsplit(uri).netloc or default_authority(settings), settings)[0])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((namenode.hostname, namenode.port))  # This picks a route, and sends nothing.
        address: str = probe.getsockname()[0]
    return address
