"""The settings that prune a vocabulary. Like every settings module, it imports nothing heavy."""

from dataclasses import dataclass
from typing import ClassVar

from terafit.learner.models.settings import Settings, in_range, int_in_range, option

PRUNING_OPTIONS = ("min_df", "max_df", "max_words", "stop_words")


@dataclass(frozen=True, kw_only=True)
class PruningSettings(Settings):
    """The rules by which a model leaves words out of its vocabulary."""

    min_df: int = option(2, "Leave out words that are in fewer documents.", metavar="N")
    max_df: float = option(0.5, "Leave out words that are in a larger share of them.", metavar="FRACTION")
    max_words: int = option(100_000, "Of the rest, keep those in the most documents.", metavar="N")
    stop_words: str | tuple[str, ...] | None = option(
        None,
        "Leave out these, one a line. Default: for --text, its function words and numbers.",
        metavar="FILE",
    )

    FILE_SETTINGS: ClassVar[tuple[str, ...]] = ("vocabulary", "stop_words")
    # Losses are comparable only over the same words.
    UNTUNABLE = (*Settings.UNTUNABLE, *PRUNING_OPTIONS)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "min_df", "max_words":
            self._require(name, int_in_range(getattr(self, name), 1), "a whole number from 1")
        self._require("max_df", in_range(self.max_df, 0) and 0 < self.max_df <= 1, "above 0 and at most 1")
