"""Direct convolution of many short rows, with a gradient that is as quick as the value.

XLA vectorises a sum of slices, but not its transpose, a sum of paddings. A sliding product's transpose in either
operand is a sliding product again, so one primitive is closed under every JAX transformation.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad

from jsiirv._xla.primitives import define_primitive


def convolve(first: Array, second: Array, axis: Literal[0, -1] = -1) -> Array:
    """The full convolution along this axis, which is unrolled and so should be short. Other axes must be equal.

    Rows that are too short to fill a vector register should lie along the first axis. A batch that `vmap` adds then
    goes last, and fills it.
    """
    padding = [(0, 0)] * second.ndim
    padding[axis] = (first.shape[axis] - 1,) * 2
    return _SLIDES[axis].bind(lax.rev(first, [axis % first.ndim]), jnp.pad(second, padding))


def _slide(axis: int, weights: Array, row: Array) -> Array:
    """Entry r is the sum over i of `weights[i] * row[r + i]`."""
    # Without the barrier, XLA would fuse in the code that makes the operands, and run it again for every product.
    weights, row = lax.optimization_barrier((weights, row))
    part, size = functools.partial(lax.slice_in_dim, axis=axis), row.shape[axis] - weights.shape[axis] + 1
    products = (part(weights, i, i + 1) * part(row, i, i + size) for i in range(weights.shape[axis]))
    return lax.optimization_barrier(functools.reduce(operator.add, products))


def _shape(axis: int, weights: ShapedArray, row: ShapedArray) -> ShapedArray:
    shape = list(row.shape)
    shape[axis] -= weights.shape[axis] - 1
    return row.update(shape=tuple(shape))


def _jvp(axis: int, primals: Sequence[Array], tangents: Sequence[Array | ad.Zero]) -> tuple[Array, Array]:
    pairs = ((tangents[0], primals[1]), (primals[0], tangents[1]))
    slopes = [_SLIDES[axis].bind(*pair) for pair in pairs if not any(isinstance(part, ad.Zero) for part in pair)]
    return _SLIDES[axis].bind(*primals), functools.reduce(operator.add, slopes)


def _transpose(axis: Literal[0, -1], cotangent: Array, weights: Array, row: Array) -> list[Array | None]:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(weights):
        return [_SLIDES[axis].bind(cotangent, row), None]
    return [None, convolve(weights, cotangent, axis)]


def _batch(axis: int, size: int, operands: Sequence[Array], axes: Sequence[int | None]) -> Array:
    return _SLIDES[axis].bind(*jax.vmap(lambda *pair: pair, tuple(axes), -1 - axis, axis_size=size)(*operands))


def _along(axis: Literal[0, -1]) -> Primitive:
    run, shape, jvp, transpose, batch = (
        functools.partial(rule, axis) for rule in list[Any]([_slide, _shape, _jvp, _transpose, _batch])
    )
    name = f"sliding_products_{'last' if axis else 'first'}"
    return define_primitive(name, run, shape=shape, jvp=jvp, transpose=transpose, batch=batch, batch_is_last=not axis)


_SLIDES: dict[int, Primitive] = {0: _along(0), -1: _along(-1)}
