"""Finding the programs that must not run side by side on a CPU. The library's own never are such, but users' may be.

This guards against a deadlock, so no timing can show when it may go. To tell, make `waits_in_pool` give False, and run
the test of LAPACK on many devices. A deadlock shows as a process that goes idle.
"""

import functools

import jax
from jax.extend.core import Jaxpr, Primitive

from jsiirv._jaxprs import steps_of

_WAITING = {value.name for value in vars(jax.lax.linalg).values() if isinstance(value, Primitive)} | {"fft", "ffi_call"}


@functools.lru_cache(maxsize=32)
def waits_in_pool(program: Jaxpr) -> bool:
    """On a CPU, LAPACK and JAX's own transforms may wait for XLA's thread pool from inside it, and so deadlock."""
    return any(step.primitive.name in _WAITING or "callback" in step.primitive.name for step in steps_of(program))
