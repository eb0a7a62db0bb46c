"""The scheduler of a search: which trial may run next. It follows from the results so far, in whatever order they came.

A trial is promoted as soon as that is certain, however the rest of its rung turns out. So nothing waits for a rung to
end, and yet the same trials are promoted as in synchronous successive halving.

After Hyperband's first bracket most trials are *guided*: drawn near the best so far, in the spirit of BOHB (Falkner
et al. 2018). With random draws alone, it tries hardly more settings than a random search of three times the work.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count, islice, pairwise
from random import Random
from typing import NamedTuple

from terafit.learner.errors import OptionError
from terafit.learner.models.settings import SearchSpace, Settings
from terafit.learner.task import Json
from terafit.learner.tuning.brackets import Bracket, make_brackets, rungs
from terafit.learner.tuning.search import Search
from terafit.learner.tuning.space import Point, Values, draw_near, grid, latin_hypercube, shuffle, values_at

_MIN_ROWS = 200
"""No rung is trained on fewer rows than this, if the input has so many. Fewer would rank the trials by noise."""
_PRUNING_MARGIN = 0.005
"""A path is abandoned only when its loss is this fraction above its best. A smaller margin skips more, at more risk."""
_RANDOM_SHARE = 0.2
"""The fraction of a later bracket's trials that stay random, in case the best so far are in the wrong region."""
_LEADERS = 5
"""Guided draws are made from this many of the best trials."""
_RADII = 0.4, 0.25, 0.15
"""How far a guided draw may stray, as a fraction of each range. It shrinks from bracket to bracket."""


class Step(NamedTuple):
    """The unit of work: one trial's fit with one rung's budget."""

    trial: int
    rung: int


class Result(NamedTuple):
    """The outcome of a step."""

    trial: int
    rung: int
    seconds: float
    score: float | None = None
    """The held-out metric, signed so that lower is better. It is None if the step failed."""
    metric: str = ""
    validation: Json = {}  # noqa: RUF012
    spent: int | None = None
    """The budget that the trial has used so far."""
    kept: int | None = None
    """The part of `spent` that its model keeps, which is less after an early stop."""
    inherited: int = 0
    """The part of `spent` that an earlier step paid for."""
    converged: bool = True
    error: str = ""
    exit_code: int = 1

    @property
    def step(self) -> Step:
        return Step(self.trial, self.rung)


