"""Sums over a range of integers whose length is traced, in bounded memory, with every derivative."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jsiirv.kernels.numerics import as_float, difference, nan_unless

_CHUNK = 4096
MOST_POINTS = 2**29

_Summand = Callable[[Array, list[Array], Array, Array], Array]


def sum_over(summand: Callable[[Any, Array, Array], Array], operands: Any, low: Array, high: Array) -> Array:
    """Add `summand(operands, x, weight)` over chunks x that cover low..high; `weight` is 0 on any padding.

    A range of more than `MOST_POINTS` gives NaN.
    """
    leaves, structure = jax.tree.flatten(operands)
    is_float = [jnp.issubdtype(jnp.result_type(leaf), jnp.floating) for leaf in leaves]
    floats, unravel = ravel_pytree([leaf for leaf, chosen in zip(leaves, is_float, strict=True) if chosen])
    integers = [leaf for leaf, chosen in zip(leaves, is_float, strict=True) if not chosen]

    def of_parts(floats: Array, integers: list[Array], x: Array, weight: Array) -> Array:
        parts = {True: iter(unravel(floats)), False: iter(integers)}
        return summand(structure.unflatten([next(parts[chosen]) for chosen in is_float]), x, weight)

    length = difference(high, low)
    fits = length < MOST_POINTS
    points = jnp.where(fits & (length >= 0), high - low + 1, 0)
    return nan_unless(fits, _loop(of_parts, floats, integers, low, points))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _loop(summand: _Summand, floats: Array, integers: list[Array], low: Array, points: Array) -> Array:
    def part(chunk: Array) -> Array:
        index = chunk * _CHUNK + jnp.arange(_CHUNK)
        return summand(floats, integers, low + index, as_float(index < points))

    def add(chunk: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Kahan's summation: there may be more chunks than float32 can add plainly.
        total, lost = state
        term = part(chunk) + lost
        return total + term, jnp.where(jnp.isfinite(total + term), term - ((total + term) - total), 0)

    zero = jnp.zeros_like(jax.eval_shape(part, points))
    return lax.fori_loop(0, -(-points // _CHUNK), add, (zero, zero))[0]


@_loop.defjvp
def _loop_jvp(summand: _Summand, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Reverse mode cannot pass a loop of traced length, so the loop adds up the Jacobian itself.
    jacobian = _loop(jax.jacrev(summand), *primals)
    return _loop(summand, *primals), jnp.sum(jacobian * tangents[0], axis=-1)
