"""A model in plain terms, for `inspect` and the report. Each family has a module here with four functions:

`headline(model)` is a few words; `describe(model, top, data, note, **reading)` is JSON; `shown(facts)` takes out of
that what is not a plain figure; `table(model, data, top, note, **reading)` is an Arrow table with a column `name`.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from terafit.learner.data.features import FAMILY_FIELDS
from terafit.learner.inference.drift import SAMPLES
from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.models.supervised.settings import SupervisedSettings
from terafit.learner.models.svm.settings import KernelSettings

_NAMES_A_LINE = 8


class Shown(NamedTuple):
    """What `inspect` prints below the figures."""

    tables: Sequence[list[dict[str, Any]]] = ()
    lines: Sequence[str] = ()
    unnamed: bool = False
    """Whether `--names` would tell more."""


def description_of(model: Model) -> Any:
    return FAMILIES[model.FAMILY].view("description")


def record(model: Model, **figures: Any) -> dict[str, Any]:
    """How it was fitted, with the family's own figures."""
    settings, classes = model.settings, model.classes
    aim = (
        {"loss": settings.loss, "classes": classes and list(classes.names)}
        if isinstance(settings, SupervisedSettings)
        else {}
    )
    return {
        "model": model.FAMILY,
        **aim,
        **model.summary,
        **figures,
        **{key: value for key, value in model.origin.items() if key != SAMPLES},
        "settings": asdict(settings) | {"format": model.source.format} | asdict(model.source.features),
    }


def idle_settings(model: Model) -> set[str]:
    """Those of its record that played no part in it, or that were never the user's to choose."""
    settings = model.settings
    idle = set(FAMILY_FIELDS)
    if isinstance(settings, KernelSettings):
        idle.update(settings.without_effect())
    if isinstance(settings, SupervisedSettings) and settings.loss != "quantile":
        idle.add("tau")
    if model.FAMILY != "linear":
        idle |= {"bits", "hash"} - model.origin.get("options", {}).keys()
    return idle


def some(names: list[str]) -> list[str]:
    hidden = len(names) - _NAMES_A_LINE
    return names if hidden < 2 else [*names[:_NAMES_A_LINE], f"and {hidden:,} more (see --json or -o)"]
