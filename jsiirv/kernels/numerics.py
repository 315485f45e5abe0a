"""Small numerical steps that go wrong when they are written the obvious way."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision

# Up to this many values of a term are written out one by one.
MOST_UNROLLED_VALUES = 8


def over_values(ufunc: Any, array: Array) -> Array:
    """Reduce the first axis. Over a short one, XLA's own reduction is many times slower."""
    return functools.reduce(ufunc, array) if len(array) <= MOST_UNROLLED_VALUES else ufunc.reduce(array, axis=0)


def as_float(array: Array) -> Array:
    return jnp.asarray(array).astype(_precision.float_type())


def distance(high: Array, low: Array) -> Array:
    """high - low as an unsigned word, which holds it however far apart they are. Needs high >= low."""
    return (high - low).astype(_precision.word_type())


def difference(a: Array, b: Array) -> Array:
    """a - b as a float: exact before it is rounded, and free of overflow."""
    size = as_float(distance(jnp.maximum(a, b), jnp.minimum(a, b)))
    return jnp.where(a >= b, size, -size)


def with_value(value: Array, differentiable: Array) -> Array:
    """`value`, with the derivatives of a quantity that differs from it only by rounding."""
    return lax.stop_gradient(value) + (differentiable - lax.stop_gradient(differentiable))


def at_most(bound: Array | float, array: Array) -> Array:
    """Remove an overshoot that is due to rounding, and keep the derivatives."""
    return with_value(jnp.minimum(array, bound), jnp.where(jnp.isinf(array), 0, array))


def nan_unless(good: Array, array: Array) -> Array:
    """Poison `array` where not `good`: NaN in value and gradient, or the least integer."""
    if jnp.issubdtype(array.dtype, jnp.integer):
        return jnp.where(good, array, _precision.bad_integer())
    return array * jnp.where(good, 1, jnp.nan)


def safe_log(mass: Array) -> Array:
    """log, with -inf at 0 and no NaN in the gradient there."""
    return jnp.where(mass == 0, -jnp.inf, jnp.log(jnp.where(mass == 0, 1, mass)))


def entropy_terms(mass: Array) -> Array:
    return -mass * jnp.log(jnp.where(mass == 0, 1, mass))


def first_and_last(mask: Array) -> tuple[Array, Array]:
    return jnp.argmax(mask), mask.shape[0] - 1 - jnp.argmax(mask[::-1])


def filled(masses: Array, allowed: Array | bool = True) -> Array:
    """Probabilities of which the `allowed` ones that were 0 now have half of the mass."""
    empty = (masses == 0) & allowed
    return (masses + empty / jnp.maximum(empty.sum(), 1)) / (1 + empty.any())
