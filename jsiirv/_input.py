"""The one place where users' input is checked and converted.

Concrete input becomes NumPy at full width, before JAX can narrow it, and a fault raises. Traced input
cannot raise, so each check also returns a mask, with which the caller poisons its result.
"""

import contextlib
import decimal
import itertools
import math
import numbers
import reprlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _precision

# NumPy where the input is concrete, JAX where it is traced.
Numbers = Any
# What users may give: a number, a list, or a NumPy, pandas or JAX array.
ArrayLike = Any

ROW_TOLERANCE = 1e-3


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


def as_numbers(name: str, given: Any) -> Numbers:
    """`given` as an array of booleans, integers or floats."""
    if isinstance(given, jax.core.Tracer):
        array: Numbers = given
    elif isinstance(given, range):
        check_entries(name, (given.stop - given.start) // given.step)
        array = np.arange(given.start, given.stop, given.step)
    elif (masked := _first_masked(given)) is not None:
        raise ValueError(f"{_place(name, masked)} is masked; drop or fill the missing entries")
    else:
        try:
            array = np.asarray(given)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(given)
        except ValueError as error:
            raise ValueError(f"{name} has rows of unequal length; give a rectangular array") from error
    check_entries(name, array.size)
    if isinstance(given, list | tuple) and array.dtype == np.float64 and not is_traced(array):
        # NumPy turns a list that mixes types into floats, which would round a large integer.
        array = np.array(given, object) if ((abs(array) >= 2**53) & (abs(array) < 2**63)).any() else array
    if array.dtype == object:
        return _from_objects(name, array)
    # Types such as bfloat16 have a kind of their own.
    if array.dtype.kind not in "biuf" and (array.dtype.kind != "V" or not jnp.issubdtype(array.dtype, np.number)):
        raise TypeError(f"{name} must hold real numbers, but holds {array.dtype}; convert it first")
    return array


def _first_masked(given: Any) -> tuple[int, ...] | None:
    """NumPy drops the masks of arrays in a list."""
    if not isinstance(given, list | tuple):
        return (
            tuple(np.argwhere(np.ma.getmaskarray(given))[0])
            if isinstance(given, np.ndarray) and np.ma.is_masked(given)
            else None
        )
    if any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, given))):
        for index, item in enumerate(given):
            if (inner := _first_masked(item)) is not None:
                return (index, *inner)
    return None


def check_aligned(**given: Any) -> None:
    """Rows are matched by position, which for pandas objects must agree with their labels."""
    labelled = [(name, item.index) for name, item in given.items() if hasattr(item, "iloc")]
    for (name, labels), (other, others) in itertools.pairwise(labelled):
        if (
            len(labels) == len(others)
            and not labels.equals(others)
            and (labels.isin(others) & (labels != others)).any()
        ):
            raise ValueError(f"{name} and {other} have the same labels in different places; reindex one like the other")


def is_tally(given: Any) -> bool:
    """Whether this looks like the result of pandas' `value_counts`, whose index holds the values."""
    return (
        hasattr(given, "iloc")
        and given.ndim == 1
        and given.name in ("count", "proportion")
        and given.is_monotonic_decreasing
    )


def check_entries(name: str, *sizes: int) -> None:
    if (entries := math.prod(sizes)) > _precision.MOST_ENTRIES:
        raise ValueError(
            f"{name} would have {entries:,} entries, over the limit of {_precision.MOST_ENTRIES:,}; work in parts, or "
            "give what repeats once, with counts"
        )


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    for index, item in np.ndenumerate(array):
        if not isinstance(item, numbers.Number | np.bool_) or isinstance(item, complex):
            remedy = "give numbers only, with nothing missing" if index else "give a number, a list or an array"
            raise TypeError(f"{_place(name, index)} is {reprlib.repr(item)}, not a real number; {remedy}")
        if isinstance(item, decimal.Decimal) and item.is_nan():
            raise ValueError(f"{_place(name, index)} is {item}; drop or fill the missing entries")
    if all(abs(item) < 2**63 and item == int(item) for item in array.flat):
        return np.array([int(item) for item in array.flat], np.int64).reshape(array.shape)
    if any(isinstance(item, int) and item.bit_length() > 1023 for item in array.flat):
        raise ValueError(f"{name} holds an integer too large even for a float; use a coarser unit")
    return array.astype(np.float64)


