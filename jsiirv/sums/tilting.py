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
from jsiirv.numerics.scaled import Scaled, bounded_exp
from jsiirv.sums.product_tree import sum_table
from jsiirv.sums.terms import Terms

_MOST_ITERATIONS = 90
# The noise is a bound that is seldom approached, so a derivative is trusted a little past it.
_DERIVATIVE_ROOM = 10


class Tilt(NamedTuple):
    theta: Array
    spread: Array  # The tilted law's standard deviation.


def tilt_towards(terms: Terms, target: Array) -> Tilt:
    """A tilt whose mean is near `target`, or just inside the support. Newton's method, kept in a bracket."""
    terms = lax.stop_gradient(terms)
    logs, (least, most), (low, high) = terms.logs(), terms.row_ends(), terms.support()
    rises, ranges = as_float(terms.values() - least), as_float(most - least)
    target = jnp.clip(target, low, high)
    wanted_rise, wanted_fall = (jnp.maximum(as_float(room), 0.25) for room in (target - low, high - target))
    # Past this, every term is surely at one end.
    limit = -jnp.min(jnp.where(logs > -jnp.inf, logs, 0)) + math.log(8 * len(logs) * terms.layout.plan.extent.span)

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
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
        # The log odds of the mean within the support are linear in theta for equal 0/1 terms.
        newton = theta + jnp.log(wanted_rise / rise * (fall / wanted_fall)) / (variance / rise + variance / fall)
        trusted = (below < newton) & (newton < above) & ((iteration < 6) | (iteration % 3 > 0))
        following = jnp.where(done, theta, jnp.where(trusted, newton, (below + above) / 2))
        return iteration + 1, done, following, below, above, jnp.sqrt(variance)

    zero = jnp.zeros_like(limit)
    start: tuple[Array, ...] = (jnp.int32(0), jnp.asarray(False), zero, -limit, limit, zero)
    end = lax.while_loop(lambda state: ~state[1] & (state[0] < _MOST_ITERATIONS), improve, start)
    return Tilt(end[2], end[5])


class Tilted(NamedTuple):
    probs: Array  # [k, rows]
    log_factor: Array  # K
    anchor: Array
    factors: Array  # [k, rows]: about what each mantissa was multiplied by.
    steps: Array  # [k, rows]: each value less its row's mode.


def tilted(terms: Terms, theta: Array) -> Tilted:
    # Fused with integer work, or with one another, the logs and exponentials would not be vectorised.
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


def band(terms: Terms, tilt: Tilt, y: Array, order: int, upper: Array) -> Band:
    """The mass at y (order 0), or its sum from y outwards (order 1), or the sum of those sums (order 2).

    Outwards is up if `upper`, and then theta must not be negative; else down.
    """
    law = tilted(terms, tilt.theta)
    masses, start = sum_table(law.probs, terms.layout)
    width = len(masses)
    noise = _noise(terms) * lax.stop_gradient(masses.max())
    cell = y - start
    if order:
        masses, cell = jnp.where(upper, masses, masses[::-1]), jnp.where(upper, cell, width - 1 - cell)
    reach = jnp.minimum(-1 / jnp.expm1(-abs(tilt.theta) - 1e-30), 8 * tilt.spread + 8)
    for level in range(order):
        masses = _discounted_sums(masses, abs(tilt.theta))
        noise = noise * reach if level else jnp.minimum(noise * reach, _precision.table_error() / 5)
    factor = Scaled.from_log(law.log_factor)
    answers = Scaled(lookup(masses, cell) * factor.mantissa, factor.scale - tilt.theta * as_float(y - law.anchor))
    fixed = lax.stop_gradient(answers)
    # Half of the error that is promised in the log.
    tolerance = 5 * _precision.table_error()
    allowed = tolerance * jnp.maximum(1, -fixed.log())
    if order == 1:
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
    roundings = (16 + leaves) / (64 if plan.holes and _precision.is_single() else 1)
    powers = 4 * math.sqrt(plan.copies) if any(block.powered for block in plan.blocks) else 0
    return (roundings + powers) * _precision.epsilon()


def _discounted_sums(masses: Array, rate: Array) -> Array:
    """For each i, the sum over j >= i of masses[j] * exp(-rate * (j - i)), by doubling the reach."""

    def double(sums: Array, reach: Array) -> tuple[Array, None]:
        later = lax.dynamic_slice_in_dim(jnp.pad(sums, (0, len(sums))), reach, len(sums))
        return sums + jnp.exp(-rate * reach) * later, None

    return lax.scan(double, masses, 2 ** jnp.arange((len(masses) - 1).bit_length()))[0]
