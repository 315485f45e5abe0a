"""Probabilities, checked, and held so that narrowing loses none of them."""

import decimal
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _precision
from jsiirv._input.arrays import as_floats, as_numbers
from jsiirv._input.checks import check, check_axes, check_range
from jsiirv._input.labels import check_columns, check_order
from jsiirv._input.tracing import (
    Numbers,
    anywhere,
    checker,
    is_off_host,
    is_traced,
    kept_concrete,
    namespace,
    nan_unless,
)
from jsiirv._xla.dividing import share

# How far from 1 a row of probabilities may add up.
ROW_TOLERANCE = 1e-3
# A mass below this is held as a log scale. It is far enough above float32's least number, 1e-38, to be multiplied.
_LEAST_PLAIN_MASS = 1e-20


def check_probabilities(name: str, array: Numbers, *, slack: float = 0.0) -> Numbers:
    rule = "a probability must lie in 0..1: divide percentages by 100 and counts by their total, and convert log odds"
    return check_range(name, array, 0, 1 + slack, rule, gaps=True)


def row_tolerance(*rows: Numbers) -> float:
    """How far from 1 these rows may add up. A softmax in a 16-bit type is off by a few of that type's roundings."""
    halves = [kind for kind in {row.dtype for row in rows} if kind.itemsize == 2 and kind.kind in "fV"]
    return max([ROW_TOLERANCE, *(4 * float(jnp.finfo(kind).eps) for kind in halves)])


@checker
def as_distributions(name: str, given: object, tolerance: float = 0.0) -> Numbers:
    """Rows of probabilities along the last axis, divided by their sums; a bad traced row is NaN."""
    check_columns(name, given)
    check_order(name, given)
    array = as_numbers(name, given)
    array, tolerance = as_floats(name, array), max(tolerance, row_tolerance(array))
    check_axes(name, array, 1, "[..., cells]")
    good = check_probabilities(name, array, slack=tolerance)
    # einsum sums a short last axis several times faster than ndarray.sum does.
    total = array.sum(axis=-1) if is_off_host(array) else np.einsum("...k->...", array)
    rule = (
        f"it must add to 1 within {tolerance:.2g}: list every outcome, along the last axis, and if these are relative "
        "weights, divide them by their sum"
    )
    # The margin admits a row that is off by exactly the tolerance, whichever way it was rounded.
    adds_up = check(abs(total - 1) <= tolerance * 1.001, name, total, rule, verb="adds to")
    if is_traced(total):
        total = nan_unless(adds_up & good.all(axis=-1), total)
    return share(array, total[..., None]) if is_off_host(array) else array / total[..., None]


def as_exact(array: Numbers) -> np.ndarray | None:
    """Finite numbers from `as_array` as fractions, if it holds any fraction or decimal; else None."""
    items = np.ravel(array) if array.dtype == object else ()
    if not any(isinstance(item, Fraction | decimal.Decimal) for item in items):
        return None
    exact = [Fraction(item if isinstance(item, Fraction | decimal.Decimal) else float(item)) for item in items]
    return np.array(exact, object).reshape(array.shape)


def exact_logs(fractions: np.ndarray) -> np.ndarray:
    """The logs of an array of fractions, however small they are."""

    def log(item: Fraction) -> float:
        if item < 1e-300:
            # Too small for a float, but Python takes the log of an integer of any size.
            return math.log(item.numerator) - math.log(item.denominator) if item > 0 else -math.inf
        return math.log(item)

    return np.vectorize(log, otypes=[float])(fractions)


def underflows(masses: Numbers) -> bool:
    """Whether narrowing would turn a concrete positive mass into 0, or nearly."""
    tiny = float(np.finfo(_precision.float_type()).tiny) * 1e6
    if is_traced(masses) or not masses.size:
        return False
    with kept_concrete():
        return anywhere(masses.min() < tiny) and anywhere((masses > 0) & (masses < tiny))


@checker
def check_no_underflow(name: str, array: Numbers) -> None:
    """Refuse a concrete positive parameter that narrowing would turn into 0."""
    if not is_traced(array):
        held = (array <= 0) | (array >= float(np.finfo(_precision.float_type()).tiny))
        check(held, name, array, f"that would underflow: make it larger or 0{_precision.x64_remedy()}")


def split_logs(logs: Numbers) -> tuple[Numbers, Numbers]:
    """Mantissas and scales, as in `numerics.scaled`, from logs that may be -inf."""
    xp, possible = namespace(logs), logs != -np.inf
    finite = xp.where(possible, logs, 0)
    scales = jax.lax.stop_gradient(finite) if is_traced(logs) else finite
    return possible * xp.exp(finite - scales), xp.where(possible, scales, _precision.SCALE_OF_ZERO)


def split_masses(masses: Numbers) -> tuple[Numbers, Numbers]:
    """Mantissas and scales of concrete masses. Those that survive narrowing are their own mantissas."""
    xp, small = namespace(masses), (masses > 0) & (masses < _LEAST_PLAIN_MASS)
    return xp.where(small, 1, masses), xp.log(xp.where(small, masses, 1))


def split_exact(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`split_masses` for rows of fractions, which may be too small for any float. It divides them by their sums."""
    floats = rows.astype(np.float64)
    total, small = floats.sum(axis=-1, keepdims=True), (rows > 0) & (floats < _LEAST_PLAIN_MASS)
    return np.where(small, 1, floats) / total, np.where(small, exact_logs(rows), 0)
