"""The memory that a linear fit needs, and how it spends whatever is left."""

from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import ResourceError
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.training import BASE_BYTES
from terafit.learner.task import Context

_VOCABULARY_BYTES_PER_SLOT = 32
_TABLES_PER_THREAD = 2
"""The pass that approximates the Hessian gives each thread two accumulators of the weights' size."""
_MIN_HISTORY, _MAX_HISTORY = 3, 20
"""The range of L-BFGS's history. A longer one saves passes, and makes each step read more memory."""
_HISTORY_BYTES = 160 << 20
"""Past this, and past a byte for each of a worker's non-zeros, a longer history costs more time than it saves."""


class MemoryPlan(NamedTuple):
    """What a fit can afford. `history` and `cache_bytes` are the same on every rank."""

    threads: int
    """The number of threads that get accumulators of their own."""
    history: int
    """The number of correction pairs that L-BFGS keeps."""
    cache_bytes: int
    """The bytes of rows or columns that a coordinate method may copy into memory."""


def min_memory(settings: LinearSettings, slots: float, outputs: int) -> int:
    """Returns the bytes that a worker needs for a model of this size."""
    tables = settings.traits.tables + 2 * settings.bootstrap
    return int(BASE_BYTES + slots * (_VOCABULARY_BYTES_PER_SLOT + 8 * outputs * tables))


def require_memory(settings: LinearSettings, slots: int, outputs: int, memory: int) -> None:
    needed = min_memory(settings, slots, outputs)
    if needed > max(memory, BASE_BYTES * 1.1):
        classes = f" for each of {outputs:,} classes" if outputs > 1 else ""
        raise ResourceError(
            f"{slots:,} or more weights{classes} need {needed >> 20:,} MiB, and a worker has {memory >> 20:,} MiB: "
            "lower -b, use fewer interactions, or give each worker more memory"
        )


def plan_memory(
    settings: LinearSettings, union: SlotUnion, outputs: int, features: int, context: Context
) -> MemoryPlan:
    """Gives spare memory first to the threads and then to L-BFGS. `features` counts all ranks' non-zero values."""
    require_memory(settings, union.size, outputs, context.memory)
    spare_bytes, table = context.memory - min_memory(settings, union.size, outputs), 8 * union.size * outputs
    spare_tables = max(spare_bytes, 16 << 20) // 2 // table
    threads = min(context.threads, 1 + spare_tables // _TABLES_PER_THREAD)
    affordable = _MIN_HISTORY + spare_tables - (threads - 1) * _TABLES_PER_THREAD
    worthwhile = max(_HISTORY_BYTES, features // union.communicator.size * outputs) // table
    limits = [max(min(affordable, worthwhile, _MAX_HISTORY), _MIN_HISTORY), max(spare_bytes, 64 << 20) // 4]
    return MemoryPlan(threads, *union.communicator.allreduce(np.array(limits), "min").tolist())
