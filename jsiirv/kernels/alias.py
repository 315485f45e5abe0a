"""Alias tables (Walker), built in exact integers with no loop over the cells."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.kernels.numerics import IN_BOUNDS, next_power_of_two, rank
from jsiirv.kernels.uniform import random_words, word_bits

# A column rounds its mass to 2**-31 in float32, so long rows are split to keep the total error small.
_MOST_COLUMNS = 2048


def alias_row(masses: Array) -> Array:
    """One word a column, for a power-of-two number of masses: its own share above, its alias below."""
    columns = masses.shape[0]
    word = _precision.word_type()
    total = 2 ** (word_bits() - 1)
    capacity = word.type(total // columns)
    mass = masses.sum()
    usable = mass > 0
    shares = jnp.round(jnp.where(usable, masses / mass, 0) * float(total)).astype(word)
    # What rounding gained or lost goes to the largest cell. The difference may wrap; the sum is right.
    shares = shares.at[jnp.argmax(shares)].add(word.type(total) - shares.sum(dtype=word))
    light = shares < capacity
    deficit = jnp.where(light, capacity - shares, 0)
    needed, spare = lax.cumsum(deficit), lax.cumsum(jnp.where(light, 0, shares - capacity))
    # Light cells draw on heavy ones in order. A heavy cell that gives too much draws on the next.
    alias = rank(spare, jnp.where(light, needed - deficit, spare), inclusive=True)
    overdrawn = jnp.where(shares > capacity, needed[rank(needed, spare, inclusive=False)] - spare, 0)
    full = ~light & (overdrawn == 0)
    own = jnp.where(light, shares, capacity - overdrawn)
    return jnp.where(full, jnp.arange(columns, dtype=word), own * word.type(columns) + alias.astype(word))


def draw_from_rows(key: Array, tables: Array, row: Array) -> Array:
    """A cell from each of the given rows of `tables[rows, columns]`."""
    columns = tables.shape[1]
    low_bits = _precision.word_type().type(columns - 1)
    words = random_words(key, row.shape) >> 1
    column = (words & low_bits).astype(row.dtype)
    entry = tables.at[row, column].get(**IN_BOUNDS)
    return jnp.where((words | low_bits) < (entry & ~low_bits), column, (entry & low_bits).astype(row.dtype))


def cell_tables(masses: Array) -> tuple[Array, ...]:
    """Tables for drawing a cell: one row, or a tree of rows from the root down."""
    masses = lax.stop_gradient(masses)
    size = next_power_of_two(len(masses))
    columns = size if size <= _MOST_COLUMNS else 256
    rows = jnp.pad(masses, (0, -len(masses) % columns)).reshape(-1, columns)
    above = cell_tables(rows.sum(axis=1)) if len(rows) > 1 else ()
    # Left to fuse it into the draws, XLA would build an entry again for each.
    return (*above, lax.optimization_barrier(jax.vmap(alias_row)(rows)))


def draw_cells(key: Array, tables: tuple[Array, ...], shape: tuple[int, ...]) -> Array:
    """Independent cells. One of mass 0 is never drawn."""
    cell = jnp.zeros(shape, _precision.int_type())
    for depth, level in enumerate(tables):
        cell = cell * level.shape[1] + draw_from_rows(jax.random.fold_in(key, depth), level, cell)
    return cell
