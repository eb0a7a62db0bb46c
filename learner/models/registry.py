"""The model families. Each is a folder here, and a module of the same name wherever `api` shows or wraps models."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from terafit.learner.errors import OptionError

if TYPE_CHECKING:
    from terafit.learner.models.model import Model
    from terafit.learner.models.settings import Settings
    from terafit.learner.models.training import Trainer


@dataclass(frozen=True)
class Family:
    """Its parts load when they are first asked for, so that no run pays for another family's imports."""

    name: str
    folder: str
    stem: str
    """The folder's `settings.py`, `training.py` and `model.py` each hold a class whose name starts so."""
    command: str = "train"

    @property
    def settings(self) -> "type[Settings]":
        return self._class("settings")  # type: ignore[no-any-return]

    @property
    def training(self) -> "type[Trainer[Any]]":
        return self._class("training")  # type: ignore[no-any-return]

    @property
    def model(self) -> "type[Model]":
        return self._class("model")  # type: ignore[no-any-return]

    @property
    def task(self) -> str:
        """The factory of a `TaskSpec`."""
        return f"terafit.learner.models.{self.folder}.training:{self.stem}Trainer"

    def view(self, name: str) -> Any:
        return import_module(f"terafit.families.{self.folder}.{name}")

    def _class(self, part: str) -> Any:
        suffix = "Trainer" if part == "training" else part.title()
        return getattr(import_module(f"terafit.learner.models.{self.folder}.{part}"), self.stem + suffix)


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


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise OptionError(f"--model must be one of {', '.join(FAMILIES)}, not {name!r}")
    return FAMILIES[name]
