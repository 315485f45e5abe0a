"""Uniform draws that are finer, or more nearly exact, than JAX's own."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.kernels.numerics import as_float


def word_bits() -> int:
    return 8 * _precision.word_type().itemsize


def random_words(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.bits(key, shape, _precision.word_type())


def as_uniform(words: Array) -> Array:
    """Words as floats in (0, 1]."""
    return (as_float(words) + 0.5) * 2.0 ** -word_bits()


def fine_words(key: Array, shape: tuple[int, ...]) -> Array:
    """64 bits for each entry, as words along a new first axis."""
    return random_words(key, (64 // word_bits(), *shape))


def as_fine_uniform(words: Array) -> Array:
    return (as_float(words[0]) + as_uniform(words[1])) * 2.0**-32 if len(words) > 1 else as_uniform(words[0])


def fine_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Floats in (0, 1] from 64 bits, so that an event of probability 1e-15 comes at its rate."""
    return as_fine_uniform(fine_words(key, shape))


def uniform_below(key: Array, bound: Array) -> Array:
    """Words uniform on 0..bound-1. `jax.random.randint` favours some once the bound passes 2**16."""
    last = jnp.maximum(bound, 1) - 1
    mask = jnp.where(last == 0, 0, ~jnp.zeros_like(last) >> lax.clz(last | 1))

    def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, draws = state
        fresh = random_words(jax.random.fold_in(key, attempt), bound.shape) & mask
        return attempt + 1, jnp.where(draws > last, fresh, draws)

    return lax.while_loop(lambda state: jnp.any(state[1] > last), redraw, (jnp.int32(0), last + 1))[1]
