"""Costly routes that run only if some query needs them."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.scaled import Scaled


def in_passes[T](one_pass: Callable[[Array, T], Scaled], passes: Array, given: T) -> Scaled:
    """Run a traced number of passes, perhaps none. Each query may have an answer in only one of them."""

    def as_floats(number: Array, given: T) -> Array:
        # A derivative works the answers out again, and rounding could then give another split into mantissa and scale.
        # With a mantissa of 1 there is only one.
        mantissa, scale = one_pass(number, given)
        size = lax.stop_gradient(jnp.where(mantissa > jnp.finfo(mantissa.dtype).tiny, mantissa, 1))
        return jnp.stack([mantissa / size, scale + jnp.log(size)])

    return Scaled(*dynamic_sum(as_floats, passes, given, is_rare=True))
