"""Masses on any sorted integers."""

import jax.numpy as jnp
from jax import Array

from jsiirv._trees import pytree
from jsiirv._xla.indexing import lookup, rank
from jsiirv.laws.families.cells import Cells
from jsiirv.numerics.floats import filled
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class Atoms(Cells):
    """Masses `probs[..., i]` on the sorted `values[..., i]`, however far apart. Repeats have mass 0."""

    values: Array
    probs: Array

    def cell_values(self) -> Array:
        return self.values

    def _cells_up_to(self, x: Array) -> Array:
        return rank(self.values, x, inclusive=True)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        first = rank(self.values, x, inclusive=False)
        return Scaled.plain(jnp.where(lookup(self.values, first) == x, lookup(self.probs, first), 0))

    def member_opened(self) -> "Atoms":
        is_first = jnp.pad(self.values[1:] > self.values[:-1], (1, 0), constant_values=True)
        return Atoms(self.values, filled(self.probs, is_first))
