"""How much memory a linear fit takes, and how it makes do with what there is."""

from typing import NamedTuple

from terafit.learner.errors import ResourceError
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.training import BASE_BYTES
from terafit.learner.task import Context

_VOCABULARY_BYTES = 32
_LANE_TABLES = 2
_SHORTEST_HISTORY, _LONGEST_HISTORY = 3, 20
_HISTORY_BYTES = 160 << 20
"""Past this, and past a byte for each of the worker's features, a longer history costs more time than it saves."""


class Budget(NamedTuple):
    lanes: int
    history: int
    room: int
    """Bytes for the rows or columns that a solver works on most."""


def min_memory(settings: LinearSettings, slots: float, outputs: int) -> int:
    tables = settings.method.tables + 2 * settings.bootstrap
    return int(BASE_BYTES + slots * (_VOCABULARY_BYTES + 8 * outputs * tables))


def require_memory(settings: LinearSettings, slots: int, outputs: int, memory: int) -> None:
    needed = min_memory(settings, slots, outputs)
    if needed > max(memory, BASE_BYTES * 1.1):
        classes = f" for each of {outputs:,} classes" if outputs > 1 else ""
        raise ResourceError(
            f"{slots:,} or more weights{classes} need {needed >> 20:,} MiB, and a worker has {memory >> 20:,} MiB: "
            "lower -b, use fewer interactions, or give each worker more memory"
        )


def budget(settings: LinearSettings, slots: int, outputs: int, features: int, context: Context) -> Budget:
    """Spare memory goes first to a table for each thread, then to L-BFGS's history."""
    memory, threads = context.memory, context.threads
    require_memory(settings, slots, outputs, memory)
    table = 8 * slots * outputs
    spare = max(memory - min_memory(settings, slots, outputs), 16 << 20) // 2 // table
    lanes = min(threads, 1 + spare // _LANE_TABLES)
    affordable = _SHORTEST_HISTORY + spare - (lanes - 1) * _LANE_TABLES
    return Budget(
        lanes,
        max(
            min(affordable, max(_HISTORY_BYTES, features * outputs) // table, _LONGEST_HISTORY),
            _SHORTEST_HISTORY,
        ),
        max(memory - min_memory(settings, slots, outputs), 64 << 20) // 4,
    )
