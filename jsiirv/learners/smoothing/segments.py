"""A rough free-form curve: straight segments, averaged over every way to choose their ends."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.running import running_total
from jsiirv.learners.smoothing.candidates import Candidate, Family
from jsiirv.learners.smoothing.grid import INNER, PIECES_IN_PART, TAIL_PIECES, Grid, both_ways, node_reach
from jsiirv.learners.smoothing.paths import RULED_OUT, step_chances
from jsiirv.numerics.floats import as_float, difference, first_and_last

# The prior cost of a segment. One with a small share of the samples has more places to be, so it costs more, by the
# second number times -log(share). Tuned.
_SEGMENT_COST, _COST_OF_FEW = 3.8, 0.45
# The power of the likelihood. Below 1, the average takes in more ways to cut, and is smoother. Tuned.
_TEMPER = 0.6
# The degrees of freedom of a segment's height, slope and end, of which the end counts as a half. Tuned.
_SEGMENT_FREEDOM = 2.5
# A line stays above 0 if its tilt is in -1..1. The tilt's prior has the variance of the uniform law there, 1/3.
_TILT_PRECISION = 3
# Beyond a lone outermost sample, the curve holds as much as this many samples. Tuned.
_IN_TAIL = 0.5
# The prior cost of the whole curve, beside a smooth one. Tuned.
_COST = 8.0


def segments(grid: Grid) -> Candidate:
    """The segments may end where a part of the grid does. The cost grows as the square of their number."""
    knots, before = grid.edges[INNER][::PIECES_IN_PART], grid.before[INNER][::PIECES_IN_PART]
    lengths, totals, moments = (
        part[INNER].reshape(-1, PIECES_IN_PART) for part in (grid.lengths, grid.totals, grid.moments)
    )
    # From the start of each part to the middles of its pieces.
    middles = lengths / 2 + sum(jnp.pad(lengths[:, :-back], ((0, 0), (back, 0))) for back in range(1, PIECES_IN_PART))
    left, right, freedom = _heights(knots, before, jnp.sum(moments + totals * middles, axis=1))
    along = (middles + both_ways(node_reach(lengths))) / jnp.maximum(lengths.sum(axis=1, keepdims=True), 1)
    inner = ((left[:, None] * (1 - along) + right[:, None] * along) * lengths).reshape(2, -1)
    masses = jnp.pad(inner * (grid.total / inner.sum()), ((0, 0), (TAIL_PIECES, TAIL_PIECES))) + _tails(grid)
    return Candidate.of(masses, freedom, _COST, Family.FREE_FORM)


def _tails(grid: Grid) -> Array:
    """Counts that fall exponentially beyond the samples. Where many share the last value, it is likely a bound."""
    held = jnp.stack(first_and_last(grid.totals > 0))
    heights = _IN_TAIL / jnp.maximum(grid.totals[held] / grid.lengths[held], 1) / grid.scales / 2
    ends = difference(grid.edges[INNER][np.array([0, -1])], grid.centre) - 0.5
    beyond = both_ways(grid.places) - (ends * np.array([-1, 1]))[:, None, None]
    tails = heights[:, None, None] * jnp.exp(-jnp.maximum(beyond, 0) / grid.scales[:, None, None]) * grid.lengths
    return (
        jnp.pad(tails[0, :, :TAIL_PIECES], ((0, 0), (0, len(grid.lengths) - TAIL_PIECES)))
        .at[:, -TAIL_PIECES:]
        .set(tails[1, :, -TAIL_PIECES:])
    )


def _heights(knots: Array, before: Array, within: Array) -> tuple[Array, Array, Array]:
    """The mean heights at both ends of each part, up to a factor, and their degrees of freedom.

    `before` counts the samples below each knot, and `within` adds up their distances from the start of their part.
    """
    span, totals, total = (
        cpu_barrier(difference(knots, knots[:, None])),
        as_float(jnp.diff(before)),
        as_float(before[-1]),
    )
    length, forward = jnp.diagonal(span, 1), span > 0
    # The barriers stop XLA from working these out again in every kernel that uses them.
    # Entry [a, b] is for the segment from knot a to knot b.
    count, width = cpu_barrier((as_float(jnp.maximum(before - before[:, None], 0)), jnp.maximum(span, 1)))
    from_start = jnp.where(span[:, :-1] >= 0, totals * span[:, :-1] + within, 0)
    # With the segment scaled to -1..1, `lean` is the sum of its samples, and `information` that sum's variance.
    lean = 2 * jnp.pad(running_total(from_start.T).T, ((0, 0), (1, 0))) / width - count
    information = count * (1 - 1 / width**2) / 3
    tilt = jnp.clip(lean / (information + _TILT_PRECISION), -1, 1)
    # A segment's score is the log likelihood of a flat line, plus what the tilt gains to second order, less its cost.
    level = count * jnp.log(jnp.maximum(count, 1) / (width * total) * span[0, -1])
    cost = _SEGMENT_COST + _COST_OF_FEW * jnp.log(total / jnp.maximum(count, 1)) * (width > 1)
    likelihood = level + tilt * lean - tilt**2 * (information + _TILT_PRECISION) / 2
    scores = cpu_barrier(_TEMPER * likelihood - cost)
    # So that equal knots count once, a path must enter a run of them at the first and leave at the last, at no cost.
    is_first = jnp.pad(length > 0, (1, 0))
    is_last = jnp.pad(length > 0, (0, 1))
    idle = (span == 0) & np.eye(len(knots), k=1, dtype=bool)
    chances = (
        step_chances(jnp.where(forward & is_last[:, None] & is_first, scores, jnp.where(idle, 0, RULED_OUT))) * forward
    )

    # Average the lines' heights at both ends of each part. Each line is written as a falling ramp plus a rising one.
    # Neither is negative, so no digits cancel.
    weight, tilt = cpu_barrier((chances * count / width**2, tilt))
    falling = running_total(weight * (1 - tilt))[:-1] * forward[:-1]
    rising = running_total((weight * (1 + tilt)).T, reverse=True)[1:] * forward.T[1:]
    left, right = (jnp.sum((falling - rising) * ends, 1) for ends in (span[:-1], span[1:]))
    return left, right, jnp.sum(chances * jnp.where(width > 1, _SEGMENT_FREEDOM, 1)) - 1
