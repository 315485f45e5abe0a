"""The law of a sum of independent integer random variables."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike
from jsiirv._programs import kernel
from jsiirv._pytree import Shared, pytree
from jsiirv._words import counted
from jsiirv.kernels import point_queries
from jsiirv.kernels.plan import Layout
from jsiirv.kernels.product_tree import sum_table
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.kernels.terms import Terms
from jsiirv.laws.base import Law, Moments, Tails, check_width, tabulated
from jsiirv.laws.cells import Atoms, Cells
from jsiirv.laws.stretched import Stretched
from jsiirv.laws.table import Table

if TYPE_CHECKING:
    from jsiirv.laws.given import GivenSum


@pytree
class Sum(Stretched):
    """A sum of independent terms, as built by `siirv` and `poisson_binomial`."""

    mantissas: Array  # [..., k, rows]. With `scales`, the probabilities, as in `kernels.terms`.
    scales: Array | None
    offset: Array  # The sum of the terms' least listed values, and any shift.
    layout: Shared[Layout]

    def _terms(self) -> Terms:
        return Terms(self.mantissas, self.scales, self.layout.content)

    def _shape(self) -> tuple[int, int]:
        """n and k, as the user gave them."""
        return int(self.layout.content.terms), int(self.layout.content.columns)

    def _as_given(self) -> tuple[Any, Any, np.ndarray, np.ndarray, Any]:
        """Mantissas and scales `[..., n, k]`, values `[n, k]`, counts `[n]`, and the shift."""
        layout, (terms, k) = self.layout.content, self._shape()
        steps = np.arange(k) + np.zeros((terms, 1), np.int64) if layout.values is None else layout.values[:k, :terms].T
        least = np.zeros(terms, np.int64) if layout.least is None else layout.least[:terms].astype(np.int64)
        counts = np.ones(terms, np.int64) if layout.counts is None else layout.counts[:terms].astype(np.int64)
        with _input.kept_concrete(self):
            mantissas, scales = jax.tree.map(
                lambda leaf: leaf[..., :k, :terms].swapaxes(-1, -2), (self.mantissas, self.scales)
            )
            shift = self.offset - int(counts @ least)
        return mantissas, scales, least[:, None] + int(layout.step) * steps.astype(np.int64), counts, shift

    def _step(self) -> Array:
        return jnp.asarray(1 if self.layout.content.dense else self.layout.content.step)

    def _inner_mass(self, t: Array, depth: Depth) -> Scaled:
        return point_queries.masses(self._terms(), t, depth=depth)

    def _inner_tails(self, depth: Depth) -> Tails:
        return functools.partial(point_queries.tails, self._terms(), depth=depth)

    def _inner_excesses(self, t: Array) -> tuple[Array, Array]:
        return point_queries.excesses(self._terms(), t)

    def _inner_support(self) -> tuple[Array, Array]:
        return self._terms().support()

    def _inner_moments(self) -> Moments:
        return Moments(*self._terms().moments())

    def _opened(self) -> Law:
        return dataclasses.replace(self, mantissas=self._terms().opened())

    def _holds_sum(self) -> bool:
        return True

    def _tabulated(self) -> Cells:
        layout = self.layout.content
        # A batch of small trees makes few large arrays, so twice the usual chunk fits.
        together = max(1, 2 * _precision.working_cells() // layout.plan.cells)
        masses, start = map_batch_in_chunks(
            lambda probs: sum_table(probs, layout), (self._terms().probs(),), self.batch_shape, together
        )
        if layout.dense:
            return Table(masses, self.offset + start)
        steps = jnp.minimum(start[..., None] + jnp.arange(masses.shape[-1]), layout.span)
        return Atoms(self.offset[..., None] + layout.step * steps, masses)

    def _describe(self) -> str:
        layout = self.layout.content
        if _input.is_traced(layout):
            return "traced"
        return counted(layout.terms if layout.counts is None else layout.counts.sum(), "term")

    def table(self, size: int | None = None) -> Table:
        layout = self.layout.content
        if size is not None:
            return super().table(size)
        width = min(layout.plan.extent.width, int(layout.span) + 1)
        if not layout.dense:
            width = check_width((width - 1) * int(layout.step) + 1)
            return _spread_out(tabulated(self), width)
        padded = tabulated(self)
        assert isinstance(padded, Table)
        if width == padded.probs.shape[-1]:
            return padded
        if _input.is_traced(padded) or padded.probs.size > _precision.CACHE_CELLS:
            return Table(padded.probs[..., :width], padded.offset)
        # Cut on the host, where each new length does not compile a program of its own.
        return Table(_input.on_device(np.asarray(padded.probs)[..., :width]), padded.offset)

    def given_sum(self, s: ArrayLike, *, at_least: bool = False) -> "GivenSum":
        """The terms given S = s, or given S >= s. A condition of probability 0 is an error.

        >>> import jsiirv as js
        >>> given = js.poisson_binomial([4 / 5, 2 / 3, 1 / 2]).given_sum(2)
        >>> [round(7 * share, 3) for share in given.marginals()[:, 1].tolist()]
        [6.0, 5.0, 3.0]
        """
        from jsiirv.laws.given import as_given

        return as_given(self, s, at_least)

    def leave_one_out(self, terms: ArrayLike | None = None) -> "Sum":
        """The n sums that each lack one term, on a new last batch axis. With `counts`, one copy of the row.

        `terms` lists the places of the terms to leave out, counted from 0; by default all. The result is a batch of
        sums like any other, so each of its queries costs n times what it does for this one.

        >>> import jsiirv as js
        >>> print(js.poisson_binomial([0.5, 0.25]).leave_one_out().pmf(1))
        [0.25 0.5 ]
        """
        from jsiirv.laws.left_out import leave_one_out

        return leave_one_out(self, terms)


@kernel(1)
def _spread_out(atoms: Atoms, width: int) -> Table:
    offset = atoms.values[..., 0]
    cells = (atoms.values - offset[..., None]).reshape(-1, atoms.values.shape[-1])
    probs = jax.vmap(lambda cell, mass: jnp.zeros(width).at[cell].add(mass))(cells, atoms.probs.reshape(cells.shape))
    return Table(probs.reshape(*offset.shape, width), offset)
