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
from collections.abc import Iterator, Mapping
from fractions import Fraction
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
_MISSING = (
    "nothing may be missing: fill the gaps of a pivot with probability 0 or logit -inf, and drop a missing sample, "
    "which is not a 0"
)
_TALLIES = ("count", "proportion")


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
    array = as_array(name, given)
    return _from_objects(name, array) if array.dtype == object else array


def as_array(name: str, given: Any) -> Numbers:
    """As `as_numbers`, but Python objects such as fractions are neither checked nor rounded yet."""
    if isinstance(given, jax.core.Tracer):
        array: Numbers = given
    elif isinstance(given, range):
        check_entries(name, (given.stop - given.start) // given.step)
        array = np.arange(given.start, given.stop, given.step)
    elif (masked := _first_masked(given)) is not None:
        raise ValueError(f"{_place(name, masked)} is masked; {_MISSING}")
    else:
        try:
            array = np.asarray(given)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(given)
        except ValueError as error:
            raise ValueError(
                f"{name} has rows of unequal length; give one at a time, or pad probabilities, never samples, with 0"
            ) from error
    check_entries(name, array.size)
    if isinstance(given, list | tuple) and array.dtype == np.float64 and not is_traced(array):
        # NumPy turns a list that mixes types into floats, which would round a large integer.
        array = np.array(given, object) if ((abs(array) >= 2**53) & (abs(array) < 2**63)).any() else array
    # Types such as bfloat16 have a kind of their own.
    if array.dtype.kind not in "biufO" and (array.dtype.kind != "V" or not jnp.issubdtype(array.dtype, np.number)):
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
            raise ValueError(
                f"{name} and {other} have the same labels in different places; reindex one like the other, or if the "
                "labels are stale and the positions right, give their .to_numpy()"
            )


def _with_labels(name: str, given: Any) -> Iterator[tuple[str, Any]]:
    """`given` if it is a pandas object, or the rows of a list of them; each with its name."""
    if hasattr(given, "iloc"):
        yield name, given
    elif isinstance(given, list | tuple) and given and hasattr(given[0], "iloc"):
        yield from ((f"{name}[{index}]", row) for index, row in enumerate(given) if hasattr(row, "iloc"))


def _is_counted(series: Any) -> bool:
    """Whether a series has the marks that pandas leaves on the result of `value_counts` or `groupby(...).size`."""
    labels = series.index
    if series.ndim != 1 or not labels.is_unique:
        return False
    if any(name is not None for name in labels.names):
        # A column of a frame has a name of its own, whatever its index.
        return series.name is None or series.name in (*_TALLIES, *labels.names)
    # A column that only shares the name has a range from 0 as its index, and is seldom sorted by size.
    numbered = hasattr(labels, "step") and (labels.start, labels.step) == (0, 1)
    return series.name in _TALLIES and (not numbered or series.is_monotonic_decreasing)


def _as_values(labels: Any) -> np.ndarray | None:
    """pandas labels as floats, if they could be values of a variable: numbers or bins, but not dates or words."""
    if hasattr(labels, "levels"):
        levels = (_as_values(labels.get_level_values(level)) for level in reversed(range(labels.nlevels)))
        return next((values for values in levels if values is not None), None)
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(labels.dropna())
        if array.dtype == object:
            return np.array([getattr(label, "mid", label) for label in array], object).astype(float)
        return None if array.dtype.kind in "mM" else array.astype(float)
    return None


def check_samples(name: str, given: Any) -> None:
    """Refuse data that are, or may be, already counted, since the counts would be read as the samples."""
    if hasattr(given, "columns"):
        raise TypeError(
            f"{name} is a data frame; give the one column that holds the samples, or an array with them along its last "
            "axis, or if they are already counted, js.histogram(frame[values], frame[counts])"
        )
    if isinstance(given, Mapping):
        raise TypeError(
            f"{name} is a {type(given).__name__}; if it maps values to counts, give js.histogram(list(tally), "
            "list(tally.values())), or if its values are the samples themselves, a list of them"
        )
    for place, row in _with_labels(name, given):
        if _is_counted(row) and _as_values(row.index) is not None and not (as_numbers(place, row) < 0).any():
            raise TypeError(
                f"{place} looks like the result of value_counts() or groupby().size(); give js.histogram(tally.index, "
                "tally), or if these are the samples themselves, their .to_numpy()"
            )


def check_labels(name: str, given: Any, remedy: str, first: Any = 0) -> None:
    """Masses stand for `first`, `first` + 1, ... by position, so refuse labels that seem to give other values."""
    check_columns(name, given)
    for place, row in _with_labels(name, given):
        labels = row.axes[-1]
        # What is left of a frame's own row numbers, after filtering or shuffling, says nothing of values.
        numbered = row.ndim == 1 and row.name is not None and labels.names == [None] and not _is_counted(row)
        if numbered or not labels.is_unique or (values := _as_values(labels)) is None:
            continue
        # Labels from 0 on are the positions themselves, so they suit any offset.
        starts = [0] if is_traced(first) else [0, first]
        if not any(
            len(values) == len(labels) and (values == np.add.outer(start, np.arange(len(labels)))).all()
            for start in starts
        ):
            raise TypeError(
                f"{place} has the labels {reprlib.repr(labels[:7].tolist())}, which would be lost; if they are the "
                f"values, as after value_counts() or groupby().size(), {remedy}; if not, give its .to_numpy()"
            )
    _check_order(name, given)


def check_same_order(name: str, given: Any, values: np.ndarray) -> None:
    """Refuse masses whose labels are these `values`, but in another order."""
    for place, row in _with_labels(name, given):
        labels = _as_values(row.axes[-1])
        if labels is None or labels.shape != values.shape or (labels == np.arange(len(labels))).all():
            continue
        if (np.sort(labels) == np.sort(values)).all() and (labels != values).any():
            raise ValueError(f"{place} is labelled with values, but in another order; give its labels as values=")


def check_columns(name: str, given: Any) -> None:
    """A frame's last axis runs across its columns, so one column would be many rows of one entry."""
    if hasattr(given, "columns") and len(given.columns) == 1:
        raise TypeError(
            f"{name} is a data frame of one column, so each entry would be a row of its own; give the column, "
            f"frame[{given.columns[0]!r}], or if rows of one entry are meant, its .to_numpy()"
        )


def _check_order(name: str, given: Any) -> None:
    for place, row in _with_labels(name, given):
        if _is_counted(row) and row.name in _TALLIES and not row.index.is_monotonic_increasing:
            raise TypeError(
                f"{place} looks like the result of value_counts(), which sorts by frequency, but masses are matched by "
                "position; order it with .sort_index() or .reindex(...), and give its .to_numpy()"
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
            remedy = f"give numbers only; {_MISSING}" if index else "give a number, a list or an array"
            if isinstance(item, Mapping):
                remedy = "give its values as a list, and its keys too if they say where the masses lie"
            raise TypeError(f"{_place(name, index)} is {reprlib.repr(item)}, not a real number; {remedy}")
        if isinstance(item, decimal.Decimal) and item.is_nan():
            raise ValueError(f"{_place(name, index)} is {item}; {_MISSING}")
    if all(abs(item) < 2**63 and item == int(item) for item in array.flat):
        return np.array([int(item) for item in array.flat], np.int64).reshape(array.shape)
    if any(isinstance(item, int | Fraction) and int(item).bit_length() > 1023 for item in array.flat):
        raise ValueError(f"{name} holds a number too large even for a float; use a coarser unit")
    floats = array.astype(np.float64)
    # A number just beside a whole one must stay on its side of it, or 3 - 1e-20 would pass for 3.
    for index in map(tuple, np.argwhere((floats == np.floor(floats)) & (floats != 0) & (abs(floats) < 2**52))):
        if array[index] != (whole := int(floats[index])):
            floats[index] = np.nextafter(floats[index], np.inf if array[index] > whole else -np.inf)
    return floats


def as_exact(array: Numbers) -> np.ndarray | None:
    """Finite numbers from `as_array` as fractions, if it holds any fraction or decimal; else None."""
    if array.dtype != object or not any(isinstance(item, Fraction | decimal.Decimal) for item in array.flat):
        return None
    exact = [Fraction(item if isinstance(item, Fraction | decimal.Decimal) else float(item)) for item in array.flat]
    return np.array(exact, object).reshape(array.shape)


def _exact_logs(fractions: Any) -> np.ndarray:
    def log(item: Fraction) -> float:
        if item < 1e-300:
            # Too small for a float, but Python takes the log of an integer of any size.
            return math.log(item.numerator) - math.log(item.denominator) if item > 0 else -math.inf
        return math.log(item)

    return np.vectorize(log, otypes=[float])(fractions)


def _place(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def check(good: Numbers, name: str, shown: Numbers, rule: str, *, verb: str = "is", gaps: bool = False) -> Numbers:
    """Raise at the first entry that is not `good`; or, where that is traced, return it as a mask.

    With `gaps`, a NaN is reported as missing data, for which `rule` would give the wrong remedy.
    """
    if is_traced(good):
        return good
    good = np.asarray(good)
    if not good.all():
        index = np.unravel_index(good.argmin(), good.shape)
        entry = np.broadcast_to(shown, good.shape)[index]
        raise ValueError(f"{_place(name, index)} {verb} {entry}; {_MISSING if gaps and entry != entry else rule}")
    return good


def check_range(name: str, array: Numbers, low: float, high: float, rule: str, *, gaps: bool = False) -> Numbers:
    """`check` that entries lie in low..high, ends included. A concrete array in range costs no mask."""
    if not is_traced(array) and (array.size == 0 or (array.min() >= low and array.max() <= high)):
        return np.broadcast_to(True, array.shape)
    return check((array >= low) & (array <= high), name, array, rule, gaps=gaps)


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


def check_axes(name: str, array: Numbers, least: int, layout: str) -> None:
    if array.ndim < least:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {layout}")


def check_probabilities(name: str, array: Numbers, *, slack: float = 0.0) -> Numbers:
    rule = "a probability must lie in 0..1: divide percentages by 100 and counts by their total, and convert log odds"
    return check_range(name, array, 0, 1 + slack, rule, gaps=True)


def row_tolerance(*rows: Numbers) -> float:
    """How far from 1 these rows may add up. A softmax in a 16-bit type is off by a few of that type's roundings."""
    halves = [kind for kind in {row.dtype for row in rows} if kind.itemsize == 2 and kind.kind in "fV"]
    return max([ROW_TOLERANCE, *(4 * float(jnp.finfo(kind).eps) for kind in halves)])


def as_distributions(name: str, given: Any, tolerance: float = 0.0) -> Numbers:
    """Rows of probabilities along the last axis, divided by their sums; a bad traced row is NaN."""
    check_columns(name, given)
    _check_order(name, given)
    array = as_numbers(name, given)
    array, tolerance = as_floats(name, array), max(tolerance, row_tolerance(array))
    check_axes(name, array, 1, "[..., cells]")
    good = check_probabilities(name, array, slack=tolerance)
    # einsum sums a short last axis several times faster than ndarray.sum does.
    total = array.sum(axis=-1) if is_traced(array) else np.einsum("...k->...", array)
    rule = (
        f"it must add to 1 within {tolerance:.2g}: list every outcome, along the last axis, and if these are relative "
        "weights, divide them by their sum"
    )
    # The margin admits a row that is off by exactly the tolerance, whichever way it was rounded.
    adds_up = check(abs(total - 1) <= tolerance * 1.001, name, total, rule, verb="adds to")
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
    given = as_array(name, given)
    array = as_floats(name, given)
    array, xp = poisoned(array, check_probabilities(name, array)), namespace(array)
    if (exact := as_exact(given)) is not None:
        log = _exact_logs(np.minimum(exact, 1 - exact))
        return Levels(narrowed(log), array > 0.5, np.zeros(array.shape, bool))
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


def split_exact(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`split_masses` for rows of fractions, which may be too small for any float. It divides them by their sums."""
    floats = rows.astype(np.float64)
    total, small = floats.sum(axis=-1, keepdims=True), (rows > 0) & (floats < 1e-20)
    return np.where(small, 1, floats) / total, np.where(small, _exact_logs(rows), 0)
