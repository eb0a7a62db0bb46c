"""The RBF and polynomial kernel functions: kernel matrices, and kernel expansions that are evaluated in tiles."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.dataset.points.matrix import Dense, Points
from terafit.learner.dataset.points.products import ReferencePoints, equal_slices
from terafit.learner.runtime.arrays import Array, Float32s, Floats, Indices
from terafit.learner.runtime.compiled import F32, kernel, vectorised
from terafit.learner.runtime.parallel import parallel_for

_TILE = 1 << 18
"""The kernel values computed at a time, which stay in a core's own cache from the product to the sum."""
_DENSE_TERMS, _SPARSE_TERMS = 512, 4096
"""The most terms of an expansion in one tile. With more terms, a tile has fewer rows."""
_MIN_WORK_PER_THREAD, _WORK_PER_VALUE = 1 << 24, 32
"""The multiplications that repay starting a thread, and those that a kernel value costs beyond its inner product."""
_MAX_TERM_ERROR = 1e-3
"""Where float32 would bring more rounding error into one term of a sum, float64 takes over."""
_MIN_EXPONENT = -40.0
"""Smaller RBF values count for nothing, and their products would be slow subnormal numbers."""


class Kernel(NamedTuple):
    """A kernel function: `rbf` is exp(-gamma·|x - z|²), and `poly` is (gamma·x·z + coef0)^degree."""

    name: str
    gamma: float
    degree: int = 3
    coef0: float = 0.0

    def diagonal(self, norms: Floats) -> Floats:
        """Returns K(x, x) for points with these squared norms."""
        return np.ones(len(norms)) if self.name == "rbf" else (self.gamma * norms + self.coef0) ** self.degree

    def float32_limit(self, points: Points) -> float:
        """Returns the largest coefficient that a `KernelExpansion` of these points can have and still use float32."""
        norm = math.sqrt(np.square(points.norms).sum() / max(len(points), 1))
        size = 1 + self.gamma * norm if self.name == "rbf" else float(self.diagonal(np.array([norm]))[0])
        return _MAX_TERM_ERROR * 2.0**24 / max(size, 1e-30)


class KernelColumns:
    """The columns of a kernel matrix for some reference points, in float32 or, several times slower, in float64."""

    def __init__(self, function: Kernel, points: Points, *, float64: bool = False) -> None:
        self._function, self._norms = function, points.norms
        self._references = _as_float64(points).T if float64 else ReferencePoints(points)

    def at(self, points: Points) -> Array:
        """Returns the kernel values, shape (points, references)."""
        name, gamma, degree, coef0 = self._function
        if isinstance(self._references, ReferencePoints):
            values = self._references.products(points)
            if name == "rbf":
                left, right = (gamma * points.norms).astype(F32), (gamma * self._norms).astype(F32)
                _to_rbf(values, 2.0 * gamma, left, right)
            else:
                _to_polynomial(values, float(gamma), degree, float(coef0))
            return values
        products = _as_float64(points) @ self._references
        exact: Floats = products if isinstance(products, np.ndarray) else products.toarray()
        if name == "poly":
            return (gamma * exact + coef0) ** degree
        exact = np.ascontiguousarray(exact)
        _to_exponents(exact, float(gamma), points.norms, self._norms)
        return np.exp(exact, out=exact)


