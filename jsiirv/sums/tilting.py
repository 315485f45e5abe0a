"""Exponential tilting: reweight a sum so that a far value becomes its mean, where a table is accurate.

For any theta, P(S = x) is exp(K - theta * (x - anchor)) times the tilted law's mass at x. So theta needs no
derivative, and need not be found exactly.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.indexing import lookup
from jsiirv._xla.reducing import over_values
from jsiirv.numerics.floats import as_float, with_value
from jsiirv.numerics.scaled import Quantity, Scaled, bounded_exp
from jsiirv.sums.convolution import NOISE_FLOOR
from jsiirv.sums.product_tree import sum_table
from jsiirv.sums.terms import Terms

_MOST_ITERATIONS = 90
# After this many steps of Newton's method, every third step halves the bracket, so that it is sure to close.
_FREE_NEWTON_STEPS = 6
# The noise is a bound that is seldom approached, so a derivative is trusted a little past it.
_DERIVATIVE_ROOM = 10


class Tilt(NamedTuple):
    theta: Array
    spread: Array  # The tilted law's standard deviation.


class _Newton(NamedTuple):
    iteration: Array
    done: Array
    theta: Array
    below: Array  # With `above`, a bracket on the theta that is sought.
    above: Array
    spread: Array


def tilt_towards(terms: Terms, target: Array) -> Tilt:
    """A tilt whose mean is near `target`, or just inside the support. Newton's method, kept in a bracket."""
    terms = lax.stop_gradient(terms)
    logs, (least, most), (low, high) = terms.logs(), terms.row_ends(), terms.support()
    rises, ranges = as_float(terms.values() - least), as_float(most - least)
    target = jnp.clip(target, low, high)
    # The mean is measured from both ends, as a rise and a fall, so that it keeps its digits near either.
    wanted_rise, wanted_fall = (jnp.maximum(as_float(room), 0.25) for room in (target - low, high - target))
    # Under a tilt larger than this, every term is all but sure to be at one end of its range.
    limit = -jnp.min(jnp.where(logs > -jnp.inf, logs, 0)) + math.log(8 * len(logs) * terms.layout.plan.extent.span)

    def improve(state: _Newton) -> _Newton:
        iteration, _, theta, below, above, _ = state
        exponent = logs + theta * rises
        weights = jnp.exp(exponent - over_values(jnp.maximum, exponent))
        probs = weights / over_values(jnp.add, weights)
        row_rise = over_values(jnp.add, probs * rises)
        rise, fall = terms.total(row_rise), terms.total(over_values(jnp.add, probs * (ranges - rises)))
        variance = terms.total(over_values(jnp.add, probs * (rises - row_rise) ** 2))
        excess = jnp.where(wanted_rise < wanted_fall, rise - wanted_rise, wanted_fall - fall)
        done = (abs(excess) <= jnp.sqrt(variance) / 4 + 0.05) | (low == high) | jnp.isnan(variance)
        below, above = jnp.where(excess < 0, theta, below), jnp.where(excess < 0, above, theta)
        # The step is taken on log(rise / fall), because for equal 0/1 terms that is linear in theta.
        newton = theta + jnp.log(wanted_rise / rise * (fall / wanted_fall)) / (variance / rise + variance / fall)
        trusted = (below < newton) & (newton < above) & ((iteration < _FREE_NEWTON_STEPS) | (iteration % 3 > 0))
        following = jnp.where(done, theta, jnp.where(trusted, newton, (below + above) / 2))
        return _Newton(iteration + 1, done, following, below, above, jnp.sqrt(variance))

    zero = jnp.zeros_like(limit)
    start = _Newton(jnp.int32(0), jnp.asarray(False), theta=zero, below=-limit, above=limit, spread=zero)
    end = lax.while_loop(lambda state: ~state.done & (state.iteration < _MOST_ITERATIONS), improve, start)
    return Tilt(end.theta, end.spread)


class Tilted(NamedTuple):
    probs: Array  # [k, rows]
    log_factor: Array  # K in the formula at the top of this file.
    anchor: Array  # The sum of the tilted terms' modes.
    factors: Array  # [k, rows]: about what each mantissa was multiplied by.
    steps: Array  # [k, rows]: each value less its row's mode.


