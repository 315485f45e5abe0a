"""The table of a sum, by a product tree whose nodes keep only a window round their mean.

A node of m terms needs a window about sqrt(m) wide, so the levels shrink and the whole costs O(n).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import add_up_in_rows, lookup
from jsiirv.numerics.floats import as_float
from jsiirv.sums import convolution
from jsiirv.sums.plan import Block, Extent, Layout, Plan
from jsiirv.sums.powers import repeated_terms

# Nodes up to this wide are convolved directly. In float32 a transform costs more and a product less.
_WIDEST_DIRECT, _WIDEST_DIRECT_IN_SINGLE = 56, 80
# How many nodes one transform merges.
_GROUP = 8
_FEWEST_IN_CHUNK = 256
# In float32, a level with more nodes than this would gather too much noise from plain transforms, so it splits them.
_MOST_PLAIN_NODES = 256


class _Nodes(NamedTuple):
    masses: Array  # [nodes, extent.width]
    start: Array  # [nodes]: the value of each window's first cell.
    extent: Extent
    squares: int | None = None  # Of all the nodes together, if they come in falling order.


class _Rows(NamedTuple):
    probs: Array  # [k, rows]
    values: Array | None  # None stands for 0..k-1.
    starts: Array | None = None  # What is added to each row's values.


class _Tree(NamedTuple):
    """What is fixed while nodes are merged."""

    extent: Extent
    holes: bool  # Whether a value between two possible ones may be impossible.
    chunks: int = 1  # How many such trees make up the whole sum.


def tree_table(probs: Array, layout: Layout, width: int) -> tuple[Array, Array]:
    """From `probs[k, rows]`, this many masses of the light terms' sum, and the value of the first cell."""
    plan = layout.plan
    tree = _Tree(plan.light._replace(most=width), plan.holes)
    rows = _Rows(probs, None if layout.values is None else jnp.asarray(layout.values))
    copied = rows if layout.bundles is None else _bundled(rows, jnp.asarray(layout.bundles))
    entering, first = [], 0
    for block in plan.blocks:
        block = block._replace(extent=block.extent._replace(most=width)) if block.powered else block
        leaves = functools.partial(_leaves, rows if block.powered else copied, layout, block)
        entering.append(_block_nodes(leaves, first, block, tree))
        first += block.rows
    (masses,), (origin,), extent, _ = _merge_all(entering, tree)
    # Keep the window inside the exact span, which the plan only bounds.
    wanted = origin + (centred_start(masses, width) if extent.width > width else 0)
    start = jnp.clip(wanted, 0, jnp.maximum(layout.span + 1 - width, 0))
    return lookup(masses, start - origin + jnp.arange(width)), start


def centred_start(masses: Array, width: int) -> Array:
    """The first cell of a window of this width round the mean of these masses."""
    return _centred(_mean_cell(masses), width)


def _bundled(rows: _Rows, bundles: Array) -> _Rows:
    """Each bundle as one term. How many of its rows take their greater value is a short sum of 0/1 terms."""
    assert rows.values is not None
    rising = jnp.where(rows.values[0] > rows.values[1], rows.probs[::-1], rows.probs)
    (members, count), ranges = bundles.shape, rows.values.max(axis=0)[bundles[0]]
    masses, extent = convolution.direct_levels(rising.T[bundles.reshape(-1)], count), Extent(members, members)
    first = jnp.zeros(count, ranges.dtype)
    if extent.width <= members:
        masses, first, *_ = _window(masses, first, _mean_cell(masses), extent)
    return _Rows(masses.T, jnp.arange(extent.width)[:, None] * ranges, first * ranges)


def binary_levels(leaves: Array, plan: Plan) -> list[tuple[Array, Array]]:
    """The masses and first values of every level of a tree of pairs, from a power-of-two number of leaves up."""
    levels = [_Nodes(leaves, jnp.zeros(len(leaves), _precision.int_type()), Extent(plan.widest, plan.widest**2))]
    while len(levels[-1].start) > 1:
        levels.append(_merged(levels[-1], _Tree(plan.extent, plan.holes), room=0))
    return [(nodes.masses, nodes.start) for nodes in levels]


def _block_nodes(leaves: Callable[[Array | int, int], _Nodes], first: int, block: Block, tree: _Tree) -> _Nodes:
    """A block's leaves; or, if they would not fit the cache, one node for each chunk of them."""
    fitting = _devices.working_cells() // block.extent.width
    # A chunk of few leaves would be merged at its full width, which costs more than leaving the cache.
    fitting = max(fitting, min(_FEWEST_IN_CHUNK, _GROUP * fitting))
    # Chunks must divide the block evenly, and `n & -n` is the largest power of two that divides n.
    rows = min(next_power_of_two(max(fitting, _GROUP)), block.rows & -block.rows)
    if block.rows <= max(fitting, rows):
        return leaves(first, block.rows)._replace(squares=block.squares)
    chunks = block.rows // rows

    def one_chunk(index: Array) -> tuple[Array, Array]:
        root = _merge_all([leaves(first + index * rows, rows)], tree._replace(chunks=chunks))
        return root.masses, root.start

    masses, start = lax.map(jax.checkpoint(one_chunk), jnp.arange(chunks))
    extent = block.extent.times(rows, tree.extent) if rows > 1 else block.extent
    return _Nodes(masses[:, 0], start[:, 0], extent)


