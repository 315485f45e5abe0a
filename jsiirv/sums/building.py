"""Building a sum from users' terms."""

import functools
from collections.abc import Sequence, Sized
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, Numbers, nan_unless
from jsiirv._trees import Concrete
from jsiirv._xla.padding import aligned_zeros
from jsiirv.sums.law import Sum
from jsiirv.sums.plan import WIDE_TERM, Layout, general_layout, plain_layout

# Rounding a probability moves the law by about sqrt(terms) roundings, which sets these limits.
_MOST_TERMS_IN_SINGLE = 2**21
_MOST_TERMS = 2**44
# Beyond this width a float32 transform can no longer tell which values are possible.
_WIDEST_IN_SINGLE = 2**22
# In the lowest level of the product tree, to which the work is proportional.
_MOST_LEAF_CELLS = 2**31

# An array, or a list of rows that may differ in length.
Rows = ArrayLike | Sequence[ArrayLike]


@_input.builder
def siirv(
    probs: Rows | None = None,
    *,
    values: Rows | None = None,
    counts: ArrayLike | None = None,
    logits: Rows | None = None,
) -> Sum:
    """The sum of n independent terms, of which term i is `values[i, j]` with probability `probs[..., i, j]`.

    Building it convolves nothing. `table()` takes time in proportion to n times the terms' range, and to the square
    root of a count.

    Args:
        probs: `[..., n, k]`, or a list of rows of unequal length. Each row must add to 1 within 1e-3, or four
            roundings of a 16-bit type, and is divided by its sum.
        values: any integers, `[n, k]` or `[k]`, or rows as long as those of `probs`; by default 0..k-1. Concrete.
        counts: `[n]`, how often each term occurs, or one number for all; by default once. Concrete.
        logits: in place of `probs`, their logs up to a constant for each row. -inf is a probability of 0.

    Returns:
        A `Sum` of batch shape `[...]`.

    Raises:
        TypeError: unless exactly one of `probs` and `logits` is given.
        ValueError: if a row is not a distribution, the shapes disagree, a count is negative, or the sum has too many
            terms or too wide a range for the precision.

    Example:
        >>> import jsiirv as js
        >>> dice = js.siirv([[1 / 6] * 6], values=[1, 2, 3, 4, 5, 6], counts=[2])
        >>> print(f"{36 * dice.pmf(7):.3f}")
        6.000
    """
    name, given = _one_of(probs=probs, logits=logits)
    _input.check_aligned(**{name: given}, values=values if hasattr(values, "columns") else None, counts=counts)
    if hasattr(given, "columns") and len(given.columns) == 1:
        raise TypeError(
            f"{name} is a data frame of one column, but needs a column for each value; for 0/1 terms give "
            f"js.poisson_binomial({'' if name == 'probs' else 'logits='}frame[{given.columns[0]!r}])"
        )
    if values is None:
        _input.check_labels(name, given, "give them as values=")
    elif _row_lengths(values) is None:
        _input.check_same_order(name, given, _input.as_concrete_integers("values", values))
    lengths, tolerance = _row_lengths(given), 0.0
    if lengths is not None:
        parts = [_input.as_array(f"{name}[{index}]", row) for index, row in enumerate(given)]
        given, tolerance = _padded_rows(name, parts, 0 if name == "probs" else -np.inf), _input.row_tolerance(*parts)
        if _row_lengths(values) is not None:
            values = _padded_values(values, lengths)
    values = None if values is None else _input.as_concrete_integers("values", values)
    given = _input.as_array(name, given)
    rows = _input.as_numbers(name, given)
    _check_rows(rows.shape[-2] if rows.ndim > 1 else 0, counts)
    rows = rows.reshape(0, 2 if values is None else max([1, *values.shape[-1:]])) if rows.shape == (0,) else rows
    _input.check_axes(name, rows, 2, "[..., terms, values]; for 0/1 terms use js.poisson_binomial")
    if name == "probs":
        masses = _split(_input.as_distributions(name, rows, tolerance), _input.as_exact(given))
    else:
        masses = _input.split_logs(_log_softmax(_input.as_floats(name, rows)))
    terms, k = rows.shape[-2:]
    listed = None if values is None else _per_term("values", values, (terms, k))
    return assembled(*masses, listed, _copies(counts, terms))


