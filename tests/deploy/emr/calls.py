"""What a step might be asked to run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from terafit.learner.errors import DataError


def echo(*arguments, **options):
    print("reading\npass 1", file=sys.stderr)
    return {"summary": {"rows": 5}, "arguments": arguments, "options": options}


def reject(**_):
    raise DataError("s3://b/x.vw, line 7: the label is not a number")


def crash(**_):
    os.kill(os.getpid(), signal.SIGKILL)


def slip(**_):
    return {}["key"]


def hang(**_):
    try:
        print("waiting", file=sys.stderr)
        time.sleep(300)
    finally:
        print("ending the application", file=sys.stderr)


def freeze(pid_file, **_):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Path(pid_file).write_text(str(subprocess.Popen(["sleep", "300"]).pid))
    time.sleep(300)
