"""The points and levels at which a law is asked."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _precision
from jsiirv._input.arrays import as_array, as_floats, as_numbers
from jsiirv._input.checks import check_range
from jsiirv._input.probabilities import as_exact, check_probabilities, exact_logs
from jsiirv._input.tracing import builder, is_off_host, namespace, nan_unless, narrowed


class Points(NamedTuple):
    """Real query points, split into an integer and the rest so that no digit of a large one is lost.

    A point beyond every support, infinity included, has its `floor` clipped to one past the last value that a law may
    take. Points on the host are NumPy arrays until they enter a compiled program, as are `Levels`.
    """

    floor: jax.Array
    fraction: jax.Array  # The point less `floor`: in 0..1, or NaN, or of any size if `floor` had to be clipped.


@builder
def as_points(name: str, given: object) -> Points:
    array = as_numbers(name, given)
    xp = namespace(array)
    # One past the last value that a law may take. The integer type has room beyond it, so `edge + 1` cannot overflow.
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
    if not is_off_host(array) and array.size and -edge <= int(array.min()) and int(array.max()) <= edge:
        return Points(narrowed(array), xp.broadcast_to(narrowed(np.zeros(())), array.shape))
    if array.dtype.kind == "u" and np.iinfo(array.dtype).max > edge:
        floor = xp.minimum(array, array.dtype.type(edge))
    else:
        floor = xp.clip(array.astype(_precision.int_type() if is_off_host(array) else np.int64), -edge, edge)
    fraction = xp.where(floor == array, 0.0, as_floats(name, array) - floor)
    return Points(narrowed(floor), narrowed(fraction))


class Levels(NamedTuple):
    """Probabilities, held so that those near 0 and 1 keep their digits."""

    log: jax.Array  # Of the level or its complement, whichever is the smaller.
    complemented: jax.Array  # Whether `log` is that of the complement.
    exact: jax.Array  # Whether the level is a number of the float type, and so may be a rounding of the one meant.


@builder
def as_levels(name: str, given: object) -> Levels:
    unrounded = as_array(name, given)
    array = as_floats(name, unrounded)
    array, xp = nan_unless(check_probabilities(name, array), array), namespace(array)
    if (exact := as_exact(unrounded)) is not None:
        log = exact_logs(np.minimum(exact, 1 - exact))
        return Levels(narrowed(log), array > 0.5, xp.zeros(array.shape, bool))
    smaller = abs((array > 0.5) - array)
    # The log has an infinite slope at 0, which would make every gradient NaN. So no gradient flows through a 0.
    with np.errstate(divide="ignore"):
        log = xp.log(xp.where(smaller == 0, jax.lax.stop_gradient(smaller), smaller) if xp is jnp else smaller)
    return Levels(narrowed(log), array > 0.5, narrowed(array) == array)
