"""The settings of a kernel SVM."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, Self

from terafit.learner.data.features.options import Features
from terafit.learner.errors import OptionError
from terafit.learner.models.settings import (
    Budget,
    Range,
    SearchSpace,
    in_range,
    int_in_range,
    option,
    option_of,
)
from terafit.learner.models.supervised.settings import SupervisedSettings

MAX_SVM_CLASSES = 256
"""Each pair of classes is a fit of its own, so the work grows as the square of their number."""
_MAX_DEGREE = 15
"""The compiled polynomial kernel reads four bits of the degree."""
_MAX_PASSES = 1000
_MAX_C, _RANGE_OF_C = 1e12, "from 1e-12 to below 1e12"
SOLVERS = {"exact": "decomposition", "icf": "icf", "packed-sgd": "packed_sgd"}
"""Each solver's module in `solvers/`, which has a function `solve`."""
_POLY = {"kernel": ("poly",)}


@dataclass(frozen=True, kw_only=True)
class KernelSettings(SupervisedSettings):
    """The kernel, C, the scaling of the columns, and the solver."""

    FLAGS_FOR_NUMBERS: ClassVar[str] = "--model boosting --loss squared"
    CONVERGENCE_REMEDY = "Raise --passes or --tol, or lower -C"
    JSON_ONLY = ("gap",)
    INGEST_SETTINGS = ("scale",)

    loss: str = option("hinge", "", choices=("hinge",))
    C: float = option(
        0.0, "The cost of hinge loss, as in LIBSVM. More fits more closely. Default: 1 / the mean row weight."
    )
    """The value 0 stands for the default, which `with_defaults` fills in."""
    gamma: float | None = option(
        None, "More makes the kernel narrower. Default: 1 / the columns' total variance."
    )
    kernel: str = option(
        "rbf", "exp(-gamma |x-z|^2), or (gamma x.z + coef0)^degree.", choices=("rbf", "poly")
    )
    degree: int = option(3, "The degree of the polynomial kernel.", only=_POLY)
    coef0: float = option(1.0, "The constant term of the polynomial kernel.", only=_POLY)
    scale: str = option(
        "auto",
        "Whether to standardise the columns. auto: a table's, and others whose spreads differ. With --gamma, "
        "only those of a table that is not scaled yet.",
        choices=("auto", "standard", "none"),
    )
    solver: str = option(
        "exact",
        "exact: LIBSVM's optimum. icf: a low-rank kernel by incomplete Cholesky, for a model of bounded size. "
        "packed-sgd: P-packSVM, which exists for comparison.",
        choices=tuple(SOLVERS),
    )
    rank: int = option(
        1500, "The most support vectors that icf gives two classes.", only={"solver": ("icf",)}
    )
    passes: int | None = option(
        None, "The passes of packed-sgd (default: 20 to 200), or a limit on those of the other solvers."
    )
    tol: float = option(
        1e-3, "How far a row may violate the optimum, as LIBSVM's -e.", only={"solver": ("exact", "icf")}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("C", self.C == 0 or in_range(self.C, 1e-12, _MAX_C), _RANGE_OF_C)
        self._require("gamma", self.gamma is None or in_range(self.gamma, 1e-30, 1e30), "a number above 0")
        self._require("degree", int_in_range(self.degree, 1, _MAX_DEGREE), f"from 1 to {_MAX_DEGREE}")
        self._require("coef0", in_range(self.coef0, 0), "0 or more")
        self._require("rank", int_in_range(self.rank, 1), "1 or more")
        self._require("passes", self.passes is None or int_in_range(self.passes, 1), "1 or more")
        self._require("tol", in_range(self.tol, 1e-6, 1), "from 1e-6 to below 1")

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        settings = super().from_options(options)
        settings._require("C", settings.C > 0 or "C" not in options, _RANGE_OF_C)
        return settings

    @property
    def max_passes(self) -> int:
        return self.passes or _MAX_PASSES

    def with_defaults(self, cost: float, gamma: float, rows: int) -> Self:
        """Fills in the defaults that depend on the data. SGD needs a certain number of steps, however few the rows."""
        passes = min(max(300_000 // rows, 20), 200) if self.solver == "packed-sgd" else None
        cost = self.C or min(max(cost, 1e-12), _MAX_C / 2)
        return replace(self, C=cost, gamma=self.gamma or gamma, passes=self.passes or passes)

    def for_classes(self, count: int) -> "KernelSettings":
        """Returns the settings for this many distinct labels. With `positive`, any number of them make two classes."""
        multiclass = count > 2 and self.positive is None
        return (_MulticlassSettings if multiclass else KernelSettings)(**asdict(self))

    def unused_settings(self) -> list[str]:
        """Returns the settings that belong to other losses, kernels and solvers."""
        return [
            setting.name
            for setting in fields(self)
            if any(getattr(self, other) not in values for other, values in option_of(setting).only.items())
        ]

    def adapt_features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        if wanted.noconstant:
            raise OptionError(
                "--noconstant does not apply to a kernel-svm model, which always has an intercept"
            )
        tf_idf = self.scale == "auto" and self.gamma is None
        return replace(wanted, impute=True, calendar=True, term_weights=tf_idf)

    def budget(self) -> Budget | None:
        return {"icf": Budget("rank", 55, 1500), "packed-sgd": Budget("passes", 1, 27)}.get(self.solver)

    def overrides_for_subsample(self, share: float) -> Mapping[str, Any]:
        """Scales C, since the best penalty for each row, 1 / (C n), falls as about the square root of n."""
        return {"C": min(self.C / share**0.5, 1e11)}

    def search_space(self) -> SearchSpace:
        return {"C": Range(0.1, 300.0, log=True), "gamma": Range(0.03, 30.0, log=True)}


class _MulticlassSettings(KernelSettings):
    """The settings of a model with a score for each class, although hinge loss itself is binary."""

    @property
    def binary(self) -> bool:
        return False
