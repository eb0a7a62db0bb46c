"""The EMR step that runs the driver on the primary node: `python -m terafit.deploy.emr.step RUN_FOLDER SECONDS`.

It calls the function that the run folder names, and uploads its output and result. The function runs in a child
process, so that a hang or a crash still gives a result that names the cause.
"""

import json
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

from terafit.deploy.emr.folder import CALL, OUTPUT, RESULT, Call, RunFolder, StepResult
from terafit.jobs.failures import describe_exit
from terafit.learner.data.storage import explained
from terafit.learner.errors import StorageError, TerafitError

UPLOAD_SECONDS = 5
GRACE_SECONDS = 120
"""How long an interrupted driver gets to end its YARN application."""


def supervise(folder: RunFolder, seconds: float) -> StepResult:
    """Runs the folder's call for at most so many seconds, uploads its output as it goes, and returns its result."""
    with explained("read", folder / CALL):
        call = Call(**json.loads(folder.read(CALL)))
    cancelled = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: cancelled.set())
    with tempfile.TemporaryDirectory(prefix="terafit-step-") as scratch:
        output, result = Path(scratch, OUTPUT), Path(scratch, RESULT)
        output.touch()
        child = multiprocessing.get_context("spawn").Process(target=_run_call, args=(call, output, result))
        child.start()
        deadline, uploaded = time.monotonic() + seconds, 0
        while child.is_alive() and not cancelled.is_set() and (left := deadline - time.monotonic()) > 0:
            child.join(min(left, UPLOAD_SECONDS))
            uploaded = _upload_output(output, uploaded, folder)
        interrupted = child.is_alive()
        _stop(child)
        _upload_output(output, uploaded, folder)
        outcome = StepResult(**json.loads(result.read_bytes())) if result.exists() else None
    if outcome and not (interrupted and outcome.error):
        return outcome
    if cancelled.is_set():
        return StepResult.failed("the step was cancelled")
    if interrupted:
        return StepResult.failed(f"the run was stopped at its --deadline of {seconds:g} s")
    hint = ", as when the primary node runs out of memory" if child.exitcode == -signal.SIGKILL else ""
    return StepResult.failed(f"the driver died: {describe_exit(child.exitcode or 0)}{hint}")


def _run_call(call: Call, output: Path, result: Path) -> None:
    os.setpgid(0, 0)
    # A process that a daemon starts may inherit SIGINT as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with output.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        value = pkgutil.resolve_name(call.function)(*call.arguments, **call.options)
        answer = StepResult(value).to_json()
    except KeyboardInterrupt:
        return
    except TerafitError as error:
        answer = StepResult.failed(error).to_json()
    except Exception as error:
        traceback.print_exc()
        answer = StepResult.failed(TerafitError(f"the driver failed: {error!r}")).to_json()
    partial = result.with_suffix(".partial")
    partial.write_text(answer)
    partial.replace(result)


def _upload_output(output: Path, uploaded: int, folder: RunFolder) -> int:
    """Copies the output to S3 and its new bytes to the step's log, and returns its size. A failure is not fatal."""
    content = output.read_bytes()
    if len(content) > uploaded:
        try:
            folder.write(OUTPUT, content)
        except StorageError as error:
            print(error, file=sys.stderr)
            return uploaded
        print(content[uploaded:].decode(errors="replace"), end="", file=sys.stderr, flush=True)
    return len(content)


def _stop(child: BaseProcess) -> None:
    assert child.pid
    if child.is_alive():
        os.kill(child.pid, signal.SIGINT)
        child.join(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.join()


def main(uri: str, seconds: str) -> None:
    folder = RunFolder(uri)
    try:
        result = supervise(folder, float(seconds))
        folder.write(RESULT, result.to_json().encode())
        result.unwrap()
    except TerafitError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
