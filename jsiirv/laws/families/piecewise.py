"""What tables, atoms, flat laws and curves have in common: masses on pieces that lie in order."""

import abc
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._chunks import block_for, map_in_blocks
from jsiirv._words import counted
from jsiirv._xla.indexing import rank
from jsiirv._xla.running import running_total
from jsiirv.laws.contract import Tails
from jsiirv.laws.law import Law
from jsiirv.numerics.floats import as_float, at_most, difference, distance
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.tails import tail_sums


class Cut(NamedTuple):
    """The mass of a piece below a cut and from it on, and the sums of mass times distance from the cut."""

    below: Array
    above: Array
    deficit: Array
    excess: Array


class Piecewise(Law):
    """A subclass says how the mass lies within one piece, and this class adds up the pieces."""

    @abc.abstractmethod
    def _edges(self) -> Array:
        """Piece j holds the values from edge j to below edge j + 1."""

    @abc.abstractmethod
    def _totals(self) -> Array:
        """The mass of each piece."""

    @abc.abstractmethod
    def _cut(self, piece: Array, cut: Array) -> Cut:
        """For cuts within their pieces, ends included."""

    def _piece(self, x: Array) -> Array:
        """The piece nearest to x."""
        return jnp.clip(rank(self._edges(), x, inclusive=True) - 1, 0, len(self._edges()) - 2)

    def _sums(self) -> tuple[Array, Array]:
        """The mass below each edge, and from it on."""
        totals = self._totals()
        return tail_sums(totals, upper=False), tail_sums(totals, upper=True)

    def _cut_after(self, x: Array) -> tuple[Array, Array, Cut]:
        piece, edges = self._piece(x), self._edges()
        cut = jnp.clip(x + 1, edges[piece], edges[piece + 1])
        own = map_in_blocks(lambda given: self._cut(*given), (piece, cut), block_for(self.breadth()))
        return piece, cut, own

    def member_tails(self, depth: Depth) -> Tails:
        below, above = self._sums()

        def tails(x: Array) -> tuple[Scaled, Scaled]:
            piece, _, own = self._cut_after(x)
            # Held between the sums at the piece's ends, so that rounding cannot make them fall from piece to piece.
            lower, upper = (
                at_most(below[piece + 1], below[piece] + own.below),
                at_most(above[piece], above[piece + 1] + own.above),
            )
            return Scaled.plain(lower), Scaled.plain(upper)

        return tails

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        (below, above), edges = self._sums(), self._edges()
        every, widths = jnp.arange(len(edges) - 1), as_float(distance(edges[1:], edges[:-1]))
        # The excesses at the edges, summed from each end so that nothing is subtracted.
        lower = jnp.pad(running_total(below[:-1] * widths + self._cut(every, edges[1:]).deficit), (1, 0))
        upper = jnp.pad(running_total(above[1:] * widths + self._cut(every, edges[:-1]).excess, reverse=True), (0, 1))
        piece, cut, own = self._cut_after(x - 1)
        from_first, to_end = difference(x, edges[piece]), difference(edges[piece + 1], x)
        return (
            lower[piece] + below[piece] * from_first + own.deficit + own.below * difference(x, cut),
            upper[piece + 1] + above[piece + 1] * to_end + own.excess + own.above * difference(cut, x),
        )

    def member_bulk(self) -> tuple[Array, Array]:
        return self.member_ends()

    def describe(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return counted(self._edges().shape[-1] - 1, "piece")
        ends = np.unique(self._edges())
        return f"{counted(len(ends) - 1, 'piece')} from {ends[0]} to {ends[-1] - 1}"
