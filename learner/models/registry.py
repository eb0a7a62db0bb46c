"""The list of model families.

A family is one line here and two folders of the same name. The one beside this module holds `settings.py`,
`training.py` and `model.py`, with a subclass each of `Settings`, `Trainer` and `Model`. The one among the API's
families holds what `inspect` and the report show. Other code reaches a family only through these.
"""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from terafit.learner.errors import OptionError
from terafit.learner.models.settings import Settings

if TYPE_CHECKING:
    from terafit.learner.models.model import Model


@dataclass(frozen=True)
class Family:
    """Where a family's classes are. Each is imported on first use, so that no run pays for another family."""

    name: str
    """The value of `--model`, which model files store too."""
    folder: str
    class_prefix: str
    """The start of the three classes' names, as in `LinearSettings`, `LinearTrainer` and `LinearModel`."""
    command: str = "train"
    """The command that fits such models."""

    @property
    def settings(self) -> type[Settings]:
        return cast("type[Settings]", pkgutil.resolve_name(self._path("settings", "Settings")))

    @property
    def model(self) -> "type[Model]":
        return cast("type[Model]", pkgutil.resolve_name(self._path("model", "Model")))

    @property
    def trainer_path(self) -> str:
        """The trainer as `module:class`, which is the factory of a `TaskSpec`. `trainer_class` imports it."""
        return self._path("training", "Trainer")

    def _path(self, module: str, suffix: str) -> str:
        return f"{__package__}.{self.folder}.{module}:{self.class_prefix}{suffix}"


FAMILIES = {
    family.name: family
    for family in (
        Family("linear", "linear", "Linear"),
        Family("kernel-svm", "svm", "Kernel"),
        Family("tree", "trees", "Tree"),
        Family("forest", "trees", "Forest"),
        Family("boosting", "trees", "Boosting"),
        Family("kmeans", "cluster", "KMeans", command="cluster"),
        Family("spectral", "cluster", "Spectral", command="cluster"),
        Family("lda", "lda", "Lda", command="topics"),
    )
}


def families_of(command: str) -> list[Family]:
    """Returns the families that a command fits. The first is its default."""
    return [family for family in FAMILIES.values() if family.command == command]


def family_named(name: str | None) -> Family:
    """Returns the family that `--model` names, or the default of `train` for None."""
    if name is None:
        return families_of("train")[0]
    if name not in FAMILIES:
        raise OptionError(f"--model must be one of {', '.join(FAMILIES)}, not {name!r}")
    return FAMILIES[name]
