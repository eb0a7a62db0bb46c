"""The map-only mrjob job, each of whose map tasks is one worker for the whole run.

mrjob ships this file alone and runs it as a script, so it holds no more than it must.
"""

import gc
import logging
import os
import sys
from pathlib import Path

from terafit.jobs.startup import import_mrjob
from terafit.learner.errors import TerafitError

import_mrjob()
logging.getLogger("mrjob").addHandler(logging.NullHandler())  # This silences mrjob's set-up warnings.

from mrjob.job import MRJob  # noqa: E402


class WorkerJob(MRJob):  # type: ignore[misc]
    """A job whose input has one line for each task, which holds the task's index."""

    HADOOP_INPUT_FORMAT = "org.apache.hadoop.mapred.lib.NLineInputFormat"

    def configure_args(self) -> None:
        super().configure_args()
        self.add_file_arg("--token", help="the file with the driver's address and the job's secret")
        self.add_passthru_arg("--scratch", default=".", help="the folder under which tasks keep their caches")

    def mapper(self, _: None, line: str) -> None:
        from terafit.jobs.worker import Worker

        task = int(line.split()[-1])  # Hadoop puts the line's offset first.
        token, scratch = Path(self.options.token), Path(self.options.scratch)
        worker = Worker(token, task, scratch, self, owns_process=__name__ == "__main__")
        worker.run(os.environ.get("mapreduce_task_attempt_id", ""))  # noqa: SIM112


if __name__ == "__main__":
    gc.disable()  # Collecting would take a tenth of the imports' time. The worker turns it on again after them.
    try:
        WorkerJob.run()
    except TerafitError as error:
        sys.exit(f"terafit: {error}")
