"""Counting equal values at a fixed array size."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv._xla.indexing import add_up, tally
from jsiirv._xla.running import running_total
from jsiirv.numerics.scaled import Scaled


def count_runs(values: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The distinct values in order, with their total weights; then copies of the last, with weight 0."""
    if weights is None:
        values, weights = jnp.sort(values), jnp.ones_like(values)
    else:
        values, weights = lax.sort_key_val(values, weights)
    run = running_total(jnp.pad(values[1:] != values[:-1], (1, 0)).astype(values.dtype))
    distinct = jnp.full_like(values, values[-1]).at[run].set(values, indices_are_sorted=True)
    return distinct, (tally if jnp.issubdtype(weights.dtype, jnp.integer) else add_up)(run, weights, len(run))


def total_runs(values: Array, masses: Scaled) -> Scaled:
    """For sorted values, all the mass of each on its first copy. Pairs are added, so a long run loses no digits."""
    place, last = jnp.arange(len(values)), len(values) - 1

    def double(sums: Scaled, reach: Array) -> tuple[Scaled, None]:
        later = jnp.minimum(place + reach, last)
        return sums.plus(sums.take(later).only((place + reach <= last) & (values[later] == values))), None

    totals = lax.scan(double, masses, 2 ** jnp.arange(last.bit_length()))[0]
    return totals.only(jnp.pad(values[1:] != values[:-1], (1, 0), constant_values=True))
