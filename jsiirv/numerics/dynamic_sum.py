"""A sum with a traced number of terms, which every JAX transformation can pass.

Reverse mode cannot pass a `while_loop`, and `vmap` makes a `cond` run both its branches. But a sum's
derivative, transpose and batch are each a sum again, so one primitive is closed under all three. It keeps no
term's intermediate results, and under `vmap` runs only as many terms as the most demanding member needs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.flatten_util import ravel_pytree
from jax.interpreters import ad

from jsiirv import _devices
from jsiirv._xla.primitives import define_primitive, shape_of

# A function of the index, and then of the operands' leaves.
_Term = Callable[..., Array]
# XLA sets memory aside for a loop even if it never runs, and the C library maps a large block afresh in every call,
# which can double the call's time. So a rare sum takes one in this many members at once.
_PARTS_OF_BATCH = 16


def dynamic_sum(
    term: Callable[[Array, Any], Array], count: Array | int, operands: object, *, is_rare: bool = False
) -> Array:
    """The sum of the float arrays `term(i, operands)` for i below `count`. `term` must close over no tracer.

    If a count above 0 `is_rare`, a CPU works only on those members of a batch that have one, and on few at a time.
    """
    leaves, structure = jax.tree.flatten(operands)
    # Members that are picked from a batch on a mesh could not be worked on where they lie.
    mesh = _devices.mesh_of(leaves)
    parts = _PARTS_OF_BATCH if is_rare and _devices.on_cpu() and not (mesh.auto_axes or mesh.explicit_axes) else 1
    return _bind(lambda index, *leaves: term(index, jax.tree.unflatten(structure, leaves)), count, leaves, parts)


def _bind(term: _Term, count: Array | int, operands: Sequence[Array], parts: int) -> Array:
    # Jitted, so that the shape rule and the loop share one trace of it.
    return _sum_p.bind(jnp.asarray(count, jnp.int32), *map(jnp.asarray, operands), term=jax.jit(term), parts=parts)


def _loop(count: Array, *operands: Array, term: _Term, parts: int) -> Array:
    def add(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Kahan's summation: there may be more terms than float32 can add plainly.
        total, lost = state
        more = term(index, *operands) + lost
        return total + more, jnp.where(jnp.isfinite(total + more), more - ((total + more) - total), 0)

    zero = jnp.zeros_like(jax.eval_shape(term, count, *operands))
    # XLA lifts work that does not depend on the index out of a loop, even out of one that will not run. The `cond`
    # skips that work too.
    return lax.cond(count > 0, lambda: lax.fori_loop(jnp.zeros_like(count), count, add, (zero, zero))[0], lambda: zero)


def _shape(*arguments: ShapedArray, term: _Term, parts: int) -> ShapedArray:
    return shape_of(term, arguments)


def _with_some(term: _Term, index: Array, operands: Sequence[Array], chosen: list[int]) -> _Term:
    """`term` as a function of the chosen operands alone."""

    def partial_term(*values: Array) -> Array:
        replaced = dict(zip(chosen, values, strict=True))
        return term(index, *(replaced.get(place, operand) for place, operand in enumerate(operands)))

    return partial_term


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], *, term: _Term, parts: int) -> tuple[Array, Array]:
    count, *operands = primals
    chosen = [place for place, tangent in enumerate(tangents[1:]) if not isinstance(tangent, ad.Zero)]
    known = len(operands)

    def slope(index: Array, *both: Array) -> Array:
        at = [both[place] for place in chosen]
        return jax.jvp(_with_some(term, index, both[:known], chosen), at, list(both[known:]))[1]

    directions = [tangents[1 + place] for place in chosen]
    return _sum_p.bind(*primals, term=term, parts=parts), _bind(slope, count, [*operands, *directions], parts)


def _transpose(cotangent: Array, count: Array, *operands: Any, term: _Term, parts: int) -> list[Array | None]:
    chosen = [place for place, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    filled = [jnp.zeros(x.aval.shape, x.aval.dtype) if ad.is_undefined_primal(x) else x for x in operands]
    unravel = ravel_pytree([filled[place] for place in chosen])[1]

    def pulled_back(index: Array, cotangent: Array, *operands: Array) -> Array:
        # The term is linear in the chosen operands, so its derivative at 0 is the term itself.
        pull = jax.vjp(_with_some(term, index, operands, chosen), *(operands[place] for place in chosen))[1]
        return ravel_pytree(pull(cotangent))[0]

    results = unravel(_bind(pulled_back, count, [ad.instantiate_zeros(cotangent), *filled], parts))
    found = dict(zip(chosen, results, strict=True))
    return [None, *(found.get(place) for place in range(len(operands)))]


def _batch(size: int, arguments: Sequence[Array], axes: Sequence[int | None], *, term: _Term, parts: int) -> Array:
    def member(index: Array, count: Array, *operands: Array) -> Array:
        return jnp.where(index < count, term(index, *operands), 0)

    most = arguments[0].max(initial=0)
    if parts == 1 or size < parts or axes[0] is None:
        return _bind(jax.vmap(member, (None, *axes)), most, arguments, parts)
    together = -(-size // parts)

    def some_members(index: Array, *arguments: Array) -> Array:
        part, index = jnp.divmod(index, jnp.maximum(arguments[0].max(), 1))
        # The list ends with places beyond the batch, whose results are dropped.
        needy = jnp.flatnonzero(arguments[0] > 0, size=parts * together, fill_value=size).reshape(parts, -1)[part]
        taken = (
            whole if axis is None else jnp.take(whole, needy, axis, mode="clip")
            for whole, axis in zip(arguments, axes, strict=True)
        )
        found = jax.vmap(member, (None, *axes))(index, *taken)
        return jnp.zeros((size, *found.shape[1:]), found.dtype).at[needy].add(found, mode="drop")

    return _bind(some_members, most * -(-jnp.sum(arguments[0] > 0) // together), arguments, 1)


_sum_p = define_primitive("dynamic_sum", _loop, shape=_shape, jvp=_jvp, transpose=_transpose, batch=_batch)
