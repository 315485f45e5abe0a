"""Quotients that are right on a GPU too.

There float32 division may be off by two roundings, so that a / a is not 1. And subnormal numbers, which a CPU reads as
0, are kept, though their reciprocals overflow.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _devices, _precision


@jax.custom_jvp
def share(part: Array, whole: Array) -> Array:
    """part / whole, for floats. It is exactly 1 where they are equal, so that a sure value has the mass 1."""
    return jnp.where(part == jnp.where(whole > 0, whole, jnp.nan), 1, part / whole)


@share.defjvp
@_devices.in_own_settings
def _share_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    result = share(*primals)
    return result, (tangents[0] - result * tangents[1]) / primals[1]


def normalised(weights: Array) -> Array:
    """Weights, whole or not, divided by their sum."""
    return share(*(part.astype(_precision.float_type()) for part in (weights, weights.sum())))


def is_zero(mass: Array) -> Array:
    """`mass == 0` as a CPU sees it. Such a mass must not divide, as it would in the derivative of its log."""
    return abs(mass) < jnp.finfo(mass.dtype).tiny
