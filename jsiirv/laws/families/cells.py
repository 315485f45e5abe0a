"""What tables and lists of atoms have in common: one mass for each of some sorted values."""

import abc
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jsiirv import _input, _precision
from jsiirv._trees import Shape
from jsiirv._words import counted
from jsiirv._xla.indexing import lookup
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.piecewise import Cut, Piecewise
from jsiirv.laws.forms import PointMasses
from jsiirv.laws.moments import Moments, weighted_moments
from jsiirv.numerics.floats import as_float, distance, first_and_last
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.tails import bulk_cells


class Cells(Piecewise):
    """Each piece has all its mass on its first value."""

    probs: Array
    scaled: Scaled | None  # The masses again, if some are too small for `probs`.

    @abc.abstractmethod
    def cell_values(self) -> Array: ...

    @abc.abstractmethod
    def _cells_up_to(self, x: Array) -> Array:
        """How many cells lie at or below x."""

    @property
    def batch_shape(self) -> Shape:
        return self.probs.shape[:-1]

    def cell_masses(self) -> Scaled:
        """Every cell's mass, even where `probs` has underflowed."""
        return Scaled.plain(self.probs) if self.scaled is None else self.scaled

    def _mass_of(self, cell: Array, depth: Depth) -> Scaled:
        """0 for a cell that is out of range."""
        if depth and self.scaled is not None:
            return Scaled(lookup(self.scaled.mantissa, cell), lookup(self.scaled.scale, cell))
        return Scaled.plain(lookup(self.probs, cell))

    def cell_sums(self, depth: Depth) -> tuple[Scaled, Scaled]:
        """The mass below, and from, each boundary between cells."""
        if not depth or self.scaled is None:
            below, above = self._sums()
            return Scaled.plain(below), Scaled.plain(above)
        sides = jax.vmap(Scaled.running_total)(Scaled.stack([self.scaled, self.scaled.take(slice(None, None, -1))]))
        sums = jax.tree.map(lambda leaf: jnp.pad(leaf, ((0, 0), (1, 0))), sides)
        return sums.take(0), sums.take((1, slice(None, None, -1)))

    def _edges(self) -> Array:
        return jnp.append(self.cell_values(), self.cell_values()[-1] + 1)

    def _totals(self) -> Array:
        return self.probs

    def _piece(self, x: Array) -> Array:
        return jnp.maximum(self._cells_up_to(x) - 1, 0)

    def _cut(self, piece: Array, cut: Array) -> Cut:
        mass, past = self.probs[piece], as_float(distance(cut, self.cell_values()[piece]))
        return Cut(mass * (past > 0), mass * (past == 0), mass * past, 0 * mass)

    def member_form(self) -> PointMasses:
        return PointMasses(self.cell_values(), self.probs, self.scaled)

    def member_tails(self, depth: Depth) -> Tails:
        return Partial(functools.partial(_tails, depth), self, *self.cell_sums(depth))

    def member_tails_are_monotone(self, depth: Depth) -> bool:
        return not depth

    def member_support(self) -> tuple[Array, Array]:
        first, last = first_and_last(self.cell_masses().mantissa > 0)
        return self.cell_values()[first], self.cell_values()[last]

    def member_bulk(self) -> tuple[Array, Array]:
        first, last = bulk_cells(self.probs, _precision.NEGLIGIBLE_MASS)
        return self.cell_values()[first], self.cell_values()[last]

    def member_moments(self) -> Moments:
        return weighted_moments(self.probs, Moments(self.cell_values(), jnp.zeros(()), jnp.zeros(())))

    def describe(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return counted(self.probs.shape[-1], "cell")
        possible = np.flatnonzero(np.asarray(self.probs) > 0)
        if not len(possible):
            return "NaN"
        low, high = np.asarray(self.cell_values())[possible[[0, -1]]]
        return f"{counted(len(possible), 'value')} from {low} to {high}"


def _tails(depth: Depth, law: Cells, below: Scaled, above: Scaled, x: Array) -> tuple[Scaled, Scaled]:
    passed = law._cells_up_to(x)
    if depth and law.scaled is not None:
        return below.take(passed), above.take(passed)
    return Scaled.plain(below.mantissa[passed]), Scaled.plain(above.mantissa[passed])


def held_masses(masses: _input.Numbers, batch: Shape) -> tuple[Array, Scaled | None]:
    """The `probs` and `scaled` for these checked masses, of which none is lost to narrowing."""
    shape, scaled = batch + masses.shape[-1:], None
    if _input.underflows(masses):
        scaled = Scaled(*(_input.on_device(part, shape) for part in _input.split_masses(masses)))
    return _input.on_device(masses, shape), scaled
