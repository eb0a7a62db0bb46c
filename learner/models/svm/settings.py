"""What the user may ask of a kernel SVM."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, Self

from terafit.learner.data.features import Features
from terafit.learner.errors import OptionError
from terafit.learner.models.settings import Budget, Range, Space, option, option_of, whole, within
from terafit.learner.models.supervised.settings import SupervisedSettings

MOST_CLASSES = 256
"""Each pair of them is a fit of its own."""
_HIGHEST_DEGREE = 15
_MOST_PASSES = 1000
_HIGHEST_C, _RANGE_OF_C = 1e12, "from 1e-12 to below 1e12"
_POLY = {"kernel": ("poly",)}


@dataclass(frozen=True, kw_only=True)
class KernelSettings(SupervisedSettings):
    FLAGS_FOR_NUMBERS: ClassVar[str] = "--model boosting --loss squared"

    loss: str = option("hinge", "", choices=("hinge",))
    tau: float = option(0.5, "The quantile that quantile loss predicts.", only={"loss": ("quantile",)})
    C: float = option(
        0.0,
        "What a unit of hinge loss costs, as in LIBSVM. More fits more closely. "
        "Default: 1 / the mean row weight.",
    )
    """0 until `settled`."""
    gamma: float | None = option(
        None, "More makes the kernel narrower. Default: 1 / the columns' total variance."
    )
    kernel: str = option(
        "rbf", "exp(-gamma |x-z|^2), or (gamma x.z + coef0)^degree.", choices=("rbf", "poly")
    )
    degree: int = option(3, "Of the polynomial kernel.", only=_POLY)
    coef0: float = option(1.0, "Of the polynomial kernel.", only=_POLY)
    scale: str = option(
        "auto",
        "Whether to standardise the columns. auto: a table's, and others whose spreads differ. With --gamma, "
        "only those of a table that is not scaled yet.",
        choices=("auto", "standard", "none"),
    )
    solver: str = option(
        "exact",
        "LIBSVM's optimum; a low-rank kernel by incomplete Cholesky; or packed kernel SGD.",
        choices=("exact", "icf", "packed-sgd"),
    )
    rank: int = option(
        1500, "The most support vectors that icf gives two classes.", only={"solver": ("icf",)}
    )
    passes: int | None = option(None, "Of packed-sgd (default: 20 to 200); for the others, a limit.")
    tol: float = option(
        1e-3, "How far a row may violate the optimum, as LIBSVM's -e.", only={"solver": ("exact", "icf")}
    )

    INGEST_SETTINGS: ClassVar[tuple[str, ...]] = ("scale",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("C", self.C == 0 or within(self.C, 1e-12, _HIGHEST_C), _RANGE_OF_C)
        self._require("gamma", self.gamma is None or within(self.gamma, 1e-30, 1e30), "a number above 0")
        self._require("degree", whole(self.degree, 1, _HIGHEST_DEGREE), f"from 1 to {_HIGHEST_DEGREE}")
        self._require("coef0", within(self.coef0, 0), "0 or more")
        self._require("rank", whole(self.rank, 1), "1 or more")
        self._require("passes", self.passes is None or whole(self.passes, 1), "1 or more")
        self._require("tol", within(self.tol, 1e-6, 1), "from 1e-6 to below 1")

    @classmethod
    def given(cls, options: dict[str, Any]) -> Self:
        settings = super().given(options)
        settings._require("C", settings.C > 0 or "C" not in options, _RANGE_OF_C)
        return settings

    @property
    def most_passes(self) -> int:
        return self.passes or _MOST_PASSES

    def settled(self, cost: float, gamma: float, rows: int) -> Self:
        """With the defaults that depend on the data. SGD needs a number of steps, however few the rows."""
        passes = min(max(300_000 // rows, 20), 200) if self.solver == "packed-sgd" else None
        return replace(
            self,
            C=self.C or min(max(cost, 1e-12), _HIGHEST_C / 2),
            gamma=self.gamma or gamma,
            passes=self.passes or passes,
        )

    def for_classes(self, count: int) -> "KernelSettings":
        """With `positive`, any number of labels make two classes."""
        many = count > 2 and self.positive is None
        return (_ManyClasses if many else KernelSettings)(**asdict(self))

    def without_effect(self) -> list[str]:
        """The settings of other kernels and solvers."""
        return [
            setting.name
            for setting in fields(self)
            if any(getattr(self, other) not in values for other, values in option_of(setting).only.items())
        ]

    def features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        if wanted.noconstant:
            raise OptionError(
                "--noconstant does not apply to a kernel-svm model, which always has an intercept"
            )
        tf_idf = self.scale == "auto" and self.gamma is None
        return replace(wanted, impute=True, calendar=True, term_weights=tf_idf)

    def budget(self) -> Budget | None:
        return {"icf": Budget("rank", 55, 1500), "packed-sgd": Budget("passes", 1, 27)}.get(self.solver)

    def thinned(self, share: float) -> Mapping[str, Any]:
        """The best penalty a row, 1 / (C n), falls as about the root of n."""
        return {"C": min(self.C / share**0.5, 1e11)}

    def search_space(self) -> Space:
        return {"C": Range(0.1, 300.0, log=True), "gamma": Range(0.03, 30.0, log=True)}


class _ManyClasses(KernelSettings):
    @property
    def binary(self) -> bool:
        return False

    @property
    def classifies(self) -> bool:
        return True
