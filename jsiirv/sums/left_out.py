"""The laws of a sum with each term left out in turn, as a batch of sums."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike
from jsiirv._programs import kernel
from jsiirv._trees import map_leaves
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.law import Law
from jsiirv.sums.assembling import assembled
from jsiirv.sums.given import sums_of
from jsiirv.sums.law import Sum

# In the whole batch of sums. In float32 they take a gigabyte.
_MOST_PROBABILITIES = 2**28


@_input.builder
def leave_one_out(law: Law, chosen: ArrayLike | None) -> Law:
    groups = [_of_sum(group, chosen) for group in sums_of(law)]
    if not isinstance(law, Mixture):
        return groups[0]
    axis, count = len(law.batch_shape), groups[0].batch_shape[-1]
    choice = map_leaves(lambda leaf: jnp.repeat(jnp.expand_dims(leaf, axis), count, axis), law.choice)
    return Mixture(
        choice, tuple(map_leaves(lambda leaf: jnp.swapaxes(leaf, axis, axis + 1), group) for group in groups)
    )


def _of_sum(law: Sum, chosen: ArrayLike | None) -> Sum:
    mantissas, scales, values, counts, shift = law.as_given()
    if not (terms := counts.shape[-1]):
        raise ValueError("the sum has no terms, so there is none to leave out")
    rows = np.arange(terms) if chosen is None else _input.as_concrete_integers("terms", chosen)
    if chosen is not None and _input.as_numbers("terms", chosen).dtype == bool:
        raise TypeError("terms must list the places of terms, not mark them; give numpy.flatnonzero(terms)")
    if rows.ndim != 1:
        raise ValueError(f"terms has shape {rows.shape}; give a list of the terms' places, counted from 0")
    _input.check_range("terms", rows, 0, terms - 1, f"the sum has the terms 0..{terms - 1}")
    copies = counts[..., rows]
    _input.check(copies > 0, "counts", copies, "a row needs a copy to be left out: pick others with terms=")
    if law.own is not None:
        _check_size(law, len(rows))
        with _input.kept_concrete(law):
            mantissas, scales = jax.tree.map(lambda leaf: leaf[..., None, :, :], (mantissas, scales))
            values, fewer = values if values.ndim == 2 else values[..., None, :, :], rows[:, None] == np.arange(terms)
            found = assembled(mantissas, scales, values, counts[..., None, :] - fewer)
            return dataclasses.replace(found, offset=found.offset + shift[..., None])
    repeated = np.unique(rows[counts[rows] > 1])
    if len(repeated):
        # A row with several copies is split: one copy stays in its place, and the rest go to a new row at the end.
        order = np.append(np.arange(len(counts)), repeated)
        counts = np.append(np.where(np.isin(order[: len(counts)], repeated), 1, counts), counts[repeated] - 1)
        with _input.kept_concrete(law):
            mantissas, scales = jax.tree.map(lambda leaf: leaf[..., order, :], (mantissas, scales))
        law = dataclasses.replace(assembled(mantissas, scales, values[order], counts), offset=law.offset)
    law = law.snug_for(len(rows))
    _check_size(law, len(rows))
    columns, least = values[rows].argmin(axis=1), values[rows].min(axis=1)
    # Leaving a term out makes probabilities of 0. With holes, a derivative in one of those needs exact convolution,
    # which is slow. So a traced law is given scales, by which `_without` marks them as having no derivative.
    marked = law.scales is None and law.layout.content.plan.holes and _input.is_traced(law)
    places = map(_input.narrowed, (rows, columns, least))
    with _input.kept_concrete(law):
        scales = jnp.zeros_like(law.mantissas) if marked else law.scales
        mantissas, scales, offset = _without(law.mantissas, scales, law.offset, *places)
    return Sum(mantissas, scales, offset, law.layout)


def _check_size(law: Sum, sums: int) -> None:
    if (size := sums * math.prod(law.mantissas.shape)) > _MOST_PROBABILITIES:
        raise ValueError(
            f"the {sums:,} sums would hold {size:,} probabilities, above the limit of {_MOST_PROBABILITIES:,}; "
            "work in parts, with terms=, or use given_sum(s).marginals() for each term's share of one outcome"
        )


@kernel()
def _without(
    mantissas: Array, scales: Array | None, offset: Array, rows: Array, columns: Array, least: Array
) -> tuple[Array, Array | None, Array]:
    """In each sum one row is surely at its least value, which the offset then takes away."""
    left_out = jnp.arange(mantissas.shape[-1]) == rows[:, None, None]
    sure = jnp.arange(mantissas.shape[-2])[:, None] == columns[:, None, None]
    # A NaN anywhere in the sum marks all of it as bad, even if it is in the row that is left out.
    kept = jnp.where(left_out, sure + 0 * jax.lax.stop_gradient(mantissas[..., None, :, :]), mantissas[..., None, :, :])
    if scales is not None:
        scales = jnp.where(left_out, jnp.where(sure, 0, _precision.SCALE_OF_ZERO), scales[..., None, :, :])
    return kept, scales, offset[..., None] - least