class KernelExpansion:
    """Evaluates Σ coefficient·K(point, x), as an SVM's decision function does, for each column of coefficients."""

    def __init__(self, function: Kernel, points: Points, coefficients: Floats, float64: bool = False) -> None:
        float64 = float64 or np.abs(coefficients).max(initial=1) > function.float32_limit(points)
        max_terms = _DENSE_TERMS if isinstance(points, Dense) else _SPARSE_TERMS
        parts, dtype = equal_slices(len(points), -(-len(points) // max_terms)), float if float64 else F32
        self._tile_rows = _TILE // (parts[0].stop if parts else 1)
        self._outputs, self._work_per_row = coefficients.shape[1:], _work_per_row(points)
        self._terms = [
            (KernelColumns(function, points[part], float64=float64), coefficients[part].astype(dtype))
            for part in parts
        ]

    def at(self, points: Points, threads: int = 1, rows: Indices | None = None) -> Floats:
        """Returns the functions' values at all the points, or at those in `rows`."""
        sums = np.zeros((len(points if rows is None else rows), *self._outputs))

        def fill(part: slice) -> None:
            tile = points[part if rows is None else rows[part]]
            for columns, coefficients in self._terms:
                sums[part] += columns.at(tile) @ coefficients

        tile_rows = min(self._tile_rows, 4 * _TILE * len(points) // (points.values.size + 1))
        _for_tiles(len(sums), tile_rows, self._work_per_row, threads, fill)
        return sums


def kernel_matrix(function: Kernel, points: Points, threads: int, *, float64: bool = False) -> Array:
    """Returns the kernel values among the points, shape (points, points)."""
    columns = KernelColumns(function, points, float64=float64)
    matrix = np.empty((len(points), len(points)), np.float64 if float64 else F32)

    def fill(part: slice) -> None:
        matrix[part] = columns.at(points[part])

    _for_tiles(len(points), _TILE // (len(points) + 1), _work_per_row(points), threads, fill)
    return matrix


def _work_per_row(references: Points) -> int:
    return references.values.size + _WORK_PER_VALUE * len(references)


def _for_tiles(
    rows: int, max_rows: int, work_per_row: int, threads: int, fill: Callable[[slice], None]
) -> None:
    """Calls `fill` on equal slices of the rows, on as many threads as the work repays."""
    threads = min(threads, 1 + rows * work_per_row // _MIN_WORK_PER_THREAD)
    parts = equal_slices(rows, threads * -(-rows // (threads * max(max_rows, 1))))
    if threads > 1:
        parallel_for(parts, threads, lambda part, _: fill(part))
    else:
        for part in parts:
            fill(part)


def _as_float64(points: Points) -> Any:
    if isinstance(points, Dense):
        return points.values.astype(np.float64)
    from scipy.sparse import csr_array

    starts, columns, values = points.csr
    return csr_array((values.astype(np.float64), columns, starts), (len(points), points.width))


@vectorised
def _exp(x: Any) -> Any:
    """Returns exp(x) to float32 precision, as a power of two times a series. Unlike libm's, it vectorises."""
    twos = x * F32(1 / math.log(2))
    whole = np.rint(twos)
    r = (twos - whole) * F32(math.log(2))
    tail = F32(1 / 24) + r * (F32(1 / 120) + r * (F32(1 / 720) + r * F32(1 / 5040)))
    series = F32(1) + r * (F32(1) + r * (F32(1 / 2) + r * (F32(1 / 6) + r * tail)))
    return series * np.int32(np.int32(whole + F32(127)) << 23).view(F32)


@kernel
def _to_rbf(products: Float32s, factor: float, left: Float32s, right: Float32s) -> None:
    """Turns inner products into RBF values in place, given 2·gamma, and gamma times each side's squared norms."""
    for row in range(len(left)):
        line, norm = products[row], left[row]
        for j in range(len(right)):
            line[j] = _exp(min(max(F32(factor) * line[j] - (norm + right[j]), F32(_MIN_EXPONENT)), F32(0)))


@kernel
def _to_exponents(products: Floats, gamma: float, left: Floats, right: Floats) -> None:
    """Turns inner products into the RBF kernel's exponents in place, given each side's squared norms."""
    for row in range(len(left)):
        line, norm = products[row], left[row]
        for j in range(len(right)):
            line[j] = min(max(gamma * (2 * line[j] - (norm + right[j])), _MIN_EXPONENT), 0.0)


@kernel
def _to_polynomial(products: Float32s, gamma: float, degree: int, coef0: float) -> None:
    """Turns inner products into kernel values in place, by repeated squaring over the degree's four bits."""
    for row in range(len(products)):
        line = products[row]
        for j in range(len(line)):
            power, value = F32(gamma) * line[j] + F32(coef0), F32(1)
            for bit in range(4):
                value = value * power if degree >> bit & 1 else value
                power *= power
            line[j] = value
