import json
import os
import socket
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from terafit.allreduce.handshake import dial
from tests.allreduce.strangers import strangers
from tests.jobs.faulty import processes_under
from tests.jobs.toy import Recorder


def listening_addresses(processes):
    """Those of these processes alone, as the kernel lists them."""
    sockets = set()
    for process in processes:
        for descriptor in Path(f"/proc/{process}/fd").iterdir():
            with suppress(OSError):
                sockets.add(str(descriptor.readlink()))
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        fields = line.split()
        if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets:
            host, port = fields[1].split(":")
            yield socket.inet_ntoa(bytes.fromhex(host)[::-1]), int(port, 16)


def on_first_round(action):
    listener = Recorder()
    listener.round = lambda progress: (
        listener.rounds.append(progress) or (len(listener.rounds) == 1 and action())
    )
    return listener


def test_strangers_at_every_port_cannot_stop_a_tree_from_forming_again(numbers, scratch):
    addresses = []

    def besiege():
        token = json.loads(next(scratch.glob("*/token.json")).read_text())
        addresses.extend(
            [(token["host"], token["port"]), *listening_addresses(workers := processes_under(scratch))]
        )
        assert [host for host, _ in addresses] == ["127.0.0.1"] * 4
        for address in addresses:
            siege.enter_context(strangers(address))
            with pytest.raises(PermissionError):
                dial(address, "guess", 0, 10)
        os.kill(workers[0], 9)

    with ExitStack() as siege:
        settings = {"rounds": 20, "round_seconds": 0.1}
        result = numbers.run(workers=3, settings=settings, listener=on_first_round(besiege))
    numbers.check(result, rounds=20)
    assert (result.workers, result.recoveries, len(addresses)) == (3, 1, 4)


def test_the_secret_is_only_in_private_files(numbers, scratch):
    holders = []

    def search():
        (folder,) = scratch.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        secret = json.loads((folder / "token.json").read_text())["secret"].encode()
        workers = processes_under(scratch)
        assert len(workers) == 2
        for worker in workers:
            assert all(
                secret not in Path(f"/proc/{worker}/{part}").read_bytes() for part in ("cmdline", "environ")
            )
        holders.extend(path for path in folder.rglob("*") if path.is_file() and secret in path.read_bytes())
        assert {(path.name, path.stat().st_mode & 0o077) for path in holders} == {("token.json", 0)}

    numbers.run(workers=2, settings={"round_seconds": 0.2}, listener=on_first_round(search))
    assert holders
