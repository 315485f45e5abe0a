"""The law of a sum of independent integer random variables."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._pytree import Shape, Shared, for_kernel, pytree
from jsiirv.kernels.numerics import as_float, nan_unless
from jsiirv.kernels.plan import Layout
from jsiirv.kernels.product_tree import sum_tables
from jsiirv.laws.base import Law, Lookup, Moments, check_width
from jsiirv.laws.cells import Atoms, Cells
from jsiirv.laws.table import Table


@pytree
class Sum(Law):
    """A sum of independent terms, as built by `siirv` and `poisson_binomial`."""

    probs: Array  # [..., k, rows]
    offset: Array  # The sum of the terms' least listed values.
    layout: Shared[Layout]

    @property
    def batch_shape(self) -> Shape:
        return self.offset.shape

    def _tabulated(self) -> Cells:
        layout, batch = self.layout.content, self.batch_shape
        masses, start = sum_tables(self.probs.reshape(math.prod(batch), *self.probs.shape[-2:]), layout)
        masses, start = masses.reshape(*batch, masses.shape[-1]), start.reshape(batch)
        if layout.dense:
            return Table(masses, self.offset + start)
        steps = jnp.minimum(start[..., None] + jnp.arange(masses.shape[-1]), layout.span)
        return Atoms(self.offset[..., None] + layout.step * steps, masses)

    def _values(self) -> Array:
        values = self.layout.content.values
        return jnp.broadcast_to(
            jnp.arange(len(self.probs))[:, None] if values is None else values, self.probs.shape
        )

    def _total(self, of_rows: Array) -> Array:
        counts = self.layout.content.counts
        return jnp.sum(of_rows if counts is None else of_rows * counts)

    def _pmf(self, x: Array) -> Array:
        return self._tabulated()._pmf(x)

    def _tail(self, upper: bool) -> Lookup:
        return self._tabulated()._tail(upper)

    def _support(self) -> tuple[Array, Array]:
        values, possible, step = self._values(), self.probs > 0, self.layout.content.step
        least = self._total(values.min(axis=0, where=possible, initial=jnp.iinfo(values.dtype).max))
        most = self._total(values.max(axis=0, where=possible, initial=0))
        return self.offset + step * least, self.offset + step * most

    def _moments(self) -> Moments:
        values, step = self._values(), self.layout.content.step
        # Measured from each term's mode, so that a term that is nearly sure loses no digits.
        mode = jnp.take_along_axis(values, jnp.argmax(self.probs, axis=0)[None], axis=0)
        shift = jnp.sum(self.probs * (values - mode), axis=0)
        variance = self._total(jnp.sum(self.probs * (values - mode - shift) ** 2, axis=0))
        anchor = self.offset + step * self._total(mode[0])
        return Moments(anchor, step * self._total(shift), as_float(step) ** 2 * variance)

    def _describe(self) -> str:
        layout = self.layout.content
        if _input.is_traced(layout):
            return "traced"
        return f"{layout.terms if layout.counts is None else layout.counts.sum():,} terms"

    def table(self, size: int | None = None) -> Table:
        layout = self.layout.content
        if size is not None:
            return super().table(size)
        width = min(layout.plan.extent.width, int(layout.span) + 1)
        if not layout.dense:
            return _spread_out(_tabulated(for_kernel(self)), check_width((width - 1) * int(layout.step) + 1))
        padded = _tabulated(for_kernel(self))
        if width == padded.probs.shape[-1]:
            return padded
        # Cut on the host, where each new length does not compile a program of its own.
        probs = padded.probs if _input.is_traced(padded.probs) else np.asarray(padded.probs)
        return Table(_input.on_device(probs[..., :width]), padded.offset)


_tabulated = jax.jit(Sum._tabulated)


@jax.jit(static_argnums=1)
def _spread_out(atoms: Atoms, width: int) -> Table:
    offset = atoms.values[..., 0]
    cells = (atoms.values - offset[..., None]).reshape(-1, atoms.values.shape[-1])
    probs = jax.vmap(lambda cell, mass: jnp.zeros(width).at[cell].add(mass))(
        cells, atoms.probs.reshape(cells.shape)
    )
    return Table(nan_unless(~jnp.isnan(atoms.probs[..., :1]), probs.reshape(*offset.shape, width)), offset)