@_input.builder
def poisson_binomial(
    p: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    logits: ArrayLike | None = None,
) -> Sum:
    """The sum of n independent terms, of which term i is `weights[i]` with probability `p[..., i]`, else 0.

    Args:
        p: `[..., n]`. Pad a batch of unequal lengths with zeros.
        weights: any integers, `[n]`, or one for all; by default 1. Concrete.
        counts: `[n]`, how often each term occurs, or one number for all; by default once. Concrete.
        logits: in place of `p`, its log odds. Pad with -inf.

    Returns:
        A `Sum` of batch shape `[...]`.

    Raises:
        TypeError: unless exactly one of `p` and `logits` is given.
        ValueError: if a probability is outside 0..1 or a logit is NaN, the shapes disagree, a count is negative, or the
            sum has too many terms or too wide a range for the precision.

    Example:
        >>> import jsiirv as js
        >>> print(js.poisson_binomial([0.5, 0.5], weights=[1, 2]).table().probs)
        [0.25 0.25 0.25 0.25]
    """
    name, given = _one_of(p=p, logits=logits)
    _input.check_columns(name, given)
    # The terms of a frame are its columns.
    _input.check_aligned(**{name: given.T if hasattr(given, "iloc") else None}, weights=weights, counts=counts)
    given = _input.as_array(name, given)
    numbers = _input.as_numbers(name, given)
    _input.check_axes(name, numbers, 1, "[..., terms]")
    _check_rows(numbers.shape[-1], counts)
    numbers = _input.as_floats(name, numbers)
    xp, terms = _input.namespace(numbers), numbers.shape[-1]
    # Stacked on the last axis but one and then swapped, so that the terms stay together in memory.
    if name == "p":
        chance = nan_unless(_input.check_probabilities(name, numbers), numbers)
        exact = _input.as_exact(given)
        exact = None if exact is None else np.stack([1 - exact, exact], axis=-1)
        masses = _split(xp.stack([1 - chance, chance], axis=-2).swapaxes(-1, -2), exact)
    else:
        _input.check(~xp.isnan(numbers), name, numbers, "it must be a number", gaps=True)
        both = xp.stack([numbers, -numbers], axis=-2).swapaxes(-1, -2)
        softened = xp.logaddexp(0, xp.where(xp.isinf(both), 0, both))
        masses = _input.split_logs(-xp.where(xp.isinf(both), xp.maximum(both, 0), softened))
    listed = None if weights is None else _per_term("weights", weights, (terms,))[:, None] * np.arange(2)
    return assembled(*masses, listed, _copies(counts, terms))


def _one_of(**options: object) -> tuple[str, Any]:
    given = [(name, value) for name, value in options.items() if value is not None]
    if len(given) != 1:
        raise TypeError(f"give exactly one of {' and '.join(options)}")
    return given[0]


def _split(masses: Numbers, exact: np.ndarray | None) -> tuple[Numbers, Numbers | None]:
    """Mantissas, and scales if any mass needs one. `exact` is the masses as fractions, if they were so given."""
    if exact is not None:
        mantissas, scales = _input.split_exact(exact)
        return mantissas, scales if scales.any() else None
    return _input.split_masses(masses) if _input.underflows(masses) else (masses, None)


def _log_softmax(logits: Numbers) -> Numbers:
    xp = _input.namespace(logits)
    good = _input.check(logits < np.inf, "logits", logits, "it must be a finite number, or -inf", gaps=True)
    top = xp.max(logits, axis=-1, initial=-np.inf)
    good = good.all(axis=-1) & _input.check(
        top > -np.inf, "logits", top, "some value must be possible", verb="is at most"
    )
    shifted = logits - nan_unless(good, top)[..., None]
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def _row_lengths(rows: object) -> list[int] | None:
    """The lengths, if this is a list of rows of unequal length; else None."""
    if not isinstance(rows, list | tuple) or not all(
        isinstance(row, Sized) and not isinstance(row, str) and getattr(row, "ndim", 1) for row in rows
    ):
        return None
    lengths = [len(row) for row in rows]
    return lengths if len(set(lengths)) > 1 else None


def _padded_rows(name: str, rows: list[Numbers], fill: float) -> Numbers:
    arrays = [_input.as_floats(f"{name}[{index}]", row) for index, row in enumerate(rows)]
    if any(array.ndim != 1 for array in arrays):
        raise ValueError(f"{name} has a batch of unequal lengths; pad the shorter sums with rows that are surely 0")
    xp, k = _input.namespace(*arrays), max(map(len, arrays))
    if xp is np:
        # Fractions are kept as they are.
        arrays = [row if row.dtype == object else array for row, array in zip(rows, arrays, strict=True)]
    return xp.stack([xp.concatenate([array, np.full(k - len(array), fill)]) for array in arrays])


def _padded_values(rows: Any, lengths: list[int]) -> np.ndarray:
    found = [len(row) for row in rows]
    if found != lengths:
        raise ValueError(
            f"values has rows of lengths {found[:8]}, but the probabilities {lengths[:8]}; make them match"
        )
    arrays = [_input.as_concrete_integers(f"values[{index}]", row) for index, row in enumerate(rows)]
    if any(array.ndim != 1 or not array.size for array in arrays):
        raise ValueError("values has a row that is empty or holds lists; give one list of integers for each term")
    # Repeating a value widens no term.
    return np.stack([np.pad(array, (0, max(lengths) - len(array)), mode="edge") for array in arrays])


