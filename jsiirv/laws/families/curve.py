"""Piecewise linear laws with one line for each residue: smooth shapes on a lattice, at a fixed size."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._trees import Shape, pytree
from jsiirv._xla.dividing import normalised
from jsiirv.laws.families.piecewise import Cut, Piecewise
from jsiirv.laws.forms import LinearPieces
from jsiirv.laws.moments import Moments, weighted_moments
from jsiirv.numerics.floats import as_float, distance, filled, first_and_last
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.random import alias
from jsiirv.random.stream import fine_uniform, uniform_below


class Lines(Piecewise):
    """Mass `masses[..., j, r]` on every `stride`-th value from `edges[..., j] + r` to below `edges[..., j + 1]`.

    Along those values the mass rises linearly, from near `1 - tilt` to near `1 + tilt` times its mean, with
    `tilts` in -1..1. Edges lie whole strides apart. Columns from the stride on, and empty pieces, have mass 0.
    """

    edges: Array
    stride: Array
    # Fields, or properties.
    masses: Any
    tilts: Any

    @property
    def batch_shape(self) -> Shape:
        return self.stride.shape

    def _line(self, piece: Array, residue: Array) -> tuple[Array, Array]:
        return self.masses[piece, residue], self.tilts[piece, residue]

    def _turns(self, high: Array, low: Array) -> tuple[Array, Array]:
        """The number of whole strides, or turns, from `low` to `high`, as an unsigned integer; and what is left."""
        turns, left = jnp.divmod(distance(high, low), self.stride.astype(_precision.word_type()))
        return turns, left.astype(self.stride.dtype)

    def _lengths(self) -> Array:
        """How many values of one residue each piece has; 1 for an empty piece."""
        return jnp.maximum(self._turns(self.edges[1:], self.edges[:-1])[0], 1)

    def _edges(self) -> Array:
        return self.edges

    def _totals(self) -> Array:
        return self.masses.sum(axis=1)

    def mass_in(self, piece: Array, turn: Array, residue: Array) -> Array:
        """The mass of the value that lies this many turns, and this much more, into its piece."""
        mass, tilt = self._line(piece, residue)
        return mass * _share(tilt, turn, self._lengths()[piece])

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        piece = self._piece(x)
        mass = self.mass_in(piece, *self._turns(x, self.edges[piece]))
        return Scaled.plain(jnp.where((x >= self.edges[0]) & (x < self.edges[-1]), mass, 0))

    def _cut(self, piece: Array, cut: Array) -> Cut:
        residue, length = jnp.arange(self.masses.shape[1])[:, None], self._lengths()[piece]
        turns, left = self._turns(cut, self.edges[piece])
        passed = (residue < left).astype(turns.dtype)
        before, after, whole = as_float(turns + passed), as_float(length - turns - passed), as_float(length)
        mass, tilt, stride = self.masses[piece].T, self.tilts[piece].T, as_float(self.stride)
        below = mass * before / whole * (before + (1 - tilt) * after) / whole
        above = mass * after / whole * (after + (1 + tilt) * before) / whole
        # From the cut to the next value of each residue, and what the slope adds to each side's moment.
        gap, lean = stride * as_float(passed) + (residue - left), stride * mass * tilt / 6
        deficit = below * (stride * (before + 1) / 2 - gap) - lean * before * (before**2 - 1) / whole**2
        excess = above * (stride * (after - 1) / 2 + gap) + lean * after * (after**2 - 1) / whole**2
        return Cut(*(part.sum(axis=0) for part in (below, above, deficit, excess)))

    def breadth(self) -> int:
        return self.masses.shape[-1]

    def member_support(self) -> tuple[Array, Array]:
        piece, residue = jnp.divmod(jnp.stack(first_and_last(self.masses.reshape(-1) > 0)), self.masses.shape[1])
        return self.edges[piece[0]] + residue[0], self.edges[piece[1] + 1] - self.stride + residue[1]

    def member_moments(self) -> Moments:
        length, stride = as_float(self._lengths())[:, None], as_float(self.stride)
        spread = (length**2 - 1) / 12
        lean = 2 * self.tilts * spread / length
        shifts = stride * ((length - 1) / 2 + lean) + jnp.arange(self.masses.shape[1])
        parts = jnp.broadcast_arrays(self.edges[:-1, None], shifts, stride**2 * (spread - lean**2))
        return weighted_moments(self.masses.reshape(-1), Moments(*(part.reshape(-1) for part in parts)))

    def member_form(self) -> LinearPieces:
        return LinearPieces(self.edges, self.stride, self.masses.shape[1])

    def member_sample(self, key: Array, count: int) -> Array:
        part_key, turn_key, keep_key = jax.random.split(key, 3)
        part = alias.sample_cells(part_key, self.masses.reshape(-1), count)
        piece, residue = jnp.divmod(part, self.masses.shape[1])
        length = self._lengths()[piece]
        turn = uniform_below(turn_key, length)
        # On a line, a value and its mirror image together have twice the mean mass. So a uniform draw is kept with its
        # share of that, and is otherwise mirrored.
        share = _share(self.tilts[piece, residue], turn, length)
        kept = 2 * fine_uniform(keep_key, (count,)) <= as_float(length) * share
        return self.edges[piece] + self.stride * jnp.where(kept, turn, length - 1 - turn).astype(part.dtype) + residue

    def member_opened(self) -> Curve:
        held = (self.edges[1:] > self.edges[:-1])[:, None] & (jnp.arange(self.masses.shape[1]) < self.stride)
        return Curve(self.edges, filled(self.masses, held), self.tilts, self.stride)


@pytree
class Curve(Lines):
    """Lines that are all listed."""

    edges: Array
    masses: Array
    tilts: Array
    stride: Array

    def within(self, low: Array, high: Array) -> Curve:
        """Given that the value lies in `low..high`. It has two more pieces, for the turns that hold those ends."""
        ends = jnp.clip(jnp.stack([low, high]), self.edges[0], self.edges[-1] - 1)
        (first, last), outer = ends - self._turns(ends, self.edges[0])[1], self._piece(ends)
        inner = jnp.clip(self.edges, first + self.stride, jnp.maximum(last, first + self.stride))
        edges = jnp.concatenate([first[None], inner, last[None] + self.stride])
        # Each new piece is empty, or is a run of turns in an old one and keeps that part of its line.
        start, stop, masses, tilts = (
            jnp.concatenate([part[outer[:1]], part, part[outer[1:]]])
            for part in (self.edges[:-1], self.edges[1:], self.masses, self.tilts)
        )
        before, width, after = (
            as_float(distance(b, a))[:, None] for a, b in itertools.pairwise([start, edges[:-1], edges[1:], stop])
        )
        whole = jnp.maximum(before + width + after, 1)
        height = (1 + tilts) * (before + width / 2) + (1 - tilts) * (after + width / 2)
        values = edges[:-1, None] + jnp.arange(masses.shape[1])
        masses = masses * (width / whole) * (height / whole) * ((values >= low) & (values <= high))
        tilts = jnp.clip(tilts * width / jnp.where(masses > 0, height, 1), -1, 1)
        return Curve(edges, normalised(masses), tilts, self.stride)


def _share(tilt: Array, turn: Array, length: Array) -> Array:
    """The part of a line's mass at its value number `turn`."""
    rising, falling = as_float(turn) + 0.5, as_float(length - 1 - turn) + 0.5
    return ((1 + tilt) * rising + (1 - tilt) * falling) / as_float(length) ** 2


def edges_at(origin: Array, turns: Array, stride: Array) -> Array:
    """`origin + stride * turns` for whole floats `turns`, held to the values that a law may take."""
    largest = jnp.asarray(_precision.largest_value())
    room = jnp.where(turns > 0, distance(largest + 1, origin), distance(origin, -largest))
    steps = jnp.minimum(abs(turns).astype(room.dtype), room // stride.astype(room.dtype)).astype(origin.dtype)
    # The product may overflow, but integers wrap round, so the sum is right whenever it is in range, as it is here.
    return origin + stride * jnp.where(turns > 0, steps, -steps)