def _leaves(source: _Rows, layout: Layout, block: Block, first: Array | int, rows: int) -> _Nodes:
    (probs, listed, starts), width = source, block.extent.width
    k = len(probs)

    def of_rows(array: Array, axis: int) -> Array:
        if layout.rows_by_block is None:
            return lax.dynamic_slice_in_dim(array, first, rows, axis)
        return jnp.take(array, lax.dynamic_slice_in_dim(layout.rows_by_block, first, rows), axis, mode="clip")

    # XLA's CPU back end does not vectorise a loop that contains a dynamic slice. The barrier keeps the slice in a
    # kernel of its own.
    terms = cpu_barrier(of_rows(probs, 1))
    start = jnp.zeros(rows, _precision.int_type()) if starts is None else of_rows(starts, 0)
    if listed is None and not block.powered:
        return _Nodes(jnp.pad(terms.T, ((0, 0), (0, width - k))), start, block.extent)
    values = jnp.broadcast_to(jnp.arange(k)[:, None], terms.shape) if listed is None else of_rows(listed, 1)
    if not block.powered:
        # A bundle with few members lists values that are beyond its range, and have no mass.
        return _Nodes(add_up_in_rows(jnp.minimum(values, width - 1), terms, width), start, block.extent)
    counts = of_rows(jnp.asarray(layout.counts), 0)
    mean = as_float(counts) * jnp.sum(terms * values, axis=0)
    return _window(repeated_terms(terms, values, counts, width), start, mean, block.extent)


def _merge_all(entering: list[_Nodes], tree: _Tree) -> _Nodes:
    """Merge from the narrowest up. A block joins when the nodes have grown to about its width."""
    pool, *waiting = sorted(entering, key=lambda nodes: nodes.extent.width)
    while waiting or len(pool.start) > 1:
        count = len(pool.start)
        room = waiting[0].extent.width if waiting else None
        if room is not None and (count == 1 or 4 * room < 5 * pool.extent.times(2, tree.extent).width - 8):
            pool = _joined(pool, waiting.pop(0))
        else:
            pool = _merged(pool, tree, room)
    return pool


def _joined(first: _Nodes, second: _Nodes) -> _Nodes:
    widest = max(first.extent.width, second.extent.width)
    extent = Extent(*map(max, first.extent, second.extent, strict=True))._replace(most=widest)
    both = (first, second)
    masses = [jnp.pad(nodes.masses, ((0, 0), (0, extent.width - nodes.extent.width))) for nodes in both]
    return _Nodes(jnp.concatenate(masses), jnp.concatenate([first.start, second.start]), extent)


def _merged(pool: _Nodes, tree: _Tree, room: int | None) -> _Nodes:
    """One level up, to a width of about `room` at most."""
    count = len(pool.start)
    direct = pool.extent.width <= (_WIDEST_DIRECT_IN_SINGLE if _precision.is_single() else _WIDEST_DIRECT)
    # In float32 a cut at the noise floor is safe only for a few nodes, each with one hump.
    split = _precision.is_single() and (tree.holes or count * tree.chunks > _MOST_PLAIN_NODES)
    # A large group pays only once its window is much narrower than its range.
    windowed = _of_groups(pool, _GROUP, tree).width < _GROUP // 2 * pool.extent.width
    most = _GROUP if windowed else _GROUP // 2
    group = 2 if direct or split else count if count <= 2 * most else most
    while room is not None and group > 2 and pool.extent.times(group, tree.extent).width > room + 1:
        group -= 1
    missing = -count % group
    surely_zero = jnp.zeros((missing, pool.extent.width), pool.masses.dtype).at[:, 0].set(1)
    masses = jnp.concatenate([pool.masses, surely_zero]).reshape(group, -1, pool.extent.width)
    start = jnp.pad(pool.start, (0, missing)).reshape(group, -1).sum(axis=0)
    extent = _of_groups(pool, group, tree)
    if direct:
        merged = convolution.direct_pairs(masses[0], masses[1])
    elif split:
        merged = convolution.split_pairs(masses, holes=tree.holes)
    else:
        merged = convolution.fourier_groups(masses, max(extent.width, pool.extent.width))
    if extent.width > extent.span and extent.width <= merged.shape[-1]:
        kept = merged[:, : extent.width]
        return _Nodes(kept if direct else kept / kept.sum(axis=-1, keepdims=True), start, extent, pool.squares)
    return _window(merged, start, _mean_cell(masses).sum(axis=0), extent)._replace(squares=pool.squares)


def _of_groups(pool: _Nodes, group: int, tree: _Tree) -> Extent:
    """A group takes every m-th node. If they fall in size, it holds at most an m-th of the whole, and one node more."""
    extent, groups = pool.extent.times(group, tree.extent), -(-len(pool.start) // group)
    if pool.squares is None:
        return extent
    return extent._replace(squares=min(extent.squares, pool.squares // groups + pool.extent.squares))


def _mean_cell(masses: Array) -> Array:
    masses = lax.stop_gradient(masses)
    return jnp.sum(masses * jnp.arange(masses.shape[-1]), axis=-1) / jnp.sum(masses, axis=-1)


def _centred(mean: Array, width: int) -> Array:
    """The first cell of a window of this width round the mean."""
    return jnp.round(jnp.nan_to_num(mean) - (width - 1) / 2).astype(_precision.int_type())


def _window(cyclic: Array, start: Array, mean: Array, extent: Extent) -> _Nodes:
    """Unwrap a law that is known modulo its length, given its `mean` as measured from `start`."""
    size = cyclic.shape[-1]
    shift = jnp.clip(_centred(mean, extent.width), 0, extent.span + 1 - extent.width)
    twice = jnp.concatenate([cyclic, cyclic[:, : extent.width]], axis=-1)
    masses = jax.vmap(lambda row, first: lax.dynamic_slice_in_dim(row, first, extent.width))(twice, shift % size)
    return _Nodes(masses / masses.sum(axis=-1, keepdims=True), start + shift, extent)
