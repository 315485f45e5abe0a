"""Listing any two laws as the terms of one sum, as far out as their masses matter."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _input, _precision
from jsiirv._input import Numbers
from jsiirv._programs import kernel
from jsiirv._trees import Shape
from jsiirv.laws import queries
from jsiirv.laws.batched import concrete_ends
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.combinators.pair import Pair
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.table import Table
from jsiirv.laws.law import Law
from jsiirv.numerics.scaled import Scaled
from jsiirv.sums.assembling import assembled
from jsiirv.sums.law import Sum

# A law of vast support is listed on the values this many standard deviations from its mean, where a normal's mass is
# exp(-1e6); or, if they would be too many, on those where a float64 has not underflowed.
_DEEP_REACH, _SHALLOW_REACH = 1415, 40
_CELLS_FOR_DEEP_REACH = 2**16
# With more values than this, padding included, a sum that is added to a wide law is first merged into one term.
_MOST_LISTED = 2**22
# A normal's bulk is about this many standard deviations wide.
_BULK_WIDTH = 17


class _Terms(NamedTuple):
    """The first five are as from `Sum.as_given`."""

    mantissas: Numbers
    scales: Numbers | None
    values: np.ndarray
    counts: np.ndarray
    shift: Numbers
    log_cut: np.ndarray | None = None  # The log of the mass that the terms leave out; None if they are whole.


def listed_sum(a: Law, b: Law, batch: Shape) -> tuple[Law, np.ndarray | None]:
    """The sum of both laws' terms, and the log of the mass that they leave out, or None."""
    parts = [_as_terms(law) for law in (a, b)]
    if _listed(parts) > _MOST_LISTED and not (isinstance(a, Sum) and isinstance(b, Sum)):
        # Every row would be padded to the wide term's length, so the sum becomes one term too.
        parts = [
            _as_one_term(law) if part.values.shape[-2] > 1 else part for law, part in zip((a, b), parts, strict=True)
        ]
    if _listed(parts) > 2 * _precision.max_cells():
        raise ValueError(
            f"the sum would list {_listed(parts):,} values, over the limit of {2 * _precision.max_cells():,}; "
            "add the laws' tables, or use a coarser unit"
        )
    k = max(part.values.shape[-1] for part in parts)
    mantissas, scales = _joined([part.mantissas for part in parts], batch, k), None
    if any(part.scales is not None for part in parts):
        scales = _joined(
            [np.zeros(part.mantissas.shape) if part.scales is None else part.scales for part in parts], batch, k
        )
    values = [np.pad(part.values, _up_to(k, part.values), mode="edge") for part in parts]
    counts = _end_to_end([part.counts[..., None] for part in parts])[..., 0]
    total: Law = assembled(mantissas, scales, _end_to_end(values), counts)
    # A shift reads every term to check its range, so one of 0 is left out.
    for part in parts:
        total = total + part.shift if _input.is_traced(part.shift) or np.asarray(part.shift).any() else total
    return total, _log_total([part.log_cut for part in parts])


def _up_to(k: int, array: Numbers) -> list[tuple[int, int]]:
    """The padding that brings the last axis to k."""
    return [(0, 0)] * (array.ndim - 1) + [(0, k - array.shape[-1])]


def _end_to_end(arrays: list[np.ndarray]) -> np.ndarray:
    """Along the axis of terms, which is the last but one."""
    batch = np.broadcast_shapes(*(array.shape[:-2] for array in arrays))
    return np.concatenate([np.broadcast_to(array, batch + array.shape[-2:]) for array in arrays], axis=-2)


def _log_total(logs: list[Numbers | None]) -> np.ndarray | None:
    """Of those that are not None. A member that is NaN has lost nothing that could matter."""
    given = [np.fmax(np.asarray(log), -np.inf) for log in logs if log is not None]
    return functools.reduce(np.logaddexp, given) if given else None


def _joined(arrays: list[Numbers], batch: Shape, k: int) -> Numbers:
    # A kernel joins arrays that are sharded in different ways.
    return (kernel(1, 2)(_padded_and_joined) if _input.is_off_host(*arrays) else _padded_and_joined)(arrays, batch, k)


def _padded_and_joined(arrays: list[Numbers], batch: Shape, k: int) -> Numbers:
    xp = _input.namespace(*arrays)
    padded = [xp.pad(xp.asarray(array), _up_to(k, array)) for array in arrays]
    return xp.concatenate([xp.broadcast_to(array, batch + array.shape[-2:]) for array in padded], axis=-2)


def _listed(parts: list[_Terms]) -> int:
    """How many values the sum would hold, once its rows are padded in length and in number."""
    return max(part.values.shape[-1] for part in parts) * max(sum(part.values.shape[-2] for part in parts), 16)


def _as_terms(law: Law) -> _Terms:
    if isinstance(law, Sum):
        return _Terms(*law.as_given())
    if isinstance(law, Pair) and law.listed is not None and not _input.is_traced(law.log_cut):
        return _as_terms(law.listed)._replace(log_cut=np.asarray(law.log_cut))
    if not isinstance(law, Affine):
        return _as_one_term(law)
    inner = _as_terms(law.law)
    with _input.kept_concrete(law):
        return inner._replace(values=law.factor * inner.values, shift=law.offset + law.factor * inner.shift)


def _as_one_term(law: Law) -> _Terms:
    log_cut = None
    with _input.kept_concrete(law):
        if isinstance(law, Table):
            plain = (_input.namespace(law.probs).asarray(law.probs), None)
            masses: Any = plain if law.scaled is None else law.scaled
            values, first = np.arange(law.probs.shape[-1]), law.offset
        elif _input.is_traced(law) or (isinstance(law, Pair) and law.listed is None):
            raise ValueError("this law's values cannot be listed")
        elif isinstance(law, Atoms) and not law.batch_shape:
            masses, values, first = law.cell_masses(), np.asarray(law.values, np.int64), jnp.zeros((), int)
        else:
            law, inner_cut = (law.listed, law.log_cut) if isinstance(law, Pair) and law.listed else (law, None)
            first, values, is_whole = _every_value(law)
            logs = law.logpmf(first + values.reshape(-1, *[1] * len(law.batch_shape)))
            masses = Scaled(*_input.split_logs(np.moveaxis(np.asarray(logs), 0, -1)))
            cuts = [] if is_whole else [law.logcdf(first - 1), law.logsf(first + values[-1])]
            log_cut = _log_total([*cuts, inner_cut])
        mantissas, scales = jax.tree.map(lambda leaf: leaf[..., None, :], masses)
    return _Terms(mantissas, scales, values[None], np.ones(1, np.int64), first, log_cut)


def _every_value(law: Law) -> tuple[Numbers, np.ndarray, bool]:
    """Each member's first value, the steps from it to the others, and whether those cover the whole support."""
    first, last = low, high = concrete_ends(law, queries.support)
    if np.max(high - low) > _CELLS_FOR_DEEP_REACH:
        bulk_low, bulk_high = concrete_ends(law, queries.bulk)
        spread = (int(np.max(bulk_high - bulk_low)) + 1) / _BULK_WIDTH
        reach = int(np.clip(_CELLS_FOR_DEEP_REACH / 2, _SHALLOW_REACH * spread, _DEEP_REACH * spread))
        first, last = np.maximum(low, bulk_low - reach), np.minimum(high, bulk_high + reach)
    steps = np.arange(_precision.check_width(int(np.max(last - first)) + 1))
    return np.asarray(first, np.int64), steps, bool(np.all(first == low) and np.all(last == high))
