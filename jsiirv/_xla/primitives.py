"""Defining a JAX primitive. All the library's calls to JAX's tables of rules are here."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jsiirv._devices import in_own_settings


def define_primitive(
    name: str,
    run: Callable[..., Array],
    *,
    shape: Callable[..., ShapedArray],
    jvp: Callable[..., tuple[Array, Array]],
    transpose: Callable[..., list[Array | None]],
    batch: Callable[..., Array],
    on_cpu: Callable[..., Array] | None = None,
    batch_is_last: bool = False,
) -> Primitive:
    """A primitive with one result, which the JAX function `run` computes. Every rule also gets its parameters.

    `batch(size, operands, axes)` is called only if some operand has a batch axis, and puts that of its result first,
    or last. A CPU runs `on_cpu` instead, if that is given. Only the one that is needed is ever traced.
    """
    primitive = Primitive(name)

    def batch_if_needed(
        mapped: Any, operands: Sequence[Array], axes: Sequence[int | None], **parameters: object
    ) -> tuple[Array, int | None]:
        if all(axis is None for axis in axes):
            return primitive.bind(*operands, **parameters), None
        result = batch(mapped.size, operands, axes, **parameters)
        return result, result.ndim - 1 if batch_is_last else 0

    primitive.def_impl(in_own_settings(run))
    primitive.def_abstract_eval(in_own_settings(shape))
    for platform, function in ((None, run), ("cpu", on_cpu or run)):
        mlir.register_lowering(primitive, mlir.lower_fun(in_own_settings(function), multiple_results=False), platform)
    ad.primitive_jvps[primitive] = in_own_settings(jvp)
    ad.primitive_transposes[primitive] = in_own_settings(transpose)
    batching.fancy_primitive_batchers[primitive] = in_own_settings(batch_if_needed)
    return primitive


def define_linear(
    name: str,
    run: Callable[..., Array],
    *,
    on_cpu: Callable[..., Array],
    shape: Callable[..., ShapedArray],
    transpose: Callable[..., Array],
) -> Primitive:
    """A primitive that is linear in its one operand, and acts along the last axis."""
    primitive: Primitive = define_primitive(
        name,
        run,
        on_cpu=on_cpu,
        shape=shape,
        jvp=lambda primals, tangents, **parameters: (
            primitive.bind(*primals, **parameters),
            primitive.bind(*tangents, **parameters),
        ),
        transpose=lambda cotangent, operand, **parameters: [
            transpose(ad.instantiate_zeros(cotangent), operand.aval, **parameters)
        ],
        batch=lambda _, operands, axes, **parameters: primitive.bind(
            jnp.moveaxis(operands[0], axes[0], 0), **parameters
        ),
    )
    return primitive


def define_identity(
    name: str,
    *,
    shape: Callable[..., ShapedArray] = lambda operand: operand,
    transpose: Callable[..., Array] | None = None,
    on_cpu: Callable[[Array], Array] | None = None,
) -> Primitive:
    """A primitive that hands on its operand, and tells JAX or XLA something. By default it is its own transpose."""
    primitive = Primitive(name)
    primitive.def_impl(lambda operand, **_: operand)
    primitive.def_abstract_eval(shape)
    mlir.register_lowering(primitive, lambda _, operand, **__: [operand])
    if on_cpu is not None:
        mlir.register_lowering(primitive, mlir.lower_fun(on_cpu, multiple_results=False), "cpu")
    pulled_back = transpose or (lambda cotangent, _: primitive.bind(cotangent))
    ad.deflinear2(primitive, lambda *given, **parameters: [pulled_back(*given, **parameters)])
    batching.defvectorized(primitive)
    return primitive


def shape_of(function: Callable[..., Array], operands: Sequence[ShapedArray]) -> ShapedArray:
    """The shape and type of the function's result."""
    return jax.make_jaxpr(function)(*operands).out_avals[0].update(weak_type=False)
