"""Piecewise constant laws, whose size does not depend on their width."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike
from jsiirv._pytree import Shape, pytree
from jsiirv._words import counted
from jsiirv.kernels.indexing import lookup, rank
from jsiirv.kernels.numerics import as_float, at_most, difference, distance, entropy_terms, filled
from jsiirv.kernels.refinement import Steps
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.kernels.uniform import uniform_below
from jsiirv.laws.base import Law, Moments, Tails, weighted_moments
from jsiirv.laws.table import Table, indexed


@pytree
class Flat(Law):
    """The law with `masses[..., j]` spread evenly on `edges[..., j] <= x < edges[..., j + 1]`."""

    edges: Array
    piece: Table  # The law of the piece's number.

    @staticmethod
    def of(edges: Array, masses: Array) -> "Flat":
        return Flat(edges, Table(masses, jnp.zeros(masses.shape[:-1], edges.dtype)))

    @property
    def masses(self) -> Array:
        return self.piece.probs

    @property
    def batch_shape(self) -> Shape:
        return self.piece.batch_shape

    def _widths(self) -> Array:
        """1 for an empty piece, which has no mass."""
        return jnp.maximum(as_float(distance(self.edges[1:], self.edges[:-1])), 1)

    def _mass(self, x: Array, depth: Depth) -> Scaled:
        piece = rank(self.edges, x, inclusive=True) - 1
        if depth:
            return self.piece._mass(piece, depth).times(Scaled.plain(lookup(1 / self._widths(), piece)))
        return Scaled.plain(lookup(self.masses / self._widths(), piece))

    def _split(self, x: Array) -> tuple[Array, Array, Array]:
        """The piece nearest x, and how many of its points are up to x and above x."""
        piece = jnp.clip(rank(self.edges, x, inclusive=True) - 1, 0, len(self.masses) - 1)
        first, end = self.edges[piece], self.edges[piece + 1]
        cut = jnp.clip(x + 1, first, end)
        return piece, as_float(distance(cut, first)), as_float(distance(end, cut))

    def _tails(self, depth: Depth) -> Tails:
        (below, above), masses, widths = self.piece._sums(depth), self.piece._masses(), self._widths()

        def tails(x: Array) -> tuple[Scaled, Scaled]:
            piece, up_to, after = self._split(x)
            if not depth:
                # Held between the sums at the piece's ends, so that rounding cannot make them fall.
                under, over, height = below.mantissa, above.mantissa, (self.masses / widths)[piece]
                rising = at_most(under[piece + 1], under[piece] + height * up_to)
                return Scaled.plain(rising), Scaled.plain(at_most(over[piece], over[piece + 1] + height * after))
            lower, upper = (masses.take(piece).times(Scaled.plain(part / widths[piece])) for part in (up_to, after))
            return below.take(piece).plus(lower), above.take(piece + 1).plus(upper)

        return tails

    def _steady(self, depth: Depth) -> bool:
        return not depth

    def _excesses(self, x: Array) -> tuple[Array, Array]:
        below, above = (side.mantissa for side in self.piece._sums(Depth.FLOAT))
        sizes, heights = as_float(distance(self.edges[1:], self.edges[:-1])), self.masses / self._widths()
        # The excesses at each piece's first point and last point, from the pieces wholly beyond it.
        lower = jnp.pad(lax.cumsum(sizes * (below[:-1] + heights * (sizes + 1) / 2)), (1, 0))
        upper = jnp.pad(lax.cumsum(sizes * (above[1:] + heights * (sizes + 1) / 2), reverse=True), (0, 1))
        piece, up_to, after = self._split(x)
        from_first, to_last = difference(x, self.edges[piece]), difference(self.edges[piece + 1] - 1, x)
        return (
            lower[piece] + below[piece] * from_first + heights[piece] * up_to * (from_first - (up_to - 1) / 2),
            upper[piece + 1] + above[piece + 1] * to_last + heights[piece] * after * (to_last - (after - 1) / 2),
        )

    def _support(self) -> tuple[Array, Array]:
        first, last = self.piece._support()
        return self.edges[first], self.edges[last + 1] - 1

    def _moments(self) -> Moments:
        widths = self._widths()
        return weighted_moments(self.masses, Moments(self.edges[:-1], (widths - 1) / 2, (widths**2 - 1) / 12))

    def _entropy(self) -> Array:
        return jnp.sum(entropy_terms(self.masses) + self.masses * jnp.log(self._widths()))

    def _steps(self) -> Steps:
        return Steps(self.edges, self.masses / self._widths(), jnp.ones(1), jnp.ones((), self.edges.dtype))

    def _sample(self, key: Array, shape: Shape) -> Array:
        piece_key, place_key = jax.random.split(key)
        piece = self.piece._sample(piece_key, shape)
        low = self.edges[piece]
        return low + uniform_below(place_key, distance(self.edges[piece + 1], low)).astype(_precision.int_type())

    def _opened(self) -> "Flat":
        return Flat.of(self.edges, filled(self.masses, self.edges[1:] > self.edges[:-1]))

    def _describe(self) -> str:
        return describe_pieces(self.edges)


def describe_pieces(edges: Array) -> str:
    if edges.ndim > 1 or _input.is_traced(edges):
        return counted(edges.shape[-1] - 1, "piece")
    ends = np.unique(edges)
    return f"{counted(len(ends) - 1, 'piece')} from {ends[0]} to {ends[-1] - 1}"


def flat(edges: ArrayLike, masses: ArrayLike) -> Flat:
    """The t-flat law: `masses[..., j]` spread evenly on `edges[..., j] <= x < edges[..., j + 1]`.

    Edges may repeat where the mass between them is 0. Every method but `table` costs time in the number of
    pieces, however wide they are.

    >>> import jsiirv as js
    >>> print(js.flat([0, 2, 10**9], [0.5, 0.5]).pmf(1))
    0.25
    """
    ends, whole = _input.as_integers("edges", edges)
    weights = _input.as_distributions("masses", masses)
    if ends.shape[-1:] != (weights.shape[-1] + 1,):
        raise ValueError(
            f"edges has shape {ends.shape} and masses {weights.shape}; give one more edge than there are masses"
        )
    batch = _input.broadcast_batches(edges=ends.shape[:-1], masses=weights.shape[:-1])
    lower, upper = ends[..., :-1], ends[..., 1:]
    ordered = _input.check(upper >= lower, "edges", lower, "the next is smaller: sort the pieces, masses and all")
    rule = "its piece is empty: a piece stops before its upper edge, so the one value x has the edges x and x + 1"
    held = _input.check((upper > lower) | ~(weights > 0), "masses", weights, rule)
    weights = _input.poisoned(weights, (whole.all(axis=-1) & (ordered & held).all(axis=-1))[..., None])
    return Flat(_input.on_device(ends, batch + ends.shape[-1:]), indexed(weights, batch))
