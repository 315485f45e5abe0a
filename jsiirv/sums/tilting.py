"""Tilting a sum, term by term, and reading a band of answers off the tilted terms."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import lookup
from jsiirv._xla.reducing import over_values
from jsiirv.numerics.bands import Band, Tilt, Trial, find_tilt, stands_clear, tolerance
from jsiirv.numerics.floats import as_float, difference
from jsiirv.numerics.inversion import wrapped_part
from jsiirv.numerics.scaled import Quantity, Scaled, bounded_exp
from jsiirv.sums.frequencies import by_frequencies
from jsiirv.sums.tables import noisy_table
from jsiirv.sums.terms import Terms

# The noise is a bound that is seldom approached, so a derivative is trusted a little past it.
_DERIVATIVE_ROOM = 10
# The log factor can bear one rounding from each of this many terms.
_FEW_ROUNDINGS = 512
# The cells of a table whose running sums are taken at once.
_BLOCK = 32


class Tilted(NamedTuple):
    """P(S = x) is exp(log_factor - theta * (x - anchor)) times the mass at x of a sum with these probabilities.

    They alone carry derivatives, which may change a row's total.
    """

    probs: Array  # [k, rows]
    log_factor: Array
    anchor: Array  # The sum of the modes.
    modes: Array  # [rows]: each tilted term's likeliest value, as a float.
    factors: Array  # [k, rows]: what each mantissa was multiplied by.


class TiltableSum(Terms):
    """The terms, with what `numerics.bands` asks of a law."""

    @property
    def is_log_concave(self) -> bool:
        return not self.layout.plan.holes

    def could_reach(self, y: Array) -> Array:
        return (y >= 0) & (y <= self.layout.span)

    def aim(self, y: Array, quantity: Quantity, upper: Array) -> Array:
        return y

    def tilt_towards(self, target: Array) -> Tilt:
        """A tilt whose mean is near `target`, or just inside the support."""
        terms = lax.stop_gradient(self)
        logs, (least, most), (low, high) = terms.logs(), terms.row_ends(), terms.support()
        rises, ranges = as_float(terms.values() - least), as_float(most - least)
        target = jnp.clip(target, low, high)
        # The mean is measured from both ends, as a rise and a fall, so that it keeps its digits near either.
        wanted_rise, wanted_fall = (jnp.maximum(as_float(room), 0.25) for room in (target - low, high - target))
        # Under a tilt larger than this, every term is all but sure to be at one end of its range.
        limit = -jnp.min(jnp.where(logs > -jnp.inf, logs, 0)) + math.log(8 * len(logs) * terms.layout.plan.extent.span)

        def trial(theta: Array) -> Trial:
            exponent = logs + theta * rises
            weights = jnp.exp(exponent - over_values(jnp.maximum, exponent))
            probs = weights / over_values(jnp.add, weights)
            row_rise = over_values(jnp.add, probs * rises)
            falls, squares = (over_values(jnp.add, probs * part) for part in (ranges - rises, (rises - row_rise) ** 2))
            rise, fall, variance = map(terms.total, (row_rise, falls, squares))
            excess = jnp.where(wanted_rise < wanted_fall, rise - wanted_rise, wanted_fall - fall)
            # The step is taken on log(rise / fall), because for equal 0/1 terms that is linear in theta.
            step = jnp.log(wanted_rise / rise * (fall / wanted_fall)) / (variance / rise + variance / fall)
            return Trial(excess, variance, step, terms.layout.plan.widest)

        return find_tilt(trial, limit, low == high)

    def tilted(self, theta: Array) -> Tilted:
        # XLA's CPU back end does not vectorise logs and exponentials that it has fused with integer work, or with one
        # another. The barriers in this function keep them apart.
        fixed = lax.stop_gradient(self)
        logs, values = cpu_barrier(fixed.logs()), as_float(fixed.values())
        modes = cpu_barrier(fixed.modes(logs + theta * values, values))
        exponent = theta * (values - modes)
        top = lax.optimization_barrier(over_values(jnp.maximum, logs + exponent))
        factors = cpu_barrier(bounded_exp(fixed.masses().scale + exponent - top))
        norm = over_values(jnp.add, fixed.mantissas * factors)
        log_factors, factors = top + jnp.log(norm), factors / jnp.maximum(norm, 0.5)
        if self.layout.plan.copies > _FEW_ROUNDINGS:
            # Many rows each add a tiny amount to the log factor, so each is needed to relative accuracy.
            probs = fixed.probs()
            gains = jnp.where(
                exponent < 1, probs * jnp.expm1(jnp.minimum(exponent, 1)), jnp.exp(logs + exponent) - probs
            )
            gain = over_values(jnp.add, cpu_barrier(gains))
            log_factors = jnp.where(gain > -0.5, jnp.log1p(gain), log_factors)
        anchor = self.total(modes.astype(_precision.int_type()))
        return Tilted(self.mantissas * factors, self.total(log_factors), anchor, modes, factors)

    def band(self, tilt: Tilt, y: Array, quantity: Quantity, upper: Array) -> Band:
        law, theta, plan = self.tilted(tilt.theta), tilt.theta, self.layout.plan
        terms, scale = Terms(law.probs, None, self.layout), law.log_factor - theta * as_float(y - law.anchor)
        if plan.is_narrow:
            found, noise, peak, period = by_frequencies(terms, law.modes, y - law.anchor, theta, quantity, upper)
            if quantity != Quantity.MASS:
                anchor, shift, _ = self.moments()
                moment = jnp.where(upper, 1, -1) * (difference(anchor, y) + shift)
                wrapped = wrapped_part(jnp.ones(()), moment, period, theta, quantity, scale)
                # This part alone is divided by the tilt's factor, and so bears the rounding of each term's share of it.
                roundings = plan.copies / 2 if plan.copies <= _FEW_ROUNDINGS else 1
                noise += roundings * _precision.epsilon() * abs(lax.stop_gradient(wrapped))
                found += wrapped
        else:
            found, noise, peak = _by_table(terms, y, theta, quantity, upper)
        answers = Scaled(found, scale)
        accurate = stands_clear(answers, noise, quantity)
        # The derivative in a rare value's probability is the tilted law moved by that value, times its factor. If the
        # move is long, there may be only noise there, and the factor magnifies it.
        far = (abs(as_float(self.values()) - law.modes) > 2 * tilt.spread) & (self.counts() > 0) & plan.holes
        magnified = jnp.maximum(noise, _precision.epsilon() * peak) * jnp.max(jnp.where(far, law.factors, 0))
        size = jnp.where(accurate, lax.stop_gradient(found), peak)
        return Band(answers, accurate, magnified <= _DERIVATIVE_ROOM * tolerance() * size)


def _by_table(terms: Terms, y: Array, theta: Array, quantity: Quantity, upper: Array) -> tuple[Array, Array, Array]:
    """The tilted answers, a bound on their noise, and the largest answer anywhere."""
    masses, start, noise = noisy_table(terms, tilted=True)
    both, cell = jnp.stack([masses, noise]), y - start
    if quantity != Quantity.MASS:
        both, cell = jnp.where(upper, both, both[:, ::-1]), jnp.where(upper, cell, len(masses) - 1 - cell)
    for level in range(quantity):
        both = _discounted_sums(both, abs(theta))
        both = both if level else both.at[1].min(_precision.table_error() / 5)
    masses, noise = both[0], lax.stop_gradient(both[1])
    # The mass that the table leaves out could lie anywhere.
    left_out = _precision.NEGLIGIBLE_MASS * (len(masses) if quantity == Quantity.EXCESSES else 1)
    return lookup(masses, cell), lookup(noise, cell) + left_out, lax.stop_gradient(masses.max())


def _discounted_sums(rows: Array, rate: Array) -> Array:
    """For each i, the sum over j >= i of rows[:, j] * exp(-rate * (j - i)).

    A matrix gives those within short blocks. The blocks' own sums are then taken by doubling the reach.
    """
    cells, places = rows.shape[1], np.arange(_BLOCK)
    blocks = jnp.pad(rows, ((0, 0), (0, -cells % _BLOCK))).reshape(len(rows), -1, _BLOCK)
    discounts = jnp.tril(jnp.exp(-rate * abs(places[:, None] - places)))
    within, count = jnp.matmul(blocks, discounts, precision="highest"), blocks.shape[1]

    def double(sums: Array, reach: Array) -> tuple[Array, None]:
        later = lax.dynamic_slice_in_dim(jnp.pad(sums, ((0, 0), (0, count))), reach, count, axis=1)
        return sums + jnp.exp(-rate * (_BLOCK * reach)) * later, None

    onward = lax.scan(double, within[..., 0], 2 ** jnp.arange((count - 1).bit_length()))[0]
    later, discounts = cpu_barrier((jnp.pad(onward[:, 1:], ((0, 0), (0, 1))), jnp.exp(-rate * (_BLOCK - places))))
    return (within + later[..., None] * discounts).reshape(len(rows), -1)[:, :cells]
