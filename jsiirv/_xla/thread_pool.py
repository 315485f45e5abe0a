"""Finding the programs that must not run side by side on a CPU."""

import functools

import jax
from jax.extend.core import Jaxpr, Primitive

from jsiirv._jaxprs import steps_of

_WAITING = {value.name for value in vars(jax.lax.linalg).values() if isinstance(value, Primitive)} | {"fft", "ffi_call"}


@functools.lru_cache(maxsize=32)
def waits_in_pool(program: Jaxpr) -> bool:
    """On a CPU, transforms and LAPACK wait for XLA's thread pool from inside it, so several at once can deadlock."""
    return any(step.primitive.name in _WAITING or "callback" in step.primitive.name for step in steps_of(program))
