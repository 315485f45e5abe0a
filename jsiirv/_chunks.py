"""Vectorising over many members in bounded memory."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr
from jax.sharding import PartitionSpec
from jax.tree_util import Partial

from jsiirv import _devices
from jsiirv._jaxprs import steps_of
from jsiirv._sharding import free_axes
from jsiirv._sizes import next_power_of_two
from jsiirv._trees import Shape, for_leaves, is_shared, map_batch, map_leaves, reshape_batch
from jsiirv._xla.fusion import cpu_barrier

# The entries that `sum_in_blocks` takes at once.
_BLOCK = 2**14
# A long program is taken to hold one in this many of all its entries at once.
_LIVE_SHARE = 200
# Up to this many entries, work is done in one piece. It is well above a cache, since a piece may repeat shared work.
MOST_SCRATCH = 2**22
# A chunk is a multiple of a power of two up to this, which most numbers of threads can share evenly.
_ROUNDEST = 16


def _most_scratch() -> int:
    return MOST_SCRATCH if _devices.on_cpu() else _devices.working_cells()


def _weight(program: Jaxpr) -> int:
    """An estimate of the entries that a program holds at once: its largest array, or a share of all its arrays."""
    # A table that every call shares may be reshaped, which makes no new array.
    steps = (step for step in steps_of(program) if step.primitive is not jax.lax.reshape_p)
    sizes = [getattr(result.aval, "size", 1) for step in steps for result in step.outvars]
    return max([1, *sizes, sum(sizes) // _LIVE_SHARE])


def chunk_for(program: Jaxpr) -> int:
    """How many calls of a program to vectorise."""
    most = max(1, _devices.working_cells() // _weight(program))
    return most - most % _round_unit(most)


def _round_unit(members: int) -> int:
    """A power of two, at most an eighth of them. XLA does not vectorise a loop that its threads share unevenly."""
    return min(next_power_of_two(members // 8 + 1) // 2 or 1, _ROUNDEST)


def _even_chunk(count: int, most: int) -> int:
    """A round size of up to `most`. If an even one divides `count`, that spares the padding, which copies the batch."""
    unit = _round_unit(most)
    dividing = [size for size in range(most - most % 2, most // 2, -2) if count % size == 0]
    rounded = min(range(most - most % unit, most // 2, -unit), key=lambda size: -count % size)
    return max(dividing, key=lambda size: math.gcd(size, unit), default=rounded)


def map_in_chunks[T](function: Callable[[Array], T], count: int, chunk: int | None = None) -> T:
    """`function(i)` for i below `count`, vectorised over at most `chunk` at a time and compiled once."""
    return map_rows(function, (jnp.arange(count),), count, chunk)


def map_rows[T](function: Callable[..., T], arguments: tuple[Any, ...], count: int, chunk: int | None = None) -> T:
    """`function` of each entry along the first axis of the leaves that have batch axes."""

    def first(leaf: Array) -> Array:
        # An empty axis cannot be indexed, even in a trace that will not run.
        return leaf[0] if count else jnp.zeros_like(leaf, shape=leaf.shape[1:])

    if count == 1:
        # Outside `vmap`, a loop or a branch costs no masking.
        return jax.tree.map(lambda leaf: leaf[None], function(*map_leaves(first, arguments)))
    nodes, structure = jax.tree.flatten(arguments, is_shared)
    leaves = [jnp.asarray(node) for node in nodes if not is_shared(node)]

    def of_row(*leaves: Array) -> T:
        own = iter(leaves)
        return function(*jax.tree.unflatten(structure, [node if is_shared(node) else next(own) for node in nodes]))

    if chunk is None:
        # Jitted, so that measuring it and running it share one trace.
        of_row = jax.jit(of_row)
        chunk = chunk_for(jax.make_jaxpr(of_row)(*map(first, leaves)).jaxpr)
    if count <= chunk:
        return jax.vmap(of_row)(*leaves)
    size = _even_chunk(count, chunk)
    rounds = -(-count // size)

    def in_rounds(leaf: Array) -> Array:
        padded = jnp.concatenate([leaf, jnp.broadcast_to(leaf[-1:], (rounds * size - count, *leaf.shape[1:]))])
        return padded.reshape(rounds, size, *leaf.shape[1:])

    # With the checkpoint, reverse mode keeps the intermediate results of one chunk only.
    # XLA's CPU back end does not vectorise a loop that contains a dynamic slice, so the barrier keeps the slice that
    # takes each chunk out of the kernels that read it.
    of_chunk = jax.checkpoint(lambda leaves: jax.vmap(of_row)(*cpu_barrier(leaves)))
    results = jax.lax.map(of_chunk, [*map(in_rounds, leaves)])
    return jax.tree.map(lambda leaf: leaf.reshape(rounds * size, *leaf.shape[2:])[:count], results)


def _dividing_axes(arrays: object, batch: Shape) -> dict[str, int]:
    """The axes of the arrays' mesh among which the batch's first axis can be shared evenly, with their sizes."""
    mesh, axes = _devices.mesh_of(jax.tree.leaves(arrays)), dict[str, int]()
    for name in free_axes(mesh):
        if mesh.shape[name] > 1 and batch[0] and batch[0] % (mesh.shape[name] * math.prod(axes.values())) == 0:
            axes[name] = mesh.shape[name]
    return axes


def among_devices[T](function: Callable[..., T], *arguments: tuple[Any, Shape]) -> T:
    """`function` of (tree, batch shape) pairs that broadcast, with each device of their mesh given its part of them.

    Left to XLA, every device would run every chunk of a loop.
    """
    batch = np.broadcast_shapes(*(own for _, own in arguments))
    if not (axes := _dividing_axes([tree for tree, _ in arguments], batch)):
        return function(*arguments)
    whole, split, trees = PartitionSpec(), PartitionSpec(tuple(axes)), [tree for tree, _ in arguments]
    is_split = [len(own) == len(batch) and own[0] > 1 for _, own in arguments]
    part = batch[0] // math.prod(axes.values())
    shapes = [(part, *own[1:]) if cut else own for (_, own), cut in zip(arguments, is_split, strict=True)]
    specs = [for_leaves(tree, split, whole) if cut else whole for tree, cut in zip(trees, is_split, strict=True)]
    mesh = _devices.mesh_of(jax.tree.leaves(trees))
    return jax.shard_map(
        lambda trees: function(*zip(trees, shapes, strict=True)),
        mesh=mesh,
        in_specs=(specs,),
        out_specs=split,
        axis_names=set(mesh.auto_axes),
        check_vma=False,
    )(trees)


def map_batch_in_chunks[T](
    function: Callable[..., T], arguments: tuple[object, ...], batch: Shape, chunk: int | None = None
) -> T:
    """`map_in_chunks` over arguments that all have this batch shape."""
    if not batch:
        return function(*arguments)
    if _dividing_axes(arguments, batch):
        # `shard_map` gives the right types only to the arrays that it is passed, so a function's own go as arguments.
        whole = Partial(function) if jax.tree_util.all_leaves([function]) else function
        return among_devices(
            lambda shared, own: map_batch_in_chunks(shared[0], own[0], own[1], chunk), (whole, ()), (arguments, batch)
        )
    members = math.prod(batch)
    results = map_rows(function, reshape_batch(arguments, batch, (members,)), members, chunk)
    return reshape_batch(results, (members,), batch)


def map_broadcast[T](function: Callable[..., T], *arguments: tuple[object, Shape]) -> T:
    """`map_batch` in bounded memory."""
    shape = np.broadcast_shapes(*(own for _, own in arguments))
    count = math.prod(shape)
    if count <= 1:
        return map_batch(function, *arguments)
    if _dividing_axes([tree for tree, _ in arguments], shape):
        return among_devices(functools.partial(map_broadcast, function), *arguments)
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
    if count * _weight(program) <= 4 * _most_scratch():
        return map_batch(function, *arguments)
    return reshape_batch(map_in_chunks(of_member, count, chunk_for(program)), (count,), shape)


def sum_in_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)` in bounded memory, where it is a sum over their entries to which zeros add nothing."""
    if len(arrays[0]) <= _BLOCK:
        return function(*arrays)
    blocks = [jnp.pad(array, (0, -len(array) % _BLOCK)).reshape(-1, _BLOCK) for array in arrays]
    return map_batch_in_chunks(function, tuple(blocks), (len(blocks[0]),)).sum(axis=0)


