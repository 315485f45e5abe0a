"""Poisson, binomial and negative binomial log masses that stay accurate at any size.

They follow Loader, "Fast and Accurate Computation of Binomial Probabilities": Stirling's remainder and
the deviance are each small, so nothing large is subtracted.
"""

import functools
import math

import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._xla.dividing import share
from jsiirv.numerics.floats import as_float

# Below this ratio, a difference of logs would cancel, and the series in `_odd_terms` is right to a rounding.
_SMALL_RATIO = 0.1
# From this n on, Stirling's series is right to a rounding. Below it, the remainders come from a table.
_SERIES_FROM = 16
_REMAINDERS = [0.0] + [
    math.lgamma(n + 1) - (n + 0.5) * math.log(n) + n - math.log(2 * math.pi) / 2 for n in range(1, _SERIES_FROM)
]
# In float32 the series is right from this n on.
_SINGLE_SERIES_FROM = 3


def _stirling_series(n: Array) -> Array:
    inverse = 1 / n
    return inverse * jnp.polyval(jnp.array([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), inverse**2)


def _stirling_remainder(n: Array) -> Array:
    tabled = jnp.array(_REMAINDERS)[jnp.minimum(n, _SERIES_FROM - 1).astype(_precision.int_type())]
    return jnp.where(n < _SERIES_FROM, tabled, _stirling_series(n))


def _real_stirling_remainder(x: Array) -> Array:
    """For any positive x, with derivatives. The gamma recurrence lifts a small x to where the series holds."""
    steps = _SINGLE_SERIES_FROM if _precision.is_single() else _SERIES_FROM
    start = jnp.where(x < steps, x, 1)
    # A step from y to y + 1 lowers the remainder by (y + 1/2) log(1 + 1 / y) - 1, which is small but for the first few.
    change = (start + 0.5) * jnp.log1p(share(jnp.ones_like(start), start)) - 1
    change += sum((start + step + 0.5) * jnp.log1p(1 / (start + step)) - 1 for step in range(1, _SINGLE_SERIES_FROM))
    if steps > _SINGLE_SERIES_FROM:
        middles = start[..., None] + jnp.arange(_SINGLE_SERIES_FROM + 0.5, steps)
        change += jnp.sum(middles * _odd_terms(0.5 / middles), axis=-1)
    return _stirling_series(jnp.where(x < steps, x + steps, x)) + jnp.where(x < steps, change, 0)


def _odd_terms(ratio: Array) -> Array:
    """log((1 + ratio) / (1 - ratio)) - 2 ratio, for a ratio within `_SMALL_RATIO` of 0."""
    return 2 * ratio**3 * functools.reduce(lambda inner, odd: inner * ratio**2 + 1 / odd, range(17, 1, -2), 0 * ratio)


def _deviance(x: Array, rate: Array, excess: Array) -> Array:
    """x log(x / rate) - excess."""
    ratio = excess / (x + rate)
    # Dividing keeps two large logs from cancelling, but would make a tiny number underflow.
    unit = jnp.where(jnp.minimum(x, rate) < 1, 1, x + rate)
    by_logs = x * (jnp.log(x / unit) - jnp.log(rate / unit)) - excess
    return jnp.where(abs(ratio) < _SMALL_RATIO, excess * ratio + x * _odd_terms(ratio), by_logs)


def log1p_less_linear(x: Array) -> Array:
    """log(1 + x) - x."""
    ratio = x / (2 + x)
    return jnp.where(abs(ratio) < _SMALL_RATIO, _odd_terms(ratio) - x * ratio, jnp.log(1 + x) - x)


def poisson_log_mass(count: Array, rate: Array, excess: Array) -> Array:
    """log P(Poisson(rate) = count). `excess` is count - rate, taken before either was rounded."""
    x, positive_rate = as_float(jnp.maximum(count, 1)), jnp.where(rate > 0, rate, 1)
    log = -_stirling_remainder(x) - _deviance(x, positive_rate, excess) - jnp.log(2 * jnp.pi * x) / 2
    return jnp.where(count == 0, -rate, jnp.where((count > 0) & (rate > 0), log, -jnp.inf))


def binomial_log_mass(count: Array, trials: Array, rates: tuple[Array, Array], excess: Array) -> Array:
    """As two Poisson counts given their total. `rates` are the mean numbers of successes and of failures."""
    joint = poisson_log_mass(count, rates[0], excess) + poisson_log_mass(trials - count, rates[1], -excess)
    return joint - poisson_log_mass(trials, as_float(trials), jnp.zeros(()))


def negative_binomial_log_mass(count: Array, successes: Array, p: Array, q: Array, excess: Array) -> Array:
    """As a binomial mass of `count` failures, times the share of successes. `excess` is p times count - mean."""
    trials = as_float(count) + successes
    stirling = _real_stirling_remainder(trials) - _real_stirling_remainder(successes)
    stirling += (jnp.log(successes) - jnp.log(trials)) / 2
    rate = jnp.maximum(trials * p, jnp.finfo(p.dtype).tiny)
    joint = poisson_log_mass(count, trials * q, excess) - _deviance(successes, rate, -excess)
    # At a count of 0 Stirling's terms cancel, but their derivatives would leave a rounding of 1 / successes.
    return joint + jnp.where(count > 0, stirling, 0)
