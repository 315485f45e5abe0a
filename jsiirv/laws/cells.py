"""What tables and lists of atoms have in common: one mass for each of some sorted values."""

import abc

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._pytree import Shape, pytree
from jsiirv._words import counted
from jsiirv.kernels.indexing import lookup, rank
from jsiirv.kernels.numerics import as_float, difference, distance, filled, first_and_last
from jsiirv.kernels.running import bulk_cells, running_total, tail_sums
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.laws.base import Law, Moments, Tails, weighted_moments


class Cells(Law):
    probs: Array

    @abc.abstractmethod
    def _values(self) -> Array: ...

    @abc.abstractmethod
    def _cells_up_to(self, x: Array) -> Array:
        """How many cells lie at or below x."""

    @property
    def batch_shape(self) -> Shape:
        return self.probs.shape[:-1]

    def _masses(self) -> Scaled:
        """Every cell's mass, even where `probs` has underflowed."""
        return Scaled.plain(self.probs)

    def _sums(self, depth: Depth) -> tuple[Scaled, Scaled]:
        """The mass below, and from, each boundary between cells."""
        return Scaled.plain(tail_sums(self.probs, upper=False)), Scaled.plain(tail_sums(self.probs, upper=True))

    def _points(self) -> tuple[Array, Array]:
        return self._values(), self.probs

    def _listed(self) -> Array:
        return self._values()

    def _tails(self, depth: Depth) -> Tails:
        below, above = self._sums(depth)

        def tails(x: Array) -> tuple[Scaled, Scaled]:
            passed = self._cells_up_to(x)
            if depth:
                return below.take(passed), above.take(passed)
            return Scaled.plain(below.mantissa[passed]), Scaled.plain(above.mantissa[passed])

        return tails

    def _steady(self, depth: Depth) -> bool:
        return not depth

    def _excesses(self, x: Array) -> tuple[Array, Array]:
        values, passed = self._values(), self._cells_up_to(x)
        below, above = (side.mantissa for side in self._sums(Depth.FLOAT))
        gaps = as_float(distance(values[1:], values[:-1]))
        # The excesses at the values themselves, summed from each end so that nothing is subtracted.
        lower = jnp.pad(running_total(below[1:-1] * gaps), (1, 0))
        upper = jnp.pad(running_total(above[1:-1] * gaps, reverse=True), (0, 1))
        last, following = jnp.maximum(passed - 1, 0), jnp.minimum(passed, len(values) - 1)
        return (
            lower[last] + below[passed] * abs(difference(x, values[last])),
            upper[following] + above[passed] * abs(difference(values[following], x)),
        )

    def _support(self) -> tuple[Array, Array]:
        first, last = first_and_last(self._masses().mantissa > 0)
        return self._values()[first], self._values()[last]

    def _bulk(self) -> tuple[Array, Array]:
        first, last = bulk_cells(self.probs, _precision.NEGLIGIBLE_MASS)
        return self._values()[first], self._values()[last]

    def _moments(self) -> Moments:
        return weighted_moments(self.probs, Moments(self._values(), jnp.zeros(()), jnp.zeros(())))

    def _describe(self) -> str:
        if self.batch_shape or _input.is_traced(self):
            return counted(self.probs.shape[-1], "cell")
        possible = np.flatnonzero(np.asarray(self.probs) > 0)
        if not len(possible):
            return "NaN"
        low, high = np.asarray(self._values())[possible[[0, -1]]]
        return f"{counted(len(possible), 'value')} from {low} to {high}"


@pytree
class Atoms(Cells):
    """Masses `probs[..., i]` on the sorted `values[..., i]`, however far apart. Repeats have mass 0."""

    values: Array
    probs: Array

    def _values(self) -> Array:
        return self.values

    def _cells_up_to(self, x: Array) -> Array:
        return rank(self.values, x, inclusive=True)

    def _mass(self, x: Array, depth: Depth) -> Scaled:
        first = rank(self.values, x, inclusive=False)
        return Scaled.plain(jnp.where(lookup(self.values, first) == x, lookup(self.probs, first), 0))

    def _opened(self) -> "Atoms":
        is_first = jnp.pad(self.values[1:] > self.values[:-1], (1, 0), constant_values=True)
        return Atoms(self.values, filled(self.probs, is_first))
