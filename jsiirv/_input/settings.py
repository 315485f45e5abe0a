"""Arguments that must be one plain value: sizes, fractions, flags, shapes and keys."""

import functools
from collections.abc import Iterable
from typing import Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv._input.arrays import ArrayLike, as_concrete_integers, as_floats
from jsiirv._input.checks import check
from jsiirv._input.tracing import is_traced, kept_concrete

# The kind of every key inside the library.
GENERATOR = "threefry2x32"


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
    array = jax.device_get(array)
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
    """One typed key of JAX's default kind, from a key of any kind or from an old-style array of words."""
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(jnp.asarray(key))
    if not (isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0):
        raise TypeError("key must be one JAX random key, such as jax.random.key(0); use jax.vmap for several")
    if jax.random.key_impl(key) == GENERATOR:
        return key
    with kept_concrete(key):
        return _from_words(jax.random.key_data(key))


@jax.jit
def _from_words(words: jax.Array) -> jax.Array:
    """Under `vmap` an "rbg" key draws from the first key alone, so its trials would depend on how they are chunked."""
    return functools.reduce(jax.random.fold_in, words, jax.random.key(0, impl=GENERATOR))
