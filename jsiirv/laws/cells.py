"""What tables and lists of atoms have in common: one mass for each of some sorted values."""

import abc

import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._pytree import Shape, pytree
from jsiirv.kernels.numerics import bulk_cells, first_and_last, lookup, rank, tail_sums
from jsiirv.laws.base import Law, Lookup, Moments, weighted_moments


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

    def _points(self) -> tuple[Array, Array]:
        return self._values(), self.probs

    def _tail(self, upper: bool) -> Lookup:
        sums = tail_sums(self.probs, upper=upper)
        return lambda x: sums[self._cells_up_to(x)]

    def _support(self) -> tuple[Array, Array]:
        first, last = first_and_last(self.probs > 0)
        return self._values()[first], self._values()[last]

    def _bulk(self) -> tuple[Array, Array]:
        first, last = bulk_cells(self.probs, _precision.NEGLIGIBLE_MASS)
        return self._values()[first], self._values()[last]

    def _moments(self) -> Moments:
        return weighted_moments(self.probs, Moments(self._values(), jnp.zeros(()), jnp.zeros(())))


@pytree
class Atoms(Cells):
    """Masses `probs[..., i]` on the sorted `values[..., i]`, however far apart. Repeats have mass 0."""

    values: Array
    probs: Array

    def _values(self) -> Array:
        return self.values

    def _cells_up_to(self, x: Array) -> Array:
        return rank(self.values, x, inclusive=True)

    def _pmf(self, x: Array) -> Array:
        first = rank(self.values, x, inclusive=False)
        return jnp.where(lookup(self.values, first) == x, lookup(self.probs, first), 0)

    def _describe(self) -> str:
        return f"{self.probs.shape[-1]} cells"