def _per_term(name: str, given: object, shape: tuple[int, ...], *, counting: bool = False) -> np.ndarray:
    array = _input.as_concrete_integers(name, given, counting=counting)
    if array.shape not in (shape, shape[1:]):
        raise ValueError(
            f"{name} has shape {array.shape}, but the probabilities call for {shape}, "
            f"or {shape[1:]} if it is the same for every term"
        )
    return np.broadcast_to(array, shape)


def _copies(counts: ArrayLike | None, terms: int) -> np.ndarray | None:
    return None if counts is None else _per_term("counts", counts, (terms,), counting=True)


def _layout(terms: int, k: int, values: np.ndarray | None, counts: np.ndarray | None) -> tuple[Layout, int]:
    """The layout, and the sum of the terms' least values."""
    counts = None if counts is not None and (counts == 1).all() else counts
    values = None if values is not None and (values == np.arange(k)).all() else values
    # The plain layout pads the terms, which would multiply the range of a few wide ones.
    if values is None and counts is None and 1 < k <= WIDE_TERM * max(terms // 8, 1):
        return _plain(terms, k, _precision.is_single()), 0
    copies = np.ones(terms, np.int64) if counts is None else counts
    check_terms(copies.sum(dtype=float))
    values = np.broadcast_to(np.arange(k), (terms, k)) if values is None else values
    least, most = values.min(axis=1), values.max(axis=1)
    # The ends are found in floats, since integers could overflow.
    low, high = copies @ least.astype(float), copies @ most.astype(float)
    if max(-low, high, high - low, (most - least.astype(float)).max(initial=0)) > _precision.largest_value():
        raise ValueError(
            f"the sum runs from {low:.4g} to {high:.4g}, but its ends and their distance must be at most "
            f"{_precision.largest_value()}; use a coarser unit{_precision.x64_remedy()}"
        )
    offset = int(copies @ least)
    return _checked(general_layout(values, copies), offset), offset


@functools.lru_cache(maxsize=256)
def _plain(terms: int, k: int, _is_single: bool) -> Layout:
    """The last argument only keys the cache, since a layout depends on the precision."""
    check_terms(terms)
    return _checked(plain_layout(terms, k), 0)


def _check_rows(rows: int, counts: object) -> None:
    """Refuse too many terms before any copy of them is made. With counts, the number of rows does not tell."""
    if counts is None:
        check_terms(rows)


def check_terms(terms: float) -> None:
    most = _MOST_TERMS_IN_SINGLE if _precision.is_single() else _MOST_TERMS
    if terms > most:
        raise ValueError(
            f"the sum has {terms:,.0f} terms, but {_precision.float_type()} is accurate for at most {most:,}; "
            f"approximate its bulk with js.discretized_normal, or js.translated_poisson if successes are rare"
            f"{_precision.x64_remedy()}"
        )


def _checked(layout: Layout, offset: int) -> Layout:
    width = _precision.check_width(layout.plan.extent.width)
    if _precision.is_single() and (width > _WIDEST_IN_SINGLE or offset + width > _precision.largest_count()):
        raise ValueError(
            f"the table would have {width:,} cells from {offset:,} on, too many for float32; "
            f"use a coarser unit{_precision.x64_remedy()}"
        )
    if layout.plan.cells > _MOST_LEAF_CELLS:
        raise ValueError(
            f"the terms' ranges add to about {layout.plan.cells:,}, above the limit of {_MOST_LEAF_CELLS:,}; "
            "use a coarser unit, or give equal terms once, with counts"
        )
    return layout


def assembled(mantissas: Numbers, scales: Numbers | None, values: np.ndarray | None, counts: np.ndarray | None) -> Sum:
    """The sum with these checked probabilities `[..., n, k]`, values `[n, k]` and counts `[n]`."""
    *batch, terms, k = mantissas.shape
    layout, offset = _layout(terms, k, values, counts)

    def padded(array: Numbers, first: float) -> Numbers:
        """As `[..., k, rows]`. The rows that pad the sum to its bucket hold `first` and then zeros."""
        off_host = _input.is_off_host(array)
        result = aligned_zeros((*(() if off_host else batch), max(k, 2), layout.rows), _precision.float_type())
        result[..., 0, terms:] = first
        if off_host:
            padding = [(0, 0)] * len(batch) + [(0, k == 1), (0, layout.rows - terms)]
            return jnp.pad(array.swapaxes(-1, -2), padding) + result
        result[..., :k, :terms] = np.asarray(array).swapaxes(-1, -2)
        return result

    offsets: Numbers = np.full(batch, offset, _precision.int_type())
    return Sum(padded(mantissas, 1), None if scales is None else padded(scales, 0), offsets, Concrete(layout))
