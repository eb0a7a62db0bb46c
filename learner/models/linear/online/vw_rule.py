"""The settings of Vowpal Wabbit's online update rules."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VwRule:
    """An update rule. Each field has the name, the meaning and the scale of VW's flag."""

    learning_rate: float = 0.5
    power_t: float = 0.5
    initial_t: float = 0.0
    decay_learning_rate: float = 1.0
    adaptive: bool = True
    normalized: bool = True
    invariant: bool = True
    ftrl: bool = False
    """Whether FTRL-Proximal replaces the rule that the fields above describe."""
    ftrl_alpha: float = 0.5
    ftrl_beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    """The penalties apply at each row or, under FTRL, once to all the rows so far."""
    min_prediction: float | None = None
    max_prediction: float | None = None
    """Scores are clipped to these bounds. One that is not given widens to cover the labels."""
