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

from jsiirv._xla.primitives import define_primitive, shape_of

# A function of the index, and then of the operands' leaves.
_Term = Callable[..., Array]


def dynamic_sum(term: Callable[[Array, Any], Array], count: Array | int, operands: object) -> Array:
    """The sum of the float arrays `term(i, operands)` for i below `count`. `term` must close over no tracer."""
    leaves, structure = jax.tree.flatten(operands)
    return _bind(lambda index, *leaves: term(index, jax.tree.unflatten(structure, leaves)), count, leaves)


def _bind(term: _Term, count: Array | int, operands: Sequence[Array]) -> Array:
    # Jitted, so that the shape rule and the loop share one trace of it.
    return _sum_p.bind(jnp.asarray(count, jnp.int32), *map(jnp.asarray, operands), term=jax.jit(term))


def _loop(count: Array, *operands: Array, term: _Term) -> Array:
    def add(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Kahan's summation: there may be more terms than float32 can add plainly.
        total, lost = state
        more = term(index, *operands) + lost
        return total + more, jnp.where(jnp.isfinite(total + more), more - ((total + more) - total), 0)

    zero = jnp.zeros_like(jax.eval_shape(term, count, *operands))
    # XLA lifts work that does not depend on the index out of a loop, even out of one that will not run. The `cond`
    # skips that work too.
    return lax.cond(count > 0, lambda: lax.fori_loop(jnp.zeros_like(count), count, add, (zero, zero))[0], lambda: zero)


def _shape(*arguments: ShapedArray, term: _Term) -> ShapedArray:
    return shape_of(term, arguments)


def _with_some(term: _Term, index: Array, operands: Sequence[Array], chosen: list[int]) -> _Term:
    """`term` as a function of the chosen operands alone."""

    def partial_term(*values: Array) -> Array:
        replaced = dict(zip(chosen, values, strict=True))
        return term(index, *(replaced.get(place, operand) for place, operand in enumerate(operands)))

    return partial_term


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], *, term: _Term) -> tuple[Array, Array]:
    count, *operands = primals
    chosen = [place for place, tangent in enumerate(tangents[1:]) if not isinstance(tangent, ad.Zero)]
    known = len(operands)

    def slope(index: Array, *both: Array) -> Array:
        at = [both[place] for place in chosen]
        return jax.jvp(_with_some(term, index, both[:known], chosen), at, list(both[known:]))[1]

    directions = [tangents[1 + place] for place in chosen]
    return _sum_p.bind(*primals, term=term), _bind(slope, count, [*operands, *directions])


def _transpose(cotangent: Array, count: Array, *operands: Any, term: _Term) -> list[Array | None]:
    chosen = [place for place, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    filled = [jnp.zeros(x.aval.shape, x.aval.dtype) if ad.is_undefined_primal(x) else x for x in operands]
    unravel = ravel_pytree([filled[place] for place in chosen])[1]

    def pulled_back(index: Array, cotangent: Array, *operands: Array) -> Array:
        # The term is linear in the chosen operands, so its derivative at 0 is the term itself.
        pull = jax.vjp(_with_some(term, index, operands, chosen), *(operands[place] for place in chosen))[1]
        return ravel_pytree(pull(cotangent))[0]

    results = unravel(_bind(pulled_back, count, [ad.instantiate_zeros(cotangent), *filled]))
    found = dict(zip(chosen, results, strict=True))
    return [None, *(found.get(place) for place in range(len(operands)))]


def _batch(_size: int, arguments: Sequence[Array], axes: Sequence[int | None], *, term: _Term) -> Array:
    def member(index: Array, count: Array, *operands: Array) -> Array:
        return jnp.where(index < count, term(index, *operands), 0)

    return _bind(jax.vmap(member, (None, *axes)), arguments[0].max(initial=0), arguments)


_sum_p = define_primitive("dynamic_sum", _loop, shape=_shape, jvp=_jvp, transpose=_transpose, batch=_batch)
