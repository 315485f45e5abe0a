"""Explicit masses on consecutive integers."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import Shape, pytree
from jsiirv.laws.batched import bulk_width
from jsiirv.laws.families.cells import Cells, held_masses
from jsiirv.laws.forms import Consecutive
from jsiirv.laws.law import Law
from jsiirv.numerics.floats import difference, filled
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class Table(Cells):
    """The law with mass `probs[..., i]` at `offset + i`. `js.table` and `Law.table` return one.

    Attributes:
        probs: `[..., cells]`, the masses.
        offset: `[...]`, the value of the first cell.

    Example:
        >>> import jsiirv as js
        >>> law = js.table([0.25, 0.5, 0.25], offset=-1)
        >>> print(law.probs, law.offset)
        [0.25 0.5  0.25] -1
    """

    probs: Array
    offset: Array
    scaled: Scaled | None = None

    def cell_values(self) -> Array:
        return self.offset + jnp.arange(self.probs.shape[-1])

    def _cell(self, x: Array) -> Array:
        # Clipped first, so that a far x cannot overflow.
        return jnp.clip(x, self.offset - 1, self.offset + self.probs.shape[-1]) - self.offset

    def _cells_up_to(self, x: Array) -> Array:
        return jnp.minimum(self._cell(x) + 1, self.probs.shape[-1])

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        return self._mass_of(self._cell(x), depth)

    def member_form(self) -> Consecutive:
        return Consecutive(self.cell_values(), self.probs, self.scaled)

    def member_opened(self) -> Table:
        return Table(filled(self.probs), self.offset)

    def table(self, size: int | None = None) -> Table:
        return self if size in (None, self.probs.shape[-1]) else super().table(size)


@_input.builder
def table(probs: ArrayLike, offset: ArrayLike = 0) -> Table:
    """The law with mass `probs[..., i]` at `offset + i`. The masses must add to 1 within 1e-3.

    In a 16-bit type they may be off by four of its roundings. They are divided by their sum. A concrete mass that is
    too small for the float type, even a `Fraction` too small for float64, still counts in the logs.

    Args:
        probs: `[..., cells]`, the masses. They may be traced.
        offset: `[...]`, the integer value of the first cell, by default 0. It may be traced.

    Returns:
        A `Table`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: a row is not a distribution, `offset` is not whole, the values would not fit the integer type, or
            the batch shapes do not broadcast.
        TypeError: `probs` is a mapping, or a pandas object whose labels seem to give other values.

    Example:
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
    law = indexed(nan_unless(good[..., None], masses), batch)
    # A fraction may be too small even for float64.
    if (exact := _input.as_exact(probs)) is not None and _input.underflows(exact):
        scaled = Scaled(*(_input.on_device(part, law.probs.shape) for part in _input.split_exact(exact)))
        law = dataclasses.replace(law, scaled=scaled)
    return dataclasses.replace(law, offset=_input.on_device(first, batch))


def indexed(masses: _input.Numbers, batch: Shape) -> Table:
    """The law on 0, 1, ... with these checked masses, of which none is lost to narrowing."""
    probs, scaled = held_masses(masses, batch)
    return Table(probs, _input.on_device(np.zeros(batch, int)), scaled)


def table_size(law: Law, size: int | None) -> int:
    """The cells that the user asked for, or else those that the bulk needs."""
    if size is not None:
        return _input.as_size("size", size, most=_precision.max_cells())
    if _input.is_traced(law) and (ends := law.listed_range()):
        return _precision.check_width(ends[1] - ends[0] + 1)
    _input.require_concrete(law, "the width of this law is traced; give it as table(size=...)")
    return _precision.check_width(bulk_width(law))


def tabulate(law: Law, size: int | None) -> Table:
    """The bulk of any law, as `Law.table` returns it."""
    size = table_size(law, size)
    _input.check_entries("the table", *law.batch_shape, size)
    return _tabulate(law, size)


@kernel(1)
def _tabulate(law: Law, size: int) -> Table:
    def one(member: Law) -> Table:
        low, high = member.member_bulk()
        first = jnp.minimum(low, _precision.largest_value() + 1 - size)
        # The comparison of floats rules out an overflow, and then that of integers is exact.
        fits = (difference(high, low) < 2 * size) & (high - low < size)
        return Table(nan_unless(fits & member.member_is_valid(), member.member_pmf(first + jnp.arange(size))), first)

    return map_broadcast(one, (law.tabulated(), law.batch_shape))
