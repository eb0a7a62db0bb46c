"""Trains on many hosts, each a network namespace with its own address, through partitions.

    python -m tests.jobs.hosts --hosts 16

It needs `unshare`, `nsenter` and `ip`. The whole network lies inside a namespace of its own, with no way out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.jobs.faulty import processes_under
from tests.jobs.odd_runners import Distant
from tests.jobs.problem import Problem
from tests.jobs.toy import Recorder

UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
TIMEOUT = 3
DRIVER = "10.99.0.254"


def address(host):
    return f"10.99.0.{host + 1}"


def ip(*commands, inside=()):
    subprocess.run(
        [*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True, timeout=30
    )


class OnHosts(Distant):
    host = DRIVER
    entrances = ()
    """The command that enters each host."""

    def __init__(self, where):
        super().__init__(where)
        self.threads = 1
        self.registration_wait = 60  # All hosts are to be in the first tree, however slowly they start.
        self.all_registered = False

    def registration_wait_with(self, registered):
        self.all_registered |= registered >= self.where.workers - 1
        return 3 if self.all_registered else self.registration_wait

    def command(self, task):
        name = f"NM_HOST={address(task.task_index)}"
        return [*self.entrances[task.task_index], "env", name, *super().command(task)]


@contextmanager
def network(hosts):
    """Hosts on the bridge `main`, where the driver is too. The bridge `island` leads nowhere."""
    ip("link set lo up", "link add main up type bridge", "link add island up type bridge")
    ip(f"address add {DRIVER}/24 dev main")
    with ExitStack() as stack:
        entrances = []
        for host in range(hosts):
            holding = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
            holder = stack.enter_context(
                subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            assert holder.stdout.readline()
            entrances.append(["nsenter", f"--target={holder.pid}", "--net"])
            ip(f"link add port{host} up master main type veth peer name eth0 netns {holder.pid}")
            ip(f"address add {address(host)}/24 dev eth0", "link set eth0 up", inside=entrances[-1])
        yield entrances


def split_the_network(hosts):
    """Rank 0 and a quarter of the hosts can reach only each other. It heals after they have been given up."""
    cut = range(0, hosts, 4)
    ip(*(f"link set port{host} master island" for host in cut))
    healing = threading.Timer(2 * TIMEOUT, ip, [f"link set port{host} master main" for host in cut])
    healing.start()
    return healing.join


def split_the_workers(hosts):
    """The first three hosts reach the driver and all others, but not each other. Only the tree can tell."""
    ip(*(f"link set port{host} type bridge_slave isolated on" for host in range(3)))
    return lambda: ip(*(f"link set port{host} type bridge_slave isolated off" for host in range(3)))


def train_through(partition, problem, hosts, model):
    listener, endings = Recorder(), []

    def on_round(progress):
        listener.rounds.append(progress)
        if len(listener.rounds) == 3:
            endings.append(partition(hosts))

    listener.round = on_round
    started = time.monotonic()
    runner = f"{__name__}:OnHosts"
    result = problem.train(model, listener, runner=runner, workers=hosts, timeout=TIMEOUT, deadline=600)
    seconds = time.monotonic() - started
    endings[0]()
    error = problem.check(model, result)
    assert result.recoveries
    assert len({report.name.split()[-1] for report in result.reports}) == result.workers > 1
    assert processes_under(tempfile.gettempdir()) == os.listdir(tempfile.gettempdir()) == []  # noqa: PTH208
    print(*listener.notes, sep="\n")
    print(
        f"{partition.__name__}: {result.workers} of {hosts} hosts finished in {seconds:.0f} s "
        f"after {result.recoveries} recoveries; the objective is off by {error:.1e}\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=16)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside"])
    with tempfile.TemporaryDirectory() as folder, network(options.hosts) as OnHosts.entrances:
        problem = Problem(folder, rows=200_000)
        tempfile.tempdir = tempfile.mkdtemp(dir=folder)
        for partition in (split_the_network, split_the_workers):
            train_through(partition, problem, options.hosts, Path(folder, partition.__name__))


if __name__ == "__main__":
    main()
