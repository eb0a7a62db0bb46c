"""Which trial may run next. All follows from the results so far, whatever the order in which they came.

A trial moves up as soon as it is sure of its place, however the rest of its rung turns out. So nothing waits for
a rung to end, and yet the same trials move up as if everything had.

After Hyperband's first bracket most trials are *guided*: drawn near the best so far, in the spirit of BOHB (Falkner
et al. 2018). Blind draws alone try few more settings than a random search of three times the work.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count, islice, pairwise
from random import Random
from typing import NamedTuple

from terafit.learner.errors import OptionError
from terafit.learner.models.settings import Settings, Space
from terafit.learner.task import Json
from terafit.learner.tuning.brackets import Bracket, brackets, rungs
from terafit.learner.tuning.search import Search
from terafit.learner.tuning.space import Point, Values, grid, near, shuffled, spread, values_at

FEWEST_ROWS = 200
"""No rung learns from fewer, where there are so many."""
_HOPELESS = 0.005
_BLIND_SHARE = 0.2
_GUIDES = 5
_REACHES = 0.4, 0.25, 0.15
"""By bracket: how far a guided draw may stray, as a share of each range."""


class Step(NamedTuple):
    """One trial's fit to one rung's budget."""

    trial: int
    rung: int


class Result(NamedTuple):
    trial: int
    rung: int
    seconds: float
    score: float | None = None
    """Lower is better. None where the step failed."""
    metric: str = ""
    validation: Json = {}  # noqa: RUF012
    spent: int | None = None
    """Of the budget, by the trial so far."""
    kept: int | None = None
    """The part of `spent` that its model has, and so less after an early stop."""
    inherited: int = 0
    """The part of `spent` that an earlier step paid for."""
    converged: bool = True
    error: str = ""
    exit_code: int = 1

    @property
    def step(self) -> Step:
        return Step(self.trial, self.rung)


class Schedule:
    def __init__(self, search: Search, space: Space, settings: Settings, paths: int, rows: int) -> None:
        """Where fits can start from each other, they are lined up in this many `paths`."""
        self.search, self.space, self.base, self.paths = search, space, settings, paths
        self.results: dict[Step, Result] = {}
        self.budgets: list[int | None] = [None]
        if budget := search.budget:
            amounts = [budget.most] if search.strategy == "random" else rungs(budget, search.factor)
            if search.by_rows:
                amounts = [
                    min(max(amount, math.ceil(100 * FEWEST_ROWS / max(rows, 1))), 100) for amount in amounts
                ]
            self.budgets = [*amounts[:-1], None if budget.is_limit else budget.most]
        self.top = len(self.budgets) - 1
        self.brackets = brackets(search.strategy, search.trials, self.top, search.factor)
        self.values: dict[int, Values] = {}
        """Of each trial that has been drawn."""
        self._points: dict[int, Point] = {}
        self._guided: dict[int, range] = {}
        """By bracket: the trials yet to be drawn."""
        self._draw()
        self._before: dict[Step, Step] = {}
        if not self.top:
            self._before = self._line_up()

    @property
    def steps(self) -> int:
        """In all, unless some fail."""
        return sum(
            bracket.places(rung, self.search.factor)
            for bracket in self.brackets
            for rung in range(bracket.lowest, self.top + 1)
        )

    def add(self, result: Result) -> None:
        self.results.setdefault(result.step, result)
        self._guide()

    def _is_hopeless(self, step: Step) -> bool:
        """Whether its path has got worse twice running, to well short of its best."""
        scores = []
        while self.search.gives_up and (before := self.origin(step)):
            scores.append(self.results[step := before].score or 0.0)
        least = min(scores, default=0.0)
        return (
            len(scores) > 2
            and scores[0] > scores[1] > scores[2]
            and scores[0] > least + _HOPELESS * abs(least)
        )

    def options(self, step: Step) -> Values:
        budget, amount = self.search.budget, self.budgets[step.rung]
        return self.values[step.trial] | (
            {budget.setting: amount} if budget and amount and not self.search.by_rows else {}
        )

    def share(self, step: Step) -> float:
        """Of the rows."""
        return (self.budgets[step.rung] or 100) / 100 if self.search.by_rows else 1.0

    def settings(self, step: Step) -> Settings:
        """Raises OptionError for values that do not go together."""
        settings = replace(self.base, **{**self.search.trial_settings, **self.options(step)})
        if (share := self.share(step)) < 1:
            return replace(settings, **settings.thinned(share))
        own, budget, amount = settings.budget(), self.search.budget, self.budgets[step.rung]
        if not (own and budget and amount and own.setting == budget.setting) or step.rung == self.top:
            return settings
        return replace(settings, **settings.shortened(amount / budget.most))

    def ready(self) -> list[Step]:
        """The steps that can run now, the most urgent first. With none, the search is over."""
        return [
            step
            for bracket in self.brackets
            for step in sorted(self._entrants(bracket), key=lambda step: -step.rung)
            if step not in self.results
            and step.trial in self.values
            and (
                step not in self._before
                or (self._before[step] in self.results and not self._is_hopeless(step))
            )
        ]

    def origin(self, step: Step) -> Step | None:
        """The step from whose state this one starts."""
        found = self.results.get(self._before.get(step) or Step(step.trial, step.rung - 1))
        return found.step if found and found.score is not None else None

    def ranking(self) -> list[Result]:
        """Each sound trial's best result, the best first. One that was cut short of its optimum comes later."""
        failed = {result.trial for result in self.results.values() if result.score is None}
        limited = bool(self.search.budget and self.search.budget.is_limit)
        best: dict[int, Result] = {}
        for result in sorted(
            (result for result in self.results.values() if result.trial not in failed),
            key=lambda result: (-result.rung * limited, result.score, result.trial, -result.rung),
        ):
            best.setdefault(result.trial, result)
        return list(best.values())

    def needed(self) -> set[Step]:
        """The steps whose states may yet be asked for."""
        steps = {result.step for result in self.ranking()[:1]}
        steps |= {before for step, before in self._before.items() if step not in self.results}
        for bracket in self.brackets:
            for rung in range(bracket.lowest, self.top):
                leaders = self._leaders(bracket, rung)
                steps |= {Step(trial, rung) for trial in leaders if (trial, rung + 1) not in self.results}
        return steps

    def _draw(self) -> None:
        """All trials but the guided. A space that can be listed has none of those, and no trial twice."""
        random = Random(self.base.seed)
        listed = iter(shuffled(points, random)) if (points := grid(self.space, self.base)) else None
        for number, (trials, _) in enumerate(self.brackets):
            blind = int(len(trials) * _BLIND_SHARE) if number and self.top and not listed else len(trials)
            self._place(trials, islice(listed, blind) if listed else spread(len(self.space), blind, random))
            if trials[blind:]:
                self._guided[number] = trials[blind:]

    def _guide(self) -> None:
        """Draws for a bracket once all before it are done, but for the last rung of the one just before."""
        for number, trials in list(self._guided.items()):
            steps = [
                step
                for initial_model, bracket in enumerate(self.brackets[:number])
                for step in self._entrants(bracket)
                if step.rung < self.top or initial_model < number - 1
            ]
            if not all(step in self.results for step in steps):
                return
            del self._guided[number]
            ranked = sorted(
                (each.score, each.trial)
                for each in map(self.results.get, steps)
                if each and each.score is not None
            )
            leaders = [self._points[trial] for trial in dict.fromkeys(trial for _, trial in ranked)][:_GUIDES]
            random, reach = Random(self.base.seed + (number << 32)), _REACHES[(number - 1) % len(_REACHES)]
            guided = (near(self.space, leaders, reach, random) for _ in count())
            self._place(
                trials, self._fresh(guided) if leaders else spread(len(self.space), len(trials), random)
            )

    def _fresh(self, points: Iterator[Point]) -> Iterator[Point]:
        """Passes over those that would repeat a trial, while others are to be had."""
        while True:
            tried = [*self.values.values()]
            unseen = (
                each for each in islice(points, 20) if values_at(self.space, each, self.base) not in tried
            )
            yield next(chain(unseen, points))

    def _place(self, trials: range, points: Iterable[Point]) -> None:
        for trial, point in zip(trials, points, strict=False):
            self._points[trial], self.values[trial] = point, values_at(self.space, point, self.base)

    def _leaders(self, bracket: Bracket, rung: int) -> list[int]:
        """The trials that would move up from a rung if it ended now, the best first."""
        results = (self.results.get(Step(trial, rung)) for trial in bracket.trials)
        ranked = sorted((each.score, each.trial) for each in results if each and each.score is not None)
        return [trial for _, trial in ranked[: bracket.places(rung + 1, self.search.factor)]]

    def _entrants(self, bracket: Bracket) -> Iterator[Step]:
        trials, undecided = list(bracket.trials), 0
        for rung in range(bracket.lowest, self.top + 1):
            yield from (Step(trial, rung) for trial in trials)
            awaited = undecided + sum((trial, rung) not in self.results for trial in trials)
            places = bracket.places(rung + 1, self.search.factor)
            trials = self._leaders(bracket, rung)[: max(places - awaited, 0)]
            undecided = places - len(trials) if awaited else 0

    def _line_up(self) -> dict[Step, Step]:
        """The step before each on its path."""
        places = []
        for step in (Step(trial, 0) for trial in range(len(self.values))):
            with suppress(OptionError):
                if (place := self.settings(step).path_position()) is not None:
                    places.append((place, step))
        steps, length = [step for _, step in sorted(places)], math.ceil(len(places) / self.paths)
        return {step: before for at, (before, step) in enumerate(pairwise(steps), 1) if at % length}
