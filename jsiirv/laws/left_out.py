"""The laws of a sum with each term left out in turn."""

import functools

import jax
import jax.numpy as jnp

from jsiirv import _input, _precision
from jsiirv._pytree import for_kernel, map_batch
from jsiirv.kernels.exact_convolution import Binary
from jsiirv.kernels.leave_one_out import each_left_out
from jsiirv.kernels.numerics import as_float, nan_unless
from jsiirv.kernels.scaled import Scaled
from jsiirv.kernels.sizes import next_power_of_two
from jsiirv.laws.base import Law
from jsiirv.laws.stretched import Affine
from jsiirv.laws.sums import Sum
from jsiirv.laws.table import Table
from jsiirv.laws.terms import assembled

_MOST_WHOLE_CELLS = 2**25


def leave_one_out(law: Sum) -> Law:
    layout, (terms, _) = law.layout.content, law._shape()
    mantissas, scales, values, counts, _ = law._as_given()
    _input.check(counts > 0, "counts", counts, "leave_one_out needs a copy of every row to leave out")
    if not terms:
        raise ValueError("the sum has no terms, so there is none to leave out")
    rows = next_power_of_two(terms)
    whole = rows * (int(layout.span) + 1) <= _MOST_WHOLE_CELLS
    cells = int(layout.span) + 1 if whole else min(layout.plan.extent.width, int(layout.span) + 1)
    if terms * cells > _precision.max_cells():
        raise ValueError(
            f"the {terms:,} tables would have {terms * cells:,} cells, above the limit of {_precision.max_cells():,}; "
            "use a coarser unit, or given_sum(s).marginals() for each term's share of one outcome"
        )
    steps = (values - values.min(axis=1, keepdims=True)) // int(layout.step)
    rest = assembled(mantissas, scales, steps, counts - 1) if counts.max() > 1 else None
    tables = _tables(for_kernel(law), for_kernel(rest), terms, cells, whole)
    offsets = law.offset[..., None] - _input.narrowed(values.min(axis=1))
    if layout.dense:
        return Table(tables.probs, tables.offset + offsets, tables.deep)
    return Affine(tables, jnp.asarray(offsets), int(layout.step))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _tables(law: Sum, rest: Sum | None, terms: int, cells: int, whole: bool) -> Table:
    """`rest` is the sum of all copies but one of each row. Unless `whole`, each table is a window of the bulk."""
    rows = next_power_of_two(terms)

    def one(law: Sum, rest: Sum | None) -> Table:
        parts = law._terms()
        surely_zero = Binary.of(Scaled.plain(as_float(jnp.arange(len(parts.mantissas)) == 0)))
        masses = jax.tree.map(
            lambda leaf, fill: jnp.concatenate([leaf.T[:terms], jnp.tile(fill, (rows - terms, 1))]),
            Binary.of(parts.masses()),
            surely_zero,
        )
        values = jnp.pad(parts.values().T[:terms], ((0, rows - terms), (0, 0)))
        listed = None if parts.layout.values is None else values
        found = each_left_out(_modulo(rest, cells, whole), masses, listed).scaled().take(slice(terms))
        if whole:
            return Table(nan_unless(law._valid(), found.value()), jnp.zeros(terms, values.dtype), found)
        anchor, shift, _ = parts.moments()
        means = shift - jnp.sum(parts.probs() * parts.values(), axis=0)[:terms]
        start = anchor + jnp.round(jnp.nan_to_num(means) - (cells - 1) / 2).astype(values.dtype)
        start = jnp.clip(start, 0, parts.layout.span + 1 - cells)
        probs = jnp.take_along_axis(found.value(), (start[:, None] + jnp.arange(cells)) % cells, axis=1)
        return Table(nan_unless(law._valid(), probs / probs.sum(axis=1, keepdims=True)), start)

    return map_batch(one, (law, law.batch_shape), (rest, law.batch_shape))


def _modulo(rest: Sum | None, cells: int, whole: bool) -> Binary:
    if rest is None:
        return Binary.surely_zero(cells)
    if whole:
        return Binary.of(rest._mass(jnp.arange(cells), True))
    values, masses = rest._tabulated()._points()
    return Binary.of(Scaled.plain(jnp.zeros(cells).at[values % cells].add(masses)))
