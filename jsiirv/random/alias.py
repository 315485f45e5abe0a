"""Alias tables (Walker), built in exact integers with no loop over the cells."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.dividing import share
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import IN_BOUNDS, rank
from jsiirv._xla.running import running_total
from jsiirv.random.stream import Stream, word_bits

# A column rounds its mass to a word, so a row longer than this is split, to keep the total error small.
_MOST_COLUMNS, _MOST_COLUMNS_IN_SINGLE = 2**16, 2**11
_COLUMNS_WHEN_SPLIT = 256


def alias_row(masses: Array) -> Array:
    """The table of a power-of-two number of masses. A column's high bits are its own share, its low bits its alias."""
    columns = masses.shape[0]
    word = _precision.word_type()
    total = 2 ** (word_bits() - 1)
    capacity = word.type(total // columns)
    mass = masses.sum()
    usable = mass > 0
    shares = jnp.round(jnp.where(usable, share(masses, mass), 0) * float(total)).astype(word)
    # What rounding gained or lost goes to the largest cell. The difference may wrap; the sum is right.
    shares = shares.at[jnp.argmax(shares)].add(word.type(total) - shares.sum(dtype=word))
    light = shares < capacity
    deficit = jnp.where(light, capacity - shares, 0)
    needed, spare = running_total(deficit), running_total(jnp.where(light, 0, shares - capacity))
    # Light cells draw on heavy ones in order. A heavy cell that gives too much draws on the next.
    alias = rank(spare, jnp.where(light, needed - deficit, spare), inclusive=True)
    overdrawn = jnp.where(shares > capacity, needed[rank(needed, spare, inclusive=False)] - spare, 0)
    full = ~light & (overdrawn == 0)
    own = jnp.where(light, shares, capacity - overdrawn)
    return jnp.where(full, jnp.arange(columns, dtype=word), own * word.type(columns) + alias.astype(word))


def draw_from_rows(bits: Stream, tables: Array, row: Array) -> Array:
    """A cell from each of the given rows of `tables[rows, columns]`."""
    columns = tables.shape[1]
    low_bits = _precision.word_type().type(columns - 1)
    # XLA does not vectorise a loop that contains a lookup. The barrier keeps the generator in a kernel of its own.
    words = cpu_barrier(bits.words() >> 1)
    column = (words & low_bits).astype(jnp.int32)
    entry = tables.reshape(-1).at[row.astype(jnp.int32) * columns + column].get(**IN_BOUNDS)
    return jnp.where((words | low_bits) < (entry & ~low_bits), column, (entry & low_bits).astype(jnp.int32))


def cell_tables(masses: Array) -> tuple[Array, ...]:
    """Tables for drawing a cell: one row, or a tree of rows from the root down."""
    masses = lax.stop_gradient(masses)
    size = next_power_of_two(len(masses))
    most = _MOST_COLUMNS_IN_SINGLE if _precision.is_single() else _MOST_COLUMNS
    columns = size if size <= most else _COLUMNS_WHEN_SPLIT
    rows = jnp.pad(masses, (0, -len(masses) % columns)).reshape(-1, columns)
    above = cell_tables(rows.sum(axis=1)) if len(rows) > 1 else ()
    # Without the barrier, XLA would fuse the table into the draws, and build an entry again for each draw.
    return (*above, lax.optimization_barrier(jax.vmap(alias_row)(rows)))


def draw_cells(stream: Stream, tables: tuple[Array, ...], number: Array) -> Array:
    """An independent cell for each distinct `number`. One of mass 0 is never drawn."""
    cell = jnp.zeros(number.shape, jnp.int32)
    for depth, level in enumerate(tables):
        cell = cell * level.shape[1] + draw_from_rows(stream.at(depth).at(number), level, cell)
    return cell


def sample_cells(key: Array, masses: Array, count: int) -> Array:
    return draw_cells(Stream.of(key), cell_tables(masses), jnp.arange(count))
