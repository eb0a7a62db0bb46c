"""The settings of a topic model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from terafit.learner.data.features.options import MAX_BITS, Features
from terafit.learner.errors import OptionError
from terafit.learner.models.settings import Budget, Range, SearchSpace, flag, in_range, int_in_range, option
from terafit.learner.models.text.settings import PruningSettings

MAX_TOPICS = 10_000
DEFAULT_SWEEPS = 200
MIN_PRIOR, MAX_PRIOR = 1e-4, 1e3


@dataclass(frozen=True, kw_only=True)
class LdaSettings(PruningSettings):
    """The hyperparameters of latent Dirichlet allocation."""

    k: int = option(10, "The number of topics.", flags=("-k", "--topics"))
    solver: str = option(
        "auto",
        "Collapsed Gibbs sampling, or online variational Bayes. "
        "Default: gibbs, unless counts are fractions or rows have weights.",
        choices=("auto", "gibbs", "online"),
    )
    passes: int | None = option(
        None, f"Over the documents. Default: {DEFAULT_SWEEPS}; online, from 2 to 20 by size."
    )
    alpha: float | None = option(
        None, "The prior count of each topic in a document. Default: learnt; online, 3/k."
    )
    eta: float = option(0.03, "The prior count of each word in a topic.")
    batch_size: int | None = option(
        None,
        "With --solver online: the documents of one update. Default: a tenth of them, up to 4,096.",
        only={"solver": ("online",)},
    )
    vocabulary: str | tuple[str, ...] | None = option(
        None, "The words that the indices of counts stand for, one a line.", metavar="FILE"
    )
    first_index: int | None = option(
        None, "The index of the vocabulary's first line. Default: as the indices in use show.", metavar="0|1"
    )

    READS_DOCUMENTS = True
    UNTUNABLE = (*PruningSettings.UNTUNABLE, "vocabulary", "first_index")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("k", int_in_range(self.k, 1, MAX_TOPICS), f"a whole number from 1 to {MAX_TOPICS:,}")
        for name in "passes", "batch_size":
            value = getattr(self, name)
            self._require(name, value is None or int_in_range(value, 1), "a whole number from 1")
        for name in "alpha", "eta":
            value = getattr(self, name)
            holds = (value is None and name == "alpha") or in_range(value, MIN_PRIOR, MAX_PRIOR)
            self._require(name, holds, f"from {MIN_PRIOR:g} to below {MAX_PRIOR:g}")
        self._require(
            "first_index", self.first_index is None or int_in_range(self.first_index, 0, 1), "0 or 1"
        )
        if self.first_index is not None and self.vocabulary is None:
            raise OptionError("--first-index applies only with --vocabulary")

    def adapt_features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        for name in sorted(given.keys() - {"ignore", "keep"}):
            raise OptionError(
                f"{flag(name)} does not apply to topics, whose words are neither hashed nor crossed"
            )
        return replace(wanted, bits=MAX_BITS)

    def budget(self) -> Budget:
        return Budget("passes", 1, 27) if self.solver == "online" else Budget("passes", 10, 270)

    def search_space(self) -> SearchSpace:
        return {"k": Range(5, 200, log=True), "eta": Range(0.005, 0.2, log=True)}
