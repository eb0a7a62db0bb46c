"""Builds the replicated state of a linear fit, and reindexes its per-slot arrays, such as the weights."""

from typing import Any

import numpy as np

from terafit.learner.data.features.vocabulary import relocated
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.online.learner import TABLES, OptimiserState
from terafit.learner.runtime.arrays import Slots
from terafit.learner.task import State


def make_state(**values: Any) -> State:
    return {name: np.asarray(value) for name, value in values.items()}


def reindex_state(state: State, slots: Slots) -> State:
    """Returns the state with its tables rearranged from `state["slots"]` to these slots. New rows are 0."""
    same = np.array_equal(state["slots"], slots)
    return {
        name: relocated(array, state["slots"], slots) if name.endswith(TABLES) and not same else array
        for name, array in state.items()
        if name != "slots"
    }


def optimiser_state_of(model: LinearModel, slots: Slots) -> OptimiserState:
    """Returns a model's weights for these slots, with whatever state the online solver saved beside them."""
    tables = OptimiserState.starting_at(model.weights)._asdict() | model.online_state
    return OptimiserState(**reindex_state(tables | {"slots": model.slots}, slots))
