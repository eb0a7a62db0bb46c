"""What the driver asks the workers to train."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from terafit.learner.data.labels import Classes
from terafit.learner.data.source import Source
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.settings import Settings
from terafit.learner.task import Json

SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclass(frozen=True)
class TrainingSpec(Generic[SettingsT]):
    """`dataclasses.asdict` of it is the task's settings."""

    family: str
    source: Source
    settings: SettingsT
    origin: Json
    """For the model's record."""
    name: str
    """Of the input, for messages."""
    assumed_classes: Classes | None = None
    """The classes in the driver's sample, or the earlier model's."""
    initial_model: str | None = None
    """The model of `--init` or `--prior`."""
    prior: bool = False
    """Whether the penalty is centred on that model's weights."""
    validation: Source | None = None
    """How the splits that are held out are read."""
    max_bad_rows: int = 0
    report: bool = False
    """Whether the summary is to carry the curves for a report."""
    many_fits: bool = False
    """Whether a search will fit the rows again and again."""
    exact: bool = False
    """Whether the first rows show that the cache must keep every digit of a value."""

    @classmethod
    def from_json(cls, fields: Json) -> "TrainingSpec[Any]":
        parts: Json = {
            "source": Source.from_json(fields["source"]),
            "settings": FAMILIES[fields["family"]].settings(**fields["settings"]),
            "assumed_classes": Classes.from_json(fields["assumed_classes"]),
            "validation": fields["validation"] and Source.from_json(fields["validation"]),
        }
        return cls(**fields | parts)
