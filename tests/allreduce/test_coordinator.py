import queue
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

from terafit.allreduce import AllreduceError, Coordinator, LinkError, handshake, join
from terafit.allreduce.channel import Channel
from terafit.allreduce.handshake import ANSWER_SIZE, AuthenticatingServer, dial, receive_exactly
from tests.allreduce.ranks import SECRET, check_closed_forms, start_ranks
from tests.allreduce.strangers import strangers


@pytest.fixture
def address():
    with Coordinator(SECRET, timeout=10) as coordinator:
        yield coordinator.address


@contextmanager
def waiting_rank(address, rank, size):
    """Holds a place. Asking twice shows that the first request has been handled."""
    replies = queue.SimpleQueue()
    with closing(Channel(dial(address, SECRET, 0, 10), 10)) as channel:
        channel.start(replies.put, replies.put)
        for _ in range(2):
            channel.send({"group": "", "size": size, "rank": rank, "at": ["127.0.0.1", 0]})
        assert "already joined" in replies.get(timeout=10)["error"]
        yield
    replies.get(timeout=10)


def test_it_listens_on_loopback_and_hands_out_free_ranks(address):
    assert address[0] == "127.0.0.1"
    ranks = [future.result() for future in start_ranks(address, 4, check_closed_forms, [None, 0, None, 2])]
    assert ranks[1::2] == [0, 2]
    assert sorted(ranks) == [0, 1, 2, 3]


def test_missing_ranks_are_named_at_the_deadline():
    with Coordinator(SECRET, timeout=1) as coordinator:
        for future in start_ranks(coordinator.address, 4, check_closed_forms, [0, 2]):
            assert "only 2 of 4 ranks had joined; missing: 1, 3" in str(future.exception())


def test_a_duplicate_is_turned_away_but_the_retry_of_a_dead_rank_is_let_in(address):
    with waiting_rank(address, 0, 2):
        for size, rank, cause in [
            (2, 0, "rank 0 has already"),
            (3, 1, "expect 2 ranks"),
            (2, 2, "no rank 2"),
        ]:
            with pytest.raises(AllreduceError, match=cause):
                join(address, SECRET, size, rank)
    time.sleep(0.3)
    assert [future.result() for future in start_ranks(address, 2, check_closed_forms)] == [0, 1]


def test_groups_do_not_meet(address):
    def total(value):
        futures = start_ranks(address, 3, lambda tree: tree.allreduce(np.array([value]))[0], group=str(value))
        return [future.result() for future in futures]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(total, [1, 100])) == [[3] * 3, [300] * 3]


def test_another_secret_is_refused_at_once(address):
    with pytest.raises(LinkError, match="another secret"):
        join(address, "guess", 1, timeout=1000)


def test_an_absent_coordinator_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(LinkError, match=f"coordinator at 127.0.0.1:{unheard.getsockname()[1]}"):
            join(unheard.getsockname(), SECRET, 2, timeout=0.2)


@pytest.mark.parametrize("silent", [100, 2 * handshake.MAX_PENDING_HANDSHAKES])
def test_strangers_neither_join_nor_delay(address, silent, monkeypatch):
    monkeypatch.setattr(handshake, "ANSWER_SECONDS", 3600)  # Waiting for any of them would hang the test.
    with strangers(address, silent):
        assert [future.result() for future in start_ranks(address, 3, check_closed_forms)] == [0, 1, 2]


def test_a_silent_stranger_is_dropped_in_the_end(address, monkeypatch):
    monkeypatch.setattr(handshake, "ANSWER_SECONDS", 0.1)
    with socket.create_connection(address, 10) as connection:
        receive_exactly(connection, 24)
        assert connection.recv(1) == b""


def test_an_overheard_handshake_holds_no_secret_and_cannot_be_replayed():
    admitted = queue.SimpleQueue()
    with (
        closing(
            AuthenticatingServer(("127.0.0.1", 0), SECRET, lambda connection, _: admitted.put(connection))
        ) as server,
        socket.create_server(("127.0.0.1", 0)) as impostor,
        socket.create_connection(server.address, 10) as first,
        socket.create_connection(server.address, 10) as second,
        ThreadPoolExecutor() as pool,
    ):
        caller = pool.submit(dial, impostor.getsockname(), SECRET, 0, 10)
        with impostor.accept()[0] as overheard:
            overheard.sendall(receive_exactly(first, 24))
            answer = receive_exactly(overheard, ANSWER_SIZE)
            overheard.sendall(answer[-32:])
            assert isinstance(caller.exception(), PermissionError)
        assert SECRET.encode() not in answer
        second.sendall(answer)
        assert second.makefile("rb").read()[24:] == bytes(32)
        assert admitted.empty()
        first.sendall(answer)
        admitted.get(timeout=10).close()
