"""The methods of a law that return other laws. This is the one place that knows every kind, and `Law` loads it late."""

import contextlib
import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._input import ArrayLike, Numbers, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import Shape, broadcast_batch
from jsiirv.compounds.adding import added_compounds
from jsiirv.laws import queries
from jsiirv.laws.batched import ends_of
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.combinators.clipped import Clipped
from jsiirv.laws.combinators.mapped import mapped
from jsiirv.laws.combinators.maximum import Maximum
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.combinators.pair import Pair
from jsiirv.laws.combinators.quotient import Quotient
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.poisson import Poisson, merged
from jsiirv.laws.families.table import Table, table, tabulate
from jsiirv.laws.law import Law
from jsiirv.laws.ranges import poisoned_law, within_range
from jsiirv.numerics.scaled import Depth
from jsiirv.sums.assembling import assembled
from jsiirv.sums.given import GivenSum, given_sum
from jsiirv.sums.law import Sum
from jsiirv.sums.left_out import leave_one_out
from jsiirv.sums.listing import listed_sum

__all__ = [
    "Atoms",
    "GivenSum",
    "Table",
    "add",
    "clip",
    "divide",
    "given_sum",
    "leave_one_out",
    "mapped",
    "maximum",
    "minimum",
    "modulo",
    "scale",
    "shift",
    "tabulate",
]


@_input.builder
def shift(law: Law, amount: ArrayLike, sign: int) -> Law:
    """`law + sign * amount`. The sign is applied here, since a list or an unsigned array cannot be negated."""
    by, good = _input.as_integers("the shift", amount)
    batch = _input.broadcast_batches(**{"the law": law.batch_shape, "the shift": by.shape})
    law = within_range(broadcast_batch(law, law.batch_shape, batch), 1, sign * by, good)
    return _shifted(law, _input.on_device(sign * by, batch))


def _shifted(law: Law, by: Array) -> Law:
    with _input.kept_concrete(law, by):
        if isinstance(law, Sum | Table | Affine):
            return dataclasses.replace(law, offset=law.offset + by)
        if isinstance(law, Mixture):
            return law.with_groups(lambda group: _shifted(group, by[..., None]))
        return Affine(law, jnp.broadcast_to(by, law.batch_shape), 1)


@_input.builder
def scale(law: Law, factor: int) -> Law:
    if isinstance(factor, Law) or _input.as_numbers("the factor", factor).ndim:
        raise TypeError("a law can be multiplied only by one integer")
    times = int(_input.as_concrete_integers("the factor", factor))
    if isinstance(law, Sum) and not _input.is_traced(law.own):
        mantissas, scales, values, counts, moved = within_range(law, times, 0).as_given()
        _input.as_concrete_integers("the largest multiplied value", abs(values).max(initial=0) * float(times))
        return _shifted(assembled(mantissas, scales, times * values, counts), times * moved)
    if isinstance(law, Mixture):
        return law.with_groups(lambda group: scale(group, times))
    if times == 0:
        return table(np.ones((*law.batch_shape, 1)))
    return Affine(within_range(law, times, 0), _input.on_device(np.zeros(law.batch_shape, int)), times)


@_input.builder
def add(a: Law, b: Law) -> Law:
    """The sum of independent laws: a mixture if either is one, else a `Sum` if both can be listed, else a `Pair`.

    Two Poisson laws give a Poisson law, and two compound laws a compound law.
    """
    batch, b = _input.broadcast_batches(a=a.batch_shape, b=b.batch_shape), b.as_one_batch()
    if (total := added_compounds(a, b, batch)) is not None:
        return total
    if isinstance(a, Poisson) and isinstance(b, Poisson):
        return merged(a, b)
    if isinstance(b, Mixture) and not isinstance(a, Mixture):
        a, b = b, a
    if isinstance(a, Mixture):
        other = b[..., None]
        mixed: Mixture = broadcast_batch(a, a.batch_shape, batch)
        return mixed.with_groups(lambda group: add(group, other))
    if isinstance(a, Sum) and isinstance(b, Sum) and not _input.is_traced(a.own, b.own):
        return listed_sum(a, b, batch)[0]
    # A law of traced or vast width cannot be listed, and then the two laws answer by themselves.
    with contextlib.suppress(ValueError):
        listed, log_cut = listed_sum(a, b, batch)
        if log_cut is None:
            return listed
        if np.max(log_cut) < Depth.LEVEL.floor():
            return _paired(a, b, batch, listed, _input.on_device(np.maximum(log_cut, _precision.SCALE_OF_ZERO), batch))
    return _paired(a, b, batch)


