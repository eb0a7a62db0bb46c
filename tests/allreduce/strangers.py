import random
import socket
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def strangers(address, silent=100):
    """Unwelcome callers on a loopback port of the test's own: silent ones, rubbish and huge lengths."""
    rubbish = random.Random(0)
    payloads = [b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 8, b"\xff" * 100_000, bytes(56)]
    payloads += [rubbish.randbytes(rubbish.randrange(200)) for _ in range(30)]
    with ExitStack() as stack:
        for payload in payloads + [b""] * silent:
            connection = stack.enter_context(socket.create_connection(address, 10))
            with suppress(ConnectionError):
                connection.sendall(payload)
        yield
