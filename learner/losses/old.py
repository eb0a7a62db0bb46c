"""The earlier names, until their callers have moved."""

from terafit.learner.losses.base import Loss as Loss
from terafit.learner.losses.kernels import differentiate as differentiate
from terafit.learner.losses.kernels import softmax as softmax
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.compiled import inline

LOGISTIC, MULTINOMIAL, SQUARED, HINGE, SQUARED_HINGE, QUANTILE, POISSON = range(7)
Duals = Float32s


@inline
def pointwise(loss: Loss, y: float, z: float) -> tuple[float, float, float]:
    return loss.derivatives(y, z)


@inline
def invariant_step(loss: Loss, y: float, z: float, slope: float, reach: float) -> float:
    return loss.online_step(y, z, slope, reach)
