"""The smooth part of the default fit: the mean of all candidate curves, on the lattice of the samples."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _precision
from jsiirv._input import nan_unless
from jsiirv._xla.dividing import normalised
from jsiirv._xla.indexing import tally
from jsiirv.histogram import Histogram
from jsiirv.laws.families.combed_curve import CombedCurve
from jsiirv.learners.smoothing.candidates import TINY, Candidate, Family, averaged
from jsiirv.learners.smoothing.core import core_of, far_from_the_rest
from jsiirv.learners.smoothing.grid import INNER, Grid, gathered, node_reach
from jsiirv.learners.smoothing.parametric import corrected, count_laws, normal_curve
from jsiirv.learners.smoothing.residues import residue_factors
from jsiirv.learners.smoothing.segments import segments
from jsiirv.learners.smoothing.series import smoothed
from jsiirv.learners.smoothing.stride import find_comb
from jsiirv.numerics.floats import as_float, difference

# A sample this many turns from the median is never a stray: a sum of rare events may put one there when most are equal.
_SLACK = 12


class Smooth(NamedTuple):
    curve: CombedCurve
    ends: Array  # The first value that it was fitted to, and that after the last.
    scales: Array  # As in `Grid`, but in values.
    counts: Array  # Of each cell, as far as the curve stands for them.
    expected: Array  # The count that it predicts in each cell.
    freedom: Array
    shares: Array  # Of each `Family` in it.
    parameters: dict[str, Array]


# Jitted, so that finding its shapes and running it share one trace.
@functools.partial(jax.jit, static_argnums=(3, 4))
def smooth_fit(data: Histogram, low: Array, high: Array, longest: int, has_high: bool) -> Smooth:
    stride, phase, residue, turn = find_comb(data, low, longest)
    has_low = low > -_precision.largest_value()
    # The curve holds only whole turns, and samples in a turn that a bound cuts are left to the histogram. But a cut
    # that takes only residues that no sample has, as at the top of a lattice, takes nothing.
    whole, cut = jnp.divmod(high + 1 - phase, stride)
    is_kept = (high < _precision.largest_value() - longest) & ~jnp.any((residue >= cut) & (data.counts > 0))
    first, last = -((phase - low) // stride), whole - 1 + is_kept
    turns = Histogram(jnp.clip(turn, first, last), data.counts * ((turn >= first) & (turn <= last)))
    turns = Histogram(turns.values, turns.counts * ~far_from_the_rest(turns))
    grid, piece = gathered(turns, first, last)
    # A binomial law reaches the turn that holds `high`, whether or not that is whole.
    trials = jnp.maximum(difference(whole - (cut == 0), first), 1) if has_high else None
    best = averaged(grid, _candidates(grid, turns, first, trials, has_low))

    masses, edges = normalised(best.masses.sum(axis=0)), stride * grid.edges + phase
    shapes, teeth, freedom = residue_factors(
        grid.places.mean(axis=0), masses, piece, residue, turns.counts, stride, longest
    )
    curve = CombedCurve(edges, masses, _tilts(grid, *best.masses), shapes, teeth, stride)
    expected = grid.total * curve.mass_in(piece, turns.values - grid.edges[piece], residue) * (turns.counts > 0)

    start, residues = jnp.where(has_low, first, 0), normalised(tally(residue, turns.counts, longest))
    lattice = {"origin": stride * start + phase, "stride": stride, "residues": residues}
    parameters = lattice | _of_turns(grid, best.masses, start, has_low)
    ends, scales = edges[INNER][np.array([0, -1])], as_float(stride) * grid.scales
    return Smooth(curve, ends, scales, turns.counts, expected, best.freedom + freedom, best.shares, parameters)


def _tilts(grid: Grid, left: Array, right: Array) -> Array:
    """Of the lines through the masses at each piece's two nodes."""
    between_nodes = 2 * jnp.maximum(node_reach(grid.lengths), 0.5)
    return jnp.clip((right - left) / jnp.maximum(right + left, TINY) * grid.lengths / between_nodes, -1, 1)


def _of_turns(grid: Grid, masses: Array, start: Array, are_counts: Array) -> dict[str, Array]:
    """The moments of the turns from `start`, and SciPy's parameters of the count law that has them."""
    shift = jnp.sum(masses * grid.places)
    mean, variance = difference(grid.centre, start) + shift, jnp.sum(masses * (grid.places - shift) ** 2)
    p = jnp.where(variance < mean, 1 - variance / mean, mean / variance)
    n, p = (nan_unless(are_counts, part) for part in (mean**2 / abs(mean - variance), p))
    return {"mean": mean, "variance": variance, "n": n, "p": p}


def _candidates(grid: Grid, turns: Histogram, first: Array, trials: Array | None, are_counts: Array) -> Candidate:
    def joined(*parts: Candidate) -> Candidate:
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)

    def stacked(*parts: Candidate) -> Candidate:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *parts)

    # A skewed count law has samples that a normal curve would take for strays.
    counts = count_laws(grid, core_of(turns, jnp.inf), first, trials, are_counts)
    bases = stacked(normal_curve(grid, core_of(turns, _SLACK)), jax.tree.map(lambda leaf: leaf[0], counts))
    kinds, rough = jnp.array([Family.CORRECTED, Family.CORRECTED_COUNTS]), segments(grid)
    return joined(
        jax.vmap(corrected, (None, 0, 0))(grid, bases, kinds),
        jax.tree.map(lambda leaf: leaf[1:], counts),
        stacked(rough, smoothed(grid, rough.masses)),
    )
