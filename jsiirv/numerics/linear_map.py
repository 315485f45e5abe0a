"""A linear function with a transpose of its own, which every JAX transformation can pass.

`custom_vjp` would forbid forward mode, and `custom_jvp` leaves the transpose to JAX, which can find it only for a
function that is made of linear steps. One that rescales its numbers as it goes is linear only as a whole.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.interpreters import ad

from jsiirv._xla.primitives import define_primitive, shape_of

# A function of the linear argument, and then of the leaves of the fixed one.
_Map = Callable[..., Array]


def linear_map[T](
    forward: Callable[[Array, T], Array], backward: Callable[[Array, T], Array], x: Array, fixed: T
) -> Array:
    """`forward(x, fixed)`, which is linear in x, and whose transpose is `backward`. They must close over no tracer."""
    leaves, structure = jax.tree.flatten(fixed)

    def of_leaves(function: Callable[[Array, T], Array]) -> _Map:
        return jax.jit(lambda x, *leaves: function(x, jax.tree.unflatten(structure, leaves)))

    return _map_p.bind(x, *map(jnp.asarray, leaves), forward=of_leaves(forward), backward=of_leaves(backward))


def _apply(*operands: Array, forward: _Map, backward: _Map) -> Array:
    return forward(*operands)


def _shape(*operands: ShapedArray, forward: _Map, backward: _Map) -> ShapedArray:
    return shape_of(forward, operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], **maps: _Map) -> tuple[Array, Array]:
    x, *fixed = primals
    slopes = [] if isinstance(tangents[0], ad.Zero) else [_map_p.bind(tangents[0], *fixed, **maps)]
    if not all(isinstance(tangent, ad.Zero) for tangent in tangents[1:]):
        changes = [ad.instantiate_zeros(tangent) for tangent in tangents[1:]]
        slopes.append(jax.jvp(lambda *fixed: maps["forward"](x, *fixed), fixed, changes)[1])
    return _map_p.bind(*primals, **maps), sum(slopes[1:], slopes[0])


def _transpose(cotangent: Array, x: Array, *fixed: Array, forward: _Map, backward: _Map) -> list[Array | None]:
    pulled_back = _map_p.bind(ad.instantiate_zeros(cotangent), *fixed, forward=backward, backward=forward)
    return [pulled_back, *(None for _ in fixed)]


def _batch(size: int, operands: Sequence[Array], axes: Sequence[int | None], **maps: _Map) -> Array:
    x = jax.vmap(lambda x: x, axes[0], axis_size=size)(operands[0])
    batched = {name: jax.jit(jax.vmap(function, (0, *axes[1:]))) for name, function in maps.items()}
    return _map_p.bind(x, *operands[1:], **batched)


_map_p = define_primitive("linear_map", _apply, shape=_shape, jvp=_jvp, transpose=_transpose, batch=_batch)
