"""The settings of k-means and spectral clustering."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from terafit.learner.data.features.options import Features
from terafit.learner.errors import OptionError
from terafit.learner.models.settings import Range, SearchSpace, in_range, int_in_range, option
from terafit.learner.models.text.settings import PruningSettings

MAX_CLUSTERS, _MAX_SPECTRAL_CLUSTERS, _MAX_NEIGHBOURS, _MAX_LANDMARKS = 1 << 16, 1024, 1024, 1 << 14
"""These limits refuse settings whose dense matrices, such as the landmarks' kernel, would not fit in memory."""
MAX_ROWS_FOR_AUTO_GRAPH = 100_000
"""The graph's work grows as the square of the rows, and Nyström's only in proportion to them."""
NEIGHBOURS = 10
"""The default number of neighbours, which is scikit-learn's."""

_GRAPH, _NYSTROM = {"affinity": ("auto", "graph")}, {"affinity": ("auto", "nystrom")}


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(PruningSettings):
    """The settings that both methods share, since spectral clustering ends in k-means."""

    k: int | None = option(None, "How many clusters to find.")
    distance: str = option(
        "auto",
        "auto: cosine for a table with --text columns, and otherwise euclidean.",
        choices=("auto", "euclidean", "cosine"),
    )
    scale: str = option(
        "auto",
        "Standardise the columns, or weigh them by inverse document frequency. auto: idf for cosine distance "
        "on --text columns, standard for euclidean distance on a table's numbers, and otherwise none.",
        choices=("auto", "none", "standard", "idf"),
    )
    passes: int = option(300, "The most times that the centres are moved.")
    tol: float | None = option(
        None,
        "Stop once the centres' squared shifts sum to this fraction of the columns' mean variance. Default: 1e-4, or, "
        "unless centres are given, once a pass lowers the inertia by less than 0.005%.",
    )
    restarts: int = option(1, "Run k-means from this many seedings, and keep the best.")

    MAX_K: ClassVar[int] = MAX_CLUSTERS
    UNTUNABLE = (*PruningSettings.UNTUNABLE, "distance", "scale", "centres")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("k", self.k is None or int_in_range(self.k, 1, self.MAX_K), f"from 1 to {self.MAX_K:,}")
        self._require("passes", int_in_range(self.passes, 0), "a whole number from 0")
        self._require("tol", self.tol is None or in_range(self.tol, 0), "0 or more")
        self._require("restarts", int_in_range(self.restarts, 1, 1000), "from 1 to 1,000")

    @classmethod
    def explain_nonconvergence(cls, summary: Mapping[str, Any]) -> str:
        return f"the centres still moved after {summary['passes']:,} passes"

    def adapt_features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        return replace(wanted, impute=True)

    def ranking_metric(self) -> str:
        return "silhouette"

    def search_space(self) -> SearchSpace:
        return {"k": Range(2, 20)}

    @property
    def clusters(self) -> int:
        """Returns `k`, or raises `OptionError` if neither the user, a search nor the initial centres have set it."""
        if self.k is None:
            raise OptionError("say how many clusters to find, with -k")
        return self.k


@dataclass(frozen=True, kw_only=True)
class KMeansSettings(ClusterSettings):
    """The settings of k-means."""

    centres: str | None = option(
        None,
        "Start from these centres: a row for each, laid out as DATA is, or a .npy matrix.",
        metavar="FILE",
    )
    """On the way to the workers, this holds the centres themselves, from `encode_centres`."""

    WARM_START_HELP: ClassVar[Mapping[str, str]] = {"init": "Start from the centres of this k-means model."}
    FILE_SETTINGS = (*ClusterSettings.FILE_SETTINGS, "centres")
    INHERITED = "k", "distance", "scale", "min_df", "max_df", "max_words"


@dataclass(frozen=True, kw_only=True)
class SpectralSettings(ClusterSettings):
    """The settings of spectral clustering."""

    restarts: int = option(10, "Run k-means on the eigenvectors from this many seedings, and keep the best.")
    affinity: str = option(
        "auto",
        "A graph of nearest neighbours, or Nyström's approximation of a Gaussian kernel. "
        f"auto: the graph, up to {MAX_ROWS_FOR_AUTO_GRAPH:,} rows.",
        choices=("auto", "graph", "nystrom"),
    )
    neighbours: int | None = option(
        None,
        "Each row's neighbours in the graph, itself included. Default: 10, or fewer where rows are few.",
        only=_GRAPH,
    )
    landmarks: int | None = option(
        None, "The rows that Nyström samples. Default: 1000, or 4k if that is more.", only=_NYSTROM
    )
    gamma: float | None = option(
        None, "Nyström's kernel is exp(-gamma |x-z|^2). Default: from the landmarks' spacing.", only=_NYSTROM
    )

    MAX_K = _MAX_SPECTRAL_CLUSTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        neighbours, landmarks, gamma = self.neighbours, self.landmarks, self.gamma
        valid = neighbours is None or int_in_range(neighbours, 2, _MAX_NEIGHBOURS)
        self._require("neighbours", valid, f"from 2 to {_MAX_NEIGHBOURS:,}")
        valid = landmarks is None or int_in_range(landmarks, self.k or 1, _MAX_LANDMARKS)
        self._require("landmarks", valid, f"from the number of clusters to {_MAX_LANDMARKS:,}")
        self._require("gamma", gamma is None or in_range(gamma, 1e-37, 1e37), "above 0, from 1e-37 to 1e37")
        if neighbours and (landmarks or gamma):
            raise OptionError("--neighbours is for the graph, and --landmarks and --gamma are for Nyström")

    def search_space(self) -> SearchSpace:
        if self.implied_affinity == "nystrom":
            return {"k": Range(2, 12), "landmarks": [250, 1000]}
        return {"k": Range(2, 12), "neighbours": [10, 30]}

    def tie_break(self) -> float:
        """Favours the larger k: where the graph has several components, any k up to their number scores perfectly."""
        return 1e-4 * self.clusters

    @property
    def implied_affinity(self) -> str:
        """The method that `neighbours` (graph) or `landmarks` or `gamma` (Nyström) implies, or else `affinity`."""
        return "graph" if self.neighbours else "nystrom" if self.landmarks or self.gamma else self.affinity
