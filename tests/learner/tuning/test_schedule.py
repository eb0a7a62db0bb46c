"""The order of trials, with made-up losses in place of fits."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.settings import Budget, Range
from terafit.learner.tuning.brackets import bracket_sizes, rungs
from terafit.learner.tuning.schedule import Result, Schedule, Step
from terafit.learner.tuning.search import Search
from terafit.learner.tuning.space import grid, value_at, values_at

SPACE = {"learning_rate": Range(0.01, 10.0, log=True), "l1": Range(0.0, 1.0)}


def schedule_of(strategy, trials, space=SPACE, seed=0):
    search = Search(strategy=strategy, trials=trials, space=space, budget=Budget("passes", 1, 27))
    return Schedule(search, space, LinearSettings(solver="online", seed=seed), 1, 1000)


def run_to_end(schedule, loss, choose=lambda ready: ready[0]):
    while ready := schedule.ready():
        step = choose(ready)
        assert schedule.origin(step) in (None, *schedule.needed())
        schedule.add(Result(*step, 0.0, loss(schedule.values[step.trial], step)))
    return schedule


def rugged(values, step):
    """One fit in ten fails."""
    draw = Random(repr((values, step.rung))).random()
    return None if draw < 0.1 else draw


def test_hyperband_has_the_brackets_of_its_paper():
    assert rungs(Budget("passes", 1, 81), 3) == [1, 3, 9, 27, 81]
    assert bracket_sizes("hyperband", 4, 3) == [81, 34, 15, 8, 5]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(["halving", "hyperband"]), st.integers(1, 70), st.integers(0, 99))
def test_any_order_of_results_promotes_what_waiting_for_each_rung_would(strategy, trials, seed):
    schedule = run_to_end(schedule_of(strategy, trials, seed=seed), rugged, Random(seed).choice)
    expected = set()
    for bracket in schedule.brackets:
        alive, quota = list(bracket.trials), len(bracket.trials)
        for rung in range(bracket.lowest, 4):
            expected |= {(trial, rung) for trial in alive}
            losses = {trial: rugged(schedule.values[trial], Step(trial, rung)) for trial in alive}
            quota //= 3
            alive = sorted((trial for trial in alive if losses[trial]), key=losses.get)[: max(quota, 1)]
    assert schedule.results.keys() == expected
    assert schedule.values == run_to_end(schedule_of(strategy, trials, seed=seed), rugged).values
    assert len(schedule.values) == trials


def test_a_trial_moves_up_before_its_rung_has_ended():
    schedule = schedule_of("halving", 27)
    for trial in range(20):
        schedule.add(Result(trial, 0, 0.0, float(trial)))
    # Seven are still out, and nine move up: only the first two are sure to.
    assert [step for step in schedule.ready() if step.rung] == [(0, 1), (1, 1)]


def test_later_brackets_gather_round_the_optimum():
    def distance(values, _=None):
        return abs(values["l1"] - 0.8)

    values = run_to_end(schedule_of("hyperband", 49), distance).values
    assert max(distance(values[trial]) for trial in range(45, 49)) < 0.2
    assert max(distance(values[trial]) for trial in range(27)) > 0.7


def test_draws_cover_a_range_evenly_and_stay_in_it():
    rates = sorted(values["learning_rate"] for values in schedule_of("random", 30).values.values())
    assert [sum(low <= rate < 10 * low for rate in rates) for low in (0.01, 0.1, 1)] == [10, 10, 10]
    assert {value_at(Range(3, 6), share / 100) for share in range(101)} == {3, 4, 5, 6}
    assert len({value_at(Range(0.9991, 0.9999), share / 9) for share in range(10)}) == 10


@pytest.mark.parametrize("log", [False, True])
def test_a_grid_has_each_distinct_trial_once(log):
    space, base = {"solver": ["online", "minibatch"], "batch_size": Range(1, 40, log)}, LinearSettings()
    trials = [values_at(space, point, base) for point in grid(space, base)]
    assert trials == [{"solver": "online"}, *({"solver": "minibatch", "batch_size": n} for n in range(1, 41))]
