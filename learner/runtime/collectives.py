"""Collectives built on the communicator's three verbs."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import Communicator


def allgather_json(communicator: Communicator, value: Any) -> list[Any]:
    """Every rank's value, in rank order."""
    text = np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)
    return [json.loads(part.tobytes()) for part in communicator.allgather(text)]


def allreduce_scalars(communicator: Communicator, *numbers: float) -> list[float]:
    sums: list[float] = communicator.allreduce(np.array(numbers, np.float64)).tolist()
    return sums


def allgather_sorted(communicator: Communicator, parts: Iterable[Floats]) -> Floats:
    """All ranks' values, in rising order."""
    return np.sort(np.concatenate(communicator.allgather(np.concatenate([np.empty(0), *parts]))))
