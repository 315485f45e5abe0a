"""Samples gathered on a fixed number of pieces, so that fitting a curve takes a time that does not follow the cells."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import add_up, rank
from jsiirv.histogram import Histogram
from jsiirv.laws.families.curve import edges_at
from jsiirv.learners.order_statistics import OrderStatistics
from jsiirv.numerics.floats import as_float, difference, distance

# The first knots are this many quantiles, closest in the tails. Each round then halves the parts that a line fits
# worst. That makes 32 parts, each of which is cut into so many equal pieces.
_QUANTILES, _ROUNDS, _CUTS, PIECES_IN_PART = 12, 4, 5, 4
_LEVELS = tuple(np.sin(np.linspace(0, np.pi / 2, _QUANTILES + 1)) ** 2)
# What a part's slope counts, beside its bend, in choosing the parts to halve. Tuned.
_WEIGHT_OF_SLOPE = 0.1
# A bend or a slope is trusted only beyond this many standard deviations of its noise. Tuned.
_NOISE = 1.5
# A bend that the samples are too few to show is taken to be this share of a part as wide as the middle 70% of them, and
# to fall as the square of the width. That is about what a normal curve has.
_USUAL_BEND = 0.15
# Where the first of these shares of a part's samples lie in an outer quarter, as in a heavy tail, halving would gain
# too little. The cut then leaves the second share of them beyond it.
_HUDDLED, _BEYOND = 0.85, 0.2
# Fewer samples than this that share a value, or huddle at one end of a part, may do so by chance. Tuned.
_CROWD = 5
# Beyond the samples, pieces end at these multiples of the tail's scale, and each holds at least one value.
_TAIL_EDGES = (0.4, 0.9, 1.5, 2.3, 3.4, 5.0, 8.0, 14.0)
TAIL_PIECES = len(_TAIL_EDGES)
INNER = slice(TAIL_PIECES, -TAIL_PIECES)
# A tail's scale is read from the range of this many outermost samples.
_OUTERMOST = 8


class Grid(NamedTuple):
    """Piece j holds the values from edge j to below edge j + 1, and may be empty. The samples lie in the inner ones.

    A curve is known by its masses `[2, pieces]` at two nodes in each piece, which lie one standard deviation of the
    piece's values from its middle. That is Gaussian quadrature for a run of integers, and is exact for up to two.
    """

    edges: Array
    lengths: Array
    before: Array  # The number of samples below each edge.
    totals: Array  # Of the samples in each piece.
    moments: Array  # The sum of their distances from the middle of the piece.
    centre: Array  # The median sample.
    places: Array  # Of the nodes, from `centre`.
    counts: Array  # The samples at the nodes, with the same total in each piece and, if it can be, the same mean.
    scales: Array  # The distance over which the lower and the upper tail fall by a factor of e.

    @property
    def total(self) -> Array:
        return as_float(self.before[-1])


def node_reach(lengths: Array) -> Array:
    """How far the nodes of runs of these lengths lie from their middles."""
    return jnp.sqrt(jnp.maximum(lengths**2 - 1, 0) / 12)


def both_ways(array: Array) -> Array:
    return jnp.stack([-array, array])


def gathered(data: Histogram, low: Array, high: Array) -> tuple[Grid, Array]:
    """The grid within `low..high`, and each cell's piece. The values need not be distinct."""
    ordered = OrderStatistics.of(data)
    knots, inwards = _knots(ordered), jnp.minimum(_OUTERMOST, ordered.total - 1)
    below, centre, above = ordered.value_at(jnp.stack([inwards, ordered.total // 2, ordered.total - 1 - inwards]))
    # In an exponential tail, the gap after the k-th sample from the end is the scale over k, on average.
    scales = (difference(jnp.stack([below, knots[-1] - 1]), jnp.stack([knots[0], above])) + 1) / jnp.log(
        2.0 * inwards + 2
    )
    steps = jnp.maximum(jnp.round(scales[:, None] * np.array(_TAIL_EDGES)), 1 + np.arange(TAIL_PIECES))
    width, number = distance(knots[1:], knots[:-1])[:, None], np.arange(PIECES_IN_PART, dtype=np.uint32)
    offsets = width // PIECES_IN_PART * number + width % PIECES_IN_PART * number // PIECES_IN_PART
    one, inner = jnp.ones_like(centre), jnp.append(knots[:-1, None] + offsets.astype(knots.dtype), knots[-1])
    edges = jnp.concatenate([edges_at(knots[0], -steps[0, ::-1], one), inner, edges_at(knots[-1], steps[1], one)])
    edges = cpu_barrier(jnp.clip(edges, low, high + 1))

    lengths = as_float(distance(edges[1:], edges[:-1]))
    piece = jnp.clip(rank(edges, data.values, inclusive=True) - 1, 0, len(lengths) - 1)
    from_middle = difference(data.values, edges[piece]) - (lengths[piece] - 1) / 2
    before = ordered.count_below(edges)
    totals = as_float(jnp.diff(before))
    moments, reach = add_up(piece, as_float(data.counts) * from_middle, len(lengths)), node_reach(lengths)
    places = difference(edges[:-1], centre) + jnp.maximum(lengths - 1, 0) / 2 + both_ways(reach)
    counts = (totals + both_ways(jnp.clip(moments / jnp.maximum(reach, 0.5), -totals, totals))) / 2
    return cpu_barrier(Grid(edges, lengths, before, totals, moments, centre, places, counts, scales)), piece


def _knots(ordered: OrderStatistics) -> Array:
    """The sorted places where a part may end, some of them equal."""
    marks, (highest,) = jnp.split(ordered.quantiles(np.array(_LEVELS)), [_QUANTILES])
    spread = difference(marks[3 * _QUANTILES // 4], marks[_QUANTILES // 4]) + 1
    crowded = jnp.subtract(*ordered.count_below(jnp.stack([marks + 1, marks]))) >= _CROWD
    # A crowded value that two quantiles share gets a part of its own. The last part is never one lone sample.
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
        count = left + middle + right
        seen = jnp.maximum(abs(bend) + _WEIGHT_OF_SLOPE * abs(left - right) - _NOISE * jnp.sqrt(count), 0)
        # Measured against the noise, so that a part with few samples is mended too, as a long tail needs.
        seen *= jnp.sqrt(as_float(ordered.total) / _QUANTILES / jnp.maximum(count, 1))
        usual = _USUAL_BEND * count * jnp.minimum(as_float(width) / spread, 1) ** 2
        worst = lax.top_k(jnp.where(width > 1, seen + usual, -1), _CUTS)[1]
        start, stop = before[0, worst], before[3, worst]
        beyond = (_BEYOND * count[worst]).astype(start.dtype)
        places = jnp.stack([start, stop - 1, start + beyond, stop - 1 - beyond])
        first, last, early, late = ordered.value_at(jnp.clip(places, 0, ordered.total - 1))
        half = low[worst] + (width[worst] >> 1).astype(low.dtype)
        huddled = jnp.select([side[worst] > _HUDDLED * count[worst] for side in (left, right)], [late + 1, early], half)
        # Where one side would be empty, the cut moves to the edge of the samples, and so finds the ends of a gap.
        cuts = jnp.where(stop - start >= _CROWD, jnp.clip(huddled, first, last + 1), half)
        return jnp.sort(knots.at[-_CUTS:].set(cuts))

    return lax.fori_loop(0, _ROUNDS, cut_worst, knots)
