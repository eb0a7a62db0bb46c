"""Passing on the rounds of one stage of a fit as rounds of the whole fit."""

from collections.abc import Callable, Generator
from typing import TypeVar

from terafit.learner.task import Round

Result = TypeVar("Result")
Rounds = Generator[Round, None, Result]
"""Work that yields its progress and state after each round, and returns a result."""


def map_rounds(rounds: Rounds[Result], change: Callable[[Round], Round | None]) -> Rounds[Result]:
    """Yields `change(round)` for each round, unless that is None, and returns the result of `rounds`."""
    while True:
        try:
            done = next(rounds)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if changed := change(done):
            yield changed
