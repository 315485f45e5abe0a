"""Arguments that must be one plain value: sizes, fractions, flags, shapes and keys."""

from collections.abc import Iterable
from typing import Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv._input.arrays import ArrayLike, as_concrete_integers, as_floats
from jsiirv._input.checks import check
from jsiirv._input.tracing import is_traced


def _one_integer(name: str, given: object, *, counting: bool = False) -> int:
    array = as_concrete_integers(name, given, counting=counting)
    if array.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}")
    return int(array)


def as_size(name: str, given: object, *, least: int = 1, most: int | None = None) -> int:
    """One concrete whole number."""
    size = _one_integer(name, given, counting=True)
    check(size >= least, name, size, f"it must be at least {least}")
    check(most is None or size <= most, name, size, f"it must be at most {most}")
    return size


def as_fraction(name: str, given: object, *, below: float = 1.0) -> float:
    """One concrete number strictly between 0 and `below`."""
    array = as_floats(name, given)
    if is_traced(array) or array.ndim:
        raise TypeError(f"{name} must be one plain number, neither traced nor an array")
    check((array > 0) & (array < below), name, array, f"it must lie strictly between 0 and {below:g}")
    return float(array)


@overload
def as_domain(low: object, high: object, *, open_ended: Literal[False]) -> tuple[int, int]: ...
@overload
def as_domain(low: object, high: object, *, open_ended: bool = True) -> tuple[int | None, int | None]: ...
def as_domain(low: object, high: object, *, open_ended: bool = True) -> tuple[int | None, int | None]:
    """The least and greatest value of a range, as plain integers. If it is open-ended, either may be None."""
    first = None if low is None and open_ended else _one_integer("low", low)
    last = None if high is None and open_ended else _one_integer("high", high)
    if first is not None and last is not None and first > last:
        raise ValueError(f"low is {low}, above high, which is {high}; swap them")
    return first, last


def as_flag(name: str, given: object) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {given!r}")
    return bool(given)


def as_shape(shape: ArrayLike) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, Iterable) and np.ndim(shape) else [shape]
    return tuple(as_size("shape", size, least=0) for size in sizes)


def as_key(key: object) -> jax.Array:
    """One typed key, from that or from an old-style pair of words."""
    if isinstance(key, jax.Array | np.ndarray):
        if key.dtype == np.uint32 and key.ndim == 1:
            return jax.random.wrap_key_data(jnp.asarray(key))
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
            return jnp.asarray(key)
    raise TypeError("key must be one JAX random key, such as jax.random.key(0); use jax.vmap for several")
