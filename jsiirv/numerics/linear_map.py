"""A linear function with a transpose of its own, which every JAX transformation can pass.

`custom_vjp` would forbid forward mode, and `custom_jvp` leaves the transpose to JAX, which can find it only for a
function that is made of linear steps. One that rescales its numbers as it goes is linear only as a whole.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# Of the linear argument, and then the leaves of the fixed one.
_Map = Callable[..., Array]

_map_p = Primitive("linear_map")


def linear_map(
    forward: Callable[[Array, Any], Array], backward: Callable[[Array, Any], Array], x: Array, fixed: Any
) -> Array:
    """`forward(x, fixed)`, which is linear in x, and whose transpose is `backward`. They must close over no tracer."""
    leaves, structure = jax.tree.flatten(fixed)

    def of_leaves(function: Callable[[Array, Any], Array]) -> _Map:
        return jax.jit(lambda x, *leaves: function(x, jax.tree.unflatten(structure, leaves)))

    return _map_p.bind(x, *map(jnp.asarray, leaves), forward=of_leaves(forward), backward=of_leaves(backward))


def _apply(*operands: Array, forward: _Map, backward: _Map) -> Array:
    return forward(*operands)


def _shape(*operands: Any, forward: _Map, backward: _Map) -> Any:
    result = jax.eval_shape(forward, *operands)
    return jax.core.ShapedArray(result.shape, result.dtype)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **maps: _Map) -> tuple[Array, Array]:
    x, *fixed = primals
    slopes = [] if isinstance(tangents[0], ad.Zero) else [_map_p.bind(tangents[0], *fixed, **maps)]
    if not all(isinstance(tangent, ad.Zero) for tangent in tangents[1:]):
        changes = [ad.instantiate_zeros(tangent) for tangent in tangents[1:]]
        slopes.append(jax.jvp(lambda *fixed: maps["forward"](x, *fixed), fixed, changes)[1])
    return _map_p.bind(*primals, **maps), sum(slopes[1:], slopes[0])


def _transpose(cotangent: Any, x: Any, *fixed: Array, forward: _Map, backward: _Map) -> list[Array | None]:
    pulled_back = _map_p.bind(ad.instantiate_zeros(cotangent), *fixed, forward=backward, backward=forward)
    return [pulled_back, *(None for _ in fixed)]


def _batch(size: Any, operands: Sequence[Array], axes: Sequence[int | None], **maps: _Map) -> tuple[Array, int | None]:
    if all(axis is None for axis in axes):
        return _map_p.bind(*operands, **maps), None
    x = jax.vmap(lambda x: x, axes[0], axis_size=size.size)(operands[0])
    batched = {name: jax.jit(jax.vmap(function, (0, *axes[1:]))) for name, function in maps.items()}
    return _map_p.bind(x, *operands[1:], **batched), 0


_map_p.def_impl(_apply)
_map_p.def_abstract_eval(_shape)
mlir.register_lowering(_map_p, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_map_p] = _jvp
ad.primitive_transposes[_map_p] = _transpose
batching.fancy_primitive_batchers[_map_p] = _batch
