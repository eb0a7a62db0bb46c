"""Linear fits on ranks that are threads, joined by real sockets."""

from terafit.commands.planning import plan_training
from terafit.learner.task import Context
from tests.allreduce.ranks import on_ranks


def linear_fit(path, busy=1, *, idle=0, state=None, memory=1 << 30, threads=1, **options):
    """Returns the model that all ranks end with, and its rounds' states. Idle ranks get no rows."""
    job = plan_training(path, path.with_name("unused"), options | {"workers": busy}, print)

    def work(communicator):
        task = job.spec.build(Context(path.parent, threads, memory, lambda _: None, print))
        for split in job.splits[communicator.rank :: busy] if communicator.rank < busy else ():
            task.load(split)
        return [done.state for done in task.rounds(communicator, state) if done.state], task.model

    [(states, model), *others] = on_ranks(busy + idle, work)
    assert all(other.to_archive().checksum() == model.to_archive().checksum() for _, other in others)
    return model, states
