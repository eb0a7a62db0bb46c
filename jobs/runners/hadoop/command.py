"""Builds the `hadoop jar` command of a run. It uses mrjob for this, so that the user's `mrjob.conf` applies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from terafit.jobs.job import WorkerJob
from terafit.jobs.resources import ARROW_ALLOCATOR
from terafit.jobs.runners.hadoop.sizing import CORES_SETTING, MEMORY_SETTING
from terafit.jobs.where import Where
from terafit.learner.data.storage import hadoop_install
from terafit.learner.data.storage.libhdfs import SMALL_JVM
from terafit.learner.errors import ClusterError, OptionError

# isort: split
# After `terafit.jobs.job`, which imports mrjob the quick way.
from mrjob.hadoop import HadoopJobRunner
from mrjob.parse import is_uri

_CODE_FOLDER = "terafit-code"  # task.sh looks for it
_PYTHON_FOLDER = "terafit-python"
_QUEUE_SETTING = "mapreduce.job.queuename"

_TASK_SCRIPT = Path(__file__).with_name("task.sh")

_DEFAULT_JOBCONF = {
    "mapreduce.job.name": "terafit",
    # The task's JVM only relays a few lines, yet would take 80% of the container.
    "mapreduce.map.java.opts": f"{SMALL_JVM} -XX:TieredStopAtLevel=1",
    "mapreduce.map.env.MALLOC_ARENA_MAX": "2",
    # Hadoop's own default is a quarter of an hour.
    "yarn.resourcemanager.connect.max-wait.ms": "120000",
}
_DEFAULT_CMDENV = {
    **ARROW_ALLOCATOR,
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}
_REQUIRED_JOBCONF = {
    "mapreduce.framework.name": "yarn",
    "mapreduce.input.lineinputformat.linespermap": "1",
    "mapreduce.job.ubertask.enable": "false",
    # The driver does its own speculative execution, and decides whether the run has succeeded.
    "mapreduce.map.speculative": "false",
    "mapreduce.map.failures.maxpercent": "100",
    # These two keep the token private. YARN's public cache takes only files that all can read.
    "fs.permissions.umask-mode": "077",
    "mapreduce.job.sharedcache.mode": "disabled",
}


class _Mrjob(HadoopJobRunner):  # type: ignore[misc]
    """mrjob's Hadoop runner, used only to build the command. Its own launch forks a terminal and never kills the job.

    Local files go to Hadoop as they are, and it copies them to the job's private staging folder. mrjob would start a
    JVM for each, and leave them readable by all.
    """

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        launcher = hadoop_install.launcher()
        defaults = {"cmdenv": _DEFAULT_CMDENV, "jobconf": _DEFAULT_JOBCONF}
        return {**super()._default_opts(), **defaults, "hadoop_bin": launcher and [launcher]}

    def get_hadoop_version(self) -> str:
        """Skips asking Hadoop. The version only decides how settings are spelt, which is the same ever since YARN."""
        return "3.0.0"

    def _hadoop_dirs(self) -> Iterator[str]:
        yield from super()._hadoop_dirs()
        yield from map(str, hadoop_install.homes())

    def _dest_in_wd_mirror(self, path: str, name: str) -> str | None:
        return None if is_uri(path) else Path(path).absolute().as_uri()

    def _upload_local_files(self) -> None: ...
    def _run_job_in_hadoop(self) -> None: ...


def mrjob_options(where: Where) -> dict[str, Any]:
    """Returns mrjob's options for this run: our defaults, overridden by `mrjob.conf` and then by the flags."""
    flags = dict(setting.split("=", 1) for setting in where.jobconf)
    named = {_QUEUE_SETTING: where.queue, MEMORY_SETTING: where.memory, CORES_SETTING: where.threads}
    flags.update((name, str(value)) for name, value in named.items() if value)
    try:
        options: dict[str, Any] = _Mrjob(jobconf=flags)._opts
    except Exception as error:  # mrjob passes on whatever the YAML parser or its own look-ups raise.
        raise OptionError(f"cannot use mrjob.conf: {error}") from error
    return options


def python_on_nodes(where: Where) -> list[str] | None:
    """Returns the command of the Python that the user has named, if any."""
    options = mrjob_options(where)
    return [where.python] if where.python else options["task_python_bin"] or options["python_bin"]


def streaming_command(
    where: Where,
    jobconf: dict[str, str],
    token: Path,
    python_archive: str | None,
    tasks: str,
    output: str,
) -> list[str]:
    """Returns the command. `tasks` is a file on HDFS with a line for each task, and `output` a new folder there."""
    python = [f"{_PYTHON_FOLDER}/python"] if python_archive else python_on_nodes(where) or ["python3"]
    archives = {_CODE_FOLDER: where.code_archive, _PYTHON_FOLDER: python_archive}
    job = WorkerJob(["--runner=hadoop", "--token", str(token), "--output-dir", output, tasks])
    overrides = {
        "bootstrap_mrjob": False,
        "check_input_paths": False,
        "jobconf": {**jobconf, **_REQUIRED_JOBCONF},
        "local_tmp_dir": str(token.parent),
        "python_bin": python,
        "task_python_bin": ["sh", _TASK_SCRIPT.name, *python],
        "upload_archives": [f"{path}#{name}" for name, path in archives.items() if path],
        "upload_files": [str(_TASK_SCRIPT)],
    }
    try:
        runner = _Mrjob(**{**job._runner_kwargs(), **overrides})
        runner.run()
    except (OSError, ValueError) as error:
        raise OptionError(f"cannot use mrjob.conf: {error}") from error
    if not runner.get_hadoop_streaming_jar():
        raise ClusterError("cannot find Hadoop's streaming jar: set hadoop_streaming_jar in mrjob.conf")
    command: list[str] = runner._args_for_step(0)
    return command
