"""Running sums and maxima."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.kernels.numerics import first_and_last, with_value

# Beyond this, even the sum of what each addition rounds off would drift.
_LONGEST_RUN_IN_SINGLE = 2**12


def _running(
    step: Callable[[Any, Array], tuple[Any, Array]], start: Any, tree: Any, array: Array, reverse: bool
) -> Array:
    """Along the first axis. On a CPU, a plain loop takes a third of the time of XLA's `tree`."""
    if not len(array):
        return array
    return lax.platform_dependent(
        array,
        cpu=lambda array: lax.scan(step, start, array, reverse=reverse)[1],
        default=lambda array: tree(array, reverse=reverse),
    )


@functools.partial(jax.jit, static_argnames="reverse")
def running_total(array: Array, *, reverse: bool = False) -> Array:
    """The cumulative sums of finite numbers along the first axis."""
    zero = jnp.zeros(array.shape[1:], array.dtype)
    if jnp.issubdtype(array.dtype, jnp.integer):
        return _running(lambda total, entry: (total + entry,) * 2, zero, lax.cumsum, array, reverse)
    if _precision.is_single() and len(array) > _LONGEST_RUN_IN_SINGLE:
        return lax.cumsum(array, reverse=reverse)

    def add(state: tuple[Array, Array], entry: Array) -> tuple[tuple[Array, Array], Array]:
        # What each addition rounds off is kept apart, or a long run would drift.
        total = state[0] + entry
        lost = state[1] + (entry - (total - state[0]))
        return (total, lost), total + lost

    return _running(add, (zero, zero), lax.cumsum, array, reverse)


@functools.partial(jax.jit, static_argnames="reverse")
def running_max(array: Array, *, reverse: bool = False) -> Array:
    start = array[-1 if reverse else 0]
    return _running(lambda most, entry: (jnp.maximum(most, entry),) * 2, start, lax.cummax, array, reverse)


def tail_sums(masses: Array, *, upper: bool) -> Array:
    """The mass below (or from) each of the len(masses) + 1 boundaries between cells."""
    sums = running_total(masses, reverse=upper)
    # Rounding can make the sums fall, or rise over an empty cell.
    steady = running_max(lax.stop_gradient(jnp.where(masses > 0, sums, 0)), reverse=upper)
    return jnp.pad(with_value(steady, sums), (0, 1) if upper else (1, 0))


def bulk_cells(masses: Array, negligible: float) -> tuple[Array, Array]:
    """The first and last cell of a run that leaves out at most `negligible` of the mass."""
    masses = lax.stop_gradient(masses)
    below, above = running_total(masses), running_total(masses, reverse=True)
    return first_and_last((below > negligible / 2) & (above > negligible / 2))
