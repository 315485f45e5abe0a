"""Exact Poisson and fair binomial draws of any size. JAX's own are inexact, above all in float32."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.kernels.log_masses import binomial_log_mass, poisson_log_mass
from jsiirv.kernels.numerics import as_float
from jsiirv.kernels.uniform import as_uniform, fine_uniform, random_words

# From these sizes on the standard deviation is at least 4, which the envelope needs.
_LARGE_RATE = 16
_MOST_COINS = 64
_MOST_SMALL_EVENTS = 64


def envelope(spread: Array) -> tuple[Array, Array, Array]:
    """A logistic curve above a near-normal law: its scale, its height factor, and the block size.

    A proposal picks a block of integers, and random bits pick within it, so that every integer is
    reached evenly even where floats are too coarse to tell them apart.
    """
    block = jnp.left_shift(1, jnp.maximum(jnp.frexp(spread)[1] - 7, 0)).astype(_precision.int_type())
    return 0.66 * spread, 1.09 * jnp.exp((1.1 * block - 0.2) / spread), block


def _near_normal(key: Array, wanted: Array, mean: Array, spread: Array, log_mass: Callable[[Array], Array]) -> Array:
    """Where `wanted`, integers of the given law, by rejection. Centre it so that `mean` is in 0..1."""
    scale, height, block = envelope(spread)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, pending, draws = state
        place, judge = random_words(jax.random.fold_in(key, number), (2, *wanted.shape))
        tail = as_uniform(place) / 2
        position = mean + 0.5 + jnp.where(place & 1, scale, -scale) * jnp.log((1 - tail) / tail)
        within = judge.astype(block.dtype) & (block - 1)
        proposal = jnp.floor(position / block).astype(block.dtype) * block + within
        accepted = as_uniform(judge) * height * tail * (1 - tail) / scale <= jnp.exp(log_mass(proposal))
        return number + 1, pending & ~accepted, jnp.where(pending, proposal, draws)

    start = (jnp.int32(0), wanted, jnp.zeros_like(block))
    return lax.while_loop(lambda state: jnp.any(state[1]), attempt, start)[2]


def _small_poisson(key: Array, rate: Array) -> Array:
    """By inversion from the top, where both the uniform and the tail sums keep their relative accuracy."""
    uniform = fine_uniform(key, rate.shape)
    masses = [jnp.exp(-rate)]
    for count in range(1, _MOST_SMALL_EVENTS):
        masses.append(masses[-1] * rate * (1 / count))
    tail, draws = jnp.zeros_like(rate), jnp.zeros_like(rate)
    for mass in reversed(masses[1:]):
        tail += mass
        draws += uniform < tail
    return draws.astype(_precision.int_type())


def poisson(key: Array, rate: Array) -> Array:
    """One draw for each finite rate."""
    small_key, large_key = jax.random.split(key)
    large = rate >= _LARGE_RATE
    large_rate = jnp.where(large, rate, _LARGE_RATE)
    centre, fraction = jnp.floor(large_rate).astype(_precision.int_type()), large_rate % 1

    def log_mass(step: Array) -> Array:
        return poisson_log_mass(centre + step, large_rate, step - fraction)

    steps = _near_normal(large_key, large, fraction, jnp.sqrt(large_rate), log_mass)
    return jnp.where(large, centre + steps, _small_poisson(small_key, jnp.where(large, 0, rate)))


def _heads(key: Array, coins: Array) -> Array:
    # Both ways may use the one key, since only one result is kept.
    unused = 32 - jnp.clip(coins - jnp.array([0, 32]), 0, 32).astype(jnp.uint32)
    few = lax.population_count(jax.random.bits(key, (2,), jnp.uint32) >> unused).sum()
    many = jnp.maximum(coins, _MOST_COINS)
    half, fraction = as_float(many) / 2, as_float(many & 1) / 2

    def log_mass(step: Array) -> Array:
        return binomial_log_mass((many >> 1) + step, many, (half, half), step - fraction)

    step = _near_normal(key, coins > _MOST_COINS, fraction, jnp.sqrt(half / 2), log_mass)
    return jnp.where(coins > _MOST_COINS, (many >> 1) + step, few.astype(coins.dtype))


def halve(key: Array, counts: Array) -> Array:
    """Keep each of the counted samples with probability 1/2. Empty cells do not affect the draws."""
    number = lax.cumsum((counts > 0).astype(jnp.uint32))
    return jax.vmap(lambda index, coins: _heads(jax.random.fold_in(key, index), coins))(number, counts)
