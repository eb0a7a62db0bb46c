"""The settings that all supervised families share. Like every settings module, it imports nothing heavy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from terafit.learner.errors import OptionError
from terafit.learner.losses.registry import LOSSES, get_loss
from terafit.learner.models.settings import Settings, flag, in_range, option

if TYPE_CHECKING:
    from terafit.learner.losses.base import Loss


@dataclass(frozen=True, kw_only=True)
class SupervisedSettings(Settings):
    """The loss, and how labels become classes and weights."""

    loss: str = option("logistic", "", choices=tuple(LOSSES))
    tau: float = option(0.5, "The quantile that quantile loss predicts.", only={"loss": ("quantile",)})
    positive: str | None = option(
        None, "The positive class. Default: the greater number, or yes, true, spam.", metavar="LABEL"
    )
    class_weight: dict[str, float] | str | None = option(
        None, "Multiply a class's row weights. May be repeated.", metavar="CLASS=WEIGHT|balanced"
    )

    FLAGS_FOR_NUMBERS: ClassVar[str] = "--loss squared"
    """The flags that an error advises when the labels look like numbers to predict, and not like classes."""
    NEEDS_LABELS = True
    INHERITED: ClassVar[tuple[str, ...]] = ("loss", "tau", "positive")
    UNTUNABLE: ClassVar[tuple[str, ...]] = (*Settings.UNTUNABLE, *INHERITED)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("tau", in_range(self.tau, 0, 1) and self.tau > 0, "between 0 and 1")
        if self.class_weight:
            weights = self.class_weight.values() if isinstance(self.class_weight, dict) else [None]
            valid = self.class_weight == "balanced" or all(in_range(weight, 0) for weight in weights)
            self._require("class_weight", valid, "balanced, or CLASS=WEIGHT with a weight of 0 or more")
            if not self.classifies:
                raise OptionError(f"--class-weight is for classes, and the loss is {self.loss}")
        if self.positive is not None and not self.binary:
            raise OptionError(f"--positive is for two classes, and the loss is {self.loss}")

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        """Turns class names into strings first, since Python users may give them as numbers."""
        named = dict(options)
        if options.get("positive") is not None:
            named["positive"] = str(options["positive"])
        if isinstance(weights := options.get("class_weight"), dict):
            named["class_weight"] = {str(name): weight for name, weight in weights.items()}
        return super().from_options(named)

    @property
    def loss_function(self) -> "Loss":
        return get_loss(self.loss, self.tau)

    @property
    def binary(self) -> bool:
        """Whether the model has two classes and one score."""
        return self.loss_function.binary

    @property
    def classifies(self) -> bool:
        return self.loss_function.classifies

    @property
    def gives_probabilities(self) -> bool:
        return self.loss_function.gives_probabilities

    @property
    def exact_labels(self) -> bool:
        return self.classifies

    def unused_settings(self) -> list[str]:
        return [] if self.loss_function.predicts_quantile else ["tau"]

    def other_ranking_metrics(self) -> list[str]:
        return ["auc"] * self.binary + ["accuracy" if self.classifies else "rmse"]

    @property
    def kept_negatives(self) -> float:
        """The fraction of all negative examples that downsampling has left among the training rows."""
        return 1.0


def require_rate(name: str, rate: float, loss: str) -> None:
    """Raises `OptionError` unless the option `name` is a negative downsampling rate that this loss can correct for."""
    if not (in_range(rate, 1e-9, 1) or rate == 1):
        raise OptionError(f"{flag(name)} must be above 0 and at most 1, not {rate!r}")
    if rate < 1 and not (get_loss(loss).binary and get_loss(loss).gives_probabilities):
        raise OptionError(f"{flag(name)} corrects probabilities, so it needs logistic loss, not {loss}")
