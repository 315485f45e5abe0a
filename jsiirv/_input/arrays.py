"""Whatever users hold, as an array of numbers."""

import decimal
import numbers
import reprlib
from collections.abc import Mapping
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jsiirv import _precision
from jsiirv._input.checks import MISSING, check, check_entries, check_range, place_of
from jsiirv._input.tracing import Numbers, checker, is_off_host, is_traced, namespace, require_concrete

# What users may give: a number, a list, or a NumPy, pandas or JAX array.
ArrayLike = jax.Array | npt.ArrayLike
# An integer of more bits may overflow a float64.
_MOST_FLOAT_BITS = 1023


def as_numbers(name: str, given: object) -> Numbers:
    """`given` as an array of booleans, integers or floats."""
    array = as_array(name, given)
    return _from_objects(name, np.asarray(array)) if array.dtype == object else array


def as_array(name: str, given: object) -> Numbers:
    """As `as_numbers`, but Python objects such as fractions are neither checked nor rounded yet."""
    if isinstance(given, jax.Array) and is_off_host(given):
        array: Numbers = given
    elif isinstance(given, range):
        check_entries(name, (given.stop - given.start) // given.step)
        array = np.arange(given.start, given.stop, given.step)
    elif (masked := _first_masked(given)) is not None:
        raise ValueError(f"{place_of(name, masked)} is masked; {MISSING}")
    else:
        try:
            array = np.asarray(given)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(given)  # A list that holds traced numbers.
        except ValueError as error:
            raise ValueError(
                f"{name} has rows of unequal length; give one at a time, or pad probabilities, never samples, with 0"
            ) from error
    check_entries(name, array.size)
    if isinstance(given, list | tuple) and array.dtype == np.float64 and not is_traced(array):
        # NumPy turns a list that mixes types into floats, which would round a large integer.
        array = np.array(given, object) if ((abs(array) >= 2**53) & (abs(array) < 2**63)).any() else array
    # NumPy gives the kind "V" to the number types that JAX adds, such as bfloat16.
    if array.dtype.kind not in "biufO" and (array.dtype.kind != "V" or not jnp.issubdtype(array.dtype, np.number)):
        raise TypeError(f"{name} must hold real numbers, but holds {array.dtype}; convert it first")
    return array


def _first_masked(given: object) -> tuple[int, ...] | None:
    """The index of the first masked entry. Lists are searched here, since `np.asarray` drops their items' masks."""
    if isinstance(given, np.ndarray) and np.ma.is_masked(given):
        return tuple(np.argwhere(np.ma.getmaskarray(given))[0])
    nesting = list | tuple | np.ma.MaskedArray
    if isinstance(given, list | tuple) and any(issubclass(kind, nesting) for kind in set(map(type, given))):
        for index, item in enumerate(given):
            if (inner := _first_masked(item)) is not None:
                return (index, *inner)
    return None


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    """An array of Python numbers as int64 if they are all whole and fit, and otherwise as float64."""
    for index, item in np.ndenumerate(array):
        if not isinstance(item, numbers.Number | np.bool_) or isinstance(item, complex):
            remedy = f"give numbers only; {MISSING}" if index else "give a number, a list or an array"
            if isinstance(item, Mapping):
                remedy = "give its values as a list, and its keys too if they say where the masses lie"
            raise TypeError(f"{place_of(name, index)} is {reprlib.repr(item)}, not a real number; {remedy}")
        if isinstance(item, decimal.Decimal) and item.is_nan():
            raise ValueError(f"{place_of(name, index)} is {item}; {MISSING}")
    if all(abs(item) < 2**63 and item == int(item) for item in array.flat):
        return np.array([int(item) for item in array.flat], np.int64).reshape(array.shape)
    if any(isinstance(item, int | Fraction) and int(item).bit_length() > _MOST_FLOAT_BITS for item in array.flat):
        raise ValueError(f"{name} holds a number too large even for a float; use a coarser unit")
    floats = array.astype(np.float64)
    # A number just beside a whole one must stay on its side of it, or 3 - 1e-20 would pass for 3.
    for index in map(tuple, np.argwhere((floats == np.floor(floats)) & (floats != 0) & (abs(floats) < 2**52))):
        if array[index] != (whole := int(floats[index])):
            floats[index] = np.nextafter(floats[index], np.inf if array[index] > whole else -np.inf)
    return floats


@checker
def as_floats(name: str, given: object) -> Numbers:
    """`given` as floats: float64 on the host, and elsewhere in the caller's precision."""
    array = as_numbers(name, given)
    return array.astype(_precision.float_type()) if is_off_host(array) else np.asarray(array, np.float64)


@checker
def as_integers(name: str, given: object, *, counting: bool = False) -> tuple[Numbers, Numbers]:
    """Whole numbers that the integer type holds, and the mask of those that are. Counts are not negative."""
    array = as_numbers(name, given)
    high = _precision.largest_count() if counting else _precision.largest_value()
    low = 0 if counting else -high
    remedy = "use fewer" if counting else "subtract an offset, use a coarser unit"
    rule = f"it must lie in {low}..{high}: {remedy}{_precision.x64_remedy()}"
    if counting:
        check_range(name, array, 0, np.inf, "a count must be 0 or more, and not missing")
    if jnp.issubdtype(array.dtype, np.floating):
        array = as_floats(name, array)
        xp = namespace(array)
        whole = "it must be a whole number" + (
            ", not a share or a weight"
            if counting
            else ": rescale all values alike, as by doubling halves; rounding more than float error changes the law"
        )
        good = check(xp.floor(array) == array, name, array, whole, gaps=True)
        # Checked as floats first, so that the conversion below cannot overflow.
        good = good & check(abs(array) < 2.0 ** _precision.largest_count().bit_length(), name, array, rule)
    elif array.dtype.kind == "u" and np.iinfo(array.dtype).max > high:
        good = check(array <= array.dtype.type(high), name, array, rule)
    else:
        good = True
    if not is_off_host(array):
        array = array.astype(np.int64, copy=False)
        return array, check_range(name, array, low, high, rule)
    array = array.astype(_precision.int_type())
    good = good & check_range(name, array, low, high, rule)
    return jnp.where(good, array, 0), good


def as_concrete_integers(name: str, given: object, *, counting: bool = False) -> np.ndarray:
    """As `as_integers`, for an argument that decides array sizes and so cannot be traced."""
    array, remedy = as_numbers(name, given), "build it with NumPy, or outside the transformed function"
    require_concrete(array, f"{name} decides array sizes, so it cannot be traced; {remedy}", TypeError)
    return np.asarray(as_integers(name, jax.device_get(array), counting=counting)[0])
