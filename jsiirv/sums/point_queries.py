"""Masses, tails and expected excesses of a sum, to relative accuracy anywhere in its support.

A short sum is convolved exactly. A longer one is tilted, and what no tilt can answer goes to exact convolution, which
then runs only if it is needed.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._input import nan_unless
from jsiirv._xla.fusion import any_member
from jsiirv.numerics.bands import by_tilting, first_cells
from jsiirv.numerics.derivatives import is_differentiated
from jsiirv.numerics.passes import in_passes
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.sums.exact_convolution import WIDEST_SHORT_SUM, in_floats
from jsiirv.sums.exact_derivative import with_exponents
from jsiirv.sums.plan import WIDE_TERM
from jsiirv.sums.terms import Terms
from jsiirv.sums.tilting import TiltableSum

# Exact convolution's work is copies * k * cells. For wide terms, up to this much is quicker than any tilt.
_LITTLE_WORK = 2**22
# Beyond this much it is not run at all, and a query that needs it gives NaN. So much takes about ten seconds.
_MOST_WORK = 2**33
# On an accelerator, where each level of a convolution is a launch, a sum of narrow terms is tilted from this width on.
_WIDEST_SHORT_ON_ACCELERATOR = 17
# A query within this many cells of an end is first tried by convolving those cells alone.
_NEAR_END_CELLS = 4096


def is_short(terms: Terms) -> bool:
    """Whether exact convolution answers every query."""
    plan = terms.layout.plan
    if plan.is_narrow:
        # Without holes far fewer frequencies matter, so tilting pays sooner.
        on_cpu = WIDEST_SHORT_SUM if plan.holes else WIDEST_SHORT_SUM // 2 + 1
        return plan.extent.span < (on_cpu if _devices.on_cpu() else _WIDEST_SHORT_ON_ACCELERATOR)
    return _work(terms, plan.extent.span + 1) <= _LITTLE_WORK


def _work(terms: Terms, cells: int) -> float:
    """Of exact convolution up to this many cells; infinite if it would not fit in memory."""
    k = len(terms.mantissas)
    return terms.layout.plan.copies * k * cells if min(k, WIDE_TERM) * cells <= 2 * _precision.max_cells() else math.inf


def answer(terms: Terms, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    """`[2, queries]`: the lower and upper side. Of excesses, only the side away from the mean need be right."""
    plan = terms.layout.plan
    cells = plan.extent.span + 1
    x = jnp.clip(x, -2, terms.layout.span + 2)
    if is_short(terms):
        return _by_convolution(terms, x, quantity, depth)
    sides, answered, differentiable = by_tilting(TiltableSum(*terms), x, quantity, depth)
    if not plan.holes:
        return sides
    pending = ~answered | (~differentiable & (is_differentiated(terms.mantissas) > 0))
    near = max(_NEAR_END_CELLS, 8 * plan.widest)
    most = 0 if plan.is_hasty else _MOST_WORK
    if quantity == Quantity.MASS and 16 * near < cells and _work(terms, near) <= most:
        # Most holes lie near an end, and are reached without convolving the rest.
        low, high = pending & (x < near), pending & (terms.layout.span - x < near)
        # Pass 0 serves the low end and pass 1 the high end. Each gives 0 for the other's queries.
        found = in_passes(functools.partial(_near_an_end, near, depth), jnp.where(high.any(), 2, low.any()), (terms, x))
        sides, pending = Scaled.where(low | high, found, sides), pending & ~low & ~high
    if _work(terms, cells) > most:
        return Scaled(*(nan_unless(~pending, part) for part in sides))
    with jax.named_scope("valleys"):
        found = in_passes(lambda _, given: _by_convolution(*given, quantity, depth), pending.any(), (terms, x))
    return Scaled.where(pending, found, sides)


def _exactly(
    terms: Terms,
    values: Array | None,
    cells: int,
    places: Array,
    quantity: Quantity,
    depth: Depth,
    wanted: Callable[[], Array],
) -> Scaled:
    """By exact convolution. Only the answers that are `wanted` may be other than 0.

    Plain floats are many times quicker, and their higher derivatives cannot overflow a cell's scale. So exponents are
    used only if a wanted answer is near underflow.
    """
    plain = in_floats(terms, values, cells, places, quantity)
    if depth == Depth.FLOAT:
        return plain
    small = lax.stop_gradient(plain.mantissa) < jnp.finfo(plain.mantissa.dtype).tiny / _precision.epsilon()
    small = lax.cond(any_member(small), lambda: small & wanted(), lambda: small)
    if terms.layout.plan.is_hasty:
        # Both sides are marked, since either may be worked out from the other.
        return Scaled(nan_unless(~small.any(axis=0), plain.mantissa), plain.scale)
    deep = in_passes(
        lambda _, given: with_exponents(given[0], given[1], cells, given[2], quantity),
        small.any(),
        (terms, values, places),
    )
    return Scaled.where(small & (deep.mantissa > 0), deep, plain)


def _by_convolution(terms: Terms, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    last = terms.layout.plan.extent.span
    below, above = first_cells(x, quantity)
    places = x[None] if quantity == Quantity.MASS else jnp.minimum(jnp.stack([below, last - above]), last)
    fixed = lax.stop_gradient(terms)

    def possible() -> Array:
        low, high = fixed.support()
        return (x >= low) & (x <= high) if quantity == Quantity.MASS else jnp.stack([below >= low, above <= high])

    values = None if terms.layout.values is None else terms.values()
    return _exactly(terms, values, last + 1, places, quantity, depth, possible)


def _near_an_end(cells: int, depth: Depth, from_top: Array, given: tuple[Terms, Array]) -> Scaled:
    terms, x = given
    values, cell = terms.values(), jnp.where(from_top, terms.layout.span - x, x)
    values = jnp.where(from_top, values.max(axis=0) - values, values)
    return _exactly(terms, values, cells, cell[None], Quantity.MASS, depth, lambda: (cell >= 0) & (cell < cells))
