"""Finding the programs that must not run side by side on a CPU.

This guards against a deadlock, so no timing can show when it may go. To tell, take the oldest jax that is supported,
and call jitted `jnp.fft.rfft` and `jnp.linalg.inv` on large batches, again and again, from more threads than there are
cores. A deadlock shows as a process that goes idle and never ends. If there is none, make `waits_in_pool` give False
and run many trials of `js.learners.Fourier`. If those end too, this module and its use in `trials.workers` can go.
"""

import functools

import jax
from jax.extend.core import Jaxpr, Primitive

from jsiirv._jaxprs import steps_of

_WAITING = {value.name for value in vars(jax.lax.linalg).values() if isinstance(value, Primitive)} | {"fft", "ffi_call"}


@functools.lru_cache(maxsize=32)
def waits_in_pool(program: Jaxpr) -> bool:
    """On a CPU, transforms and LAPACK wait for XLA's thread pool from inside it, so several at once can deadlock."""
    return any(step.primitive.name in _WAITING or "callback" in step.primitive.name for step in steps_of(program))