def _paired(a: Law, b: Law, batch: Shape, listed: Law | None = None, log_cut: Array | None = None) -> Law:
    if isinstance(a, Affine) and isinstance(b, Affine) and (common := math.gcd(a.factor, b.factor)) > 1:
        # The common factor is taken out. A `Pair` sums until the rest is negligible beside what it has found, so at a
        # value off the common lattice, where it finds only zeros, it would never stop.
        inner = add(scale(a.law, a.factor // common), scale(b.law, b.factor // common))
        return shift(shift(scale(inner, common), a.offset, 1), b.offset, 1)
    # Sums are kept second and merged there, so that adding many of them does not nest pairs.
    if isinstance(a, Sum):
        a, b = b, a
    if isinstance(b, Sum) and isinstance(a, Pair) and isinstance(a.second, Sum):
        b, a = add(a.second, b), a.first
    a, b = (broadcast_batch(law, law.batch_shape, batch) for law in (a, b))
    for end in ends_of(b, queries.reach):
        a = within_range(a, 1, end)
    return Pair(a, b, listed, log_cut)


@_input.builder
def clip(law: Law, low: ArrayLike | None, high: ArrayLike | None) -> Law:
    if low is None and high is None:
        return law
    (least, low_is_good), (most, high_is_good) = _end("low", low, -1), _end("high", high, 1)
    batch = _input.broadcast_batches(**{"the law": law.batch_shape, "low": least.shape, "high": most.shape})
    good = _input.check(least <= most, "low", least, "it must not be above high") & low_is_good & high_is_good
    law = broadcast_batch(law, law.batch_shape, batch)
    if _input.is_traced(good):
        law = poisoned_law(law, jnp.broadcast_to(good, batch))
    return _clipped(law, least, most)


def _end(name: str, given: ArrayLike | None, side: int) -> tuple[Numbers, Numbers]:
    """The lower (`side` -1) or upper (1) end of a clip, and where it is good. None and infinity both mean no end."""
    if isinstance(given, Law):
        raise TypeError(f"{name} must be an integer, not a law; for two laws use js.maximum or js.minimum")
    array = _input.as_numbers(name, side * np.inf if given is None else given)
    with _input.kept_concrete(array):
        xp, is_endless = _input.namespace(array), array == side * np.inf
        ends, good = _input.as_integers(name, xp.where(is_endless, xp.zeros_like(array), array))
        return xp.where(is_endless, side * _precision.largest_value(), ends), good


def _clipped(law: Law, low: Numbers, high: Numbers) -> Law:
    # Each component of a mixture is treated by itself, so that no sum passes over the gaps between them.
    if isinstance(law, Mixture):
        return law.with_groups(lambda group: _clipped(group, low[..., None], high[..., None]))
    return Clipped(law, _input.on_device(low, law.batch_shape), _input.on_device(high, law.batch_shape))


@_input.builder
def divide(law: Law, divisor: int) -> Law:
    if isinstance(divisor, Law) or _input.as_numbers("the divisor", divisor).ndim:
        raise TypeError("a law can be divided only by one integer")
    by = int(_input.as_concrete_integers("the divisor", divisor))
    if by == 0:
        raise ZeroDivisionError("a law cannot be divided by 0")
    if isinstance(law, Mixture):
        return law.with_groups(lambda group: divide(group, by))
    law = law if by > 0 else _mirrored(law)
    return law if abs(by) == 1 else Quotient(law, abs(by))


def _mirrored(law: Law) -> Law:
    """The law of -S. Unlike `scale`, this plans no sum afresh."""
    return Affine(law, _input.on_device(np.zeros(law.batch_shape, int)), -1)


@_input.builder
def maximum(a: Law | ArrayLike, b: Law | ArrayLike) -> Law:
    """The law of the greater of two independent draws.

    The laws are independent even if they are one object. With an integer, this is `law.clip(low=...)`. A query costs
    one or two of each law's. Moments and expected excesses add up tails, in time linear in the width of the bulk, or
    for tables, atoms and flat laws in their number of pieces.

    Args:
        a: a law, or integers, which may be traced.
        b: the same. At least one of the two must be a law.

    Returns:
        The law of max(A, B), whose batch shape is that of the two arguments, broadcast.

    Raises:
        TypeError: neither argument is a law.
        ValueError: a number is not whole, or the shapes do not broadcast.

    Example:
        >>> import jsiirv as js
        >>> coin = js.table([0.5, 0.5])
        >>> print(js.maximum(coin, coin).pmf([0, 1]))
        [0.25 0.75]
    """
    law, other = _law_first(a, b)
    if not isinstance(other, Law):
        return clip(law, other, None)
    batch = _input.broadcast_batches(a=law.batch_shape, b=other.batch_shape)
    return Maximum(*(broadcast_batch(part, part.batch_shape, batch) for part in (law, other)))


@_input.builder
def minimum(a: Law | ArrayLike, b: Law | ArrayLike) -> Law:
    """The law of the lesser of two independent draws. It is the mirror image of `js.maximum`, and costs the same.

    The laws are independent even if they are one object. With an integer, this is `law.clip(high=...)`.

    Args:
        a: a law, or integers, which may be traced.
        b: the same. At least one of the two must be a law.

    Returns:
        The law of min(A, B), whose batch shape is that of the two arguments, broadcast.

    Raises:
        TypeError: neither argument is a law.
        ValueError: a number is not whole, or the shapes do not broadcast.

    Example:
        >>> import jsiirv as js
        >>> coin = js.table([0.5, 0.5])
        >>> print(js.minimum(coin, coin).pmf([0, 1]))
        [0.75 0.25]
    """
    law, other = _law_first(a, b)
    if not isinstance(other, Law):
        return clip(law, None, other)
    return _mirrored(maximum(_mirrored(law), _mirrored(other)))


def _law_first(a: Law | ArrayLike, b: Law | ArrayLike) -> tuple[Law, Law | ArrayLike]:
    if a is None or b is None:
        raise TypeError("a and b must each be a law or integers, not None")
    if isinstance(a, Law):
        return a, b
    if isinstance(b, Law):
        return b, a
    raise TypeError("a or b must be a law; for two arrays use jax.numpy")


def modulo(law: Law, modulus: int) -> Table:
    return _modulo(law, _input.as_size("the modulus", modulus, most=_precision.MAX_STRIDE))


@kernel(1)
def _modulo(law: Law, modulus: int) -> Table:
    probs = map_broadcast(
        lambda one: nan_unless(one.member_is_valid(), one.member_residues(modulus)), (law, law.batch_shape)
    )
    return Table(probs, jnp.zeros(law.batch_shape, _precision.int_type()))
