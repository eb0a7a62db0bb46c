"""Ranks as threads, joined by real sockets. As a script, the check that very many form one tree:

python -m tests.allreduce.ranks --ranks 1000
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

from terafit.allreduce import Coordinator, join

SECRET = "open sesame"


def start_ranks(address, size, work, ranks=None, **options):
    """The finished future of each rank."""

    def one(rank):
        with join(address, SECRET, size, rank, **options) as communicator:
            return work(communicator)

    ranks = range(size) if ranks is None else ranks
    with ThreadPoolExecutor(len(ranks)) as pool:
        return [pool.submit(one, rank) for rank in ranks]


def on_ranks(size, work, **options):
    with Coordinator(SECRET) as coordinator:
        return [future.result() for future in start_ranks(coordinator.address, size, work, **options)]


def errors_on_ranks(size, work, **options):
    with Coordinator(SECRET) as coordinator:
        return [future.exception() for future in start_ranks(coordinator.address, size, work, **options)]


def check_closed_forms(communicator):
    rank, size = communicator.rank, communicator.size
    ramp = np.arange(40_000)
    assert np.array_equal(communicator.allreduce(ramp + rank), ramp * size + size * (size - 1) // 2)
    assert communicator.allreduce(np.array([rank**2])) == (size - 1) * size * (2 * size - 1) // 6
    assert communicator.allreduce(np.array([rank]), "max") == size - 1
    assert communicator.broadcast(np.array([rank + 7])) == 7
    assert np.array_equal(np.concatenate(communicator.allgather(np.array([rank]))), np.arange(size))
    return rank


def _host(address, size, ranks):
    return [future.result() for future in start_ranks(address, size, check_closed_forms, ranks)]


def many_ranks(size, processes):
    """The ranks that found every sum right. Neighbours in the tree mostly lie in different processes."""
    spawn = multiprocessing.get_context("spawn")
    with Coordinator(SECRET) as coordinator, ProcessPoolExecutor(processes, spawn) as pool:
        hosts = [
            pool.submit(_host, coordinator.address, size, range(i, size, processes)) for i in range(processes)
        ]
        return sorted(rank for host in hosts for rank in host.result())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--ranks", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=20)
    options = parser.parse_args()
    started = time.monotonic()
    assert many_ranks(options.ranks, options.processes) == list(range(options.ranks))
    print(f"{options.ranks} ranks formed one tree and summed correctly in {time.monotonic() - started:.1f} s")
