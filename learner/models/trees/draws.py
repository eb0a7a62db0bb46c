"""Random draws for kernels. They derive from a row's id or a node's path, so they are the same on any worker."""

from typing import Any

from terafit.learner.runtime.compiled import I64, U32, U64, inline, kernel


@inline
def splitmix64(seed: Any) -> Any:
    """Returns the 64 random bits that SplitMix64 gives first from this seed."""
    bits = U64(seed) + U64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> U64(27))) * U64(0x94D049BB133111EB)
    return bits ^ (bits >> U64(31))


@inline
def row_draw(row_id: Any, seed: Any) -> Any:
    """Returns 32 random bits by MurmurHash3's finaliser, whose 32-bit arithmetic vectorises over rows."""
    bits = U32(U32(U32(row_id) * U32(0x9E3779B1)) ^ U32(seed))
    bits = U32((bits ^ (bits >> U32(16))) * U32(0x85EBCA6B))
    bits = U32((bits ^ (bits >> U32(13))) * U32(0xC2B2AE35))
    return U32(bits ^ (bits >> U32(16)))


@kernel
def child_seed(seed: int, side: int) -> int:
    """Returns the seed of a node's left (0) or right (1) child."""
    return I64(splitmix64(seed + side) >> U64(2))  # type: ignore[no-any-return]
