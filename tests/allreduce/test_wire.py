import queue
import socket
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from terafit.allreduce import AllreduceError, ProtocolError, TreeCommunicator, wire
from terafit.allreduce.channel import Channel
from terafit.allreduce.handshake import dial
from terafit.allreduce.tree import Node, positions
from terafit.allreduce.wire import Decoder, Header, encode

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(), st.lists, max_leaves=5
)
DUE = Header(1, 1, 0, b"<f8", 32).pack()


@seeded
@given(st.lists(st.dictionaries(st.text(), values, max_size=3), max_size=4), st.randoms())
def test_messages_survive_any_cutting_with_pulses_anywhere(messages, random):
    stream, decoder, decoded = b"".join(map(encode, messages)), Decoder(), []
    while stream:
        cut = random.randint(1, len(stream))
        decoded += decoder.feed(stream[:cut] + bytes([random.randint(1, 31)]))
        stream = stream[cut:]
    assert decoded == messages


@seeded
@given(st.binary() | st.text('{}[]":,1e-\\\0').map(str.encode) | st.just(b"[" * 100_000))
def test_rubbish_is_a_protocol_error_or_an_object(data):
    with suppress(ProtocolError):
        assert all(isinstance(message, dict) for message in Decoder().feed(data + b"\0"))


def test_an_endless_message_is_refused(monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 1000)
    with pytest.raises(ProtocolError, match="more than 1000 bytes"):
        Decoder().feed(b"1" * 1001)


@seeded
@given(st.integers(0, len(DUE)), st.binary(max_size=100))
def test_a_damaged_frame_fails_and_never_writes_outside_the_array(intact, rest):
    frame = DUE[:intact] + rest
    memory = np.zeros(12)
    node = Node("127.0.0.1", "secret", 10)
    with dial(node.address, "secret", 1 << 32 | 1, 10) as child:
        child.sendall(frame)
        child.shutdown(socket.SHUT_WR)
        with (
            TreeCommunicator(node, positions(1, [node.address] * 2)[0], 10) as root,
            np.errstate(all="ignore"),
        ):
            try:
                root.allreduce(memory[4:8])
                accepted = True
            except AllreduceError:
                accepted = False
    node.stop_listening()
    assert accepted == (frame.startswith(DUE) and len(frame) >= len(DUE) + 32)
    assert not memory[:4].any() and not memory[8:].any()


def test_a_channel_never_blocks_on_a_silent_peer_and_gives_it_up():
    ours, theirs = socket.socketpair()
    heard = queue.SimpleQueue()
    with theirs:
        channel = Channel(ours, 0.3)
        channel.start(heard.put, heard.put)
        channel.send({"much": "x" * 10**7})
        assert heard.get(timeout=10) == "it was silent for 0.3 s"


def test_idle_channels_stay_open_and_carry_large_messages_in_order():
    heard = queue.SimpleQueue()
    first, second = (Channel(end, 1) for end in socket.socketpair())
    with closing(first), closing(second):
        for channel in (first, second):
            channel.start(heard.put, heard.put)
        with pytest.raises(queue.Empty):
            heard.get(timeout=1.5)
        first.send({"much": "x" * 10**7})
        first.send({"numpy": np.float32(0.5)})
        assert [heard.get(timeout=10), heard.get(timeout=10)] == [{"much": "x" * 10**7}, {"numpy": 0.5}]
