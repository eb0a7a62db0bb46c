"""Online learning, a row at a time, by the update rules of Vowpal Wabbit (VW)."""

from terafit.learner.models.linear.online.learner import TABLES as TABLES
from terafit.learner.models.linear.online.learner import OptimiserState as OptimiserState
