"""The options of `--runner hadoop`. Each sets the field of `Where` that has its name."""

import math
import re

from terafit.jobs.runners.registry import RunnerOption


def _parse_megabytes(text: str) -> int:
    if not (size := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(?:([mg])(?:i?b)?)?", text.lower())):
        raise ValueError(f"{text!r} is not a size such as 4096 (megabytes) or 4g")
    return math.ceil(float(size[1]) * (1024 if size[2] == "g" else 1))


_MEMORY = "The size of each YARN container, such as 4g. By default, what the model needs."
_PYTHON = "A Python on the nodes that has terafit's dependencies. By default, this one is shipped."
_DRIVER_HOST = "Where the nodes reach this machine. By default, its address towards the NameNode."
OPTIONS = (
    RunnerOption("queue", "NAME", "The YARN queue."),
    RunnerOption("memory", "SIZE", _MEMORY, convert=_parse_megabytes),
    RunnerOption("jobconf", "NAME=VALUE", "A Hadoop setting. May be repeated.", multiple=True),
    RunnerOption("python", "PATH", _PYTHON),
    RunnerOption("driver_host", "ADDRESS", _DRIVER_HOST),
)