class Schedule:
    """Tracks the trials' settings and results, and decides which steps can run. All ranks keep an identical copy.

    Where fits can be warm-started from each other, they are lined up in `paths` regularisation paths.
    """

    def __init__(self, search: Search, space: SearchSpace, settings: Settings, paths: int, rows: int) -> None:
        self.search, self.space, self.base, self.paths = search, space, settings, paths
        self.results: dict[Step, Result] = {}
        self.budgets: list[int | None] = [None]
        if budget := search.budget:
            amounts = [budget.maximum] if search.strategy == "random" else rungs(budget, search.factor)
            if search.by_rows:
                floor = math.ceil(100 * _MIN_ROWS / max(rows, 1))
                amounts = [min(max(amount, floor), 100) for amount in amounts]
            self.budgets = [*amounts[:-1], None if budget.is_limit else budget.maximum]
        self.top = len(self.budgets) - 1
        self.brackets = make_brackets(search.strategy, search.trials, self.top, search.factor)
        self.values: dict[int, Values] = {}
        """The settings' values of each trial that has been drawn."""
        self._points: dict[int, Point] = {}
        self._guided: dict[int, range] = {}
        """The guided trials that are yet to be drawn, by bracket."""
        self._draw_random()
        self._previous: dict[Step, Step] = {} if self.top else self._link_paths()

    @property
    def steps(self) -> int:
        """The total number of steps, if none fails."""
        return sum(
            bracket.survivors(rung, self.search.factor)
            for bracket in self.brackets
            for rung in range(bracket.lowest, self.top + 1)
        )

    def add(self, result: Result) -> None:
        self.results.setdefault(result.step, result)
        self._draw_guided()

    def _path_allows(self, step: Step) -> bool:
        """Returns whether the step's regularisation path lets it run, which needs the step before it to be done.

        With `gives_up`, a path also ends once its score has worsened twice in a row and is well above its best.
        """
        if (previous := self._previous.get(step)) not in self.results:
            return previous is None
        scores = []
        while self.search.gives_up and (before := self.origin(step)):
            scores.append(self.results[step := before].score or 0.0)
        best = min(scores, default=0.0)
        worsening = len(scores) > 2 and scores[0] > scores[1] > scores[2]
        return not (worsening and scores[0] > best + _PRUNING_MARGIN * abs(best))

    def options(self, step: Step) -> Values:
        """Returns the trial's values, and its budget setting at this rung."""
        budget, amount = self.search.budget, self.budgets[step.rung]
        limit = {budget.setting: amount} if budget and amount and not self.search.by_rows else {}
        return self.values[step.trial] | limit

    def share(self, step: Step) -> float:
        """Returns the fraction of the rows that the step is trained on."""
        return (self.budgets[step.rung] or 100) / 100 if self.search.by_rows else 1.0

    def settings(self, step: Step) -> Settings:
        """Returns the step's settings, or raises `OptionError` if its values do not go together."""
        settings = replace(self.base, **{**self.search.trial_settings, **self.options(step)})
        if (share := self.share(step)) < 1:
            return replace(settings, **settings.overrides_for_subsample(share))
        budget, amount = self.search.budget, self.budgets[step.rung]
        if budget and amount and step.rung < self.top and self.is_native_budget(settings):
            return replace(settings, **settings.overrides_for_budget(amount / budget.maximum))
        return settings

    def is_native_budget(self, settings: Settings) -> bool:
        """Returns whether the search's budget is these settings' own `budget`, with which a fit can continue."""
        native, budget = settings.budget(), self.search.budget
        return bool(native and budget and native.setting == budget.setting)

    def ready(self) -> list[Step]:
        """Returns the steps that can run now, the most urgent first. When there are none, the search is over."""
        return [
            step
            for bracket in self.brackets
            for step in sorted(self._promoted_steps(bracket), key=lambda step: -step.rung)
            if step not in self.results and step.trial in self.values and self._path_allows(step)
        ]

    def origin(self, step: Step) -> Step | None:
        """Returns the step from whose final state this one starts, if there is one."""
        found = self.results.get(self._previous.get(step) or Step(step.trial, step.rung - 1))
        return found.step if found and found.score is not None else None

    def ranking(self) -> list[Result]:
        """Returns each successful trial's best result, best first. Fits that a limit cut short come later."""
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
        """Returns the steps whose states may still be needed."""
        steps = {result.step for result in self.ranking()[:1]}
        steps |= {before for step, before in self._previous.items() if step not in self.results}
        for bracket in self.brackets:
            for rung in range(bracket.lowest, self.top):
                leaders = self._leaders(bracket, rung)
                steps |= {Step(trial, rung) for trial in leaders if (trial, rung + 1) not in self.results}
        return steps

    def _draw_random(self) -> None:
        """Draws all trials but the guided ones. A small grid is sampled without repeats, and gets no guided trials."""
        random = Random(self.base.seed)
        listed = iter(shuffle(points, random)) if (points := grid(self.space, self.base)) else None
        for index, (trials, _) in enumerate(self.brackets):
            drawn = int(len(trials) * _RANDOM_SHARE) if index and self.top and not listed else len(trials)
            draws = islice(listed, drawn) if listed else latin_hypercube(len(self.space), drawn, random)
            self._add_trials(trials, draws)
            if trials[drawn:]:
                self._guided[index] = trials[drawn:]

    def _draw_guided(self) -> None:
        """Draws a bracket's guided trials once earlier brackets are done, except the previous one's top rung."""
        for index, trials in list(self._guided.items()):
            steps = [
                step
                for earlier, bracket in enumerate(self.brackets[:index])
                for step in self._promoted_steps(bracket)
                if step.rung < self.top or earlier < index - 1
            ]
            if not all(step in self.results for step in steps):
                return
            del self._guided[index]
            leaders = [self._points[trial] for trial in self._rank_trials(steps)[:_LEADERS]]
            random, radius = Random(self.base.seed + (index << 32)), _RADII[(index - 1) % len(_RADII)]
            guided = self._skip_repeats(draw_near(self.space, leaders, radius, random) for _ in count())
            draws = guided if leaders else latin_hypercube(len(self.space), len(trials), random)
            self._add_trials(trials, draws)

    def _rank_trials(self, steps: Iterable[Step]) -> list[int]:
        """Returns the trials of those steps that have succeeded, by their best score."""
        results = filter(None, map(self.results.get, steps))
        ranked = sorted((each.score, each.trial) for each in results if each.score is not None)
        return list(dict.fromkeys(trial for _, trial in ranked))

    def _skip_repeats(self, points: Iterator[Point]) -> Iterator[Point]:
        """Yields the points, skipping up to 20 in a row that would repeat a trial."""
        while True:
            tried = [*self.values.values()]
            unseen = (p for p in islice(points, 20) if values_at(self.space, p, self.base) not in tried)
            yield next(chain(unseen, points))

    def _add_trials(self, trials: range, points: Iterable[Point]) -> None:
        for trial, point in zip(trials, points, strict=False):
            self._points[trial], self.values[trial] = point, values_at(self.space, point, self.base)

    def _leaders(self, bracket: Bracket, rung: int) -> list[int]:
        """Returns the trials that would be promoted from a rung if it ended now, the best first."""
        ranked = self._rank_trials(Step(trial, rung) for trial in bracket.trials)
        return ranked[: bracket.survivors(rung + 1, self.search.factor)]

    def _promoted_steps(self, bracket: Bracket) -> Iterator[Step]:
        """Yields the steps of a bracket that are certain to run, whether or not they have."""
        trials, undecided = list(bracket.trials), 0
        for rung in range(bracket.lowest, self.top + 1):
            yield from (Step(trial, rung) for trial in trials)
            awaited = undecided + sum((trial, rung) not in self.results for trial in trials)
            quota = bracket.survivors(rung + 1, self.search.factor)
            trials = self._leaders(bracket, rung)[: max(quota - awaited, 0)]
            undecided = quota - len(trials) if awaited else 0

    def _link_paths(self) -> dict[Step, Step]:
        """Orders the trials along regularisation paths, and returns the map from each step to the one before it."""
        positions = []
        for step in (Step(trial, 0) for trial in range(len(self.values))):
            with suppress(OptionError):
                if (position := self.settings(step).path_position()) is not None:
                    positions.append((position, step))
        steps, length = [step for _, step in sorted(positions)], math.ceil(len(positions) / self.paths)
        return {step: before for at, (before, step) in enumerate(pairwise(steps), 1) if at % length}
