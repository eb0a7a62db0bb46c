"""AllReduce over links with added delay. It needs root, and Debian's vde-switch and vde-wirefilter.

Each rank has a network namespace, and reaches a bridge in one more through `wirefilter`.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import median

import numpy as np

from terafit.allreduce import Coordinator, join

RANKS = 8
DELAYS = (0, 2, 10, 50)
"""The one-way delays between two hosts, in milliseconds. Half is added at each end, in whole milliseconds."""
SIZES = (8, 1 << 20)
_REPEATS = 5
_COORDINATOR = "10.0.0.1", 26543


def measure() -> Iterator[dict]:
    for delay in DELAYS:
        with ExitStack() as stack:
            hosts, secret = _network(stack, delay), secrets.token_hex()
            ranks = [
                _start(stack, host, sys.executable, "-P", __file__, rank, secret)
                for rank, host in enumerate(hosts)
            ]
            outputs = [rank.communicate(timeout=120)[0] for rank in ranks]
            yield {"ranks": RANKS, "delay": delay, "seconds": json.loads(outputs[0])}


def _start(stack: ExitStack, namespace: str, *command: object) -> subprocess.Popen:
    words = ["ip", "netns", "exec", namespace, *map(str, command)]
    process = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    stack.callback(process.kill)
    return process


def _ip(namespace: str, *commands: str) -> None:
    subprocess.run(["ip", "-n", namespace, "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _network(stack: ExitStack, delay: int) -> list[str]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    hub, *hosts = (f"terafit-{os.getpid()}-{number}" for number in range(RANKS + 1))
    for name in hub, *hosts:
        subprocess.run(["ip", "netns", "add", name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", name])
    _ip(hub, "link add network up type bridge")
    for i, host in enumerate(hosts):
        _ip(
            hub,
            f"link add near{i} up type bridge",
            f"link add wire{i} up master near{i} type veth peer name eth0 netns {host}",
            *(f"tuntap add {end}{i} mode tap" for end in "ab"),
            f"link set a{i} up master near{i}",
            f"link set b{i} up master network",
        )
        _ip(host, f"address add 10.0.0.{i + 1}/24 dev eth0", "link set eth0 up", "link set lo up")
        _start(stack, hub, "vde_switch", "--hub", "--tap", f"a{i}", "--sock", folder / host)
        deadline = time.monotonic() + 10
        while not (folder / host / "ctl").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        _start(stack, hub, "wirefilter", "-v", f"{folder / host}:tap://b{i}", "-d", delay // 2)
    return hosts


def _rank(rank: int, secret: str) -> None:
    with (
        nullcontext() if rank else Coordinator(secret, _COORDINATOR),
        join(_COORDINATOR, secret, RANKS, rank) as tree,
    ):

        def seconds(size: int) -> float:
            """Times the second of two consecutive calls, so that the root's time includes the whole way down and up."""
            array = np.zeros(size // 8)
            tree.allreduce(array)
            started = time.perf_counter()
            tree.allreduce(array)
            return time.perf_counter() - started

        print(json.dumps([median(seconds(size) for _ in range(_REPEATS)) for size in SIZES]))
        tree.barrier()


if __name__ == "__main__":
    _rank(int(sys.argv[1]), sys.argv[2])
