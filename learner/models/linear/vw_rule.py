"""The settings of Vowpal Wabbit's online rules, by VW's names and on its scales."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VwRule:
    learning_rate: float = 0.5
    power_t: float = 0.5
    initial_t: float = 0.0
    decay_learning_rate: float = 1.0
    adaptive: bool = True
    normalized: bool = True
    invariant: bool = True
    ftrl: bool = False
    """FTRL-Proximal, which takes the place of all of the above."""
    ftrl_alpha: float = 0.5
    ftrl_beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    """Both apply at each row; under FTRL, once to all the rows so far."""
    min_prediction: float | None = None
    max_prediction: float | None = None
    """Scores are clipped. A bound that is not given widens to take in the labels."""