def _place(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def check(good: Numbers, name: str, shown: Numbers, rule: str, *, verb: str = "is") -> Numbers:
    """Raise at the first entry that is not `good`; or, where that is traced, return it as a mask."""
    if is_traced(good):
        return good
    good = np.asarray(good)
    if not good.all():
        index = np.unravel_index(good.argmin(), good.shape)
        raise ValueError(f"{_place(name, index)} {verb} {np.broadcast_to(shown, good.shape)[index]}; {rule}")
    return good


def check_range(name: str, array: Numbers, low: float, high: float, rule: str) -> Numbers:
    """`check` that entries lie in low..high, ends included. A concrete array in range costs no mask."""
    if not is_traced(array) and (array.size == 0 or (array.min() >= low and array.max() <= high)):
        return np.broadcast_to(True, array.shape)
    return check((array >= low) & (array <= high), name, array, rule)


def poisoned(array: Numbers, good: Numbers) -> Numbers:
    """NaN where not `good`. It multiplies, so that the gradient is NaN too."""
    return array * jnp.where(good, 1, jnp.nan) if is_traced(good) else array


def as_floats(name: str, given: Any) -> Numbers:
    array = as_numbers(name, given)
    return array.astype(_precision.float_type()) if is_traced(array) else np.asarray(array, np.float64)


def as_integers(name: str, given: Any, *, counting: bool = False) -> tuple[Numbers, Numbers]:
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
        good = check(xp.floor(array) == array, name, array, "it must be a whole number: round it or drop it")
        # Checked as floats first, so that the conversion below cannot overflow.
        good = good & check(abs(array) < 2.0 ** _precision.largest_count().bit_length(), name, array, rule)
    elif array.dtype.kind == "u" and np.iinfo(array.dtype).max > high:
        good = check(array <= array.dtype.type(high), name, array, rule)
    else:
        good = True
    if not is_traced(array):
        array = array.astype(np.int64, copy=False)
        return array, check_range(name, array, low, high, rule)
    array = array.astype(_precision.int_type())
    good = good & (array >= low) & (array <= high)
    return jnp.where(good, array, 0), good


def as_concrete_integers(name: str, given: Any, *, counting: bool = False) -> np.ndarray:
    if is_traced(as_numbers(name, given)):
        raise TypeError(
            f"{name} decides array sizes, so it cannot be traced; "
            "build it with NumPy, or outside the transformed function"
        )
    return as_integers(name, given, counting=counting)[0]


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
        if np.ndim(given):
            raise ValueError(f"{name} must be one number, but has shape {np.shape(given)}")
        ends.append(None if given is None and open_ended else int(as_concrete_integers(name, given)))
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


def check_axes(name: str, array: Numbers, least: int, layout: str) -> None:
    if array.ndim < least:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {layout}")


def check_probabilities(name: str, array: Numbers, *, slack: float = 0.0) -> Numbers:
    rule = (
        "a probability must lie in 0..1: divide percentages by 100 and counts by their total, and drop what is missing"
    )
    return check_range(name, array, 0, 1 + slack, rule)


def as_distributions(name: str, given: Any) -> Numbers:
    """Rows of probabilities along the last axis, divided by their sums; a bad traced row is NaN."""
    array = as_floats(name, given)
    check_axes(name, array, 1, "[..., cells]")
    good = check_probabilities(name, array, slack=ROW_TOLERANCE)
    # einsum sums a short last axis several times faster than ndarray.sum does.
    total = array.sum(axis=-1) if is_traced(array) else np.einsum("...k->...", array)
    rule = f"it must add to 1 within {ROW_TOLERANCE}: divide it by its sum"
    # The margin admits a row that is off by exactly the tolerance, whichever way it was rounded.
    adds_up = check(abs(total - 1) <= ROW_TOLERANCE * 1.001, name, total, rule, verb="adds to")
    if is_traced(array):
        total = poisoned(total, adds_up & good.all(axis=-1))
    return array / total[..., None]


def broadcast_batches(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError as error:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the batch shapes of {listed} do not broadcast; add or match axes") from error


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


class Points(NamedTuple):
    """Real query points, split so that no digit of a large one is lost."""

    floor: Numbers
    fraction: Numbers  # What is left: in 0..1, or NaN, or large where `floor` is the type's last value.


def as_points(name: str, given: Any) -> Points:
    array = as_numbers(name, given)
    xp = namespace(array)
    # Just beyond every support, with room to take a step.
    edge = _precision.largest_value() + 1
    if jnp.issubdtype(array.dtype, np.floating):
        array = as_floats(name, array)
        check_range(name, array, -np.inf, np.inf, "it must be a number: drop or fill the missing entries")
        inside = abs(array) < float(edge)
        floor = narrowed(xp.floor(xp.where(inside, array, 0)).astype(_precision.int_type()))
        floor = xp.where(inside, floor, xp.where(array > 0, edge, -edge))
        fraction = array - floor
        # However small it is, a fraction must not be narrowed to 0.
        tiny = float(np.finfo(_precision.float_type()).tiny)
        fraction = xp.where((fraction > 0) & (fraction < tiny), tiny, fraction)
        with np.errstate(over="ignore"):
            return Points(narrowed(floor), narrowed(fraction))
    if not is_traced(array) and array.size and -edge <= int(array.min()) and int(array.max()) <= edge:
        return Points(narrowed(array), np.broadcast_to(narrowed(np.zeros(())), array.shape))
    if array.dtype.kind == "u" and np.iinfo(array.dtype).max > edge:
        floor = xp.minimum(array, array.dtype.type(edge))
    else:
        floor = xp.clip(array.astype(_precision.int_type() if is_traced(array) else np.int64), -edge, edge)
    fraction = xp.where(floor == array, 0.0, as_floats(name, array) - floor)
    return Points(narrowed(floor), narrowed(fraction))


class Levels(NamedTuple):
    """Probabilities, held so that those near 0 and 1 keep their digits."""

    log: Numbers  # Of the level or its complement, whichever is the smaller.
    complemented: Numbers
    exact: Numbers  # Whether the float type holds the level, which near 1 may then be a rounding of the one meant.


def as_levels(name: str, given: Any) -> Levels:
    array = as_floats(name, given)
    array, xp = poisoned(array, check_probabilities(name, array)), namespace(array)
    smaller = abs((array > 0.5) - array)
    # A traced 0 is kept from the log, whose slope there would make every gradient NaN.
    with np.errstate(divide="ignore"):
        log = xp.log(xp.where(smaller == 0, jax.lax.stop_gradient(smaller), smaller) if xp is jnp else smaller)
    return Levels(narrowed(log), array > 0.5, narrowed(array) == array)


def underflows(masses: Numbers) -> bool:
    """Whether narrowing would turn a concrete positive mass into 0, or nearly."""
    tiny = float(np.finfo(_precision.float_type()).tiny) * 1e6
    return not is_traced(masses) and masses.size > 0 and masses.min() < tiny and bool(masses[masses < tiny].any())


def split_logs(logs: Numbers) -> tuple[Numbers, Numbers]:
    """Mantissas and scales, as in `kernels.scaled`, from logs that may be -inf."""
    xp, possible = namespace(logs), logs != -np.inf
    finite = xp.where(possible, logs, 0)
    scales = jax.lax.stop_gradient(finite) if is_traced(logs) else finite
    return possible * xp.exp(finite - scales), xp.where(possible, scales, _precision.SCALE_OF_ZERO)


def split_masses(masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mantissas and scales of concrete masses. Those that survive narrowing are their own mantissas."""
    small = np.where((masses > 0) & (masses < 1e-20), masses, 1)
    return masses / small, np.log(small)
