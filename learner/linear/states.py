"""A linear fit's replicated state: tables that follow a list of slots, and a few numbers."""

import numpy as np

from terafit.learner.data.block import Slots
from terafit.learner.data.vocabulary import relocated
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.online import TABLES, Memory
from terafit.learner.task import State


def moved(state: State, slots: Slots) -> State:
    """The state with its tables rearranged from its own `slots` to these."""
    same = np.array_equal(state["slots"], slots)
    return {
        name: relocated(array, state["slots"], slots) if name.endswith(TABLES) and not same else array
        for name, array in state.items()
        if name != "slots"
    }


def memory_of(model: LinearModel, slots: Slots) -> Memory:
    """An earlier model as a starting point, with whatever the online solver saved beside its weights."""
    tables = Memory.starting_at(model.weights)._asdict() | model.online_state
    return Memory(**moved(tables | {"slots": model.slots}, slots))
