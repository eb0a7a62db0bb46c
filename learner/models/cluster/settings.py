"""What the user may ask of a clustering."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from terafit.learner.data.features import Features
from terafit.learner.errors import OptionError
from terafit.learner.models.lda.settings import PruningSettings
from terafit.learner.models.settings import Range, Space, option, whole, within

MOST_CLUSTERS = 1 << 16
MOST_SPECTRAL_CLUSTERS = 1024
MOST_NEIGHBOURS = 1024
MOST_LANDMARKS = 1 << 14
MOST_ROWS_FOR_AUTO_GRAPH = 100_000

_GRAPH, _NYSTROM = {"affinity": ("auto", "graph")}, {"affinity": ("auto", "nystrom")}


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(PruningSettings):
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
        "Stop once the centres' squared moves sum to this share of a column's mean variance. Default: 1e-4, or, "
        "unless centres are given, once a pass gains under 0.005% in inertia.",
    )
    restarts: int = option(1, "Run k-means from this many seedings, and keep the best.")

    MOST: ClassVar[int] = MOST_CLUSTERS
    UNTUNABLE = (*PruningSettings.UNTUNABLE, "distance", "scale", "centres")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("k", self.k is None or whole(self.k, 1, self.MOST), f"from 1 to {self.MOST:,}")
        self._require("passes", whole(self.passes, 0), "a whole number from 0")
        self._require("tol", self.tol is None or within(self.tol, 0), "0 or more")
        self._require("restarts", whole(self.restarts, 1, 1000), "from 1 to 1,000")

    def features(self, wanted: Features, given: Mapping[str, Any]) -> Features:
        return replace(wanted, impute=True)

    def ranking_metric(self) -> str:
        return "silhouette"

    def search_space(self) -> Space:
        return {"k": Range(2, 20)}

    @property
    def clusters(self) -> int:
        if self.k is None:
            raise OptionError("say how many clusters to find, with -k")
        return self.k


@dataclass(frozen=True, kw_only=True)
class KMeansSettings(ClusterSettings):
    centres: str | None = option(
        None,
        "Start from these centres: a row for each, laid out as DATA is, or a .npy matrix.",
        metavar="FILE",
    )
    """On the way to the workers, the centres themselves: see `starts.as_text`."""

    WARM_START_HELP: ClassVar[Mapping[str, str]] = {"init": "Start from the centres of this k-means model."}
    INHERITED = "k", "distance", "scale", "min_df", "max_df", "max_words"


@dataclass(frozen=True, kw_only=True)
class SpectralSettings(ClusterSettings):
    restarts: int = option(10, "Run k-means on the eigenvectors from this many seedings, and keep the best.")
    affinity: str = option(
        "auto",
        "A graph of nearest neighbours, or Nyström's approximation of a Gaussian kernel. "
        f"auto: the graph, up to {MOST_ROWS_FOR_AUTO_GRAPH:,} rows.",
        choices=("auto", "graph", "nystrom"),
    )
    neighbours: int | None = option(
        None,
        "Of a row in the graph, itself among them. Default: 10, or fewer where rows are few.",
        only=_GRAPH,
    )
    landmarks: int | None = option(None, "The rows that Nyström samples. Default: 1000.", only=_NYSTROM)
    gamma: float | None = option(
        None, "Of Nyström's kernel, exp(-gamma |x-z|^2). Default: from the landmarks' spacing.", only=_NYSTROM
    )

    MOST = MOST_SPECTRAL_CLUSTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        neighbours, landmarks, gamma = self.neighbours, self.landmarks, self.gamma
        self._require(
            "neighbours",
            neighbours is None or whole(neighbours, 2, MOST_NEIGHBOURS),
            f"from 2 to {MOST_NEIGHBOURS:,}",
        )
        self._require(
            "landmarks",
            landmarks is None or whole(landmarks, self.k or 1, MOST_LANDMARKS),
            f"from -k to {MOST_LANDMARKS:,}",
        )
        self._require("gamma", gamma is None or within(gamma, 1e-37, 1e37), "above 0")
        if neighbours and (landmarks or gamma):
            raise OptionError("--neighbours is for the graph, and --landmarks and --gamma are for Nyström")

    def search_space(self) -> Space:
        if self.chosen_affinity == "nystrom":
            return {"k": Range(2, 12), "landmarks": [250, 1000]}
        return {"k": Range(2, 12), "neighbours": [10, 30]}

    def preference(self) -> float:
        """Where the graph falls into parts, any k up to their number has a perfect silhouette."""
        return 1e-4 * self.clusters

    @property
    def chosen_affinity(self) -> str:
        """`auto`, unless the options tell."""
        return "graph" if self.neighbours else "nystrom" if self.landmarks or self.gamma else self.affinity
