"""The points and levels at which a law is asked."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _precision
from jsiirv._input.arrays import as_array, as_floats, as_numbers
from jsiirv._input.checks import check_range
from jsiirv._input.probabilities import as_exact, check_probabilities, exact_logs
from jsiirv._input.tracing import Numbers, is_traced, namespace, nan_unless, narrowed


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
    array, xp = nan_unless(check_probabilities(name, array), array), namespace(array)
    if (exact := as_exact(given)) is not None:
        log = exact_logs(np.minimum(exact, 1 - exact))
        return Levels(narrowed(log), array > 0.5, np.zeros(array.shape, bool))
    smaller = abs((array > 0.5) - array)
    # A traced 0 is kept from the log, whose slope there would make every gradient NaN.
    with np.errstate(divide="ignore"):
        log = xp.log(xp.where(smaller == 0, jax.lax.stop_gradient(smaller), smaller) if xp is jnp else smaller)
    return Levels(narrowed(log), array > 0.5, narrowed(array) == array)
