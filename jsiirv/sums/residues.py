"""The law of a sum modulo a small number, by direct cyclic convolution, which keeps rare residues."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv._chunks import fold
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.dividing import share
from jsiirv._xla.indexing import add_up_in_rows


def _cyclic(a: Array, b: Array) -> Array:
    """The cyclic convolution of two `[modulus, rows]` arrays, column by column."""
    result = fold(lambda cell: a[cell] * jnp.roll(b, cell, axis=0), len(a), jnp.zeros_like(a))
    return share(result, result.sum(axis=0))


def sum_modulo(probs: Array, residues: Array, counts: Array, modulus: int, count_bits: int) -> Array:
    """For `counts[rows]` copies of terms that are `residues[k, rows]` with probabilities `probs[k, rows]`."""
    rows = next_power_of_two(len(counts))
    terms = jnp.pad(add_up_in_rows(residues, probs, modulus).T, ((0, 0), (0, rows - len(counts))))
    terms, counts = terms.at[0, len(counts) :].set(1), jnp.pad(counts, (0, rows - len(counts)))
    surely_zero = jnp.zeros_like(terms).at[0].set(1)

    def next_bit(power: Array, bit: Array) -> tuple[Array, None]:
        return _cyclic(_cyclic(power, power), jnp.where((counts >> bit) & 1, terms, surely_zero)), None

    # Each row is raised to its count by repeated squaring. Then the rows are merged in pairs.
    powers = lax.scan(next_bit, surely_zero, jnp.arange(count_bits)[::-1])[0]
    while powers.shape[1] > 1:
        powers = _cyclic(*jnp.split(powers, 2, axis=1))
    return powers[:, 0]
