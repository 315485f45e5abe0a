"""Of two sides, the one that points away from the mean is small and is computed; the other follows from it."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jsiirv.numerics.floats import difference
from jsiirv.numerics.scaled import Depth, Quantity, Scaled


def both_tails(upper: Array, tail: Scaled) -> tuple[Scaled, Scaled]:
    """The lower and upper tail, from whichever is not near 1."""
    rest = Scaled.plain(1 - tail.value())
    return Scaled.where(upper, rest, tail), Scaled.where(upper, tail, rest)


def tails_of(answer: Callable[[Array, Quantity, Depth], Scaled], depth: Depth, x: Array) -> tuple[Scaled, Scaled]:
    """The lower and upper tail, from a function that answers with `[2, queries]`."""
    sides = answer(x, Quantity.TAILS, depth)
    return sides.take(0), sides.take(1)


def both_excesses(
    moments: tuple[Array, Array, Array], x: Array, outward: Callable[[Array], Array], fraction: Array | float = 0.0
) -> tuple[Array, Array]:
    """E max(t - S, 0) and E max(S - t, 0) at t = x + fraction. `outward` is told whether its side is the upper."""
    anchor, shift, _ = moments
    above_mean = difference(x, anchor) + (fraction - shift)
    small = outward(above_mean > 0)
    return small + jnp.where(above_mean > 0, above_mean, 0), small - jnp.where(above_mean > 0, 0, above_mean)
