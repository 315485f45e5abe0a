"""Building a sum from users' terms."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from jsiirv import _input
from jsiirv._input import ArrayLike, Numbers, nan_unless
from jsiirv.laws.law import Law
from jsiirv.sums import ragged
from jsiirv.sums.assembling import assembled, check_terms

# An array, or a list of rows that may differ in length.
Rows = ArrayLike | Sequence[ArrayLike]


@_input.builder
def siirv(
    probs: Rows | None = None,
    *,
    values: Rows | None = None,
    counts: ArrayLike | None = None,
    logits: Rows | None = None,
    groups: ArrayLike | None = None,
    terms_first: bool = False,
) -> Any:
    """The sum of n independent terms, of which term i is `values[i, j]` with probability `probs[..., i, j]`.

    Building it convolves nothing. `table()` takes time in proportion to n times the terms' range, and to the square
    root of a count.

    Args:
        probs: `[..., n, k]`, or a list of rows of unequal length. Each row must add to 1 within 1e-3, or four
            roundings of a 16-bit type, and is divided by its sum.
        values: any integers, `[n, k]` or `[k]`, or rows as long as those of `probs`; by default 0..k-1. Concrete.
        counts: `[..., n]`, how often each term occurs, or one number for all; by default once. Concrete.
        logits: in place of `probs`, their logs up to a constant for each row. -inf is a probability of 0.
        groups: `[n]`, a concrete label for each term. There is then a sum for each distinct label, in sorted order.
        terms_first: whether `probs` is a list of n terms, each `[..., k]` with batch axes and a k of its own.

    Returns:
        A `Sum` of batch shape `[...]`; or with `groups`, a law of batch shape `[..., labels]`.

    Raises:
        TypeError: unless exactly one of `probs` and `logits` is given.
        ValueError: if a row is not a distribution, the shapes disagree, a count is negative, or the sum has too many
            terms or too large values for the precision.

    Example:
        >>> import jsiirv as js
        >>> dice = js.siirv([[1 / 6] * 6], values=[1, 2, 3, 4, 5, 6], counts=[2])
        >>> print(f"{36 * dice.pmf(7):.3f}")
        6.000
    """
    name, given = _one_of(probs=probs, logits=logits)
    _input.check_aligned(
        **{name: given}, values=values if hasattr(values, "columns") else None, counts=_of_terms(counts), groups=groups
    )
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
    if _input.as_flag("terms_first", terms_first) or lengths is not None or _has_unequal_terms(given):
        parts = [_input.as_array(f"{name}[{index}]", row) for index, row in enumerate(given)]
        given = _padded_rows(name, parts, 0 if name == "probs" else -np.inf, terms_first)
        tolerance = _input.row_tolerance(*parts)
        if _row_lengths(values) is not None:
            values = _padded_values(values, [part.shape[-1] for part in parts])
    values = None if values is None else _input.as_concrete_integers("values", values)
    given = _input.as_array(name, given)
    rows = _input.as_numbers(name, given)
    _check_rows(rows.shape[-2] if rows.ndim > 1 else 0, counts, groups)
    rows = rows.reshape(0, 2 if values is None else max([1, *values.shape[-1:]])) if rows.shape == (0,) else rows
    _input.check_axes(name, rows, 2, "[..., terms, values]; for 0/1 terms use js.poisson_binomial")
    if name == "probs":
        masses = _split(_input.as_distributions(name, rows, tolerance), _input.as_exact(given))
    else:
        masses = _input.split_logs(_log_softmax(_input.as_floats(name, rows)))
    terms, k = rows.shape[-2:]
    listed = None if values is None else _per_term("values", values, (terms, k))
    runs = None if groups is None else _input.as_groups("groups", groups, terms)
    return _sums(ragged.Rows(*masses, listed, _copies(counts, terms)), runs)


@_input.builder
def poisson_binomial(
    p: Rows | None = None,
    *,
    weights: Rows | None = None,
    counts: Rows | None = None,
    logits: Rows | None = None,
    groups: ArrayLike | None = None,
) -> Any:
    """The sum of n independent terms, of which term i is `weights[i]` with probability `p[..., i]`, else 0.

    Args:
        p: `[..., n]`; or a list of lists of unequal length, each of which is a sum; or one number for all the terms
            that `weights`, `counts` or `groups` lists.
        weights: any integers, `[n]`, or lists like those of `p`, or one for all; by default 1. Concrete.
        counts: `[..., n]`, how often each term occurs, or lists like those of `p`, or one number for all; by default
            once. Concrete.
        logits: in place of `p`, its log odds.
        groups: `[n]`, a concrete label for each term. There is then a sum for each distinct label, in sorted order.

    Returns:
        A `Sum` of batch shape `[...]`; or with `groups` or unequal lists, a law of batch shape `[..., sums]`.

    Raises:
        TypeError: unless exactly one of `p` and `logits` is given.
        ValueError: if a probability is outside 0..1 or a logit is NaN, the shapes disagree, a count is negative, or the
            sum has too many terms or too large values for the precision.

    Example:
        >>> import jsiirv as js
        >>> print(js.poisson_binomial([0.5, 0.5], weights=[1, 2]).table().probs)
        [0.25 0.25 0.25 0.25]
    """
    name, given = _one_of(p=p, logits=logits)
    _input.check_columns(name, given)
    # The terms of a frame are its columns.
    labelled = {name: given.T if hasattr(given, "iloc") else None, "weights": weights, "counts": _of_terms(counts)}
    _input.check_aligned(**labelled, groups=groups)
    given, weights, counts = map(_as_lists, (given, weights, counts))
    lengths = _row_lengths(given) or (
        None if hasattr(given, "__len__") else _row_lengths(weights) or _row_lengths(counts)
    )
    if lengths is not None:
        if groups is not None:
            raise TypeError(f"{name} is a list of unequal lists, which are groups already; leave groups out")
        given, weights = _end_to_end(name, given, lengths), _end_to_end("weights", weights, lengths)
        counts = _end_to_end("counts", counts, lengths)
    given = _input.as_array(name, given)
    if not given.ndim and any(part is not None for part in (weights, counts, groups)):
        shapes = (np.shape(part)[-1:] for part in list[Any]([weights, counts, groups]))
        given = _input.namespace(given).broadcast_to(given, next(filter(None, shapes), (1,)))
    numbers = _input.as_numbers(name, given)
    _input.check_axes(name, numbers, 1, "[..., terms]")
    _check_rows(numbers.shape[-1], counts, groups, lengths)
    numbers = _input.as_floats(name, numbers)
    xp, terms = _input.namespace(numbers), numbers.shape[-1]
    are_chances = False
    masses: tuple[Numbers, Numbers | None]
    # Stacked on the last axis but one and then swapped, so that the terms stay together in memory.
    if name == "p":
        chance = nan_unless(_input.check_probabilities(name, numbers), numbers)
        exact = _input.as_exact(given)
        if are_chances := xp is np and exact is None and not _input.underflows(chance):
            masses = chance[..., None], None
        else:
            exact = None if exact is None else np.stack([1 - exact, exact], axis=-1)
            masses = _split(xp.stack([1 - chance, chance], axis=-2).swapaxes(-1, -2), exact)
    else:
        _input.check(~xp.isnan(numbers), name, numbers, "it must be a number", gaps=True)
        both = xp.stack([numbers, -numbers], axis=-2).swapaxes(-1, -2)
        softened = xp.logaddexp(0, xp.where(xp.isinf(both), 0, both))
        masses = _input.split_logs(-xp.where(xp.isinf(both), xp.maximum(both, 0), softened))
    listed = None if weights is None else _per_term("weights", weights, (terms,))[:, None] * np.arange(2)
    runs = None if groups is None else _input.as_groups("groups", groups, terms)
    rows = ragged.Rows(*masses, listed, _copies(counts, terms), are_chances)
    return _sums(rows, (None, np.array(lengths)) if lengths else runs)


def _sums(rows: ragged.Rows, runs: tuple[np.ndarray | None, np.ndarray] | None) -> Law:
    return assembled(*rows) if runs is None else ragged.grouped(rows, *runs)


def _as_lists(given: Any) -> Any:
    """A column whose entries are lists, as `groupby(...).agg(list)` gives, as a list of them."""
    is_column = hasattr(given, "to_list") and not hasattr(given, "columns") and len(given)
    return given.to_list() if is_column and np.ndim(next(iter(given))) else given


def _of_terms(counts: Any) -> object:
    """With the terms' labels as its index. Those of a frame of counts are its columns."""
    return counts.T if hasattr(counts, "iloc") else counts


