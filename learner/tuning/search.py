"""The description of a search, which the driver sends to the workers. It imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from terafit.learner.models.settings import Budget, Range, SearchSpace

STRATEGIES = ("random", "halving", "hyperband")
METRICS = ("loss", "auc", "accuracy", "rmse", "silhouette")
HIGHER_IS_BETTER = ("auc", "accuracy", "silhouette")
PARALLEL = ("auto", "trials", "rows")
MAX_TRIALS = 2000
_MIN_PATH_LENGTH = 5
"""Each regularisation path begins with a cold start, so paths are kept at least this many trials long."""
ROWS = Budget("rows", 3, 100, is_limit=True)
"""The budget for a family that has none of its own: the percentage of the rows that a trial is trained on."""
STAGE = "tuning"
"""The stage in the progress of rounds that belong to trials, and not to the model that is saved."""


@dataclass(frozen=True, kw_only=True)
class Search:
    """What to search, by which strategy, and how to rank the trials."""

    strategy: str
    trials: int
    space: SearchSpace
    default_space: bool = False
    """Whether the ranges are the family's defaults, which it may adapt to the rows."""
    budget: Budget | None = None
    factor: int = 3
    metric: str = "loss"
    refit: bool = False
    parallel: str = "auto"
    trial_settings: Mapping[str, Any] = field(default_factory=dict)
    """Settings that trials use and the saved model does not."""
    along_paths: bool = False
    """Whether trials lie on regularisation paths, where each is warm-started from the one before."""
    gives_up: bool = False
    """Whether the rest of a path is skipped once its loss keeps getting worse."""
    input_bytes: int = 0

    @property
    def by_rows(self) -> bool:
        return bool(self.budget and self.budget.setting == ROWS.setting)

    @property
    def max_parallel(self) -> int:
        """The most trials worth running in parallel. With more, workers would idle or too few fits be warm-started."""
        return max(self.trials // _MIN_PATH_LENGTH, 1) if self.along_paths else self.trials

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"space": space_to_json(self.space)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Search":
        parts: dict[str, Any] = {
            "space": space_from_json(fields["space"]),
            "budget": fields["budget"] and Budget(*fields["budget"]),
        }
        return cls(**fields | parts)


def space_to_json(space: SearchSpace) -> dict[str, Any]:
    return {name: each._asdict() if isinstance(each, Range) else each for name, each in space.items()}


def space_from_json(fields: dict[str, Any]) -> SearchSpace:
    return {name: Range(**each) if isinstance(each, dict) else each for name, each in fields.items()}
