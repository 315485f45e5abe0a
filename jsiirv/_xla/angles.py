"""Angles, sines and cosines. On a CPU, XLA calls the C library for each entry, which takes five times as long."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

# Turning by the nearest multiple of this angle leaves a tangent below 0.2.
_TURN = math.pi / 8
# The powers of that tangent which count in float64.
_ODD_POWERS = range(21, 0, -2)
# The terms of Taylor's series that count up to a quarter of a turn, in float32 and in float64.
_TERMS = {4: 7, 8: 11}
# The first part of a turn has so few bits that its product with a whole number of turns is exact.
_WHOLE_TURN = (6.28125, 2 * math.pi - 6.28125 + 2 * math.sin(math.pi))


@jax.jit
def half_angle(angles: Array) -> tuple[Array, Array]:
    """The sine and the cosine of half of each angle, but for a sign that they share."""
    turns = jnp.round(angles * (0.5 / math.pi))
    half = (angles - turns * _WHOLE_TURN[0] - turns * _WHOLE_TURN[1]) / 2

    def series(first: int) -> Array:
        powers = range(first + 2 * _TERMS[half.dtype.itemsize] - 2, first - 1, -2)
        return functools.reduce(lambda inner, power: 1 / math.factorial(power) - inner * half**2, powers, 0 * half)

    return half * series(1), series(0)


@jax.jit
def angle(real: Array, imaginary: Array) -> Array:
    """`jnp.arctan2(imaginary, real)`, to relative accuracy near 0, for a number that is not 0."""
    # Unlike `abs`, a product with a sign of 1 keeps the derivative at 0.
    left, side = real < 0, jnp.where(imaginary < 0, -1, 1)
    across, up = jnp.where(left, -real, real), side * imaginary
    steep = up > across
    short, long = jnp.where(steep, across, up), jnp.where(steep, up, across)
    once, twice = (short > math.tan(turns * _TURN) * long for turns in (0.5, 1.5))
    slope = jnp.where(twice, 1, jnp.where(once, math.tan(_TURN), 0))
    tangent = (short - slope * long) / (long + slope * short)
    series = functools.reduce(lambda inner, odd: 1 / odd - inner * tangent**2, _ODD_POWERS, 0 * tangent)
    found = tangent * series + jnp.where(twice, 2 * _TURN, jnp.where(once, _TURN, 0))
    found = jnp.where(steep, math.pi / 2 - found, found)
    return side * jnp.where(left, math.pi - found, found)
