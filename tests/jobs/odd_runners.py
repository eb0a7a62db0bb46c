"""The local runner, made to behave as clusters do."""

from terafit.jobs.runners.local import LocalRunner
from tests.jobs.faulty import wait_until

DISTANT, CRAMPED, SPARE_LAST = (f"{__name__}:{name}" for name in ("Distant", "Cramped", "SpareLast"))


class Distant(LocalRunner):
    """The driver cannot kill a lost task, and goes on with whoever is there."""

    def __init__(self, where):
        super().__init__(where)
        self.is_remote = True
        self.registration_wait = 2

    def kill_attempt(self, attempt):
        pass


class Cramped(Distant):
    """The cluster has containers for only two tasks."""

    def run_task(self, task):
        if task.task_index < 2:
            super().run_task(task)


class SpareLast(LocalRunner):
    """The tasks with the highest numbers are sure to be the spares."""

    def run_task(self, task):
        if task.task_index >= self.where.workers:
            wait_until(lambda: len(list(self.folder.glob("attempt_*/*"))) >= self.where.workers)
        super().run_task(task)
