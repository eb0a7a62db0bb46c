"""One rank of the AllReduce benchmark, under `mpirun`. Rank 0 prints the times of each method as JSON."""

import json
import os
import sys
import time

import numpy as np
from mpi4py import MPI

from terafit.allreduce import Coordinator, join
from terafit.learner.dataset.union import SlotUnion


def main(length: int, repeats: int) -> None:
    world = MPI.COMM_WORLD
    secret = world.bcast(os.urandom(16).hex())
    coordinator = Coordinator(secret) if world.rank == 0 else None
    with join(world.bcast(coordinator and coordinator.address), secret, world.size, world.rank) as tree:
        used = np.random.default_rng(0).choice(length, length // 10, replace=False).astype(np.uint32)
        local = used[np.random.default_rng(world.rank + 1).random(len(used)) < 0.9]
        union, table = SlotUnion(tree, local), np.zeros(length, np.float32)
        table[local] = local % 7
        compact, buffer = np.append(np.float32(0), table[local]), table.copy()

        def open_mpi() -> np.ndarray:
            world.Allreduce(MPI.IN_PLACE, buffer)
            return buffer

        methods = {
            "Open MPI": open_mpi,
            "dense": lambda: tree.allreduce(buffer),
            "sparse": lambda: union.to_local(union.allreduce(compact)),
        }
        times, sums = {name: [] for name in methods}, {}
        for _ in range(repeats + 1):
            for name, method in methods.items():
                buffer[:] = table
                tree.barrier()  # It sleeps, where MPI's would spin and slow the other ranks.
                started = time.perf_counter()
                total = method()
                times[name].append(tree.allreduce(np.array([time.perf_counter() - started]), "max")[0])
                sums[name] = total[1:] if name == "sparse" else total[local]
        if not all(np.array_equal(total, sums["Open MPI"]) for total in sums.values()):
            raise SystemExit("the sums differ")
    if coordinator:
        coordinator.close()
        print(json.dumps({name: seconds[1:] for name, seconds in times.items()}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
