"""The one place that tells concrete numbers from traced ones, and acts on the difference."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Concatenate

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jsiirv import _devices, _precision
from jsiirv._xla.padding import aligned_zeros

# A NumPy array where the input is on the host, and a JAX array where it is not. mypy checks every use against the JAX
# array. `Any` stands for the NumPy one, because laws keep those in fields that are declared as JAX arrays.
Numbers = jax.Array | Any


def is_traced(*trees: object) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`, so that its value cannot be read."""
    # The commonest case is answered without the cost of flattening a pytree.
    if len(trees) == 1 and isinstance(trees[0], np.ndarray):
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_staging(*trees: object) -> bool:
    """Whether work on `trees` would be traced. Under `jit`, that is so even if they are concrete."""
    return is_traced(*trees, jax.lax.neg(np.int32(0)))


def is_plain_call() -> bool:
    """Whether the caller is outside every `jit`, `vmap` and `grad`. Unlike `is_staging`, this runs no program."""
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(current == get_opaque_trace_state())


def is_off_host(*trees: object) -> bool:
    """Whether any leaf is traced, was put on a device, or lies on an accelerator. NumPy must not read such arrays."""
    if len(trees) == 1 and isinstance(trees[0], np.ndarray):
        return False
    arrays = (leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array))
    return any(isinstance(leaf, jax.core.Tracer) or leaf.committed or not _devices.is_on_cpu(leaf) for leaf in arrays)


def kept_concrete(*trees: object) -> contextlib.AbstractContextManager[None]:
    """A context in which work on `trees`, if they are concrete, gives concrete results even under `jit`."""
    return contextlib.nullcontext() if is_traced(*trees) else jax.core.eval_context()


def checker[T, **P](function: Callable[Concatenate[str, Any, P], T]) -> Callable[Concatenate[str, Any, P], T]:
    """For a function that checks one named argument. A concrete array on a device stays concrete, even under `jit`."""

    @functools.wraps(function)
    def call(name: str, given: Any, /, *others: P.args, **options: P.kwargs) -> T:
        with kept_concrete(given) if isinstance(given, jax.Array) else contextlib.nullcontext():
            return function(name, given, *others, **options)

    return call


def builder[T, **P](function: Callable[P, T]) -> Callable[P, T]:
    """For a function that makes a law or a histogram of users' arrays, with NumPy or with JAX as they require.

    Concrete arrays on a device give a concrete result even under `jit`, as NumPy's do, and all of it lies there.
    """

    @_devices.in_own_settings
    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        given = [part for part in (*arguments, *options.values()) if not isinstance(part, Mapping)]
        # Users' lists of numbers may be long, so a list's first item speaks for it.
        leaves = jax.tree.leaves([part[:1] if isinstance(part, list | tuple) else part for part in given])
        if not is_off_host(leaves) or is_traced(given):
            return function(*arguments, **options)
        with jax.core.eval_context():
            result = function(*arguments, **options)
            places = {device for leaf in leaves if _devices.is_committed(leaf) for device in leaf.devices()}
            return jax.device_put(result, places.pop()) if len(places) == 1 else result

    return call


def namespace(*arrays: object) -> ModuleType:
    """NumPy if all arrays are on the host, else `jax.numpy`."""
    return jnp if is_off_host(*arrays) else np


def anywhere(mask: Numbers) -> bool:
    """Whether any entry of a concrete mask is true. From a device, only that one answer is fetched."""
    return bool(jax.device_get(mask.any()) if isinstance(mask, jax.Array) else np.any(mask))


def narrowed(array: Numbers) -> Numbers:
    """A checked array in the caller's precision."""
    kind = _precision.float_type() if jnp.issubdtype(array.dtype, np.floating) else _precision.int_type()
    return array.astype(kind, copy=False)


def on_device(array: Numbers, shape: tuple[int, ...] | None = None) -> jax.Array:
    """A checked array as a JAX array of that shape, still concrete if it was."""
    array = narrowed(array if shape is None else namespace(array).broadcast_to(array, shape))
    if is_off_host(array):
        return array
    with kept_concrete(array):
        # The copy keeps the result apart from an array that the caller may later change.
        copy = aligned_zeros(array.shape, array.dtype)
        copy[...] = array
        return jax.device_put(copy, may_alias=True)


def nan_unless(good: Numbers, array: Numbers) -> jax.Array:
    """Mark `array` as bad where not `good`: NaN, or the least integer. It multiplies, so the gradient is NaN too.

    A NumPy mask leaves `array` as it is: it comes from a check of concrete input, which would have raised on a fault.
    """
    if isinstance(good, bool | np.bool_ | np.ndarray):
        return array
    if jnp.issubdtype(array.dtype, jnp.integer):
        return jnp.where(good, array, _precision.bad_integer())
    return array * jnp.where(good, 1.0, jnp.nan)


def is_concrete_nan(tree: object) -> bool:
    """Whether `tree` is known to hold a NaN."""
    floats = (leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating))
    return not is_traced(tree) and any(map(is_marked, floats))


def is_marked(array: Numbers) -> bool:
    """Whether `nan_unless` is known to have marked an entry as bad."""
    if is_traced(array):
        return False
    with kept_concrete():
        array = array if is_off_host(array) else np.asarray(array)
        return anywhere(array != array if array.dtype.kind == "f" else array == _precision.bad_integer())


def require_concrete(tree: object, message: str, error: type[Exception] = ValueError) -> None:
    """Raise `error(message)` if any leaf of `tree` is traced."""
    if is_traced(tree):
        raise error(message)


def can_show(tree: object, batch: tuple[int, ...]) -> bool:
    """Whether a repr can show the numbers in `tree`: there is one member, and it is concrete."""
    return not batch and not is_traced(tree)
