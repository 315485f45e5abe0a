"""Piecewise constant laws, whose size does not depend on their width."""

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._trees import Shape, pytree
from jsiirv._xla.indexing import lookup, rank
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.piecewise import Cut, Piecewise
from jsiirv.laws.families.table import Table, indexed
from jsiirv.laws.forms import FlatPieces
from jsiirv.laws.moments import Moments, weighted_moments
from jsiirv.numerics.floats import as_float, distance, entropy_terms, filled
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.random.stream import uniform_below


@pytree
class Flat(Piecewise):
    """The law with `masses[..., j]` spread evenly on `edges[..., j] <= x < edges[..., j + 1]`. `js.flat` returns one.

    Attributes:
        edges: `[..., pieces + 1]`, sorted integers.
        masses: `[..., pieces]`, the mass of each whole piece.

    Example:
        >>> import jsiirv as js
        >>> law = js.flat([0, 2, 10], [0.5, 0.5])
        >>> law.edges.tolist(), law.masses.tolist()
        ([0, 2, 10], [0.5, 0.5])
    """

    edges: Array
    piece: Table  # The law of the piece's number, which keeps even masses that are too small for the float type.

    @staticmethod
    def of(edges: Array, masses: Array) -> Flat:
        return Flat(edges, Table(masses, jnp.zeros(masses.shape[:-1], edges.dtype)))

    @property
    def masses(self) -> Array:
        """The mass of each whole piece, `[..., pieces]`.

        Example:
            >>> import jsiirv as js
            >>> print(js.flat([0, 2, 10], [0.5, 0.5]).masses)
            [0.5 0.5]
        """
        return self.piece.probs

    @property
    def batch_shape(self) -> Shape:
        return self.piece.batch_shape

    def _widths(self) -> Array:
        """The number of values in each piece. An empty piece, which has no mass, gets 1 so that it can divide."""
        return jnp.maximum(as_float(distance(self.edges[1:], self.edges[:-1])), 1)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        piece = rank(self.edges, x, inclusive=True) - 1
        if depth:
            return self.piece.member_mass(piece, depth).times(Scaled.plain(lookup(1 / self._widths(), piece)))
        return Scaled.plain(lookup(self.masses / self._widths(), piece))

    def _edges(self) -> Array:
        return self.edges

    def _totals(self) -> Array:
        return self.masses

    def _cut(self, piece: Array, cut: Array) -> Cut:
        before, after = as_float(distance(cut, self.edges[piece])), as_float(distance(self.edges[piece + 1], cut))
        height = (self.masses / self._widths())[piece]
        return Cut(
            height * before, height * after, height * before * (before + 1) / 2, height * after * (after - 1) / 2
        )

    def member_tails(self, depth: Depth) -> Tails:
        if not depth:
            return super().member_tails(depth)
        (below, above), masses = self.piece.cell_sums(depth), self.piece.cell_masses()
        # A small mass times a small share of it would underflow, so the shares are found for masses of 1.
        shares = Flat.of(self.edges, jnp.ones_like(self.masses))

        def tails(x: Array) -> tuple[Scaled, Scaled]:
            piece, _, own = shares._cut_after(x)
            lower, upper = (masses.take(piece).times(Scaled.plain(share)) for share in (own.below, own.above))
            return below.take(piece).plus(lower), above.take(piece + 1).plus(upper)

        return tails

    def member_tails_are_monotone(self, depth: Depth) -> bool:
        return not depth

    def member_support(self) -> tuple[Array, Array]:
        first, last = self.piece.member_ends()
        return self.edges[first], self.edges[last + 1] - 1

    def member_bulk(self) -> tuple[Array, Array]:
        first, last = self.piece.member_bulk()
        return self.edges[first], self.edges[last + 1] - 1

    def member_moments(self) -> Moments:
        widths = self._widths()
        return weighted_moments(self.masses, Moments(self.edges[:-1], (widths - 1) / 2, (widths**2 - 1) / 12))

    def member_entropy(self) -> Array:
        return jnp.sum(entropy_terms(self.masses) + self.masses * jnp.log(self._widths()))

    def member_form(self) -> FlatPieces:
        return FlatPieces(self.edges, self.masses / self._widths(), jnp.ones(1), jnp.ones((), self.edges.dtype))

    def member_sample(self, key: Array, count: int) -> Array:
        piece_key, place_key = jax.random.split(key)
        piece = self.piece.member_sample(piece_key, count)
        low = self.edges[piece]
        return low + uniform_below(place_key, distance(self.edges[piece + 1], low)).astype(_precision.int_type())

    def member_opened(self) -> Flat:
        return Flat.of(self.edges, filled(self.masses, self.edges[1:] > self.edges[:-1]))


@_input.builder
def flat(edges: ArrayLike, masses: ArrayLike) -> Flat:
    """The t-flat law: `masses[..., j]` spread evenly on `edges[..., j] <= x < edges[..., j + 1]`.

    Every method but `table` costs time in the number of pieces, however wide they are. Both arguments may be traced.

    Args:
        edges: `[..., pieces + 1]`, sorted integers. They may repeat where the mass between them is 0.
        masses: `[..., pieces]`. They must add to 1 within 1e-3, and are divided by their sum.

    Returns:
        A `Flat`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: the edges are not sorted integers, the masses are not a distribution, an empty piece has mass, or
            the shapes do not match.

    Example:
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
    weights = nan_unless((whole.all(axis=-1) & (ordered & held).all(axis=-1))[..., None], weights)
    return Flat(_input.on_device(ends, batch + ends.shape[-1:]), indexed(weights, batch))
