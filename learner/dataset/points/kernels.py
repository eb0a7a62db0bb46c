"""Kernel functions: blocks of their values, and weighted sums of them that never hold more than a tile."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.dataset.points.points import Dense, Points
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.compiled import kernel, vectorised
from terafit.learner.runtime.parallel import parallel_for

F32: Any = np.float32
_TILE = 1 << 18
"""Values: they stay in a core's own cache from the product to the sum."""
_DENSE_CHUNK, _SPARSE_CHUNK = 512, 4096
_WORTH_A_THREAD = 1 << 24
"""Multiplications."""
_COST_OF_A_VALUE = 32
"""Beside its inner product, in multiplications."""
_MOST_NOISE = 1e-3
"""In a term of a sum. Where float32 would bring more, float64 takes over."""
_LEAST_EXPONENT = -40.0
"""Smaller values count for nothing, and their products would be slow subnormal numbers."""


class Kernel(NamedTuple):
    """`rbf` is exp(-gamma·|x - z|²), and `poly` is (gamma·x·z + coef0)^degree."""

    name: str
    gamma: float
    degree: int = 3
    coef0: float = 0.0

    def diagonal(self, norms: Floats) -> Floats:
        """Of points with themselves."""
        return np.ones(len(norms)) if self.name == "rbf" else (self.gamma * norms + self.coef0) ** self.degree

    def reach(self, points: Points) -> float:
        """The largest coefficient that keeps float32's rounding, in values at these points, from showing."""
        norm = math.sqrt(np.square(points.norms).sum() / max(len(points), 1))
        size = 1 + self.gamma * norm if self.name == "rbf" else float(self.diagonal(np.array([norm]))[0])
        return _MOST_NOISE * 2.0**24 / max(size, 1e-30)


class KernelAnchors:
    """Points that many others are compared with, in float32 or, several times slower, in float64."""

    def __init__(self, function: Kernel, points: Points, *, doubles: bool = False) -> None:
        self._function, self._norms = function, points.norms
        self._anchors = _in_doubles(points).T if doubles else Anchors(points)

    def values(self, points: Points) -> NDArray[Any]:
        """A row for each of these points."""
        name, gamma, degree, coef0 = self._function
        if not isinstance(self._anchors, Anchors):
            return self._exact_values(points)
        values = self._anchors.products(points)
        if name == "rbf":
            _to_rbf(
                values, 2.0 * gamma, (gamma * points.norms).astype(F32), (gamma * self._norms).astype(F32)
            )
        else:
            _to_polynomial(values, float(gamma), degree, float(coef0))
        return values

    def _exact_values(self, points: Points) -> Floats:
        name, gamma, degree, coef0 = self._function
        products = _in_doubles(points) @ self._anchors
        values: Floats = products if isinstance(products, np.ndarray) else products.toarray()
        if name == "poly":
            return (gamma * values + coef0) ** degree
        values = np.ascontiguousarray(values)
        _to_exponents(values, float(gamma), points.norms, self._norms)
        return np.exp(values, out=values)


class Expansion:
    """The functions x → Σ coefficient·K(point, x), one for each column of the coefficients."""

    def __init__(
        self, function: Kernel, points: Points, coefficients: Floats, *, doubles: bool = False
    ) -> None:
        doubles = doubles or np.abs(coefficients).max(initial=1) > function.reach(points)
        chunks = -(-len(points) // (_DENSE_CHUNK if isinstance(points, Dense) else _SPARSE_CHUNK))
        self._chunk = max(-(-len(points) // max(chunks, 1)), 1)
        self._outputs = coefficients.shape[1:]
        self._cost = _cost(points)
        self._terms = [
            (
                KernelAnchors(function, points[first : first + self._chunk], doubles=doubles),
                coefficients[first : first + self._chunk].astype(np.float64 if doubles else F32),
            )
            for first in range(0, len(points), self._chunk)
        ]

    def at(self, points: Points, threads: int = 1, rows: Indices | None = None) -> Floats:
        """At all the points, or at those in `rows`."""
        sums = np.zeros((len(points if rows is None else rows), *self._outputs))

        def fill(part: slice) -> None:
            tile = points[part if rows is None else rows[part]]
            for anchors, coefficients in self._terms:
                sums[part] += anchors.values(tile) @ coefficients

        most = min(_TILE // self._chunk, 4 * _TILE * len(points) // (points.values.size + 1))
        _in_tiles(len(sums), most, self._cost, threads, fill)
        return sums


def kernel_square(function: Kernel, points: Points, threads: int, *, doubles: bool = False) -> NDArray[Any]:
    """The points' own kernel matrix."""
    anchors = KernelAnchors(function, points, doubles=doubles)
    square = np.empty((len(points), len(points)), np.float64 if doubles else F32)

    def fill(part: slice) -> None:
        square[part] = anchors.values(points[part])

    _in_tiles(len(points), _TILE // (len(points) + 1), _cost(points), threads, fill)
    return square


def _cost(anchors: Points) -> int:
    """Of comparing a point with them all."""
    return anchors.values.size + _COST_OF_A_VALUE * len(anchors)


def _in_tiles(rows: int, most: int, cost: int, threads: int, fill: Callable[[slice], None]) -> None:
    threads = min(threads, 1 + rows * cost // _WORTH_A_THREAD)
    tiles = threads * -(-rows // (threads * max(most, 1)))
    step = max(-(-rows // max(tiles, 1)), 1)
    parts = [slice(first, first + step) for first in range(0, rows, step)]
    if threads > 1:
        parallel_for(parts, threads, lambda part, _: fill(part))
    else:
        for part in parts:
            fill(part)


def _in_doubles(points: Points) -> Any:
    if isinstance(points, Dense):
        return points.values.astype(np.float64)
    from scipy.sparse import csr_array

    parts = points.values.astype(np.float64), points.columns, points.starts
    return csr_array(parts, (len(points), points.width))


@vectorised
def _exp(x: Any) -> Any:
    """To float32's precision, as a power of two times a series. Unlike the library's, it runs on vectors."""
    twos = x * F32(1 / math.log(2))
    whole = np.rint(twos)
    r = (twos - whole) * F32(math.log(2))
    tail = F32(1 / 24) + r * (F32(1 / 120) + r * (F32(1 / 720) + r * F32(1 / 5040)))
    series = F32(1) + r * (F32(1) + r * (F32(1 / 2) + r * (F32(1 / 6) + r * tail)))
    return series * np.int32(np.int32(whole + F32(127)) << 23).view(F32)


@kernel
def _to_rbf(products: Float32s, factor: float, left: Float32s, right: Float32s) -> None:
    for row in range(len(left)):
        line, own = products[row], left[row]
        for j in range(len(right)):
            line[j] = _exp(min(max(F32(factor) * line[j] - (own + right[j]), F32(_LEAST_EXPONENT)), F32(0)))


@kernel
def _to_exponents(products: Floats, gamma: float, left: Floats, right: Floats) -> None:
    for row in range(len(left)):
        line, own = products[row], left[row]
        for j in range(len(right)):
            line[j] = min(max(gamma * (2 * line[j] - (own + right[j])), _LEAST_EXPONENT), 0.0)


@kernel
def _to_polynomial(products: Float32s, gamma: float, degree: int, coef0: float) -> None:
    """By squaring, over the four bits of the degree."""
    for row in range(len(products)):
        line = products[row]
        for j in range(len(line)):
            power, value = F32(gamma) * line[j] + F32(coef0), F32(1)
            for bit in range(4):
                value = value * power if degree >> bit & 1 else value
                power *= power
            line[j] = value
