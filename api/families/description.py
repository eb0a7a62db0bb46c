"""What `inspect` and `terafit.Model` ask of a family's `description.py`, and the parts that all descriptions share."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from terafit.families.feature_names import NameFinder
from terafit.learner.data.features.options import FAMILY_FIELDS
from terafit.learner.inference.drift import SAMPLES
from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.task import Json

_NAMES_PER_LINE = 8


class TextSections(NamedTuple):
    """What `inspect` prints below a model's single-valued facts."""

    tables: Sequence[list[Json]] = ()
    lines: Sequence[str] = ()
    unnamed: bool = False
    """Whether some features have no name, which `--names` could find."""
    shows_hashing: bool = False
    """Whether `bits` and `hash` matter enough to be listed even if the user did not set them."""


class Description(Protocol):
    """The interface of a family's `description.py`. Its functions take the family's models, and list `top` features."""

    TABLE_ROW_NOUN: str
    """What the rows of `table` are, in the plural, such as "weights"."""

    def headline(self, model: Model) -> str:
        """Returns a few words about the model, for its `repr`."""

    def describe(self, model: Model, top: int, find_names: NameFinder) -> Json:
        """Returns the facts that `inspect --json` prints."""

    def text_sections(self, facts: Json) -> TextSections:
        """Removes the lists from the result of `describe`, and returns them as tables and lines of text."""

    def table(self, model: Model, top: int | None, find_names: NameFinder) -> Any:
        """Returns the Arrow table that `inspect -o` writes. It has a column called `name`."""


class Preview(Protocol):
    """The extra function that `description.py` must have in a family that `terafit topics` fits."""

    def preview(self, model: Model) -> list[Json]:
        """Returns the rows of a short table that is printed after the fit."""


def description_of(model: Model) -> Description:
    """Imports the description of the model's family."""
    return cast(Description, import_module(f"{__package__}.{FAMILIES[model.FAMILY].folder}.description"))


def common_facts(model: Model, **family_facts: Any) -> Json:
    """Returns the facts about how a model was fitted, which every `describe` starts from."""
    settings, source = model.settings, model.source
    return {
        "model": model.FAMILY,
        **model.target_facts(),
        **model.summary,
        **family_facts,
        **{key: value for key, value in model.origin.items() if key != SAMPLES},
        "settings": asdict(settings) | {"format": source.format} | asdict(source.features),
    }


def hidden_settings(model: Model, shows_hashing: bool) -> set[str]:
    """Returns the settings that `inspect` leaves out, because they had no effect or users cannot set them."""
    hidden = {*FAMILY_FIELDS, *model.settings.unused_settings()}
    if not shows_hashing:
        hidden |= {"bits", "hash"} - model.origin.get("options", {}).keys()
    return hidden


def abbreviate(names: list[str]) -> list[str]:
    """Cuts a long list of names to fit on one line, and ends it with a count of the rest."""
    hidden = len(names) - _NAMES_PER_LINE
    return names if hidden < 2 else [*names[:_NAMES_PER_LINE], f"and {hidden:,} more (see --json or -o)"]
