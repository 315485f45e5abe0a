"""Drawing from the components of a mixture, at a cost that follows the draws and not the components times the draws."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv._chunks import map_in_chunks
from jsiirv._programs import LEAST_LENGTH
from jsiirv._sizes import next_power_of_two
from jsiirv._trees import map_batch, map_leaves
from jsiirv._xla.indexing import occurrences, rank
from jsiirv._xla.running import running_total
from jsiirv.laws.law import Law

# Up to this many components, drawing from them all is quicker than sorting the draws by component.
_FEW = 8

# From one component, a key and a number of draws, which lie along the first axis of the result.
Draw = Callable[[Law, Array, int], Array]


def draw_from_chosen(draw: Draw, key: Array, groups: tuple[Law, ...], chosen: Array) -> Array:
    """One draw from each of the components `chosen`, which are numbered through the groups in turn."""
    draws, first = None, 0
    for group in groups:
        # One key serves every group, since each draw keeps only one of them.
        found = _from_group(draw, key, group, jnp.clip(chosen - first, 0, group.batch_shape[0] - 1))
        draws = (
            found if draws is None else jnp.where(jnp.expand_dims(chosen >= first, range(1, found.ndim)), found, draws)
        )
        first += group.batch_shape[0]
    assert draws is not None
    return draws


def _from_group(draw: Draw, key: Array, group: Law, chosen: Array) -> Array:
    (components,), count = group.batch_shape, len(chosen)
    if components <= _FEW or not count:
        return map_batch(lambda law: draw(law, key, count), (group, group.batch_shape))[chosen, jnp.arange(count)]
    # How often each component is chosen is not known when compiling. So each gets as many blocks of one fixed size as
    # it needs, and the number of blocks in all has a static bound. A plain call pads `count` and a jitted one may not;
    # the size is rounded so that it is the same for both, and they draw alike.
    size = -(-next_power_of_two(max(count, LEAST_LENGTH)) // components)
    place, wanted = occurrences(chosen, components)
    blocks = -(-wanted // size)
    block_ends = running_total(blocks)

    def of_block(block: Array) -> Array:
        component = jnp.minimum(rank(block_ends, block, inclusive=True), components - 1)
        own_key = jax.random.fold_in(jax.random.fold_in(key, component), block - (block_ends - blocks)[component])
        return draw(map_leaves(lambda leaf: leaf[component], group), own_key, size)

    drawn = map_in_chunks(of_block, min(count, count // size + components))
    return drawn[(block_ends - blocks)[chosen] + place // size, place % size]
