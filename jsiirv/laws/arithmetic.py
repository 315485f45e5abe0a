"""Shifts, multiples and sums of independent laws."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._pytree import Shape, broadcast_batch
from jsiirv.kernels.scaled import Scaled
from jsiirv.laws.base import Law, check_width
from jsiirv.laws.cells import Atoms
from jsiirv.laws.mixture import Mixture
from jsiirv.laws.ranges import within_range
from jsiirv.laws.stretched import Affine
from jsiirv.laws.sums import Sum
from jsiirv.laws.table import Table, table
from jsiirv.laws.terms import assembled

# A law of vast support becomes one term on the values this many standard deviations from its mean, where a
# normal's mass is exp(-1e6); or, if they would be too many, on those where a float64 has not underflowed.
_DEEP_REACH, _SHALLOW_REACH = 1415, 40
_CELLS_FOR_DEEP_REACH = 2**16
_MOST_LISTED = 2**22

# As from `Sum._as_given`: mantissas, scales, values, counts and a shift.
_Terms = tuple[Any, Any, np.ndarray, np.ndarray, Any]


def shift(law: Law, amount: Any, sign: int) -> Law:
    by, good = _input.as_integers("the shift", amount)
    batch = _input.broadcast_batches(**{"the law": law.batch_shape, "the shift": by.shape})
    law = within_range(broadcast_batch(law, law.batch_shape, batch), 1, sign * by, good)
    return _shifted(law, _input.on_device(sign * by, batch))


def _shifted(law: Law, by: Array) -> Law:
    with _input.kept_concrete(law, by):
        if isinstance(law, Sum | Table | Affine):
            return dataclasses.replace(law, offset=law.offset + by)
        if isinstance(law, Mixture):
            return law._with_groups(lambda group: _shifted(group, by[..., None]))
        return Affine(law, jnp.broadcast_to(by, law.batch_shape), 1)


def scale(law: Law, factor: Any) -> Law:
    if isinstance(factor, Law) or _input.as_numbers("the factor", factor).ndim:
        raise TypeError("a law can be multiplied only by one integer")
    times = int(_input.as_concrete_integers("the factor", factor))
    if isinstance(law, Sum):
        mantissas, scales, values, counts, moved = within_range(law, times, 0, True)._as_given()
        _input.as_concrete_integers("the largest multiplied value", abs(values).max(initial=0) * float(times))
        return _shifted(assembled(mantissas, scales, times * values, counts), times * moved)
    if isinstance(law, Mixture):
        return law._with_groups(lambda group: scale(group, times))
    if times == 0:
        return table(np.ones((*law.batch_shape, 1)))
    return Affine(within_range(law, times, 0, True), _input.on_device(np.zeros(law.batch_shape, int)), times)


def add(a: Law, b: Law) -> Law:
    batch = _input.broadcast_batches(a=a.batch_shape, b=b.batch_shape)
    if isinstance(b, Mixture) and not isinstance(a, Mixture):
        a, b = b, a
    if isinstance(a, Mixture):
        other = b[..., None]
        mixed: Mixture = broadcast_batch(a, a.batch_shape, batch)
        return mixed._with_groups(lambda group: add(group, other))
    parts = [_as_terms(law) for law in (a, b)]
    if _listed(parts) > _MOST_LISTED and not (isinstance(a, Sum) and isinstance(b, Sum)):
        # Every row would be padded to the wide term's length, so the sum becomes one term too.
        parts = [_as_one_term(law) if len(part[2]) > 1 else part for law, part in zip((a, b), parts, strict=True)]
    if _listed(parts) > 2 * _precision.max_cells():
        raise ValueError(
            f"the sum would list {_listed(parts):,} values, over the limit of {2 * _precision.max_cells():,}; "
            "add the laws' tables, or use a coarser unit"
        )
    k = max(part[2].shape[1] for part in parts)
    mantissas = _joined([part[0] for part in parts], batch, k)
    scales = None
    if any(part[1] is not None for part in parts):
        scales = _joined([np.zeros(part[0].shape) if part[1] is None else part[1] for part in parts], batch, k)
    values = np.concatenate([np.pad(part[2], ((0, 0), (0, k - part[2].shape[1])), mode="edge") for part in parts])
    total: Law = assembled(mantissas, scales, values, np.concatenate([part[3] for part in parts]))
    for *_, moved in parts:
        # A shift reads every term to check its range.
        total = shift(total, moved, 1) if _input.is_traced(moved) or np.asarray(moved).any() else total
    return total


def _joined(arrays: list[Any], batch: Shape, k: int) -> Any:
    xp = _input.namespace(*arrays)
    padding = [[(0, 0)] * (array.ndim - 1) + [(0, k - array.shape[-1])] for array in arrays]
    padded = [xp.pad(xp.asarray(array), pad) for array, pad in zip(arrays, padding, strict=True)]
    return xp.concatenate([xp.broadcast_to(array, batch + array.shape[-2:]) for array in padded], axis=-2)


def _listed(parts: list[_Terms]) -> int:
    return max(part[2].shape[1] for part in parts) * max(sum(len(part[2]) for part in parts), 16)


def _as_terms(law: Law) -> _Terms:
    if isinstance(law, Sum):
        return law._as_given()
    if not isinstance(law, Affine):
        return _as_one_term(law)
    mantissas, scales, values, counts, moved = _as_terms(law.law)
    with _input.kept_concrete(law):
        return mantissas, scales, law.factor * values, counts, law.offset + law.factor * moved


def _as_one_term(law: Law) -> _Terms:
    with _input.kept_concrete(law):
        if isinstance(law, Table):
            masses, values, first = law._masses(), np.arange(law.probs.shape[-1]), law.offset
        elif _input.is_traced(law):
            raise ValueError("the width of a law in this sum is traced; add law.table(size=...) in its place")
        elif isinstance(law, Atoms) and not law.batch_shape:
            masses, values, first = law._masses(), np.asarray(law.values, np.int64), jnp.zeros((), int)
        else:
            first, values = _every_value(law)
            logs = law.logpmf(first + values.reshape(-1, *[1] * len(law.batch_shape)))
            masses = Scaled(*_input.split_logs(np.moveaxis(np.asarray(logs), 0, -1)))
        mantissas, scales = masses.take((..., None, slice(None)))
    plain = isinstance(law, Table) and law.deep is None
    return mantissas, None if plain else scales, values[None], np.ones(1, np.int64), first


def _every_value(law: Law) -> tuple[Any, np.ndarray]:
    """Each member's first value, and the steps from it that cover its support, or enough of a vast one."""
    low, high = (np.asarray(end).astype(object) for end in law.support())
    bulk_low, bulk_high = law._concrete_bulk()
    # A normal's bulk is about 17 standard deviations wide.
    spread = (int(np.max(bulk_high - bulk_low)) + 1) / 17
    reach = int(np.clip(_CELLS_FOR_DEEP_REACH / 2, _SHALLOW_REACH * spread, _DEEP_REACH * spread))
    if np.max(high - low) > _CELLS_FOR_DEEP_REACH:
        low, high = np.maximum(low, bulk_low - reach), np.minimum(high, bulk_high + reach)
    return np.asarray(low, np.int64), np.arange(check_width(int(np.max(high - low)) + 1))
