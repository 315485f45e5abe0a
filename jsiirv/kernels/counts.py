"""Poisson and fair binomial draws of any size, exact to a rounding. JAX's own are not, above all in float32."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jsiirv import _precision
from jsiirv.kernels import cornish_fisher
from jsiirv.kernels.numerics import as_float, over_values
from jsiirv.kernels.uniform import as_fine_uniform, as_uniform, fine_words, random_words, word_bits

_MOST_COINS = 64


def _settings() -> tuple[int, int, int]:
    """The series' order, the rate from which that is exact, and a count that smaller rates never reach."""
    return (8, 20, 64) if _precision.is_single() else (20, 32, 96)


def smooth_quantile(cumulants: cornish_fisher.Cumulants, std: Array, normal: Array) -> Array:
    """How far above its mean the smooth law's quantile is, at the level of this normal quantile."""
    total = jnp.zeros(())
    for power, row in reversed(list(enumerate(cornish_fisher.series(cumulants, _settings()[0])))):
        # Each polynomial has only odd or only even degrees.
        term = functools.reduce(lambda inner, weight: inner * normal**2 + weight, row[::-2], jnp.zeros(()))
        total = total * (1 / std) + (term if power % 2 else term * normal)
    return std * total


def _near_normal(cumulants: cornish_fisher.Cumulants, words: Array, fraction: Array, variance: Array) -> Array:
    """A draw, less the whole part of its mean, from one word."""
    # Floats skip integers once the spread is large. The word's last bits fill the gaps, and with their variance taken
    # from the normal part they change the law by less than a rounding.
    std = jnp.sqrt(variance)
    size = jnp.maximum(std * _precision.epsilon() ** 0.25, 1).astype(jnp.uint32)
    block = (~jnp.zeros_like(size) >> lax.clz(size) >> 1).astype(_precision.int_type())
    blur, signed = as_float(block), words.astype(block.dtype)
    normal = ndtri(as_uniform(words << 1) / 2) * jnp.sqrt(1 - blur * (blur + 2) / (12 * variance))
    # The series diverges below the least count, which has a negligible probability.
    normal = jnp.where(signed < 0, jnp.maximum(normal, -1.4 * std), -normal)
    # Fused with the integer work round it, the series would run at a third of the speed.
    steps = lax.optimization_barrier(smooth_quantile(cumulants, std, lax.optimization_barrier(normal)))
    return jnp.floor(steps + (fraction + 0.5 - blur / 2)).astype(block.dtype) + (signed & block)


def _small_poisson(uniform: Array, rate: Array) -> Array:
    """By inversion of the upper tail. It is written out, since XLA then keeps the whole loop in registers."""
    uniform = lax.optimization_barrier(uniform)
    mass, tail, draws = jnp.exp(-rate), -jnp.expm1(-rate), jnp.zeros_like(rate)
    # Far out, the running difference is all rounding. There the tail is taken as a geometric series, which is within a
    # few percent of a probability that is itself near a rounding.
    far, ratio = uniform < 32 * _precision.epsilon() * tail, rate
    for count in range(1, _settings()[2]):
        mass, ratio = mass * ratio, rate * (1 / (count + 1))
        tail, draws = tail - mass, draws + jnp.where(far, uniform * (1 - ratio) < mass, uniform < tail)
    return lax.optimization_barrier(draws).astype(_precision.int_type())


@jax.jit
def poisson(key: Array, rate: Array) -> Array:
    """One draw for each finite rate."""
    # From 64 bits, so that even a rate of 1e-15 has its events.
    large, words = rate >= _settings()[1], fine_words(key, rate.shape)
    uniform = as_fine_uniform(words)
    centre, variance = jnp.floor(rate), jnp.maximum(rate, _settings()[1])
    by_series = centre.astype(_precision.int_type()) + _near_normal(
        cornish_fisher.of_poisson, words[0], rate - centre, variance
    )
    return jnp.where(large, jnp.maximum(by_series, 0), _small_poisson(uniform, jnp.where(large, 0, rate)))


@jax.jit
def halve(key: Array, counts: Array) -> Array:
    """Keep each of the counted samples with probability 1/2. Empty cells do not affect the draws."""
    bits = word_bits()
    words = random_words(key, (len(counts) + 1, _MOST_COINS // bits))[lax.cumsum((counts > 0).astype(jnp.int32))]
    unused = bits - jnp.clip(counts[:, None] - jnp.arange(0, _MOST_COINS, bits), 0, bits).astype(words.dtype)
    few = over_values(jnp.add, lax.population_count(words >> unused).T).astype(counts.dtype)
    many = jnp.maximum(counts, _MOST_COINS)
    steps = _near_normal(cornish_fisher.of_fair_coins, words[:, 0], as_float(many & 1) / 2, as_float(many) / 4)
    return jnp.where(counts > _MOST_COINS, jnp.clip((many >> 1) + steps, 0, counts), few)