def tilted(terms: Terms, theta: Array) -> Tilted:
    # XLA's CPU back end does not vectorise logs and exponentials that it has fused with integer work, or with one
    # another. The barriers in this function keep them apart.
    logs = lax.optimization_barrier(terms.logs())
    mode = terms.modes(logs + theta * as_float(terms.values()))
    steps = lax.optimization_barrier(as_float(terms.values() - mode))
    exponent = theta * steps
    top = lax.optimization_barrier(over_values(jnp.maximum, logs + exponent))
    masses = terms.masses()
    factors = bounded_exp(lax.stop_gradient(masses.scale) + exponent - top)
    weights = masses.mantissa * factors
    norm = over_values(jnp.add, weights)
    # Many rows each add a tiny amount to K, so each is needed to relative accuracy.
    probs = lax.stop_gradient(terms.probs())
    gains = jnp.where(exponent < 1, probs * jnp.expm1(jnp.minimum(exponent, 1)), jnp.exp(logs + exponent) - probs)
    gain = over_values(jnp.add, lax.optimization_barrier(gains))
    rough = top + jnp.log(norm)
    log_factor = terms.total(with_value(jnp.where(gain > -0.5, jnp.log1p(gain), rough), rough))
    return Tilted(weights / norm, log_factor, terms.total(mode), factors, steps)


class Band(NamedTuple):
    """What one tilt says of each query."""

    answers: Scaled
    accurate: Array
    differentiable: Array  # Whether the derivatives are accurate too.


def band(terms: Terms, tilt: Tilt, y: Array, quantity: Quantity, upper: Array) -> Band:
    """The mass at y; or for a tail, the sum of the masses from y outwards; or for an excess, the sum of such tails.

    Outwards is up if `upper`, and then theta must not be negative; else down.
    """
    law = tilted(terms, tilt.theta)
    masses, start = sum_table(law.probs, terms.layout)
    width = len(masses)
    noise = _noise(terms) * lax.stop_gradient(masses.max())
    cell = y - start
    if quantity != Quantity.MASS:
        masses, cell = jnp.where(upper, masses, masses[::-1]), jnp.where(upper, cell, width - 1 - cell)
    # About how many cells count in a discounted sum, each of which brings its noise.
    reach = jnp.minimum(-1 / jnp.expm1(-abs(tilt.theta) - 1e-30), 8 * tilt.spread + 8)
    for level in range(quantity):
        masses = _discounted_sums(masses, abs(tilt.theta))
        noise = noise * reach if level else jnp.minimum(noise * reach, _precision.table_error() / 5)
    factor = Scaled.from_log(law.log_factor)
    answers = Scaled(lookup(masses, cell) * factor.mantissa, factor.scale - tilt.theta * as_float(y - law.anchor))
    fixed = lax.stop_gradient(answers)
    # Half of the error that is promised in the log.
    tolerance = 5 * _precision.table_error()
    allowed = tolerance * jnp.maximum(1, -fixed.log())
    if quantity == Quantity.TAILS:
        # The other tail is found by subtraction, and must be accurate too.
        allowed = jnp.minimum(allowed, tolerance * (1 / fixed.value() - 1))
    accurate = (fixed.mantissa > 0) & (noise < allowed * fixed.mantissa)
    # The derivative in a rare value's probability is the table moved by that value, times its factor. If the
    # move is long, the table may be noise there, and the factor magnifies it.
    far = (abs(law.steps) > 2 * tilt.spread) & (terms.counts() > 0) & terms.layout.plan.holes
    magnified = noise * jnp.max(jnp.where(far, law.factors, 0))
    size = jnp.where(accurate, fixed.mantissa, lax.stop_gradient(masses.max()))
    return Band(answers, accurate, magnified <= _DERIVATIVE_ROOM * tolerance * size)


def _noise(terms: Terms) -> float:
    """The error in a cell of the table, as a share of the largest cell."""
    plan = terms.layout.plan
    # With holes, each leaf's noise can stay where the law has no mass; split transforms keep 8 more bits.
    leaves = sum(block.rows for block in plan.blocks) if plan.holes else 0
    roundings = (NOISE_FLOOR + 10 + leaves) / (64 if plan.holes and _precision.is_single() else 1)
    powers = 4 * math.sqrt(plan.copies) if any(block.powered for block in plan.blocks) else 0
    return (roundings + powers) * _precision.epsilon()


def _discounted_sums(masses: Array, rate: Array) -> Array:
    """For each i, the sum over j >= i of masses[j] * exp(-rate * (j - i)), by doubling the reach."""

    def double(sums: Array, reach: Array) -> tuple[Array, None]:
        later = lax.dynamic_slice_in_dim(jnp.pad(sums, (0, len(sums))), reach, len(sums))
        return sums + jnp.exp(-rate * reach) * later, None

    return lax.scan(double, masses, 2 ** jnp.arange((len(masses) - 1).bit_length()))[0]
