"""Small numerical steps that go wrong when they are written the obvious way."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision

# Up to this many values of a term are written out one by one.
MOST_UNROLLED_VALUES = 8
_MANY_DIVISORS = 480
# Beyond this, even the sum of what each addition rounds off would drift.
_LONGEST_RUN_IN_SINGLE = 2**12
# Options of `.at[...]` that spare an index every check.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def over_values(ufunc: Any, array: Array) -> Array:
    """Reduce the first axis. Over a short one, XLA's own reduction is many times slower."""
    return functools.reduce(ufunc, array) if len(array) <= MOST_UNROLLED_VALUES else ufunc.reduce(array, axis=0)


def next_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def bucket(size: int, *, coarse_below: int = 4096) -> int:
    """Round a size up to one of a few: powers of two while padding is cheap, then four to an octave."""
    if size <= coarse_below:
        return next_power_of_two(size)
    unit = max(next_power_of_two(size) // 8, 1)
    return -(-size // unit) * unit


def as_float(array: Array) -> Array:
    return jnp.asarray(array).astype(_precision.float_type())


def distance(high: Array, low: Array) -> Array:
    """high - low as an unsigned word, which holds it however far apart they are. Needs high >= low."""
    return (high - low).astype(_precision.word_type())


def difference(a: Array, b: Array) -> Array:
    """a - b as a float: exact before it is rounded, and free of overflow."""
    size = as_float(distance(jnp.maximum(a, b), jnp.minimum(a, b)))
    return jnp.where(a >= b, size, -size)


def with_value(value: Array, differentiable: Array) -> Array:
    """`value`, with the derivatives of a quantity that differs from it only by rounding."""
    return lax.stop_gradient(value) + (differentiable - lax.stop_gradient(differentiable))


def at_most(bound: Array | float, array: Array) -> Array:
    """Remove an overshoot that is due to rounding, and keep the derivatives."""
    return with_value(jnp.minimum(array, bound), jnp.where(jnp.isinf(array), 0, array))


def nan_unless(good: Array, array: Array) -> Array:
    """Poison `array` where not `good`: NaN in value and gradient, or the least integer."""
    if jnp.issubdtype(array.dtype, jnp.integer):
        return jnp.where(good, array, _precision.bad_integer())
    return array * jnp.where(good, 1, jnp.nan)


def safe_log(mass: Array) -> Array:
    """log, with -inf at 0 and no NaN in the gradient there."""
    return jnp.where(mass == 0, -jnp.inf, jnp.log(jnp.where(mass == 0, 1, mass)))


def entropy_terms(mass: Array) -> Array:
    return -mass * jnp.log(jnp.where(mass == 0, 1, mass))


def _running(
    step: Callable[[Any, Array], tuple[Any, Array]], start: Any, tree: Any, array: Array, reverse: bool
) -> Array:
    """Along the first axis. On a CPU, a plain loop takes a third of the time of XLA's `tree`."""
    return lax.platform_dependent(
        array,
        cpu=lambda array: lax.scan(step, start, array, reverse=reverse)[1],
        default=lambda array: tree(array, reverse=reverse),
    )


@functools.partial(jax.jit, static_argnames="reverse")
def running_total(array: Array, *, reverse: bool = False) -> Array:
    """The cumulative sums of finite numbers along the first axis."""
    zero = jnp.zeros(array.shape[1:], array.dtype)
    if jnp.issubdtype(array.dtype, jnp.integer):
        return _running(lambda total, entry: (total + entry,) * 2, zero, lax.cumsum, array, reverse)
    if _precision.is_single() and len(array) > _LONGEST_RUN_IN_SINGLE:
        return lax.cumsum(array, reverse=reverse)

    def add(state: tuple[Array, Array], entry: Array) -> tuple[tuple[Array, Array], Array]:
        # What each addition rounds off is kept apart, or a long run would drift.
        total = state[0] + entry
        lost = state[1] + (entry - (total - state[0]))
        return (total, lost), total + lost

    return _running(add, (zero, zero), lax.cumsum, array, reverse)


@functools.partial(jax.jit, static_argnames="reverse")
def running_max(array: Array, *, reverse: bool = False) -> Array:
    start = array[-1 if reverse else 0]
    return _running(lambda most, entry: (jnp.maximum(most, entry),) * 2, start, lax.cummax, array, reverse)


def tail_sums(masses: Array, *, upper: bool) -> Array:
    """The mass below (or from) each of the len(masses) + 1 boundaries between cells."""
    sums = running_total(masses, reverse=upper)
    # Rounding can make the sums fall, or rise over an empty cell.
    steady = running_max(lax.stop_gradient(jnp.where(masses > 0, sums, 0)), reverse=upper)
    return jnp.pad(with_value(steady, sums), (0, 1) if upper else (1, 0))


def first_and_last(mask: Array) -> tuple[Array, Array]:
    return jnp.argmax(mask), mask.shape[0] - 1 - jnp.argmax(mask[::-1])


def bulk_cells(masses: Array, negligible: float) -> tuple[Array, Array]:
    """The first and last cell of a run that leaves out at most `negligible` of the mass."""
    masses = lax.stop_gradient(masses)
    below, above = running_total(masses), running_total(masses, reverse=True)
    return first_and_last((below > negligible / 2) & (above > negligible / 2))


@functools.partial(jax.jit, static_argnames="inclusive", inline=True)
def rank(ascending: Array, x: Array, *, inclusive: bool, row: Array | int = 0) -> Array:
    """How many entries lie below x, or up to it. Of a matrix, each x has its own `row`."""
    below = jnp.less_equal if inclusive else jnp.less
    size, kind = ascending.shape[-1], _precision.int_type()
    if ascending.ndim == 1 and size <= MOST_UNROLLED_VALUES:
        return sum((below(entry, x).astype(kind) for entry in ascending), jnp.zeros_like(x, kind))
    start = jnp.asarray(row, jnp.int32) * size if ascending.ndim > 1 else jnp.int32(0)

    def advanced(found: Array, probe: Array | int, step: Array | int) -> Array:
        return found + step * below(ascending.reshape(-1).at[found + (probe - 1)].get(**IN_BOUNDS), x).astype(jnp.int32)

    def halve(step: Array, found: Array) -> Array:
        half = jnp.int32(first >> 1) >> jnp.asarray(step, jnp.int32)
        # One step to a pass is quickest, since then no lookup waits for another.
        return lax.optimization_barrier(advanced(found, half, half))

    # The first step leaves a power of two of places. `searchsorted` keeps two bounds, and takes three times as long.
    first = next_power_of_two(size + 1) // 2
    # XLA shares the cores only among steps that are written out.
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
        if not batched[0]:
            return jax.vmap(totals.fun, (None, 0))(cell, weights), True
        # XLA would write out a pair of indices for each entry, which takes longer than the additions.
        firsts = cells * jnp.arange(members, dtype=jnp.int32)[:, None]
        cell, weights = lax.optimization_barrier(jnp.broadcast_arrays(firsts + cell.astype(jnp.int32), weights))
        return tally(cell.reshape(-1), weights.reshape(-1), members * cells).reshape(members, cells), True

    return totals(cell, weights)


def to_divisible(size: int) -> int:
    """What a long axis lacks of a length that has many divisors.

    XLA does not vectorise a loop that its threads cannot share evenly, which costs up to five times.
    """
    return -size % _MANY_DIVISORS if size > 16 * _MANY_DIVISORS else 0


def divisible(array: Array, *, edge: bool = True) -> Array:
    """With its last axis padded to such a length, by its last entry or by zeros."""
    if not (extra := to_divisible(array.shape[-1])):
        return array
    fill = array[..., -1:] if edge else jnp.zeros_like(array[..., -1:])
    return lax.optimization_barrier(jnp.concatenate([array, jnp.repeat(fill, extra, axis=-1)], axis=-1))
