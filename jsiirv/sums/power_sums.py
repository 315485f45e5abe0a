"""The table of a long and smooth sum, from a few sums over its terms.

With s = i tan(w / 2), the characteristic function of a term on 0..R is P(s) / (1 - s)**R for a polynomial P. The log of
P is a series whose coefficients are the power sums of its inverse roots; for a 0/1 term, the powers of 2p - 1. A wide
law's function is negligible unless w is small, and there a few coefficients, added over the terms, give it.
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import polynomial

from jsiirv import _precision
from jsiirv._xla.fourier import irfft
from jsiirv._xla.reducing import in_stacks, partial_sums
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.inversion import Complex
from jsiirv.sums.convolution import NOISE_FLOOR, cut_below, transform_size, window_of_cycle
from jsiirv.sums.plan import Layout
from jsiirv.sums.terms import Terms

# The series is as long as a sum needs whose terms have this standard deviation, as a share of their range.
_USUAL_SPREAD = 0.25
# A sum that would need a longer series is quicker by the product tree.
_MOST_ORDERS = 24
# With more frequencies than this that matter, the sum is too narrow for the series anyway.
_MOST_FREQUENCIES = 128
# The terms' means are added as whole numbers of this unit, which is exact, and as small remainders.
_UNIT = 1 / 16


def _tolerance() -> float:
    return _precision.table_error() / (10 if _precision.is_single() else 100)


def _radius(widest: int) -> float:
    """No root of P is nearer to 0, as a polynomial of degree R with no negative coefficient has none within pi / R of
    the positive axis."""
    return math.tan(math.pi / (2 * max(widest, 2)))


def orders_for(layout: Layout) -> int | None:
    """How many coefficients to take, or None if the series is unlikely to serve."""
    plan = layout.plan
    if layout.counts is not None or not plan.is_narrow:
        return None
    spread = _USUAL_SPREAD * math.sqrt(plan.extent.squares)
    for orders in range(4, _MOST_ORDERS + 1, 2):
        # The first order that is left out does most harm at this frequency.
        ratio = math.sqrt(orders + 1) / spread / 2 / _radius(plan.widest)
        if ratio < 0.5 and plan.extent.span * (ratio / math.sqrt(math.e)) ** (orders + 1) * 8 < _tolerance():
            return orders
    return None


def _sums(orders: int, probs: Array) -> tuple[Array, Array]:
    """Over all rows, the coefficients times their orders. The first is split into whole units and the rest."""
    widest = len(probs) - 1
    of_values = [
        polynomial.polymul(polynomial.polypow([1, 1], value), polynomial.polypow([1, -1], widest - value))
        for value in range(widest + 1)
    ]
    # A row adds to 1, so its first probability need not be read.
    first, changes = of_values[0], np.array(of_values[1:]) - of_values[0]
    own = [
        first[order] + sum(map(jnp.multiply, probs[1:], changes[:, order], strict=True))
        for order in range(1, widest + 1)
    ]
    logs: list[Any] = []
    for order in range(1, orders + 1):
        # Newton's identities.
        earlier = sum(coefficient * log for coefficient, log in zip(own, reversed(logs), strict=False))
        logs.append((order * own[order - 1] if order <= widest else 0) - earlier)
    whole = jnp.round(lax.stop_gradient(logs[0]) / _UNIT)
    whole, *rest = partial_sums([whole, logs[0] - _UNIT * whole, *logs[1:]])
    return whole.astype(_precision.int_type()).sum(), jnp.stack(rest).sum(axis=(1, 2))


def by_power_sums(terms: Terms, orders: int, width: int) -> tuple[Array, Array, Array]:
    """A window of masses round the mean, the value of its first cell, and whether they are accurate.

    The terms must lie on 0..k-1, with one copy each.
    """
    plan, kind = terms.layout.plan, _precision.int_type()
    sums = _sums(orders, in_stacks(terms.probs()))
    # Twice the mean is the first sum plus the whole range.
    units, span = round(2 / _UNIT), plan.extent.span
    whole, left = jnp.divmod(sums[0] + span * (units // 2), units)
    shift = as_float(left) / units + sums[1][0] / 2
    # The series of 1 / (1 - s)**R, and that of a move by the mean, join those of the terms. The first order cancels.
    higher = np.arange(2, orders + 1)
    coefficients = (sums[1][1:] + as_float(span) - 2 * (as_float(whole) + shift) * (higher % 2)) / higher
    moved = jnp.round(jnp.nan_to_num(lax.stop_gradient(shift)))
    whole, shift = whole + moved.astype(kind), shift - moved

    size = transform_size(width)
    angles = 2 * np.pi / size * np.arange(size // 2 + 1)
    # The last angle is left out: it is pi, or just beyond, where the tangent has turned negative.
    ratios = np.tan(angles[:-1][:_MOST_FREQUENCIES] / 2) / _radius(plan.widest)
    ratios = ratios[ratios < 0.75]
    tangents, kept = ratios * _radius(plan.widest), len(ratios)
    lost = 3 * plan.extent.span * ratios ** (orders + 1) / (orders + 1) / (1 - ratios)
    lost += _precision.epsilon() * plan.extent.span * ratios**2 / 8
    errors = as_float(jnp.asarray(np.pad(np.minimum(lost, 1), (0, len(angles) - kept), constant_values=1)))
    error = 2 * jnp.sum(
        errors * jnp.exp(lax.stop_gradient(terms).log_bound_on_transform(as_float(jnp.asarray(angles))))
    )

    def in_powers(parts: Array) -> Array:
        return functools.reduce(lambda inner, part: part - inner * tangents**2, parts[::-1], 0 * as_float(shift))

    real = -(tangents**2) * in_powers(coefficients[::2])
    imaginary = shift * angles[:kept] - tangents**3 * in_powers(coefficients[1::2])
    # Where the series is no guide, the function is taken to be 0, as `error` allows for.
    found = Complex(jnp.where(errors[:kept] < 1, jnp.minimum(real, 1), -jnp.inf), imaginary).exp()
    cyclic = irfft(jnp.pad(lax.complex(found.real, -found.imag), (0, len(angles) - kept)))
    cyclic = cut_below(cyclic, NOISE_FLOOR * _precision.epsilon() * cyclic.max() + error / size)
    return *window_of_cycle(cyclic, whole, 0, width, jnp.asarray(terms.layout.span)), error < _tolerance()
