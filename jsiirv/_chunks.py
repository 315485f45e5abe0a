"""Vectorising over many members in bounded memory."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs

from jsiirv import _precision
from jsiirv._pytree import Shape, map_leaves, reshape_batch

T = TypeVar("T")

_BLOCK = 2**14


def steps_of(program: Jaxpr) -> Iterator[JaxprEqn]:
    """Its own, and those of the programs that it calls."""
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from steps_of(inner)


def _weight(program: Jaxpr) -> int:
    """The size of its largest array; or, since a long program holds many at once, a share of all of theirs."""
    # A table that every call shares may be reshaped, which makes no new array.
    steps = (step for step in steps_of(program) if step.primitive is not jax.lax.reshape_p)
    sizes = [getattr(result.aval, "size", 1) for step in steps for result in step.outvars]
    return max([1, *sizes, sum(sizes) // 200])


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
    # Reverse mode then keeps the intermediate results of one chunk only.
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), padded)
    return jax.tree.map(lambda leaf: leaf.reshape(padded.size, *leaf.shape[2:])[:count], results)


def map_batch_in_chunks(
    function: Callable[..., T], arguments: tuple[Any, ...], batch: Shape, chunk: int | None = None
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


def sum_in_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)` in bounded memory, where it is a sum over their entries to which zeros add nothing."""
    if len(arrays[0]) <= _BLOCK:
        return function(*arrays)
    blocks = [jnp.pad(array, (0, -len(array) % _BLOCK)).reshape(-1, _BLOCK) for array in arrays]
    return map_batch_in_chunks(function, tuple(blocks), (len(blocks[0]),)).sum(axis=0)
