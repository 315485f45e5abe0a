"""A free-form curve: straight segments, averaged over every way to choose their ends."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import add_up, rank
from jsiirv._xla.running import running_total
from jsiirv.histogram import Histogram
from jsiirv.laws.families.curve import Curve
from jsiirv.learners.order_statistics import OrderStatistics
from jsiirv.learners.smoothing.paths import RULED_OUT, step_chances
from jsiirv.learners.smoothing.stride import Comb
from jsiirv.numerics.floats import as_float, difference, distance

# The first knots are this many quantiles, closest in the tails. Each round then halves the pieces that a line fits
# worst. That makes 64 pieces, and the cost of averaging grows as the square of their number.
_QUANTILES, _ROUNDS, _CUTS = 16, 6, 8
_LEVELS = tuple(np.sin(np.linspace(0, np.pi / 2, _QUANTILES + 1)[:-1]) ** 2)
# What a piece's slope counts, beside its bend, in choosing the pieces to halve. Tuned.
_WEIGHT_OF_SLOPE = 0.1
# Fewer samples than this that share a value, or huddle at one end of a piece, may do so by chance. Tuned.
_CROWD = 5
# The prior cost of a segment. One with a small share of the samples has more places to be, so it costs more, by the
# second number times -log(share). Tuned.
_SEGMENT_COST, _COST_OF_FEW = 3.8, 0.45
# The power of the likelihood. Below 1, the average takes in more ways to cut, and is smoother. Tuned.
_TEMPER = 0.6
# The degrees of freedom of a segment's height, slope and end, of which the end counts as a half. Tuned.
_SEGMENT_FREEDOM = 2.5
# A line stays above 0 if its tilt is in -1..1. The tilt's prior has the variance of the uniform law there, 1/3.
_TILT_PRECISION = 3


def _knots(ordered: OrderStatistics) -> Array:
    """The sorted places where a segment may end, some of them equal."""
    marks, (_, highest) = ordered.quantiles(np.array(_LEVELS)), ordered.ends()
    crowded = ordered.count_below(marks + 1) - ordered.count_below(marks) >= _CROWD
    # A crowded value that two quantiles share gets a piece of its own. The last piece is never one lone sample.
    marks = jnp.where(
        (marks == highest) & ~crowded, marks[0], marks + (crowded & jnp.pad(marks[1:] == marks[:-1], (1, 0)))
    )
    knots = jnp.pad(lax.cummax(jnp.append(marks, highest + 1)), (0, _ROUNDS * _CUTS), mode="edge")

    def cut_worst(_: int, knots: Array) -> Array:
        low, high, width = knots[:-1], knots[1:], distance(knots[1:], knots[:-1])
        quarter = jnp.minimum(jnp.maximum(width >> 2, 1), width >> 1).astype(low.dtype)
        before = ordered.count_below(jnp.stack([low, low + quarter, high - quarter, high]))
        left, middle, right = as_float(jnp.diff(before, axis=0))
        # Under any line, the outer quarters hold their share of the samples. The slope counts a little too.
        bend = left + right - (left + middle + right) * 2 * as_float(quarter) / jnp.maximum(as_float(width), 1)
        worst = lax.top_k(jnp.where(width > 1, abs(bend) + _WEIGHT_OF_SLOPE * abs(left - right), -1), _CUTS)[1]
        start, stop = before[0, worst], before[3, worst]
        first, last = ordered.value_at(jnp.clip(jnp.stack([start, stop - 1]), 0, ordered.total - 1))
        # Where one half would be empty, the cut moves to the edge of the samples, and so finds the ends of a gap.
        half = low[worst] + (width[worst] >> 1).astype(low.dtype)
        cuts = jnp.where(stop - start >= _CROWD, jnp.clip(half, first, last + 1), half)
        return jnp.sort(knots.at[-_CUTS:].set(cuts))

    return lax.fori_loop(0, _ROUNDS, cut_worst, knots)


def fit_segments(data: Histogram, comb: Comb, shares: Array) -> tuple[Curve, Array]:
    """The curve with these `shares` of the residues, and its degrees of freedom."""
    phase, largest = comb.origin % comb.stride, _precision.largest_value()
    # A turn of the lattice must lie wholly within the values that a law may take.
    turns = (data.values - comb.residue) // comb.stride
    turns = jnp.clip(turns, -((largest + phase) // comb.stride), (largest + 1 - phase) // comb.stride - 1)
    ordered = OrderStatistics.of(Histogram(turns, data.counts))
    knots = _knots(ordered)
    before, span = ordered.count_below(knots), cpu_barrier(difference(knots, knots[:, None]))
    length, forward = jnp.diagonal(span, 1), span > 0
    piece = jnp.clip(rank(knots, turns, inclusive=True) - 1, 0, len(length) - 1)
    within = add_up(piece, as_float(data.counts) * (difference(turns, knots[piece]) + 0.5), len(length))

    # The barriers stop XLA from working these out again in every kernel that uses them.
    # Entry [a, b] is for the segment from knot a to knot b.
    count, width = cpu_barrier((as_float(jnp.maximum(before - before[:, None], 0)), jnp.maximum(span, 1)))
    from_start = jnp.where(span[:, :-1] >= 0, as_float(jnp.diff(before)) * span[:, :-1] + within, 0)
    # With the segment scaled to -1..1, `lean` is the sum of its samples, and `information` that sum's variance.
    lean = 2 * jnp.pad(running_total(from_start.T).T, ((0, 0), (1, 0))) / width - count
    information = count * (1 - 1 / width**2) / 3
    tilt = jnp.clip(lean / (information + _TILT_PRECISION), -1, 1)
    # A segment's score is the log likelihood of a flat line, plus what the tilt gains to second order, less its cost.
    level = count * jnp.log(jnp.maximum(count, 1) / (width * as_float(ordered.total)) * span[0, -1])
    cost = _SEGMENT_COST + _COST_OF_FEW * jnp.log(as_float(ordered.total) / jnp.maximum(count, 1)) * (width > 1)
    likelihood = level + tilt * lean - tilt**2 * (information + _TILT_PRECISION) / 2
    scores = cpu_barrier(_TEMPER * likelihood - cost)
    # So that equal knots count once, a path must enter a run of them at the first and leave at the last, at no cost.
    is_first = jnp.pad(length > 0, (1, 0))
    is_last = jnp.pad(length > 0, (0, 1))
    idle = (span == 0) & np.eye(len(knots), k=1, dtype=bool)
    chances = (
        step_chances(jnp.where(forward & is_last[:, None] & is_first, scores, jnp.where(idle, 0, RULED_OUT))) * forward
    )

    # Average the lines' heights at both ends of each piece. Each line is written as a falling ramp plus a rising one.
    # Neither is negative, so no digits cancel.
    weight, tilt = cpu_barrier((chances * count / width**2, tilt))
    falling = running_total(weight * (1 - tilt))[:-1] * forward[:-1]
    rising = running_total((weight * (1 + tilt)).T, reverse=True)[1:] * forward.T[1:]
    left, right = (jnp.sum((falling - rising) * ends, axis=1) for ends in (span[:-1], span[1:]))
    masses = (left + right) * length
    tilts = jnp.clip((right - left) / jnp.where(masses > 0, left + right, 1), -1, 1)
    masses = masses[:, None] / masses.sum() * shares
    edges = comb.stride * knots + phase
    curve = Curve(edges, masses, jnp.broadcast_to(tilts[:, None], masses.shape), comb.stride)
    return curve, jnp.sum(chances * jnp.where(width > 1, _SEGMENT_FREEDOM, 1)) - 1
