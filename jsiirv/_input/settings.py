"""Arguments that must be one plain value: sizes, fractions, flags, shapes and keys."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv._input.arrays import as_concrete_integers, as_floats
from jsiirv._input.checks import check
from jsiirv._input.tracing import is_traced


def as_size(name: str, given: Any, *, least: int = 1, most: int | None = None) -> int:
    """One concrete whole number."""
    array = as_concrete_integers(name, given, counting=True)
    if array.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}")
    check(array >= least, name, array, f"it must be at least {least}")
    check(most is None or array <= most, name, array, f"it must be at most {most}")
    return int(array)


def as_fraction(name: str, given: Any, *, below: float = 1.0) -> float:
    """One concrete number strictly between 0 and `below`."""
    array = as_floats(name, given)
    if is_traced(array) or array.ndim:
        raise TypeError(f"{name} must be one plain number, neither traced nor an array")
    check((array > 0) & (array < below), name, array, f"it must lie strictly between 0 and {below:g}")
    return float(array)


def as_domain(low: Any, high: Any, *, open_ended: bool = True) -> tuple[Any, Any]:
    """The least and greatest value of a range, as plain integers. If it is open-ended, either may be None."""
    ends = []
    for name, given in (("low", low), ("high", high)):
        end = None if given is None and open_ended else as_concrete_integers(name, given)
        if end is not None and end.ndim:
            raise ValueError(f"{name} must be one number, but has shape {end.shape}")
        ends.append(None if end is None else int(end))
    if ends[0] is not None and ends[1] is not None and ends[0] > ends[1]:
        raise ValueError(f"low is {low}, above high, which is {high}; swap them")
    return ends[0], ends[1]


def as_flag(name: str, given: Any) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {given!r}")
    return bool(given)


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(as_size("shape", size, least=0) for size in (shape if np.ndim(shape) else [shape]))


def as_key(key: Any) -> jax.Array:
    """One typed key, from that or from an old-style pair of words."""
    if isinstance(key, jax.Array | np.ndarray):
        if key.dtype == np.uint32 and key.ndim == 1:
            return jax.random.wrap_key_data(jnp.asarray(key))
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
            return jnp.asarray(key)
    raise TypeError("key must be one JAX random key, such as jax.random.key(0); use jax.vmap for several")
