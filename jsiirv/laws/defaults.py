"""All that can be worked out from a law's masses and support alone, by adding masses up.

These rely on the masses falling away outside one range, the bulk. That range is found by a search, and is trusted only
if its masses add to 1. If they do not, every answer that needs it is NaN.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._input import nan_unless
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import as_float, difference, held_difference
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.series import MOST_REACH, Step, is_significant, sum_series
from jsiirv.numerics.streaming import extent, sum_over
from jsiirv.random import alias
from jsiirv.random.stream import fine_uniform

_STEP = 64
# The search asks at this many consecutive values in each place, so that a lattice's holes do not hide its masses.
_RUN = 64
_DRAWN_FROM_AT_ONCE = 4096


class HasMasses(Protocol):
    def member_mass(self, x: Array, depth: Depth) -> Scaled: ...

    def member_pmf(self, x: Array) -> Array: ...

    def member_ends(self) -> tuple[Array, Array]: ...

    def member_bulk(self) -> tuple[Array, Array]: ...


def bulk(law: HasMasses) -> tuple[Array, Array]:
    """A range whose masses add to 1; or if none is found, all the integers, which are too many for any pass."""
    law, largest = lax.stop_gradient(law), _precision.largest_value()
    (low, high), (first, last) = law.member_ends(), _likely_range(law)
    is_whole = _is_one(_total(law, first, last))
    # The search may have missed a hump. A range that ends before it starts costs nothing.
    support_is_whole = _is_one(_total(law, low, jnp.where(is_whole, low - 1, high)))
    choices = [is_whole, support_is_whole]
    return jnp.select(choices, [first, low], -largest), jnp.select(choices, [last, high], largest)


def likely_total(law: HasMasses) -> Array:
    """What the masses add to in the range that the search finds, for an error message."""
    return _total(law, *_likely_range(law))


def _total(law: HasMasses, first: Array, last: Array) -> Array:
    return sum_over(lambda law, x, weight: jnp.sum(weight * law.member_pmf(x)), law, first, last)


def _is_one(total: Array) -> Array:
    return abs(total - 1) < total_tolerance()


def total_tolerance() -> float:
    """As much as is promised of a log."""
    return 10 * _precision.table_error()


def _likely_range(law: HasMasses) -> tuple[Array, Array]:
    """Climb to the likeliest value, then look outwards from it at distances that grow by a quarter each."""
    (low, high), largest = law.member_ends(), _precision.largest_value()
    radii = np.unique((1.25 ** np.arange(math.log(largest / 2, 1.25))).astype(_precision.int_type()))
    offsets = np.array([-1, 1], radii.dtype)[:, None, None] * (radii[:, None] + np.arange(_RUN, dtype=radii.dtype))

    def around(centre: Array) -> tuple[Array, Array]:
        x = jnp.clip(held_difference(centre, -offsets), low, high)
        return x, jnp.nan_to_num(law.member_mass(x.reshape(-1), Depth.LOG).log(), nan=-jnp.inf).reshape(x.shape)

    def climb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, height, _ = state
        x, logs = (part.reshape(-1) for part in around(peak))
        return (
            jnp.where(logs.max() > height, x[logs.argmax()], peak),
            jnp.maximum(logs.max(), height),
            logs.max() > height,
        )

    start = jnp.clip(0, low, high)
    peak, _, _ = lax.while_loop(
        lambda state: state[2], climb, (start, law.member_mass(start[None], Depth.LOG).log()[0], jnp.asarray(True))
    )
    x, logs = around(peak)
    # A mass stands for all those out to the next distance, and beyond if the tail is heavy.
    matters = logs.max(axis=-1) + np.log(radii) > math.log(_precision.NEGLIGIBLE_MASS / 10)
    beyond = jnp.minimum(jnp.max(matters * np.arange(1, len(radii) + 1), axis=-1), len(radii) - 1)
    return x[0, beyond[0], 0], x[1, beyond[1], 0]


def moments(law: HasMasses) -> Moments:
    low, high = law.member_bulk()

    def about(anchor: Array) -> Array:
        def powers(given: tuple[HasMasses, Array], x: Array, weight: Array) -> Array:
            masses, steps = weight * given[0].member_pmf(x), difference(x, given[1])
            return jnp.stack([jnp.sum(masses * steps**power) for power in range(3)])

        sums = sum_over(powers, (law, anchor), low, high)
        # A small error in the total would otherwise be multiplied by the distance from the anchor.
        return sums[1:] / sums[0]

    anchor = low + jnp.round(jnp.nan_to_num(lax.stop_gradient(about(low)[0]))).astype(low.dtype)
    shift, square = about(anchor)
    return Moments(anchor, shift, square - shift**2)


class _TailSeries(NamedTuple):
    """Each side is summed outwards from x, or from the near end of the bulk, so that nothing is subtracted."""

    quantity: Quantity
    depth: Depth
    sides: int = 2
    most_steps: int = MOST_REACH // _STEP

    def step(self, given: tuple[HasMasses, Array, Array, Array], number: Array, wanted: Array) -> Step:
        law, low, high, x = given
        outwards = (number * _STEP + jnp.arange(_STEP))[:, None, None] * jnp.array([[-1], [1]])
        y = held_difference(jnp.stack([jnp.minimum(x, high), jnp.maximum(x + 1, low)]), -outwards)
        terms = law.member_mass(y.reshape(-1), self.depth).reshape(*y.shape)
        if self.quantity == Quantity.EXCESSES:
            terms = terms.times(Scaled.plain(abs(difference(y, x))))
        terms = terms.total()
        # Past the bulk, the rest is taken to be at most this step's terms for each step so far.
        in_bulk = jnp.stack([y[-1, 0] > low, y[-1, 1] < high])
        log_error = jnp.select([low > high, in_bulk], [-jnp.inf, jnp.inf], terms.log() + jnp.log1p(as_float(number)))
        return Step(terms, terms.only(jnp.asarray(False)), log_error)

    def is_short(self, log_error: Array, sums: Scaled) -> Array:
        return is_significant(log_error, sums.take(None), self.depth.floor()).any(axis=0)

    def steps_for_slopes(self, given: tuple[HasMasses, Array, Array, Array], sums: Scaled, steps: Array) -> Array:
        return steps


def both_sides(law: HasMasses, quantity: Quantity, depth: Depth) -> Callable[[Array], tuple[Scaled, Scaled]]:
    """The lower and upper tail, or expected excess, as a function of x."""
    low, high = law.member_bulk()
    # With too wide a bulk the answers are NaN, and the sums are given an empty one so that they stop at once.
    fits = difference(high, low) < MOST_REACH
    high = jnp.where(fits, high, low - 1)

    def sides(x: Array) -> tuple[Scaled, Scaled]:
        # The ends of the integers stand for infinity, where the whole bulk must still be summed.
        inside = jnp.clip(x, -_precision.largest_value(), _precision.largest_value())
        found = sum_series(_TailSeries(quantity, depth), lambda x: (law, low, high, x), inside, 2 * _STEP)
        found = found._replace(mantissa=nan_unless(fits, found.mantissa))
        return found.take(0), found.take(1)

    return sides


def sample(law: HasMasses, key: Array, count: int) -> Array:
    """Pass over the bulk in blocks. Each block takes over a draw with its share of the mass so far."""
    law = lax.stop_gradient(law)
    low, high = law.member_bulk()
    fits, points = extent(low, high)

    def add_block(block: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (draws, total), (value_key, take_key) = state, jax.random.split(jax.random.fold_in(key, block))
        x = low + block * _DRAWN_FROM_AT_ONCE + jnp.arange(_DRAWN_FROM_AT_ONCE)
        masses = law.member_pmf(x)
        total += masses.sum()
        taken = fine_uniform(take_key, (count,)) * total <= masses.sum()
        return jnp.where(taken, x[alias.sample_cells(value_key, masses, count)], draws), total

    blocks = -(-points // _DRAWN_FROM_AT_ONCE)
    return nan_unless(fits, lax.fori_loop(0, blocks, add_block, (jnp.full(count, low), jnp.zeros(())))[0])
