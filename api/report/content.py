"""What the report asks of a family's `report.py`, and the building blocks of the page."""

import base64
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from terafit.learner.data.block import Slots
from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.task import Json
from terafit.report import plots

FindNames = Callable[[Slots], dict[int, list[str]]]

_TITLES = {"auc": "AUC", "rmse": "RMSE", "half_poisson_deviance": "half Poisson deviance"}


class Card(NamedTuple):
    title: str
    caption: str
    image: str


class Names(NamedTuple):
    """A cell of the user's own words."""

    names: Sequence[str]
    most: int = 4
    otherwise: str = ""


class Listing(NamedTuple):
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    bars: Sequence[float] = ()
    """A length for each row, to either side of zero."""
    otherwise: str = ""
    """Stands in for no rows."""


class Content(NamedTuple):
    subject: str
    """As in "A linear model"."""
    tiles: Json
    cards: Sequence[Card]
    listings: Sequence[Listing] = ()
    side_cards: Sequence[Card] = ()
    judged: str = ""
    """The rows that the metrics are from."""


class Report(Protocol):
    """The members of a family's `report.py`. They are separate because they may run on different machines."""

    def gather(self, model: Model, find_names: FindNames) -> Json:
        """Returns the facts about the model that the page needs, which join those about the run."""

    def content(self, facts: Json) -> Content:
        """Draws the family's part of the page from all the facts."""


def report_of(family: str) -> Report:
    """Imports the report module of the family with this name."""
    return cast(Report, import_module(f"terafit.families.{FAMILIES[family].folder}.report"))


def card(title: str, caption: str, draw: Callable[[Any, Json], None], facts: Json, *size: Any) -> Card:
    return Card(title, caption, base64.b64encode(plots.svg(draw, facts, *size)).decode())


def title_of(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def metric_tiles(metrics: Json) -> Json:
    return {title_of(name): value for name, value in metrics.items() if name != "rows" and value is not None}
