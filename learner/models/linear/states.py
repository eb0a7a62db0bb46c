"""A linear fit's replicated state: tables that follow a list of slots, and a few numbers."""

import numpy as np

from terafit.learner.data.block import Slots
from terafit.learner.data.vocabulary import relocated
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online import TABLES, OptimiserState
from terafit.learner.task import State


def moved(state: State, slots: Slots) -> State:
    """The state with its tables rearranged from its own `slots` to these."""
    same = np.array_equal(state["slots"], slots)
    return {
        name: relocated(array, state["slots"], slots) if name.endswith(TABLES) and not same else array
        for name, array in state.items()
        if name != "slots"
    }


def optimiser_state_of(model: LinearModel, slots: Slots) -> OptimiserState:
    """An earlier model as a starting point, with whatever the online solver saved beside its weights."""
    tables = OptimiserState.starting_at(model.weights)._asdict() | model.online_state
    return OptimiserState(**moved(tables | {"slots": model.slots}, slots))