def block_for(breadth: int, *, in_cache: bool = False) -> int:
    """How many queries to answer at once, if each takes this many entries of scratch memory."""
    return max((_devices.working_cells() if in_cache else _most_scratch()) // breadth, 1)


def map_in_blocks[T, U](function: Callable[[U], T], queries: U, block: int) -> T:
    """`function(queries)` on at most `block` entries of their vectors at a time. Its results have that axis last."""
    count = len(jax.tree.leaves(queries)[0])
    blocks = -(-count // block)
    if blocks <= 1:
        return function(queries)
    padded = jax.tree.map(lambda leaf: jnp.pad(leaf, (0, -count % blocks), mode="edge").reshape(blocks, -1), queries)
    results = jax.lax.map(jax.checkpoint(function), padded)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1)[..., :count], results)


def fold(terms: Callable[[Array], Array], count: int, start: Array, *, logs: bool = False) -> Array:
    """`start` plus the terms numbered below `count`, each shaped like it. With `logs`, their exponentials are added.

    A CPU takes them one by one, which keeps its cache. An accelerator takes as many at once as its memory allows.
    """
    plus, total = (jnp.logaddexp, jax.nn.logsumexp) if logs else (jnp.add, jnp.sum)
    together = 1 if _devices.on_cpu() else min(max(_devices.working_cells() // start.size, 1), count)

    def add_block(first: Array, found: Array) -> Array:
        if together == 1:
            return plus(found, terms(first))
        numbers = first * together + jnp.arange(together)
        is_real = jnp.expand_dims(numbers < count, range(1, 1 + start.ndim))
        return plus(found, total(jax.vmap(terms)(jnp.minimum(numbers, count - 1)), axis=0, where=is_real))

    return jax.lax.fori_loop(0, -(-count // together), add_block, start)
