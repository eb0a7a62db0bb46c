"""The map-only mrjob job. Each task is one worker, for the whole run.

mrjob ships this file alone and runs it as a script, so it holds no more than it must.
"""

import os
import sys
from pathlib import Path

from terafit.jobs.startup import import_mrjob
from terafit.learner.errors import TerafitError

import_mrjob()

from mrjob.job import MRJob  # noqa: E402


class WorkerJob(MRJob):  # type: ignore[misc]
    HADOOP_INPUT_FORMAT = "org.apache.hadoop.mapred.lib.NLineInputFormat"

    def configure_args(self) -> None:
        super().configure_args()
        self.add_file_arg("--ticket", help="how to reach the driver")
        self.add_passthru_arg("--scratch", default=".", help="the folder under which tasks keep their caches")

    def mapper(self, _: None, line: str) -> None:
        from terafit.jobs.ticket import Ticket
        from terafit.jobs.worker import Worker

        Worker(
            Ticket.read(Path(self.options.ticket)),
            task=int(line.split()[-1]),  # Hadoop puts the line's offset first.
            attempt=os.environ.get("mapreduce_task_attempt_id", ""),  # noqa: SIM112
            scratch=Path(self.options.scratch),
            reporter=self,
            own_process=__name__ == "__main__",
        ).run()


if __name__ == "__main__":
    try:
        WorkerJob.run()
    except TerafitError as error:
        sys.exit(f"terafit: {error}")
