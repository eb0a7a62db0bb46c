"""What the driver asks the workers to search. Light to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from terafit.learner.models.settings import Budget, Range, Space

STRATEGIES = ("random", "halving", "hyperband")
METRICS = ("loss", "auc", "accuracy", "rmse", "silhouette")
HIGHER_IS_BETTER = ("auc", "accuracy", "silhouette")
PARALLEL = ("auto", "trials", "rows")
MOST_TRIALS = 2000
_SHORTEST_PATH = 5
ROWS = Budget("rows", 3, 100, is_limit=True)
"""The budget where a family has none of its own: the percentage of the rows that a trial learns from."""
STAGE = "tuning"
"""Of the rounds that belong to trials, and not to the model that is saved."""


@dataclass(frozen=True, kw_only=True)
class Search:
    strategy: str
    trials: int
    space: Space
    default_space: bool = False
    """Whether the ranges are the family's, which it may move to suit the rows."""
    budget: Budget | None = None
    factor: int = 3
    metric: str = "loss"
    refit: bool = False
    parallel: str = "auto"
    trial_settings: Mapping[str, Any] = field(default_factory=dict)
    """What trials have, and the saved model has not."""
    along_paths: bool = False
    """Whether trials can start from each other."""
    gives_up: bool = False
    """Whether the rest of a path that only gets worse is skipped."""
    input_bytes: int = 0

    @property
    def by_rows(self) -> bool:
        return bool(self.budget and self.budget.setting == ROWS.setting)

    @property
    def most_at_once(self) -> int:
        """With more trials side by side, workers would idle, or too few trials would start from another."""
        return max(self.trials // _SHORTEST_PATH, 1) if self.along_paths else self.trials

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"space": space_to_json(self.space)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Search":
        parts: dict[str, Any] = {
            "space": space_from_json(fields["space"]),
            "budget": fields["budget"] and Budget(*fields["budget"]),
        }
        return cls(**fields | parts)


def space_to_json(space: Space) -> dict[str, Any]:
    return {name: each._asdict() if isinstance(each, Range) else each for name, each in space.items()}


def space_from_json(fields: dict[str, Any]) -> Space:
    return {name: Range(**each) if isinstance(each, dict) else each for name, each in fields.items()}
