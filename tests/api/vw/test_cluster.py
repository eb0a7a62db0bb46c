"""Nodes of `terafit vw` and their coordinator, over real sockets on the loopback address."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from terafit.allreduce import Coordinator
from terafit.learner.errors import ClusterError, DataError, OptionError
from terafit.vw.cluster import secret_for
from tests.api.vw.both import TERAFIT, real_vw, terafit_vw, weights, write

SECRET = "the secret of these tests"


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("TERAFIT_SECRET", SECRET)
    lines = Path("two.vw").read_text().splitlines(keepends=True)
    write("0.vw", "".join(lines[:300]) + "1 |user only_here\n")
    write("1.vw", "".join(lines[300:]))
    write("2.vw", "")
    with Coordinator(SECRET, timeout=3) as coordinator, ThreadPoolExecutor(3) as pool:

        def start(*flags, total=None):
            shared = (
                f"--span_server 127.0.0.1 --span_server_port {coordinator.address[1]} --unique_id 1 --quiet"
            )
            commands = [
                f"{node}.vw {expected} --readable_model w{node} {shared} --total {total or len(flags)} --node {node}"
                for node, expected in enumerate(flags)
            ]
            return [
                future.exception() for future in [pool.submit(terafit_vw, command) for command in commands]
            ]

        yield start


@pytest.mark.parametrize("flags", ["--passes 3", "--l2 0.05 --l1 1e-4", "--ftrl --passes 2", "--sgd -l 0.05"])
def test_all_nodes_save_the_same_model(cluster, flags):
    assert cluster(flags, flags, flags) == [None] * 3
    assert Path("w0").read_text() == Path("w1").read_text() == Path("w2").read_text()


def test_weights_are_averaged_by_their_squared_gradients(cluster):
    assert cluster(*["--predict_only_model"] * 2) == [None] * 2
    sums = {}
    for node in range(2):
        real_vw(f"-d {node}.vw --readable_model alone")
        for line in Path("alone").read_text().split("l2_state 1\n")[1].splitlines():
            index, weight, squares, _ = map(float, line.replace(":", " ").split())
            sums[int(index)] = sums.get(int(index), 0) + np.array([weight * squares, squares])
    assert weights("w0") == pytest.approx({index: a / b for index, (a, b) in sums.items()}, abs=1e-4)


def test_bfgs_does_not_depend_on_the_sharding(cluster):
    flags = "--loss_function logistic --bfgs --l2 1 --passes 100"
    assert cluster(flags, flags, flags) == [None] * 3
    terafit_vw(f"'[01].vw' {flags} --readable_model alone")
    assert weights("w2") == pytest.approx(weights("alone"), abs=1e-3)


def test_nodes_with_other_flags_are_refused(cluster):
    for error in cluster("", "-l 3"):
        assert isinstance(error, OptionError) and "differ in --learning_rate" in str(error)


def test_a_missing_node_is_named(cluster):
    [error] = cluster("", total=2)
    assert isinstance(error, ClusterError) and "missing: 1" in str(error)


def test_a_failing_node_ends_the_others(cluster):
    write("1.vw", "1 | a:1x\n")
    assert list(map(type, cluster("", ""))) == [ClusterError, DataError]
    assert not Path("w0").exists()


def test_another_secret_is_refused(cluster, monkeypatch):
    monkeypatch.setenv("TERAFIT_SECRET", SECRET.upper())
    assert "another secret" in str(cluster("")[0])


def test_the_coordinator_is_reached_before_the_data_is_read():
    with socket.socket() as unused, pytest.raises(ClusterError, match="cannot reach the coordinator"):
        unused.bind(("127.0.0.1", 0))
        where = f"--span_server 127.0.0.1 --span_server_port {unused.getsockname()[1]} --span_timeout 0.3"
        terafit_vw(f"missing.vw {where} --total 2 --node 0 --unique_id 1")


def test_only_loopback_does_without_a_secret(monkeypatch):
    assert secret_for("localhost") == secret_for("127.0.0.1")
    for host in "0.0.0.0", "head.example":
        with pytest.raises(OptionError, match="TERAFIT_SECRET"):
            secret_for(host)
    monkeypatch.setenv("TERAFIT_SECRET_FILE", "secret")
    write("secret", "")
    with pytest.raises(OptionError, match="16 characters"):
        secret_for("localhost")
    write("secret", SECRET + "\n")
    assert secret_for("0.0.0.0") == SECRET


def test_the_commands_as_processes():
    with subprocess.Popen(
        [*TERAFIT, "coordinator", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            port = server.stdout.readline().split(":")[-1].strip()
            flags = (
                f"vw two.vw --quiet --span_server 127.0.0.1 --span_server_port {port} --total 2 --unique_id 7"
            )
            nodes = [subprocess.Popen([*TERAFIT, *f"{flags} --node {n} -f m{n}".split()]) for n in range(2)]
            assert [node.wait() for node in nodes] == [0, 0]
        finally:
            server.terminate()
    assert server.returncode == 0
    assert Path("m0").read_bytes() == Path("m1").read_bytes()
