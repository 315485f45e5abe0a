"""Direct convolution of many short rows, with a gradient that is as quick as the value.

XLA vectorises a sum of slices, but not its transpose, a sum of paddings. A sliding product's transpose in either
operand is a sliding product again, so one primitive is closed under every JAX transformation.
"""

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import ad

from jsiirv._xla.primitives import define_primitive


def convolve(first: Array, second: Array) -> Array:
    """The full convolution along the last axis, which is unrolled and so should be short. Other axes must be equal."""
    reach = first.shape[-1] - 1
    return _slide_p.bind(first[..., ::-1], jnp.pad(second, [(0, 0)] * (second.ndim - 1) + [(reach, reach)]))


def _slide(weights: Array, row: Array) -> Array:
    """Entry r is the sum over i of `weights[..., i] * row[..., r + i]`."""
    # Without the barrier, XLA would fuse in the code that makes the operands, and run it again for every product.
    weights, row = lax.optimization_barrier((weights, row))
    size = row.shape[-1] - weights.shape[-1] + 1
    products = (weights[..., i : i + 1] * row[..., i : i + size] for i in range(weights.shape[-1]))
    return lax.optimization_barrier(functools.reduce(operator.add, products))


def _shape(weights: ShapedArray, row: ShapedArray) -> ShapedArray:
    return row.update(shape=(*row.shape[:-1], row.shape[-1] - weights.shape[-1] + 1))


def _jvp(primals: Sequence[Array], tangents: Sequence[Array | ad.Zero]) -> tuple[Array, Array]:
    result = _slide_p.bind(*primals)
    pairs = ((tangents[0], primals[1]), (primals[0], tangents[1]))
    slopes = [_slide_p.bind(*pair) for pair in pairs if not any(isinstance(part, ad.Zero) for part in pair)]
    return result, functools.reduce(operator.add, slopes)


def _transpose(cotangent: Array, weights: Array, row: Array) -> list[Array | None]:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(weights):
        return [_slide_p.bind(cotangent, row), None]
    return [None, convolve(weights, cotangent)]


def _batch(size: int, operands: Sequence[Array], axes: Sequence[int | None]) -> Array:
    return _slide_p.bind(*jax.vmap(lambda *pair: pair, tuple(axes), axis_size=size)(*operands))


_slide_p = define_primitive("sliding_products", _slide, shape=_shape, jvp=_jvp, transpose=_transpose, batch=_batch)
