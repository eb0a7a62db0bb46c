"""One against one, as in LIBSVM: all ranks solve each pair of classes in turn, and the solutions are merged."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import combinations
from typing import Any

import numpy as np

from terafit.learner.dataset.points.matrix import gather_points
from terafit.learner.models.svm.dataset import TrainingSet
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.settings import SOLVERS, KernelSettings
from terafit.learner.models.svm.solvers.problem import Problem, Solution, Solving, locate
from terafit.learner.models.svm.solvers.small_pairs import solve_small_pairs
from terafit.learner.task import Json, Round, Rounds, State, map_rounds

Solver = Callable[[Problem, KernelGram, KernelSettings, State | None], Solving]

_MAX_ROUNDS = 32
"""A round carries the state of all pairs. So with more pairs than this, only this many rounds are yielded."""
_LENGTHS = "_lengths"


def solve_pairs(
    data: TrainingSet, gram: KernelGram, settings: KernelSettings, state: State
) -> Rounds[list[Solution]]:
    """Returns the solutions for the pairs of classes (0, 1), (0, 2), ... (1, 2), ..."""
    if settings.solver == "exact" and not state and (solutions := solve_small_pairs(data, gram, settings)):
        return solutions
    solver: Solver = import_module(f"{__package__}.solvers.{SOLVERS[settings.solver]}").solve
    pairs, budget = list(combinations(range(len(data.class_rows)), 2)), [settings.max_passes, settings.rank]
    states, stride = _split_state(state), -(-len(pairs) // _MAX_ROUNDS)
    states += [{} for _ in pairs[len(states) :]]

    def record(index: int, done: Round) -> Round:
        """Keeps the state of a pair's round, and returns the round of the whole fit."""
        states[index], position = done.state, {"pair": index + 1, "of": len(pairs)} if len(pairs) > 1 else {}
        progress = {"stage": settings.solver} | position | done.progress
        # Only the rows of this pair's classes make work, and a sorted file has them on few ranks.
        return Round(progress, _join_states(states), even=len(pairs) == 1)

    for index, pair in enumerate(pairs):
        if "budget" in states[index] and states[index]["budget"].tolist() == budget:
            continue
        if (present := data.class_totals[list(pair)] > 0).all():
            solving = solver(data.problem(*pair, settings.C), gram, settings, states[index] or None)
            report = partial(record, index) if stride == 1 else lambda _: None
            solution, last = yield from map_rounds(solving, report)
        else:  # Where a class has no weight, the other always wins.
            intercept = float(np.diff(present * 1)[0])
            solution, last = Solution(np.empty(0, np.int64), np.empty(0), intercept, 0, 0, 0, True), {}
        solved = {"support": solution.row_ids, "weights": solution.coefficients, "budget": np.array(budget)}
        states[index] = last | solved | {"scalars": np.array(solution[2:], float)}
        if (len(pairs) - 1 - index) % stride == 0:
            progress = {"passes": round(solution.passes, 2), "support_vectors": len(solution.row_ids)}
            yield record(index, Round(progress | {"objective": solution.objective}, states[index]))
    return [Solution(each["support"], each["weights"], *each["scalars"].tolist()) for each in states]


def merge_solutions(data: TrainingSet, solutions: list[Solution]) -> dict[str, Any]:
    """A collective that returns the support vectors and coefficients, as the fields of `KernelModel`."""
    count = len(data.class_rows)
    row_ids, values = (np.concatenate([solution[field] for solution in solutions]) for field in (0, 1))
    pairs = np.repeat(np.arange(len(solutions)), [len(solution.row_ids) for solution in solutions])
    row_ids, values, pairs = (array[values != 0] for array in (row_ids, values, pairs))
    support_ids, vectors = np.unique(row_ids, return_inverse=True)
    rows, found = locate(data.local.row_ids, support_ids)
    points, columns = gather_points(data.communicator, data.local.points[rows], found, data.classes[rows])
    by_id = np.argsort(columns[0])
    classes, (first, second) = columns[1][by_id], (side[pairs] for side in np.triu_indices(count, 1))
    coefficients = np.zeros((len(support_ids), count - 1))
    coefficients[vectors, np.where(classes[vectors] == first, second - 1, first)] = values
    order = np.argsort(classes, kind="stable")
    return {
        "support": points[by_id[order]],
        "counts": np.bincount(classes, minlength=count),
        "rows": support_ids[order],
        "coefficients": coefficients[order],
        "intercepts": np.array([solution.intercept for solution in solutions]),
    }


def summarise(solutions: list[Solution]) -> Json:
    """Returns the passes, objective, relative duality gap and convergence over all pairs."""
    objective, gap = sum(each.objective for each in solutions), sum(each.gap for each in solutions)
    return {
        "passes": max(math.ceil(max(each.passes for each in solutions)), 1),
        "objective": objective,
        "gap": None if math.isnan(gap) else gap / (objective or 1),
        "converged": None if math.isnan(gap) else all(each.converged for each in solutions),
    }


def _join_states(states: list[State]) -> State:
    """Concatenates the pairs' arrays of each name, and lists their lengths, with -1 where a pair has none."""
    joined: State = {}
    for name in sorted({name for state in states for name in state}):
        joined[name] = np.concatenate([state[name] for state in states if name in state])
        joined[name + _LENGTHS] = np.array([len(state[name]) if name in state else -1 for state in states])
    return joined


def _split_state(joined: State) -> list[State]:
    states: dict[int, State] = {}
    for name in (name for name in joined if name + _LENGTHS in joined):
        lengths = joined[name + _LENGTHS]
        for index, part in enumerate(np.split(joined[name], np.cumsum(lengths.clip(0))[:-1])):
            states.setdefault(index, {}).update({name: part} if lengths[index] >= 0 else {})
    return list(states.values())
