"""The incomplete beta integral, to relative accuracy at any size and depth, by one fixed rule.

The density is s**k * t**(b - 1), with t = 1 - s, k whole, and b any positive number. It is integrated from a given s,
down to 0 or up to 1, in the variable v = log(t' / t). There it is exp(b v) (1 + c)**k times its value at the start,
where c = s' / s - 1. That has no singularity, even for b far below 1, and its log is concave.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._xla.dividing import share
from jsiirv._xla.fusion import cpu_barrier
from jsiirv.numerics.log_masses import log1p_less_linear

# The range is cut into two panels, and each has a Gauss-Legendre rule with this many nodes.
_SINGLE_NODES, _DOUBLE_NODES = 16, 30
# An integral stops where its integrand has fallen by a factor of exp(_FALL).
_FALL = 42
# For a small b the integrand is nearly a plain exponential over a long range, and bends only at the end where t is
# greatest. That end gets a panel of at most this length.
_BEND = 5
# Within this distance of the start, the two terms of the integrand's log may be large and nearly cancel.
_NEAR = 0.5


class Beta(NamedTuple):
    """A beta density, and the point from which it is integrated."""

    k: Array
    b: Array
    odds: Array  # s / t.
    slope: Array  # k - b * odds, taken before either term was rounded. It is the slope in c of the integrand's log.

    def is_past_median(self) -> Array:
        """Whether the part below s is the smaller, roughly. From b = 1 on, the mean stands in for the median."""
        return jnp.where(self.b < 1, self.k + 1 > self.odds * self.b * jnp.exp2(1 - 1 / self.b), self.slope > -1)


def _length(beta: Beta, down: Array) -> Array:
    """How far v must go. The slope, the curvature due to k and that due to b each give a bound."""
    k, b, odds, slope = lax.stop_gradient(beta)
    by_slope = _FALL / jnp.maximum(jnp.where(down, slope, -slope), 0)
    by_k, by_b = jnp.sqrt(2 * _FALL / k), jnp.sqrt(2 * _FALL * b) + _FALL
    fall_of_s = jnp.minimum(jnp.minimum(by_slope, 1), jnp.minimum(by_k, by_b / k))
    fall_of_t = jnp.minimum(odds * jnp.minimum(by_slope, by_k + _FALL / k), 1)
    upwards = jnp.minimum(-jnp.log1p(-fall_of_t), jnp.minimum(by_b / b, _FALL))
    # The range may end at s' = 0, where the integrand need not vanish. So that end keeps its derivative.
    return jnp.where(down, jnp.log1p(fall_of_s * beta.odds), upwards)


def _area(beta: Beta, down: Array, length: Array, *, nodes: int, power: int) -> Array:
    places, weights = np.polynomial.legendre.leggauss(nodes)
    bend = jnp.where(length < 2 * _BEND, length / 2, _BEND)
    first = jnp.where(down, length - bend, bend)
    # Each node's place and weight is a multiple of the first panel's length plus one of the second's. One more node
    # lies at the end of an upward range. Beyond it the integrand is negligible or is exp(b v), whose integral is known.
    rising, zeros = (places + 1) / 2, np.zeros(nodes)
    distance = first * np.r_[rising, zeros + 1, 1] + (length - first) * np.r_[zeros, rising, 1]
    is_end = np.arange(2 * nodes + 1) == 2 * nodes
    v = jnp.where(down, jnp.where(is_end, 0, distance), -distance)
    weight = first * np.r_[weights / 2, zeros, 0] + (length - first) * np.r_[zeros, weights / 2, 0]
    weight = jnp.where(is_end & ~down, 1 / jnp.where(down, 1, beta.b), weight)

    growth = jnp.expm1(v)
    c, is_near = -share(growth, beta.odds), abs(v) < _NEAR
    centred = beta.slope * c + beta.b * log1p_less_linear(jnp.where(is_near, growth, 0))
    logs = jnp.where(is_near, centred, beta.b * v + beta.k * c) + beta.k * log1p_less_linear(c)
    return jnp.sum(share(weight, beta.odds) * jnp.exp(logs) * (jnp.where(down, growth, -growth) if power else 1))


def beta_area(beta: Beta, down: Array, power: int) -> Array:
    """The integral over v, down to s = 0 or up to 1, of the density times |t' / t - 1|**power, for a power of 0 or 1.

    It is in units of the odds times the integrand at the start. The side must be about the smaller of the two.
    """
    # With lower odds v could underflow. The area no longer depends on them there, or with a power is negligible.
    least_odds = float(np.finfo(_precision.float_type()).tiny) ** 0.5
    beta = Beta(*jnp.broadcast_arrays(*beta._replace(odds=jnp.maximum(beta.odds, least_odds))))
    nodes = _SINGLE_NODES if _precision.is_single() else _DOUBLE_NODES
    given = cpu_barrier((beta, down, _length(beta, down)))
    area = functools.partial(_area, nodes=nodes, power=power)
    return map_batch_in_chunks(area, given, down.shape, _devices.working_cells() // (2 * nodes))