def _end_to_end(name: str, rows: Any, lengths: list[int]) -> Numbers:
    """Lists of these lengths as one array. One number is left as it is."""
    if not hasattr(rows, "__len__") or getattr(rows, "ndim", 1) == 0:
        return rows
    if _row_lengths(rows) != lengths:
        raise ValueError(f"{name} must be one number, or lists as long as those of the probabilities, {lengths[:8]}")
    arrays = [_input.as_array(f"{name}[{index}]", row) for index, row in enumerate(rows)]
    if any(array.ndim != 1 for array in arrays):
        raise ValueError(f"{name} has lists of unequal length that hold lists; give one flat list for each sum")
    # An empty list is read as floats, which would round large integers beside it.
    return _input.namespace(*arrays).concatenate([array for array in arrays if array.size])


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


def _has_unequal_terms(rows: Any) -> bool:
    """Whether this is a list of arrays that differ in shape."""
    return isinstance(rows, list | tuple) and len({getattr(row, "shape", None) for row in rows} - {None}) > 1


def _padded_rows(name: str, rows: list[Numbers], fill: float, terms_first: bool) -> Numbers:
    """Terms `[..., k]` as one array `[..., n, k]`."""
    arrays = [_input.as_floats(f"{name}[{index}]", row) for index, row in enumerate(rows)]
    if any(not array.ndim or (array.ndim > 1 and not terms_first) for array in arrays):
        raise ValueError(
            f"{name} is a list of arrays of unequal shapes; if each is one term with batch axes, give "
            "terms_first=True, and if each is a sum, join them and give groups="
        )
    batch = _input.broadcast_batches(**{f"{name}[{index}]": array.shape[:-1] for index, array in enumerate(arrays)})
    if not arrays:
        return np.zeros(0)
    xp, k = _input.namespace(*arrays), max(array.shape[-1] for array in arrays)
    if xp is np:
        # Fractions are kept as they are.
        arrays = [row if row.dtype == object else array for row, array in zip(rows, arrays, strict=True)]
    padded = (xp.concatenate([row, np.full((*row.shape[:-1], k - row.shape[-1]), fill)], axis=-1) for row in arrays)
    return xp.stack([xp.broadcast_to(row, (*batch, k)) for row in padded], axis=-2)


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


def _per_term(name: str, given: object, shape: tuple[int, ...]) -> np.ndarray:
    array = _input.as_concrete_integers(name, given)
    if array.shape not in (shape, shape[1:]):
        raise ValueError(
            f"{name} has shape {array.shape}, but the probabilities call for {shape}, "
            f"or {shape[1:]} if it is the same for every term"
        )
    return np.broadcast_to(array, shape)


def _copies(counts: object, terms: int) -> np.ndarray | None:
    if counts is None:
        return None
    array = _input.as_concrete_integers("counts", counts, counting=True)
    if array.shape[-1:] not in ((), (terms,)):
        raise ValueError(
            f"counts has shape {array.shape}, but the probabilities call for (..., {terms}), "
            "or () if it is the same for every term"
        )
    return array if array.ndim else np.broadcast_to(array, (terms,))


def _check_rows(rows: int, *others: object) -> None:
    """Refuse too many terms before any copy of them is made. With counts or groups, the rows do not tell."""
    if all(other is None for other in others):
        check_terms(rows)
