"""Steering what happens when a derivative is taken, at no cost to a call that takes none."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


@jax.custom_jvp
def slope_only(x: Array) -> Array:
    """0, with the derivative of x. Where none is taken, the compiler drops the work behind x."""
    return jnp.zeros_like(x)


slope_only.defjvp(lambda primals, tangents: (slope_only(primals[0]), tangents[0]))


@jax.custom_jvp
def is_differentiated(x: Array) -> Array:
    """1.0 if a derivative in x is being taken, else 0.0, so that only derivatives pay for their accuracy."""
    return jnp.zeros(())


is_differentiated.defjvp(lambda primals, tangents: (jnp.ones(()), jnp.zeros(())))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_derivatives(reason: str, x: Array) -> Array:
    """x. A derivative that passes through it raises TypeError with this reason."""
    return x


def _refuse(reason: str, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    if isinstance(tangents[0], SymbolicZero):
        return refusing_derivatives(reason, primals[0]), tangents[0]
    raise TypeError(reason)


refusing_derivatives.defjvp(_refuse, symbolic_zeros=True)
