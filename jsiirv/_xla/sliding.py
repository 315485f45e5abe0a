"""Direct convolution of many short rows, with a gradient that is as quick as the value.

XLA vectorises a sum of slices, but not its transpose, a sum of paddings. A sliding product's transpose in either
operand is a sliding product again, so one primitive is closed under every JAX transformation.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_slide_p = Primitive("sliding_products")


def convolve(first: Array, second: Array) -> Array:
    """Along the last axis, which is written out and should be short. The other axes must be equal."""
    reach = first.shape[-1] - 1
    return _slide_p.bind(first[..., ::-1], jnp.pad(second, [(0, 0)] * (second.ndim - 1) + [(reach, reach)]))


def _slide(weights: Array, row: Array) -> Array:
    """Entry r is the sum over i of `weights[..., i] * row[..., r + i]`."""
    # Fused with what makes them, the operands would be worked out again for every product.
    weights, row = lax.optimization_barrier((weights, row))
    size = row.shape[-1] - weights.shape[-1] + 1
    products = (weights[..., i : i + 1] * row[..., i : i + size] for i in range(weights.shape[-1]))
    return lax.optimization_barrier(functools.reduce(operator.add, products))


def _shape(weights: Any, row: Any) -> Any:
    return row.update(shape=(*row.shape[:-1], row.shape[-1] - weights.shape[-1] + 1))


def _transpose(cotangent: Any, weights: Any, row: Any) -> list[Array | None]:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(weights):
        return [_slide_p.bind(cotangent, row), None]
    return [None, convolve(weights, cotangent)]


def _batch(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
    size = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    return _slide_p.bind(*jax.vmap(lambda *pair: pair, tuple(axes), axis_size=size)(*operands)), 0


_slide_p.def_impl(_slide)
_slide_p.def_abstract_eval(_shape)
mlir.register_lowering(_slide_p, mlir.lower_fun(_slide, multiple_results=False))
ad.defjvp(
    _slide_p,
    lambda change, _, row: _slide_p.bind(change, row),
    lambda change, weights, _: _slide_p.bind(weights, change),
)
ad.primitive_transposes[_slide_p] = _transpose
batching.primitive_batchers[_slide_p] = _batch
