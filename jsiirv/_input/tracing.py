"""The one place that tells concrete numbers from traced ones, and acts on the difference."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _precision

# NumPy where the input is concrete, JAX where it is traced.
Numbers = Any


def is_traced(*trees: Any) -> bool:
    if len(trees) == 1 and isinstance(trees[0], np.ndarray):
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def kept_concrete(*trees: Any) -> contextlib.AbstractContextManager[None]:
    """A context in which work on `trees`, if they are concrete, gives concrete results even under `jit`."""
    return contextlib.nullcontext() if is_traced(*trees) else jax.core.eval_context()


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any array is traced, else NumPy."""
    return jnp if is_traced(*arrays) else np


def narrowed(array: Numbers) -> Numbers:
    """A checked array in the caller's precision."""
    kind = _precision.float_type() if jnp.issubdtype(array.dtype, np.floating) else _precision.int_type()
    return array.astype(kind, copy=False)


def on_device(array: Numbers, shape: tuple[int, ...] | None = None) -> jax.Array:
    """A checked array as a JAX array of that shape, still concrete if it was."""
    array = narrowed(array if shape is None else namespace(array).broadcast_to(array, shape))
    if is_traced(array):
        return array
    with kept_concrete(array):
        # The copy keeps the result apart from an array that the caller may later change.
        return jax.device_put(np.array(array))


def nan_unless(good: Numbers, array: Numbers) -> jax.Array:
    """Mark `array` as bad where not `good`: NaN, or the least integer. It multiplies, so the gradient is NaN too.

    A mask from the host marks nothing, since there a fault has already raised.
    """
    if isinstance(good, bool | np.bool_ | np.ndarray):
        return array
    if jnp.issubdtype(array.dtype, jnp.integer):
        return jnp.where(good, array, _precision.bad_integer())
    return array * jnp.where(good, 1, jnp.nan)


def is_concrete_nan(tree: Any) -> bool:
    """Whether `tree` is known to hold a NaN."""
    return not is_traced(tree) and any(np.isnan(leaf).any() for leaf in jax.tree.leaves(tree))


def require_concrete(tree: Any, message: str, error: type[Exception] = ValueError) -> None:
    if is_traced(tree):
        raise error(message)


def can_show(tree: Any, batch: tuple[int, ...]) -> bool:
    """Whether a repr can show the numbers in `tree`: there is one member, and it is concrete."""
    return not batch and not is_traced(tree)
