"""Moments and expected excesses as sums of a law's tails, from its median outwards.

With m the median, E max(S - m, 0) is the sum of P(S > m + j) over j from 0, and the mean of its square weights those
by 2j + 1. No term is negative, so even a law that is nearly constant keeps its relative accuracy. Tails are summed, and
not masses, because a sum of terms answers them cheaply even in its holes and valleys.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.running import running_total
from jsiirv.laws.contract import Contract
from jsiirv.laws.moments import Moments
from jsiirv.numerics.derivatives import is_differentiated
from jsiirv.numerics.floats import as_float, difference, distance, held_difference
from jsiirv.numerics.scaled import Depth
from jsiirv.numerics.search import rising_search
from jsiirv.numerics.streaming import MOST_POINTS, sum_over

# Any distance from here on is too long for a pass, so longer ones need not be told apart.
_TOO_FAR = 2 * MOST_POINTS


class _Sums(NamedTuple):
    """Of the tails at each distance from the median."""

    sides: Array  # All of those below it, and all of those above.
    square: Array  # The mean of the squared distance from it.
    within: Array  # For each query, those between the median and the query.
    beyond: Array  # For each query, the others on its side.


def median(law: Contract) -> Array:
    """It is within a standard deviation of the mean, so moments about it lose at most one bit."""
    bulk = lax.stop_gradient(law).tabulated()
    tails, (low, high) = bulk.member_tails(Depth.FLOAT), bulk.member_bulk()
    return rising_search(lambda x: tails(x[0])[0].value()[None] - 0.5, low[None], high[None])[0][0]


def has_derivatives(law: Contract) -> Array:
    """Whether a derivative is being taken in any of the law's parameters."""
    floats = [leaf for leaf in jax.tree.leaves(law) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating)]
    return jnp.asarray(sum(map(is_differentiated, floats))) > 0


def moments(law: Contract, middle: Array) -> Moments:
    sums = _summed(law, middle, middle[None])
    shift = sums.sides[1] - sums.sides[0]
    return Moments(middle, shift, sums.square - shift**2)


def excesses(law: Contract, middle: Array, x: Array) -> tuple[Array, Array]:
    """E max(x - S, 0) and E max(S - x, 0). All the queries share one pass."""
    sums, is_above = _summed(law, middle, x), x >= middle
    inward = jnp.where(is_above, sums.sides[0], sums.sides[1]) + (abs(difference(x, middle)) - sums.within)
    return jnp.where(is_above, inward, sums.beyond), jnp.where(is_above, sums.beyond, inward)


def _steps_between(a: Array, b: Array) -> Array:
    return jnp.minimum(distance(jnp.maximum(a, b), jnp.minimum(a, b)), _TOO_FAR).astype(_precision.int_type())


def _outward_tails(law: Contract, middle: Array, steps: Array, wanted: Array) -> Array:
    """`[2, n]`: P(S < middle - steps) and P(S > middle + steps) where `wanted`, and elsewhere 0."""
    x = jnp.stack([held_difference(middle - 1, steps), held_difference(middle, -steps)])
    # A value outside every support costs a law nothing.
    below, above = law.member_tails(Depth.FLOAT)(jnp.where(wanted, x, -_precision.largest_value() - 1).reshape(-1))
    return jnp.where(wanted, jnp.stack([below.value()[: len(steps)], above.value()[len(steps) :]]), 0)


def _reach(law: Contract, middle: Array, steps: Array, is_on_side: Array) -> Array:
    """How many tails to add on each side. They are probed at distances that double, until the rest is negligible."""
    differentiated, law = has_derivatives(law), lax.stop_gradient(law)
    following = 2 ** np.arange(_TOO_FAR.bit_length(), dtype=steps.dtype)
    probes = following // 2
    room = _steps_between(jnp.stack(law.member_ends()), middle)
    wanted = jnp.concatenate([probes < room[:, None], is_on_side], axis=1)
    logs = jnp.log(_outward_tails(law, middle, jnp.concatenate([probes, steps]), wanted))
    probed, needed = logs[:, : len(probes)], jnp.concatenate([logs[:, :1], logs[:, len(probes) :]], axis=1)
    # Each sum is at least its first term. A tiny tail may still have a large derivative, so then every one counts.
    least = needed.min(axis=1, where=needed > -jnp.inf, initial=0, keepdims=True)
    negligible = jnp.where(differentiated, -jnp.inf, least + math.log(_precision.epsilon() / len(probes)))
    matters = (probed + 2 * np.log(following) > negligible) | jnp.isnan(probed)
    reach = jnp.minimum(jnp.max(matters * following, axis=1), room)
    # Past the end of the support, a tail of 0 may have a derivative too.
    opened = _steps_between(jnp.stack(law.member_opened().member_bulk()), middle)
    return jnp.where(differentiated & (reach == room), jnp.maximum(reach, opened), reach)


def _summed(law: Contract, middle: Array, x: Array) -> _Sums:
    def of_chunk(given: tuple[Contract, Array, Array, Array, Array], chunk: Array, weight: Array) -> Array:
        law, middle, reach, side, steps = given
        tails = _outward_tails(law, middle, chunk, (weight > 0) & (chunk < reach[:, None]))
        within = jnp.pad(jax.vmap(running_total)(tails), ((0, 0), (1, 0)))
        beyond = jnp.pad(jax.vmap(lambda row: running_total(row, reverse=True))(tails), ((0, 0), (0, 1)))
        place, square = jnp.clip(steps - chunk[0], 0, len(chunk)), jnp.sum(tails * (2 * as_float(chunk) + 1))
        return jnp.concatenate([tails.sum(axis=1), square[None], within[side, place], beyond[side, place]])

    side, steps = (x >= middle).astype(x.dtype), _steps_between(x, middle)
    reach = _reach(law, middle, steps, side == jnp.arange(2)[:, None])
    sums = sum_over(of_chunk, (law, middle, reach, side, steps), jnp.zeros_like(middle), reach.max() - 1)
    return _Sums(sums[:2], sums[2], *sums[3:].reshape(2, -1))
