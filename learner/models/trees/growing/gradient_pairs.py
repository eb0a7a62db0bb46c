"""Gradient pairs: what one row adds to a histogram, packed into an int64.

The low 32 bits are the row's weight, a positive integer, which in boosting is its Hessian. The high 32 bits give its
gradient; in a forest, the weighted label plays that part. A histogram has some *channels* for each bin: the sum of
the weights, and then the sums of gradients. All are integers, so they are the same in any order of rows, threads and
workers, and histogram subtraction is exact. A row that a tree leaves out has the weight 0.
"""

from typing import Any

import numpy as np

from terafit.learner.runtime.compiled import I64, inline

GRADIENTS, LABELS, CLASSES, FLOATS = range(4)
"""The encodings of a pair's high half: a quantised gradient; a label, to be multiplied by the weight; a class, whose
channel gets the weight; or, where rows differ too much in size for one fixed-point unit, a float32 to be multiplied by
the weight. That product goes to the finest channel that can hold it: see `GrowthParams.radix`.
"""

_MANTISSA_BITS = 26
MANTISSA = (1 << _MANTISSA_BITS) - 1
"""A weight is these low bits, shifted left by the six bits above them."""


@inline
def decode_weight(pair: Any) -> Any:
    return (pair & MANTISSA) << ((pair >> _MANTISSA_BITS) & 63)


@inline
def encode_weight(units: Any) -> Any:
    """Encodes a weight as a pair's low 32 bits. Spare bits let a bootstrap sample multiply the mantissa by 8."""
    exponent: Any = max((np.float64(units).view(np.int64) >> 52) - 1023 - (_MANTISSA_BITS - 5), 0)
    return exponent << _MANTISSA_BITS | max(I64(units + 0.5) >> exponent, 1)


@inline
def float_bits(value: Any) -> Any:
    """Returns the bits of the nearest float32, as an int64."""
    return I64(np.float32(value).view(np.int32))
