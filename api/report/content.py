"""What the report asks of a family's `report.py`, and the building blocks of the page."""

import base64
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES
from terafit.learner.runtime.arrays import Slots
from terafit.learner.task import Json
from terafit.report import plots

FindNames = Callable[[Slots], dict[int, list[str]]]

_TITLES = {"auc": "AUC", "rmse": "RMSE", "half_poisson_deviance": "half Poisson deviance"}


class Card(NamedTuple):
    """A plot with its title and caption. `image` is an SVG in base64."""

    title: str
    caption: str
    image: str


class Names(NamedTuple):
    """A table cell that lists names from the user's data, which are shown as code."""

    names: Sequence[str]
    max_shown: int = 4
    if_empty: str = ""


class Listing(NamedTuple):
    """A table with its title and caption."""

    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    bars: Sequence[float] = ()
    """A signed length for each row, which is drawn as a bar beside it."""
    if_empty: str = ""
    """The text that is shown if there are no rows."""


class Content(NamedTuple):
    """A family's part of the page. `tiles` maps titles to the numbers that are shown large at the top."""

    subject: str
    """The words that start the page, such as "A linear model"."""
    tiles: Json
    cards: Sequence[Card]
    listings: Sequence[Listing] = ()
    side_cards: Sequence[Card] = ()
    evaluated_on: str = ""
    """The rows that the metrics come from, such as "500 held-out rows"."""


class Report(Protocol):
    """The interface of a family's `report.py`. It has two steps, because they may run on different machines."""

    def gather(self, model: Model, find_names: FindNames) -> Json:
        """Returns the facts about the model that the page needs, which join those about the run."""

    def content(self, facts: Json) -> Content:
        """Draws the family's part of the page from all the facts."""


def report_of(family: str) -> Report:
    """Imports the report module of the family with this name."""
    return cast(Report, import_module(f"terafit.families.{FAMILIES[family].folder}.report"))


def card(title: str, caption: str, draw: Callable[[Any, Json], None], facts: Json, *size: Any) -> Card:
    """Returns the card of the plot that `draw(axes, facts)` makes. `size` may give its width and height in inches."""
    return Card(title, caption, base64.b64encode(plots.svg(draw, facts, *size)).decode())


def title_of(name: str) -> str:
    """Returns the title of a summary key: "AUC" for `auc`, and "log loss" for `log_loss`."""
    return _TITLES.get(name, name.replace("_", " "))


def metric_tiles(metrics: Json) -> Json:
    """Returns the defined metrics other than the row count, by their titles."""
    return {title_of(name): value for name, value in metrics.items() if name != "rows" and value is not None}
