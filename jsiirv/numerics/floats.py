"""Small numerical steps that go wrong when they are written the obvious way."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.dividing import is_zero


def as_float(array: Array | np.ndarray | int) -> Array:
    return jnp.asarray(array).astype(_precision.float_type())


def distance(high: Array, low: Array) -> Array:
    """high - low as an unsigned word, which holds it however far apart they are. Needs high >= low."""
    return (high - low).astype(_precision.word_type())


def difference(a: Array, b: Array) -> Array:
    """a - b as a float: exact before it is rounded, and free of overflow."""
    size = as_float(distance(jnp.maximum(a, b), jnp.minimum(a, b)))
    return jnp.where(a >= b, size, -size)


def held_difference(a: Array, b: Array | np.ndarray) -> Array:
    """a - b as an integer. Where that would overflow, it is the first value beyond every support, on that side."""
    edge = _precision.largest_value() + 1
    return jnp.where(abs(difference(a, jnp.asarray(b))) < float(edge), a - b, jnp.where(a > b, edge, -edge))


def as_value(number: Array | float) -> Array:
    """A whole number as an integer, with the last value that a law may take in place of infinity."""
    array, largest = jnp.asarray(number), _precision.largest_value()
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(_precision.int_type())
    inside = abs(array) < float(largest)
    whole = jnp.where(inside, array, 0).astype(_precision.int_type())
    return jnp.where(inside, whole, jnp.where(array > 0, largest, -largest))


def with_value(value: Array, differentiable: Array) -> Array:
    """`value`, with the derivatives of a quantity that differs from it only by rounding."""
    return lax.stop_gradient(value) + (differentiable - lax.stop_gradient(differentiable))


def at_most(bound: Array | float, array: Array) -> Array:
    """Remove an overshoot that is due to rounding, and keep the derivatives."""
    return with_value(jnp.minimum(array, bound), jnp.where(jnp.isinf(array), 0, array))


def least_trusted_share() -> float:
    """A difference of two of a law's answers keeps the promised digits if it is at least this share of the larger."""
    return 2.0**-5 if _precision.is_single() else 2.0**-10


def safe_log(mass: Array) -> Array:
    """log, with -inf at 0 and no NaN in the gradient there."""
    return jnp.where(is_zero(mass), -jnp.inf, jnp.log(jnp.where(is_zero(mass), 1, mass)))


def entropy_terms(mass: Array) -> Array:
    return -mass * jnp.log(jnp.where(is_zero(mass), 1, mass))


def first_and_last(mask: Array) -> tuple[Array, Array]:
    """The places of a vector's first and last true entry."""
    return jnp.argmax(mask), mask.shape[0] - 1 - jnp.argmax(mask[::-1])


def filled(masses: Array, allowed: Array | bool = True) -> Array:
    """Move half of the mass, in equal parts, to the `allowed` cells that have none, if there are such cells."""
    empty = (masses == 0) & allowed
    return (masses + empty / jnp.maximum(empty.sum(), 1)) / (1 + empty.any())
