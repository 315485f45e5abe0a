"""Defining a JAX primitive. All the library's calls to JAX's tables of rules are here."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def define_primitive(
    name: str,
    run: Callable[..., Array],
    *,
    shape: Callable[..., ShapedArray],
    jvp: Callable[..., tuple[Array, Array]],
    transpose: Callable[..., list[Array | None]],
    batch: Callable[..., Array],
) -> Primitive:
    """A primitive with one result, which the JAX function `run` computes. Every rule also gets its parameters.

    `batch(size, operands, axes)` is called only if some operand has a batch axis, and puts that of its result first.
    """
    primitive = Primitive(name)

    def batch_if_needed(
        mapped: Any, operands: Sequence[Array], axes: Sequence[int | None], **parameters: object
    ) -> tuple[Array, int | None]:
        if all(axis is None for axis in axes):
            return primitive.bind(*operands, **parameters), None
        return batch(mapped.size, operands, axes, **parameters), 0

    primitive.def_impl(run)
    primitive.def_abstract_eval(shape)
    mlir.register_lowering(primitive, mlir.lower_fun(run, multiple_results=False))
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    batching.fancy_primitive_batchers[primitive] = batch_if_needed
    return primitive


def shape_of(function: Callable[..., Array], operands: Sequence[ShapedArray]) -> ShapedArray:
    """The shape and type of the function's result."""
    result = jax.eval_shape(function, *operands)
    return ShapedArray(result.shape, result.dtype)
