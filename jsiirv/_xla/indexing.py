"""Searching, reading and adding up by index, in the forms that XLA runs quickest."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.reducing import MOST_UNROLLED_VALUES
from jsiirv._xla.running import running_total

# Options of `.at[...]` that spare an index every check.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
# In one round of a search on an accelerator.
_MOST_PROBES = 23

# Whether each x lies past the entry that is this many places on from those found so far, as 0 or 1.
_IsPast = Callable[[Array, Array | int], Array]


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

    def is_past(found: Array, probe: Array | int) -> Array:
        return below(ascending.reshape(-1).at[found + (probe - 1)].get(**IN_BOUNDS), x).astype(jnp.int32)

    search = _by_halving if _devices.on_cpu() else _by_many_probes
    return (search(is_past, start, size, jnp.shape(x)) - start).astype(kind)


def _by_halving(is_past: _IsPast, start: Array, size: int, shape: tuple[int, ...]) -> Array:
    def halve(step: Array, found: Array) -> Array:
        half = jnp.int32(first >> 1) >> jnp.asarray(step, jnp.int32)
        # The barrier keeps each halving in a pass of its own over x, in which no lookup waits for another.
        return cpu_barrier(found + half * is_past(found, half))

    # The first step is uneven, and leaves a power of two of places for the rest to halve.
    first = next_power_of_two(size + 1) // 2
    found = start + (size + 1 - first) * is_past(start, first)
    # XLA does not spread the body of a loop over several cores, so for many queries the loop is unrolled.
    return lax.fori_loop(0, first.bit_length() - 1, halve, found, unroll=math.prod(shape) > _precision.CACHE_CELLS)


def _by_many_probes(is_past: _IsPast, found: Array, size: int, shape: tuple[int, ...]) -> Array:
    """On an accelerator, each lookup that waits for another is a kernel of its own. So a round makes many at once."""
    places = size + 1
    while places > 1:
        rounds = math.ceil(math.log(places, _MOST_PROBES + 1))
        left = math.ceil(places ** (1 - 1 / rounds))
        # The parts are equally long, so the last may overlap the one before.
        probes = jnp.arange(left, places, left, dtype=jnp.int32).reshape(-1, *[1] * len(shape))
        # The barrier ends the kernel here, where its result takes one byte for each query.
        passed = lax.optimization_barrier(is_past(found, probes).sum(axis=0).astype(jnp.int8)).astype(jnp.int32)
        found, places = found + jnp.minimum(passed * left, places - left), left
    return found


def rank_along(ascending: Array, consecutive: Array) -> Array:
    """How many entries lie at or below each of these consecutive integers. A CPU counts them, and need not search."""
    if not _devices.on_cpu() or len(ascending) <= MOST_UNROLLED_VALUES:
        return rank(ascending, consecutive, inclusive=True)
    first, size = consecutive[0], len(consecutive)
    places = jnp.clip(ascending, first, first + size) - first
    return running_total(tally(places, jnp.ones(len(places), jnp.int32), size + 1)[:size])


def lookup(array: Array, index: Array) -> Array:
    """array[index], and 0 for any index out of range, negative ones too."""
    return array.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def tally(cell: Array, weights: Array, cells: int) -> Array:
    """The total of the whole `weights` in each cell. Every index must be in range."""
    return tally_onto(jnp.zeros(cells, weights.dtype), cell, weights)


@jax.custom_batching.custom_vmap
def tally_onto(totals: Array, cell: Array, weights: Array) -> Array:
    """`tally`, added to these totals."""
    return totals.at[cell.astype(jnp.int32)].add(weights, **IN_BOUNDS)


@tally_onto.def_vmap
def _side_by_side(members: int, batched: list[bool], totals: Array, cell: Array, weights: Array) -> tuple[Array, bool]:
    cells = totals.shape[-1]
    if not batched[1] or members * cells > _precision.MOST_ENTRIES:
        return jax.vmap(tally_onto.fun, [0 if axis else None for axis in batched])(totals, cell, weights), True
    # For a batched scatter, XLA writes out a pair of indices for each entry, which takes longer than the additions.
    # So the members' cells are laid end to end, and one index serves.
    place = lax.add(lax.broadcasted_iota(jnp.int32, cell.shape, 0) * cells, cell.astype(jnp.int32))
    place, weights = cpu_barrier(jnp.broadcast_arrays(place, weights))
    totals = jnp.broadcast_to(totals, (members, cells)).reshape(-1)
    return tally_onto(totals, place.reshape(-1), weights.reshape(-1)).reshape(members, cells), True


def add_up(cell: Array, weights: Array, cells: int, most: int | None = None) -> Array:
    """`tally` for floats, of which at most `most` share a cell. The totals round alike in every run.

    A GPU adds the floats that are scattered to one cell in an order that varies, so there they are sorted first.
    """
    return lax.platform_dependent(
        cell,
        weights,
        cpu=lambda cell, weights: jnp.zeros(cells, weights.dtype).at[cell].add(weights, **IN_BOUNDS),
        default=functools.partial(add_up_by_sorting, cells=cells, most=most or len(cell)),
    )


def add_up_by_sorting(cell: Array, weights: Array, cells: int, most: int) -> Array:
    def double_reach(sums: Array, reach: Array) -> tuple[Array, None]:
        earlier = jnp.arange(len(cell)) - reach
        return sums + lookup(sums, jnp.where(lookup(cell, earlier) == cell, earlier, -1)), None

    cell, weights = lax.sort_key_val(cell, weights)
    sums = lax.scan(double_reach, weights, 2 ** jnp.arange((most - 1).bit_length()), unroll=True)[0]
    is_last = jnp.append(cell[1:] != cell[:-1], True)
    return (
        jnp.zeros(cells, weights.dtype).at[jnp.where(is_last, cell, cells)].set(sums, mode="drop", unique_indices=True)
    )


def add_up_in_rows(cell: Array, weights: Array, cells: int) -> Array:
    """From `[entries, rows]`, each row's totals as `[rows, cells]`."""
    entries, rows = weights.shape
    return add_up((cell + cells * jnp.arange(rows)).ravel(), weights.ravel(), rows * cells, entries).reshape(
        rows, cells
    )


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
