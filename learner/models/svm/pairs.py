"""One against one, as in LIBSVM: each pair of classes is solved in turn, by all ranks."""

from collections.abc import Callable, Generator
from importlib import import_module
from itertools import combinations

import numpy as np

from terafit.learner.models.svm.examples import Examples
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.problem import Problem, Solution, Solving
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.models.svm.small_pairs import solve_small_pairs
from terafit.learner.task import Json, Round, State

Solver = Callable[[Problem, KernelGram, KernelSettings, State | None], Solving]

_MODULES = {"exact": "decomposition", "icf": "low_rank", "packed-sgd": "packed"}
_FEW_PAIRS = 32
"""A round carries the state of all pairs, so beyond this many, only so many rounds are made."""
_LENGTHS = "_lengths"


def solve_pairs(
    examples: Examples, gram: KernelGram, settings: KernelSettings, state: State | None
) -> Generator[Round, None, list[Solution]]:
    if (
        settings.solver == "exact"
        and not state
        and (solutions := solve_small_pairs(examples, gram, settings))
    ):
        return solutions
    solver: Solver = import_module(f"{__package__}.{_MODULES[settings.solver]}").solve
    pairs, budget = list(combinations(range(len(examples.weights)), 2)), [settings.most_passes, settings.rank]
    states, stride = _separated(state or {}), -(-len(pairs) // _FEW_PAIRS)
    states += [{} for _ in pairs[len(states) :]]

    def report(index: int, progress: Json) -> Round:
        place = {"pair": index + 1, "of": len(pairs)} if len(pairs) > 1 else {}
        # Only the rows of this pair's classes make work, and a sorted file has them on few ranks.
        return Round({"stage": settings.solver} | place | progress, _joined(states), even=len(pairs) == 1)

    for index, pair in enumerate(pairs):
        if "budget" in states[index] and states[index]["budget"].tolist() == budget:
            continue
        if not (present := examples.weights[list(pair)] > 0).all():
            solution, last = _walkover(float(np.diff(present * 1)[0])), {}
        else:
            solving = solver(examples.problem(*pair, settings.C), gram, settings, states[index] or None)
            try:
                while True:
                    step = next(solving)
                    if stride == 1:
                        states[index] = step.state
                        yield report(index, step.progress)
            except StopIteration as end:
                solution, last = end.value
        states[index] = last | _saved(solution) | {"budget": np.array(budget)}
        if (len(pairs) - 1 - index) % stride == 0:
            figures = {"support_vectors": len(solution.numbers), "objective": solution.objective}
            yield report(index, {"passes": round(solution.passes, 2)} | figures)
    return [_restored(state) for state in states]


def _walkover(winner: float) -> Solution:
    """Where a class has no weight, the other always wins."""
    return Solution(np.empty(0, np.int64), np.empty(0), winner, 0, 0, 0, True)


def _saved(solution: Solution) -> State:
    return {
        "support": solution.numbers,
        "weights": solution.coefficients,
        "figures": np.array(solution[2:], float),
    }


def _restored(state: State) -> Solution:
    intercept, passes, objective, gap, converged = state["figures"].tolist()
    return Solution(state["support"], state["weights"], intercept, passes, objective, gap, bool(converged))


def _joined(states: list[State]) -> State:
    """The arrays of one name lie end to end. A length of -1 stands for none."""
    joined: State = {}
    for name in sorted({name for state in states for name in state}):
        joined[name] = np.concatenate([state[name] for state in states if name in state])
        joined[name + _LENGTHS] = np.array([len(state[name]) if name in state else -1 for state in states])
    return joined


def _separated(joined: State) -> list[State]:
    states: dict[int, State] = {}
    for name in (name for name in joined if name + _LENGTHS in joined):
        lengths = joined[name + _LENGTHS]
        for index, part in enumerate(np.split(joined[name], np.cumsum(lengths.clip(0))[:-1])):
            states.setdefault(index, {}).update({name: part} if lengths[index] >= 0 else {})
    return list(states.values())
