"""The `coordinator` command, which stands in for Vowpal Wabbit's spanning tree server."""

import signal

import click

from terafit.learner.errors import ClusterError

_PORTS = click.IntRange(0, 65535)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen at.")
@click.option("--port", type=_PORTS, default=26543, show_default=True, help="The port, or 0 for a free one.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="The time for which the first node of a run waits for the last.",
)
def coordinator(host: str, port: int, timeout: float) -> None:
    """Introduce the nodes of `terafit vw --span_server` to each other, run after run, until stopped.

    Off the loopback address it needs a secret, which the nodes share: set TERAFIT_SECRET, or name a file
    in TERAFIT_SECRET_FILE.
    """
    from terafit.allreduce import Coordinator
    from terafit.vw.cluster import secret_for

    secret, endings = secret_for(host), {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    try:
        server = Coordinator(secret, (host, port), timeout)
    except OSError as error:
        raise ClusterError(f"cannot listen at {host}:{port}: {error.strerror}") from error
    with server:
        click.echo(f"listening at {server.address[0]}:{server.address[1]}")
        signal.sigwait(endings)
