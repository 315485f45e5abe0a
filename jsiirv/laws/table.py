"""Explicit masses on consecutive integers."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._input import ArrayLike
from jsiirv._programs import kernel
from jsiirv._pytree import Shape, for_kernel, pytree
from jsiirv.kernels.exact_convolution import Binary, both_sides
from jsiirv.kernels.indexing import lookup
from jsiirv.kernels.numerics import difference, filled, nan_unless
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.laws.base import Law
from jsiirv.laws.cells import Cells


@pytree
class Table(Cells):
    """The law with mass `probs[..., i]` at `offset + i`."""

    probs: Array
    offset: Array
    deep: Scaled | None = None  # The masses again, if some are too small for `probs`.

    def _values(self) -> Array:
        return self.offset + jnp.arange(self.probs.shape[-1])

    def _cell(self, x: Array) -> Array:
        # Clipped first, so that a far x cannot overflow.
        return jnp.clip(x, self.offset - 1, self.offset + self.probs.shape[-1]) - self.offset

    def _cells_up_to(self, x: Array) -> Array:
        return jnp.minimum(self._cell(x) + 1, self.probs.shape[-1])

    def _masses(self) -> Scaled:
        return super()._masses() if self.deep is None else self.deep

    def _mass(self, x: Array, depth: Depth) -> Scaled:
        cell = self._cell(x)
        if depth and self.deep is not None:
            return Scaled(lookup(self.deep.mantissa, cell), lookup(self.deep.scale, cell))
        return Scaled.plain(lookup(self.probs, cell))

    def _sums(self, depth: Depth) -> tuple[Scaled, Scaled]:
        if not depth or self.deep is None:
            return super()._sums(depth)
        sums = jax.tree.map(lambda leaf: jnp.pad(leaf, ((0, 0), (1, 0))), both_sides(Binary.of(self.deep), 1).scaled())
        return sums.take(0), sums.take((1, slice(None, None, -1)))

    def _opened(self) -> "Table":
        return Table(filled(self.probs), self.offset)

    def table(self, size: int | None = None) -> "Table":
        return self if size in (None, self.probs.shape[-1]) else super().table(size)


def table(probs: ArrayLike, offset: ArrayLike = 0) -> Table:
    """The law with mass `probs[..., i]` at `offset + i`. The masses must add to 1 within 1e-3.

    In a 16-bit type they may be off by four of its roundings.

    >>> import jsiirv as js
    >>> print(js.table([0.25, 0.5, 0.25], offset=-1).cdf(0))
    0.75
    """
    first, good = _input.as_integers("offset", offset)
    if isinstance(probs, Mapping):
        raise TypeError("probs is a mapping; give js.table([probs.get(x, 0) for x in range(low, high + 1)], low)")
    axis = "columns=" if hasattr(probs, "columns") else ""
    remedy = f"give js.table(probs.reindex({axis}range(low, high + 1), fill_value=0), low)"
    _input.check_labels("probs", probs, remedy, first)
    probs = _input.as_array("probs", probs)
    masses = _input.as_distributions("probs", probs)
    rule = f"the last cell must not pass {_precision.largest_value()}{_precision.x64_remedy()}"
    good = good & _input.check(first <= _precision.largest_value() + 1 - masses.shape[-1], "offset", first, rule)
    batch = _input.broadcast_batches(probs=masses.shape[:-1], offset=first.shape)
    law = indexed(_input.poisoned(masses, good[..., None]), batch)
    # A fraction may be too small even for float64.
    if (exact := _input.as_exact(probs)) is not None and _input.underflows(exact):
        deep = Scaled(*(_input.on_device(part, law.probs.shape) for part in _input.split_exact(exact)))
        law = dataclasses.replace(law, deep=deep)
    return dataclasses.replace(law, offset=_input.on_device(first, batch))


def indexed(masses: _input.Numbers, batch: Shape) -> Table:
    """The law on 0, 1, ... with these checked masses, of which none is lost to narrowing."""
    shape = batch + masses.shape[-1:]
    deep = None
    if _input.underflows(masses):
        deep = Scaled(*(_input.on_device(part, shape) for part in _input.split_masses(masses)))
    return Table(_input.on_device(masses, shape), _input.on_device(np.zeros(batch, int)), deep)


def tabulate(law: Law, size: int) -> Table:
    """The bulk of any law on `size` cells."""
    _input.check_entries("the table", *law.batch_shape, size)
    return _tabulate(for_kernel(law), size)


@kernel(1)
def _tabulate(law: Law, size: int) -> Table:
    def one(member: Law) -> Table:
        low, high = member._bulk()
        first = jnp.minimum(low, _precision.largest_value() + 1 - size)
        fits = (difference(high, low) < 2 * size) & (high - low < size)
        return Table(nan_unless(fits & member._valid(), member._pmf(first + jnp.arange(size))), first)

    return map_broadcast(one, (law._tabulated(), law.batch_shape))
