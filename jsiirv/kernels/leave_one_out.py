"""All the sums that lack one term, by halving: each half is handed the sum of everything outside it."""

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv.kernels.exact_convolution import Binary, add_terms


def each_left_out(rest: Binary, masses: Binary, values: Array | None) -> Binary:
    """For each i, the law `rest[cells]` plus all the terms `masses[n, k]` but the ith, modulo `cells`.

    n is a power of two. Each of the log(n) levels adds n terms, and nothing is ever divided.
    """
    outside = jax.tree.map(lambda leaf: leaf[None], rest)
    while (parts := len(outside.mantissa)) < len(masses.mantissa):

        def other_half(leaf: Array, parts: int = parts) -> Array:
            return leaf.reshape(parts, 2, -1, leaf.shape[-1])[:, ::-1].reshape(2 * parts, -1, leaf.shape[-1])

        halves = jax.tree.map(lambda leaf: jnp.repeat(leaf, 2, axis=0), outside)
        added = jax.tree.map(other_half, (masses, values))
        outside = jax.vmap(lambda law, terms: add_terms(law, *terms, cyclic=True))(halves, added)
    return outside
