"""The `terafit` command. Its modules import nothing heavy until a command runs, so that the help is instant."""

import atexit
import gc
import os
import sys
from typing import NoReturn

import click

from terafit import __version__
from terafit.cli import coordinator, demo, emr, export, features, fitting, inspect, scoring, vw
from terafit.jobs.resources import ARROW_ALLOCATOR
from terafit.jobs.signals import ending_on_signals
from terafit.learner.errors import ResourceError, StorageError, TerafitError
from terafit.outputs import streams
from terafit.outputs.text import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def terafit() -> None:
    """Fit classical models to data too big for one machine.

    DATA is a file, a folder or a glob: local, hdfs://, s3://, gs:// or abfss://.
    """


for command in (
    fitting.train,
    fitting.tune,
    fitting.cluster,
    fitting.topics,
    scoring.predict,
    scoring.evaluate,
    inspect.inspect,
    features.features,
    export.export,
    vw.vw,
    coordinator.coordinator,
    demo.demo,
    emr.emr,
):
    terafit.add_command(command)


def main() -> NoReturn:
    """Runs the command line and ends the process with its exit code."""
    # terafit makes no BLAS calls, and OpenBLAS's idle threads spin while the imports need the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.update(ARROW_ALLOCATOR | dict(os.environ))
    gc.set_threshold(200_000)  # Collecting during the imports takes a tenth of the start-up.
    streams.install()
    code = _run()
    # After a signal, a flush might wait for ever for a reader that has paused.
    if code < 128 and (error := streams.output_error()):
        failed = _fail(f"cannot write standard output: {error.strerror}", StorageError.exit_code)
        code = code or failed
    sys.stderr.flush()
    atexit._run_exitfuncs()
    os._exit(code)  # An abandoned task may still be inside a kernel, and tearing numba down is slow.


def _run() -> int:
    """Runs the command and returns its exit code. An error that users can act on is shown without a traceback."""
    try:
        with ending_on_signals():
            return int(terafit.main(prog_name="terafit", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except TerafitError as error:
        return _fail(str(error), error.exit_code)
    except MemoryError:
        remedy = "lower -b (for trees, --depth or --bins), or use a machine with more"
        return _fail(f"out of memory: {remedy}", ResourceError.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted", 130)
    except SystemExit as stop:
        return int(stop.code or 0)


def _fail(message: str, code: int) -> int:
    click.echo(f"terafit: {printable(message)}", err=True)
    return code
