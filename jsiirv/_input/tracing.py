"""The one place that tells concrete numbers from traced ones, and acts on the difference."""

import contextlib
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _precision

# A JAX array where the input is traced, and a NumPy array where it is concrete. mypy checks every use against the JAX
# array. `Any` stands for the NumPy one, because laws keep those in fields that are declared as JAX arrays.
Numbers = jax.Array | Any


def is_traced(*trees: object) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`, so that its value cannot be read."""
    # The commonest case is answered without the cost of flattening a pytree.
    if len(trees) == 1 and isinstance(trees[0], np.ndarray):
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def kept_concrete(*trees: object) -> contextlib.AbstractContextManager[None]:
    """A context in which work on `trees`, if they are concrete, gives concrete results even under `jit`."""
    return contextlib.nullcontext() if is_traced(*trees) else jax.core.eval_context()


def namespace(*arrays: object) -> ModuleType:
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

    A NumPy mask leaves `array` as it is: it comes from a check of concrete input, which would have raised on a fault.
    """
    if isinstance(good, bool | np.bool_ | np.ndarray):
        return array
    if jnp.issubdtype(array.dtype, jnp.integer):
        return jnp.where(good, array, _precision.bad_integer())
    return array * jnp.where(good, 1, jnp.nan)


def is_concrete_nan(tree: object) -> bool:
    """Whether `tree` is known to hold a NaN."""
    return not is_traced(tree) and any(np.isnan(leaf).any() for leaf in jax.tree.leaves(tree))


def require_concrete(tree: object, message: str, error: type[Exception] = ValueError) -> None:
    """Raise `error(message)` if any leaf of `tree` is traced."""
    if is_traced(tree):
        raise error(message)


def can_show(tree: object, batch: tuple[int, ...]) -> bool:
    """Whether a repr can show the numbers in `tree`: there is one member, and it is concrete."""
    return not batch and not is_traced(tree)
