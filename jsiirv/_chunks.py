"""Vectorising over many members in bounded memory."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr

from jsiirv import _precision
from jsiirv._jaxprs import steps_of
from jsiirv._trees import Shape, map_batch, map_leaves, reshape_batch

T = TypeVar("T")
U = TypeVar("U")

# The entries that `sum_in_blocks` takes at once.
_BLOCK = 2**14
# A long program is taken to hold one in this many of all its entries at once.
_LIVE_SHARE = 200
# Up to this many entries, work is done in one piece. It is well above a cache, since a piece may repeat shared work.
MOST_SCRATCH = 2**22


def _weight(program: Jaxpr) -> int:
    """An estimate of the entries that a program holds at once: its largest array, or a share of all its arrays."""
    # A table that every call shares may be reshaped, which makes no new array.
    steps = (step for step in steps_of(program) if step.primitive is not jax.lax.reshape_p)
    sizes = [getattr(result.aval, "size", 1) for step in steps for result in step.outvars]
    return max([1, *sizes, sum(sizes) // _LIVE_SHARE])


def chunk_for(program: Jaxpr) -> int:
    """How many calls of a program to vectorise."""
    return max(1, _precision.working_cells() // _weight(program))


def map_in_chunks(function: Callable[[Array], T], count: int, chunk: int | None = None) -> T:
    """`function(i)` for i below `count`, vectorised over at most `chunk` at a time and compiled once."""
    indices = jnp.arange(count)
    if count == 1:
        # Outside `vmap`, a loop or a branch costs no masking.
        return jax.tree.map(lambda leaf: leaf[None], function(indices[0]))
    if chunk is None:
        # Jitted, so that measuring it and running it share one trace.
        function = jax.jit(function)
        chunk = chunk_for(jax.make_jaxpr(function)(indices.sum()).jaxpr)
    rounds = -(-count // chunk)
    if rounds <= 1:
        return jax.vmap(function)(indices)
    padded = jnp.pad(indices, (0, -count % rounds), mode="edge").reshape(rounds, -1)
    # With the checkpoint, reverse mode keeps the intermediate results of one chunk only.
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), padded)
    return jax.tree.map(lambda leaf: leaf.reshape(padded.size, *leaf.shape[2:])[:count], results)


def map_batch_in_chunks(
    function: Callable[..., T], arguments: tuple[object, ...], batch: Shape, chunk: int | None = None
) -> T:
    """`map_in_chunks` over arguments that all have this batch shape."""
    if not batch:
        return function(*arguments)
    members = math.prod(batch)
    flat = reshape_batch(arguments, batch, (members,))
    if members == 0:
        # An empty axis cannot be indexed, even in a trace that will not run.
        flat = map_leaves(lambda leaf: jnp.zeros_like(leaf, shape=(1, *leaf.shape[1:])), flat)
    results = map_in_chunks(lambda index: function(*map_leaves(lambda leaf: leaf[index], flat)), members, chunk)
    return reshape_batch(results, (members,), batch)


def map_broadcast(function: Callable[..., T], *arguments: tuple[object, Shape]) -> T:
    """`map_batch` in bounded memory."""
    shape = np.broadcast_shapes(*(own for _, own in arguments))
    count = math.prod(shape)
    if count <= 1:
        return map_batch(function, *arguments)
    # Jitted, so that measuring it and running it share one trace.
    function = jax.jit(function)

    def of_member(member: Array) -> T:
        place = jnp.unravel_index(member, shape)
        # An axis of length 1 clips the index, and so broadcasts.
        members = (
            map_leaves(
                lambda leaf, own=own: jnp.asarray(leaf).at[place[len(shape) - len(own) :]].get(mode="clip"), tree
            )
            for tree, own in arguments
        )
        return function(*members)

    program = jax.make_jaxpr(of_member)(0).jaxpr
    if count * _weight(program) <= 4 * MOST_SCRATCH:
        return map_batch(function, *arguments)
    return reshape_batch(map_in_chunks(of_member, count, chunk_for(program)), (count,), shape)


def sum_in_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)` in bounded memory, where it is a sum over their entries to which zeros add nothing."""
    if len(arrays[0]) <= _BLOCK:
        return function(*arrays)
    blocks = [jnp.pad(array, (0, -len(array) % _BLOCK)).reshape(-1, _BLOCK) for array in arrays]
    return map_batch_in_chunks(function, tuple(blocks), (len(blocks[0]),)).sum(axis=0)


def block_for(breadth: int) -> int:
    """How many queries to answer at once, if each takes this many entries of scratch memory."""
    return max(MOST_SCRATCH // breadth, 1)


def map_in_blocks(function: Callable[[U], T], queries: U, block: int) -> T:
    """`function(queries)` on at most `block` entries of their vectors at a time. Its results have that axis last."""
    count = len(jax.tree.leaves(queries)[0])
    blocks = -(-count // block)
    if blocks <= 1:
        return function(queries)
    padded = jax.tree.map(lambda leaf: jnp.pad(leaf, (0, -count % blocks), mode="edge").reshape(blocks, -1), queries)
    results = jax.lax.map(jax.checkpoint(function), padded)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1)[..., :count], results)
