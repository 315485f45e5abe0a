"""Building a sum from users' terms."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsiirv import _input, _precision
from jsiirv._input import Numbers
from jsiirv._pytree import Concrete
from jsiirv.kernels.plan import Layout, general_layout, plain_layout
from jsiirv.laws.base import check_width
from jsiirv.laws.sums import Sum

# Rounding a probability moves the law by about sqrt(terms) roundings, which sets these limits.
_MOST_TERMS_IN_SINGLE = 2**21
_MOST_TERMS = 2**44
# Beyond this width a float32 transform can no longer tell which values are possible.
_WIDEST_IN_SINGLE = 2**22
_MOST_LEAF_CELLS = 2**31


def siirv(probs: Any, *, values: Any = None, counts: ArrayLike | None = None) -> Sum:
    """The sum of n independent terms, of which term i is `values[i, j]` with probability `probs[..., i, j]`.

    Args:
        probs: `[..., n, k]`. Each row must add to 1 within 1e-3, and is divided by its sum.
        values: any integers, `[n, k]` or `[k]`; by default 0..k-1. Concrete.
        counts: `[n]`, how often each term occurs; by default once. Concrete.

    `table()` takes time in proportion to n times the terms' range, and to the square root of a count.

    >>> import jsiirv as js
    >>> dice = js.siirv([[1 / 6] * 6], values=[1, 2, 3, 4, 5, 6], counts=[2])
    >>> print(f"{36 * dice.pmf(7):.3f}")
    6.000
    """
    masses = _input.as_floats("probs", probs)
    _input.check_axes("probs", masses, 2, "[..., terms, values]; for 0/1 terms use js.poisson_binomial")
    masses = _input.as_distributions("probs", masses)
    terms, k = masses.shape[-2:]
    listed = None if values is None else _per_term("values", values, (terms, k))
    layout, offset = _layout(terms, k, listed, counts)
    return _assembled([masses[..., j] for j in range(k)], layout, offset)


def poisson_binomial(
    p: ArrayLike, *, weights: ArrayLike | None = None, counts: ArrayLike | None = None
) -> Sum:
    """The sum of n independent terms, of which term i is `weights[i]` with probability `p[..., i]`, else 0.

    Args:
        p: `[..., n]`. Pad a batch of unequal lengths with zeros.
        weights: any integers, `[n]`; by default 1. Concrete.
        counts: `[n]`, how often each term occurs; by default once. Concrete.

    >>> import jsiirv as js
    >>> print(js.poisson_binomial([0.5, 0.5], weights=[1, 2]).table().probs)
    [0.25 0.25 0.25 0.25]
    """
    chance = _input.as_floats("p", p)
    _input.check_axes("p", chance, 1, "[..., terms]")
    chance = _input.poisoned(chance, _input.check_probabilities("p", chance))
    terms = chance.shape[-1]
    listed = None if weights is None else _per_term("weights", weights, (terms,))[:, None] * np.arange(2)
    layout, offset = _layout(terms, 2, listed, counts)
    return _assembled([1 - chance, chance], layout, offset)


def _per_term(name: str, given: Any, shape: tuple[int, ...], *, counting: bool = False) -> np.ndarray:
    array = _input.as_concrete_integers(name, given, counting=counting)
    if array.shape not in (shape, shape[1:]):
        raise ValueError(
            f"{name} has shape {array.shape}, but the probabilities call for {shape}, "
            f"or {shape[1:]} if it is the same for every term"
        )
    return np.broadcast_to(array, shape)


def _layout(terms: int, k: int, values: np.ndarray | None, counts: ArrayLike | None) -> tuple[Layout, int]:
    if values is None and counts is None and k > 1:
        _check_terms(terms)
        return _checked(plain_layout(terms, k), 0), 0
    copies = (
        np.ones(terms, np.int64) if counts is None else _per_term("counts", counts, (terms,), counting=True)
    )
    _check_terms(copies.sum(dtype=float))
    values = np.broadcast_to(np.arange(k), (terms, k)) if values is None else values
    least, most = values.min(axis=1), values.max(axis=1)
    # In floats, which cannot overflow, with room for their rounding.
    low, high = copies @ least.astype(float), copies @ most.astype(float)
    if max(-low, high, high - low, (most - least.astype(float)).max(initial=0)) > _precision.largest_value():
        raise ValueError(
            f"the sum runs from {low:.4g} to {high:.4g}, but its ends and their distance must be at most "
            f"{_precision.largest_value()}; use a coarser unit{_precision.x64_remedy()}"
        )
    offset = int(copies @ least)
    values = values - least[:, None]
    # A term has at least two listed values, so that a single kind of leaf serves.
    return _checked(general_layout(values if k > 1 else np.tile(values, 2), copies), offset), offset


def _check_terms(terms: float) -> None:
    most = _MOST_TERMS_IN_SINGLE if _precision.is_single() else _MOST_TERMS
    if terms > most:
        raise ValueError(
            f"the sum has {terms:,.0f} terms, but {_precision.float_type()} is accurate for at most {most:,}; "
            f"use js.discretized_normal{_precision.x64_remedy()}"
        )


def _checked(layout: Layout, offset: int) -> Layout:
    width = check_width(layout.plan.extent.width)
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


def _assembled(columns: list[Numbers], layout: Layout, offset: int) -> Sum:
    """From one array `[..., terms]` of probabilities for each listed value."""
    *batch, terms = columns[0].shape
    shape = (*batch, max(len(columns), 2), layout.rows)
    # The rows that pad the sum to its bucket are surely 0.
    padded: Numbers = np.zeros(shape, _precision.float_type())
    padded[..., 0, terms:] = 1
    if _input.is_traced(columns):
        padded = jnp.asarray(padded[(0,) * len(batch)])
        padded = (
            jnp.broadcast_to(padded, shape).at[..., : len(columns), :terms].set(jnp.stack(columns, axis=-2))
        )
    else:
        for index, column in enumerate(columns):
            padded[..., index, :terms] = column
    offsets: Numbers = np.full(batch, offset, _precision.int_type())
    return Sum(padded, offsets, Concrete(layout))
