"""The training spec, which the driver sends to every worker."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from terafit.learner.data.block import Block
from terafit.learner.data.labels import Classes
from terafit.learner.data.source import Note, Source
from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.settings import Settings
from terafit.learner.task import Json

SettingsT = TypeVar("SettingsT", bound=Settings)


class DriverContext(NamedTuple):
    """What the driver knows of a fit before any job starts."""

    sample: Block | None
    """The input's first block."""
    given: Json
    """The options as the user gave them, and "distributed": whether there are several workers or a cluster."""
    initial_model: Model | None
    note: Note


@dataclass(frozen=True)
class TrainingSpec(Generic[SettingsT]):
    """Everything that a worker needs to know to fit a model. It travels as `dataclasses.asdict` of it."""

    family: str
    source: Source
    settings: SettingsT
    origin: Json
    """The start of `Model.origin`: terafit's version, the inputs and the user's options."""
    name: str
    """What messages call the input."""
    assumed_classes: Classes | None = None
    """The classes that the driver found in the first rows, or those of the initial model."""
    initial_model: str | None = None
    """The URI of the model that `--init` or `--prior` names."""
    prior: bool = False
    """Whether the penalty is centred on the initial model's weights."""
    validation: Source | None = None
    """How the splits of `--validation` are read."""
    max_bad_rows: int = 0
    report: bool = False
    """Whether the summary should carry the curves that a report plots."""
    many_fits: bool = False
    """Whether a hyperparameter search will fit the same rows many times."""
    exact: bool = False
    """Whether the first rows show that the cache must keep feature values at full precision."""

    @classmethod
    def from_json(cls, fields: Json) -> "TrainingSpec[Any]":
        parts: Json = {
            "source": Source.from_json(fields["source"]),
            "settings": FAMILIES[fields["family"]].settings(**fields["settings"]),
            "assumed_classes": Classes.from_json(fields["assumed_classes"]),
            "validation": fields["validation"] and Source.from_json(fields["validation"]),
        }
        return cls(**fields | parts)
