"""Piecewise constant laws, whose size does not depend on their width."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsiirv import _input, _precision
from jsiirv._pytree import Shape, pytree
from jsiirv.kernels import alias
from jsiirv.kernels.numerics import (
    as_float,
    difference,
    distance,
    entropy_terms,
    first_and_last,
    lookup,
    rank,
    tail_sums,
    with_value,
)
from jsiirv.kernels.refinement import Steps
from jsiirv.kernels.uniform import uniform_below
from jsiirv.laws.base import Law, Lookup, Moments, weighted_moments


@pytree
class Flat(Law):
    """The law with `masses[..., j]` spread evenly on `edges[..., j] <= x < edges[..., j + 1]`."""

    edges: Array
    masses: Array

    @property
    def batch_shape(self) -> Shape:
        return self.masses.shape[:-1]

    def _widths(self) -> Array:
        """1 for an empty piece, which has no mass."""
        return jnp.maximum(as_float(distance(self.edges[1:], self.edges[:-1])), 1)

    def _pmf(self, x: Array) -> Array:
        return lookup(self.masses / self._widths(), rank(self.edges, x, inclusive=True) - 1)

    def _tail(self, upper: bool) -> Lookup:
        sums, widths = tail_sums(self.masses, upper=upper), self._widths()

        def tail(x: Array) -> Array:
            piece = jnp.clip(rank(self.edges, x, inclusive=True) - 1, 0, len(widths) - 1)
            near, far = (piece + 1, piece) if upper else (piece, piece + 1)
            points = difference(self.edges[near], x + 1) if upper else difference(x + 1, self.edges[near])
            total = sums[near] + self.masses[piece] * jnp.clip(points / widths[piece], 0, 1)
            return with_value(jnp.minimum(total, sums[far]), total)

        return tail

    def _support(self) -> tuple[Array, Array]:
        first, last = first_and_last(self.masses > 0)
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
        piece = alias.draw_cells(piece_key, alias.cell_tables(self.masses), shape)
        low = self.edges[piece]
        return low + uniform_below(place_key, distance(self.edges[piece + 1], low)).astype(
            _precision.int_type()
        )

    def _describe(self) -> str:
        return f"{self.masses.shape[-1]} pieces"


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
    ordered = _input.check(upper >= lower, "edges", lower, "the next edge is smaller: sort them")
    held = _input.check((upper > lower) | ~(weights > 0), "masses", weights, "its piece is empty: make it 0")
    weights = _input.poisoned(weights, (whole.all(axis=-1) & (ordered & held).all(axis=-1))[..., None])
    return Flat(
        _input.on_device(ends, batch + ends.shape[-1:]), _input.on_device(weights, batch + weights.shape[-1:])
    )
