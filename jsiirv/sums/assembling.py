"""A sum from checked arrays: its layout, and its probabilities padded to that."""

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _input, _precision
from jsiirv._input import Numbers
from jsiirv._trees import Concrete
from jsiirv._xla.padding import aligned_zeros
from jsiirv.sums.law import Sum
from jsiirv.sums.plan import WIDE_TERM, Layout, Own
from jsiirv.sums.planning import general_layout, narrowed_to_mass, plain_layout

# Rounding a probability moves the law by about sqrt(terms) roundings, which sets these limits.
_MOST_TERMS_IN_SINGLE = 2**21
_MOST_TERMS = 2**44


def check_terms(terms: float) -> None:
    most = _MOST_TERMS_IN_SINGLE if _precision.is_single() else _MOST_TERMS
    if terms > most:
        raise ValueError(
            f"the sum has {terms:,.0f} terms, but {_precision.float_type()} is accurate for at most {most:,}; "
            f"for equal terms use js.binomial, or approximate the bulk with js.discretized_normal, or js.poisson if "
            f"successes are rare{_precision.x64_remedy()}"
        )


def _layout(
    terms: int, k: int, values: np.ndarray | None, counts: np.ndarray | None
) -> tuple[Layout, Own | None, Numbers]:
    """The layout, what differs from member to member, and the sum of the terms' least values."""
    counts = None if counts is not None and (counts == 1).all() else counts
    values = None if values is not None and (values == np.arange(k)).all() else values
    # The plain layout pads the terms, which would multiply the range of a few wide ones.
    if values is None and counts is None and 1 < k <= WIDE_TERM * max(terms // 8, 1):
        check_terms(terms)
        return plain_layout(terms, k), None, 0
    copies = np.ones(terms, np.int64) if counts is None else counts
    check_terms(copies.sum(axis=-1, dtype=float).max(initial=0))
    values = np.broadcast_to(np.arange(k), (terms, k)) if values is None else values
    least, most = values.min(axis=-1), values.max(axis=-1)
    # The ends are found in floats, since integers could overflow.
    lows, highs = (np.einsum("...i,...i->...", copies, end.astype(float)) for end in (least, most))
    low, high = lows.min(initial=0) if lows.ndim else lows, highs.max(initial=0) if highs.ndim else highs
    widest = max((highs - lows).max(initial=0), (most - least.astype(float)).max(initial=0))
    if max(-low, high, widest) > _precision.largest_value():
        raise ValueError(
            f"the sum runs from {low:.4g} to {high:.4g}, but its ends and their distance must be at most "
            f"{_precision.largest_value()}; use a coarser unit{_precision.x64_remedy()}"
        )
    return *general_layout(values, copies), np.einsum("...i,...i->...", copies, least)


def _for_batch(array: np.ndarray | None, axes: int, batch: tuple[int, ...]) -> np.ndarray | None:
    return None if array is None else np.broadcast_to(array, batch + array.shape[-axes:])


def assembled(
    mantissas: Numbers,
    scales: Numbers | None,
    values: np.ndarray | None,
    counts: np.ndarray | None,
    are_chances: bool = False,
) -> Sum:
    """The sum with these checked probabilities `[..., n, k]`, values `[..., n, k]` and counts `[..., n]`.

    With `are_chances`, each term has two values, and the host's `mantissas[..., n, 1]` are only those of the second.
    That spares a copy of them all.
    """
    terms, k = mantissas.shape[-2], mantissas.shape[-1] + are_chances
    batch = _input.broadcast_batches(
        **{"the probabilities": mantissas.shape[:-2]},
        values=() if values is None else values.shape[:-2],
        counts=() if counts is None else counts.shape[:-1],
    )
    layout, own, offset = _layout(terms, k, values, counts)
    _input.check_entries("the batch of sums", *batch, k, layout.rows)

    def padded(array: Numbers, first: float) -> Numbers:
        """As `[..., k, rows]`. The rows that pad the sum to its bucket hold `first` and then zeros."""
        if _input.is_off_host(array):
            padding = [(0, 0)] * (array.ndim - 2) + [(0, k == 1), (0, layout.rows - terms)]
            value, row = (jax.lax.broadcasted_iota(np.int32, shape[-2:], axis) for axis in range(2))
            return jnp.broadcast_to(
                jnp.where((value == 0) & (row >= terms), first, jnp.pad(array.swapaxes(-1, -2), padding)), shape
            )
        result = aligned_zeros(shape, _precision.float_type())
        result[..., 0, terms:] = first
        result[..., are_chances:k, :terms] = np.asarray(array).swapaxes(-1, -2)
        if are_chances:
            np.subtract(1, np.asarray(array)[..., 0], out=result[..., 0, :terms])
        return result

    shape = (*batch, max(k, 2), layout.rows)
    mantissas, scales = padded(mantissas, 1), None if scales is None else padded(scales, 0)
    if own is not None:
        own = Own(*(_for_batch(part, axes, batch) for part, axes in [(own.least, 1), (own.values, 2), (own.counts, 1)]))
    elif not _input.is_off_host(mantissas, scales):
        layout = narrowed_to_mass(layout, np.asarray(mantissas), None if scales is None else np.asarray(scales))
    offsets: Numbers = np.full(batch, offset, _precision.int_type())
    return Sum(mantissas, scales, offsets, Concrete(layout), own)
