"""Exact sums over a law whose masses are linear on pieces, at a cost that does not depend on how wide they are."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv.laws.contract import Contract
from jsiirv.laws.forms import LinearPieces
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import as_float, difference, distance
from jsiirv.numerics.scaled import Depth, Scaled


class _Runs(NamedTuple):
    """The values of one residue within one piece, for each of them."""

    first: Array
    points: Array  # How many values, as a float.
    at_ends: Scaled  # `[2, runs]`: the masses of the first value and of the last.
    stride: Array  # As a float.

    def totals(self) -> Array:
        return self.points * self.at_ends.value().mean(axis=0)

    def middles(self, origin: Array) -> Array:
        return difference(self.first, origin) + self.stride * (self.points - 1) / 2

    def leanings(self) -> Array:
        """The sum of each mass times its signed distance from the middle of its run."""
        first, last = self.at_ends.value()
        return (last - first) * self.points * self.stride * (self.points + 1) / 12


def run_count(lines: LinearPieces) -> int:
    return len(lines.edges) * lines.longest


def _runs(law: Contract, lines: LinearPieces, edges: Array, depth: Depth) -> _Runs:
    edges, stride, residue = jnp.sort(edges), lines.stride, jnp.arange(lines.longest)[:, None]
    turns, left = jnp.divmod(distance(edges[1:], edges[:-1]), stride.astype(_precision.word_type()))
    points = jnp.where(residue < stride, turns + (residue < left.astype(stride.dtype)), 0).reshape(-1)
    first = (edges[:-1] + residue).reshape(-1)
    last = first + stride * (jnp.maximum(points, 1) - 1).astype(stride.dtype)
    at_ends = law.member_mass(jnp.concatenate([first, last]), depth).reshape(2, -1)
    return _Runs(first, as_float(points), at_ends.only(points > 0), as_float(stride))


def mass_between(law: Contract, lines: LinearPieces, start: Array, stop: Array, depth: Depth) -> Scaled:
    """P(start <= S < stop), for one pair of ends."""
    runs = _runs(law, lines, jnp.clip(lines.edges, start, stop), depth)
    return runs.at_ends.times(Scaled.plain(runs.points / 2)).reshape(-1).total()


def excesses_at(law: Contract, lines: LinearPieces, x: Array) -> tuple[Array, Array]:
    """E max(x - S, 0) and E max(S - x, 0), for one x."""
    cut = jnp.clip(x, lines.edges.min(), lines.edges.max())
    runs = _runs(law, lines, jnp.append(lines.edges, cut), Depth.FLOAT)
    signed = runs.totals() * runs.middles(x) + runs.leanings()
    return jnp.sum(-signed, where=runs.first < x), jnp.sum(signed, where=runs.first >= x)


def moments(law: Contract, lines: LinearPieces) -> Moments:
    runs = _runs(law, lines, lines.edges, Depth.FLOAT)
    totals, leanings = runs.totals(), runs.leanings()
    anchor = runs.first[jnp.argmax(totals)]
    shift = jnp.sum(totals * runs.middles(anchor) + leanings)
    middles, spreads = runs.middles(anchor) - shift, runs.stride**2 * (runs.points**2 - 1) / 12
    return Moments(anchor, shift, jnp.sum(totals * (middles**2 + spreads) + 2 * middles * leanings))
