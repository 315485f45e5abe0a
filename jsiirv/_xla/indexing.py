"""Searching, reading and adding up by index, in the forms that XLA runs quickest."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.reducing import MOST_UNROLLED_VALUES

# Options of `.at[...]` that spare an index every check.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


@functools.partial(jax.jit, static_argnames="inclusive", inline=True)
def rank(ascending: Array, x: Array, *, inclusive: bool, row: Array | int = 0) -> Array:
    """How many entries lie below x, or up to it. Of a matrix, each x has its own `row`.

    This is `jnp.searchsorted`, which keeps two bounds for each x where this keeps one, and takes three times as long.
    """
    below = jnp.less_equal if inclusive else jnp.less
    size, kind = ascending.shape[-1], _precision.int_type()
    if ascending.ndim == 1 and size <= MOST_UNROLLED_VALUES:
        return sum((below(entry, x).astype(kind) for entry in ascending), jnp.zeros_like(x, kind))
    start = jnp.asarray(row, jnp.int32) * size if ascending.ndim > 1 else jnp.int32(0)

    def advanced(found: Array, probe: Array | int, step: Array | int) -> Array:
        return found + step * below(ascending.reshape(-1).at[found + (probe - 1)].get(**IN_BOUNDS), x).astype(jnp.int32)

    def halve(step: Array, found: Array) -> Array:
        half = jnp.int32(first >> 1) >> jnp.asarray(step, jnp.int32)
        # The barrier keeps each halving in a pass of its own over x, in which no lookup waits for another.
        return lax.optimization_barrier(advanced(found, half, half))

    # The first step is uneven, and leaves a power of two of places for the rest to halve.
    first = next_power_of_two(size + 1) // 2
    # XLA does not spread the body of a loop over several cores, so for many queries the loop is unrolled.
    unroll = jnp.size(x) > _precision.CACHE_CELLS
    found = lax.fori_loop(0, first.bit_length() - 1, halve, advanced(start, first, size + 1 - first), unroll=unroll)
    return (found - start).astype(kind)


def lookup(array: Array, index: Array) -> Array:
    """array[index], and 0 for any index out of range, negative ones too."""
    return array.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def tally(cell: Array, weights: Array, cells: int) -> Array:
    """The total of the whole `weights` in each cell. Every index must be in range."""

    @jax.custom_batching.custom_vmap
    def totals(cell: Array, weights: Array) -> Array:
        return jnp.zeros(cells, weights.dtype).at[cell.astype(jnp.int32)].add(weights, **IN_BOUNDS)

    @totals.def_vmap
    def side_by_side(members: int, batched: list[bool], cell: Array, weights: Array) -> tuple[Array, bool]:
        if not batched[0] or members * cells > _precision.MOST_ENTRIES:
            return jax.vmap(totals.fun, [0 if axis else None for axis in batched])(cell, weights), True
        # For a batched scatter, XLA writes out a pair of indices for each entry, which takes longer than the additions.
        # So the members' cells are laid end to end, and one index serves.
        firsts = cells * jnp.arange(members, dtype=jnp.int32)[:, None]
        cell, weights = lax.optimization_barrier(jnp.broadcast_arrays(firsts + cell.astype(jnp.int32), weights))
        return tally(cell.reshape(-1), weights.reshape(-1), members * cells).reshape(members, cells), True

    return totals(cell, weights)


def occurrences(cell: Array, cells: int) -> tuple[Array, Array]:
    """For each entry, how many earlier ones have its cell; and how many each cell has in all.

    XLA's sort takes about 50 ns an entry on a CPU, where a plain loop of counters takes a few.
    """

    def by_counting(cell: Array) -> tuple[Array, Array]:
        def count(seen: Array, own: Array) -> tuple[Array, Array]:
            # Read only after the write, so that XLA updates the counters in place.
            seen = seen.at[own].add(1, **IN_BOUNDS)
            return seen, seen.at[own].get(**IN_BOUNDS) - 1

        totals, earlier = lax.scan(count, jnp.zeros(cells, cell.dtype), cell)
        return earlier, totals

    return lax.platform_dependent(cell, cpu=by_counting, default=functools.partial(occurrences_by_sorting, cells=cells))


def occurrences_by_sorting(cell: Array, cells: int) -> tuple[Array, Array]:
    totals, order = tally(cell, jnp.ones_like(cell), cells), jnp.argsort(cell)
    place = jnp.zeros_like(cell).at[order].set(jnp.arange(len(cell), dtype=cell.dtype))
    return place - (jnp.cumsum(totals) - totals)[cell], totals
