"""The law of a sum of independent integer random variables."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _devices, _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import Numbers
from jsiirv._programs import kernel
from jsiirv._trees import Shared, pytree
from jsiirv._words import counted
from jsiirv.laws.combinators.stretched import Stretched
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.cells import Cells
from jsiirv.laws.families.table import Table
from jsiirv.laws.law import tabulated
from jsiirv.laws.moments import Moments
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.sums import point_queries
from jsiirv.sums.plan import Layout
from jsiirv.sums.product_tree import sum_table
from jsiirv.sums.residues import sum_modulo
from jsiirv.sums.terms import Terms

# Up to this range, every value of a sum is listed, and not only its bulk.
_MOST_VALUES_LISTED = 4096
# Above this, rows * modulus**2 is too much work, and a sum's residues are read off its table.
_MOST_WORK_FOR_RESIDUES = 2**28


@pytree
class Sum(Stretched):
    """A sum of independent terms, as built by `siirv` and `poisson_binomial`.

    It has every method of `Law`, and it keeps its terms, which `given_sum` and `leave_one_out` need. Its table comes
    from a tree of convolutions. Masses and tails come from exponential tilting or exact convolution, so they keep their
    relative accuracy far from the mean. The probabilities may be traced and differentiated; the values and counts are
    concrete. Its fields are internal, so build one with those two functions.

    Example:
        >>> import jsiirv as js
        >>> heads = js.poisson_binomial([0.5, 0.5])
        >>> isinstance(heads, js.Sum)
        True
        >>> print(heads.table().probs)
        [0.25 0.5  0.25]
    """

    mantissas: Array  # [..., k, rows]. With `scales`, the probabilities, as in `Terms`.
    scales: Array | None
    offset: Array  # The sum of the terms' least listed values, and any shift.
    layout: Shared[Layout]

    def terms(self) -> Terms:
        return Terms(self.mantissas, self.scales, self.layout.content)

    def given_shape(self) -> tuple[int, int]:
        # n and k, as the user gave them.
        return int(self.layout.content.terms), int(self.layout.content.columns)

    def as_given(self) -> tuple[Numbers, Numbers | None, np.ndarray, np.ndarray, Numbers]:
        # Mantissas and scales [..., n, k], values [n, k], counts [n], and the shift.
        layout, (terms, k) = self.layout.content, self.given_shape()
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
        return point_queries.masses(self.terms(), t, depth=depth)

    def _inner_tails(self, depth: Depth) -> Tails:
        return functools.partial(point_queries.tails, self.terms(), depth=depth)

    def _inner_excesses(self, t: Array) -> tuple[Array, Array]:
        return point_queries.excesses(self.terms(), t)

    def _inner_support(self) -> tuple[Array, Array]:
        return self.terms().support()

    def _inner_moments(self) -> Moments:
        return Moments(*self.terms().moments())

    def member_opened(self) -> "Sum":
        return dataclasses.replace(self, mantissas=self.terms().opened())

    def member_bulk(self) -> tuple[Array, Array]:
        return self.member_ends()

    def member_values(self) -> Array | None:
        layout = self.layout.content
        if layout.plan.extent.span > _MOST_VALUES_LISTED:
            return None
        return self.offset + self._step() * jnp.minimum(jnp.arange(layout.plan.extent.span + 1), layout.span)

    def member_rules_out(self, x: Array) -> Array:
        t, rest = self.inward(x)
        return (rest > 0) | self.terms().off_lattice(t)

    def member_residues(self, modulus: int) -> Array:
        terms = self.terms()
        if terms.layout.rows * modulus**2 > _MOST_WORK_FOR_RESIDUES:
            return super().member_residues(modulus)
        residues = (terms.layout.step * terms.values()) % modulus
        count_bits = 1 if terms.layout.counts is None else terms.layout.plan.copies.bit_length()
        return jnp.roll(sum_modulo(terms.probs(), residues, terms.counts(), modulus, count_bits), self.offset % modulus)

    def listed_range(self) -> tuple[int, int]:
        # Traced offsets are taken to be equal. If they are not, the bulk may not fit a table, and that gives NaN.
        offsets = np.zeros(1, int) if _input.is_traced(self.offset) else np.asarray(self.offset)
        return int(offsets.min()), int(offsets.max()) + int(self.layout.content.span) * int(self.layout.content.step)

    def holds_sum(self) -> bool:
        return True

    def tabulated(self) -> Cells:
        layout = self.layout.content
        _input.check_entries("the batch of tables", *self.batch_shape, layout.plan.extent.width)
        # A product tree holds few large arrays at once, so twice the usual number of cells fits in the cache.
        together = max(1, 2 * _devices.working_cells() // layout.plan.cells)
        masses, start = map_batch_in_chunks(
            lambda probs: sum_table(probs, layout), (self.terms().probs(),), self.batch_shape, together
        )
        if layout.dense:
            return Table(masses, self.offset + start)
        steps = jnp.minimum(start[..., None] + jnp.arange(masses.shape[-1]), layout.span)
        return Atoms(self.offset[..., None] + layout.step * steps, masses)

    def describe(self) -> str:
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
            width = _precision.check_width((width - 1) * int(layout.step) + 1)
            return _spread_out(tabulated(self), width)
        padded = tabulated(self)
        assert isinstance(padded, Table)
        if width == padded.probs.shape[-1]:
            return padded
        if _input.is_off_host(padded) or padded.probs.size > _precision.CACHE_CELLS:
            return Table(padded.probs[..., :width], padded.offset)
        # Cut on the host, where each new length does not compile a program of its own.
        return Table(_input.on_device(np.asarray(padded.probs)[..., :width]), padded.offset)


@kernel(1)
def _spread_out(atoms: Atoms, width: int) -> Table:
    offset = atoms.values[..., 0]
    cells = (atoms.values - offset[..., None]).reshape(-1, atoms.values.shape[-1])
    probs = jax.vmap(lambda cell, mass: jnp.zeros(width).at[cell].add(mass))(cells, atoms.probs.reshape(cells.shape))
    return Table(probs.reshape(*offset.shape, width), offset)
