"""Collectives on Python values, built on the communicator's collectives on arrays."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import Communicator


def allgather_json(communicator: Communicator, value: Any) -> list[Any]:
    """Returns every rank's value, in rank order. It must be something that JSON can hold."""
    text = np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)
    return [json.loads(part.tobytes()) for part in communicator.allgather(text)]


def allreduce_scalars(communicator: Communicator, *numbers: float) -> list[float]:
    """Returns the sum of each number over all ranks."""
    sums: list[float] = communicator.allreduce(np.array(numbers, np.float64)).tolist()
    return sums


def allgather_sorted(communicator: Communicator, parts: Iterable[Floats]) -> Floats:
    """Returns the values of all ranks' arrays as one sorted array."""
    return np.sort(np.concatenate(communicator.allgather(np.concatenate([np.empty(0), *parts]))))
