"""The methods of a law that return other laws. This is the one place that knows every kind, and `Law` loads it late."""

import contextlib
import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import Shape, broadcast_batch
from jsiirv.laws import queries
from jsiirv.laws.batched import ends_of
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.combinators.pair import Pair
from jsiirv.laws.families.poisson import Poisson, merged
from jsiirv.laws.families.table import Table, table, tabulate
from jsiirv.laws.law import Law
from jsiirv.laws.ranges import within_range
from jsiirv.numerics.scaled import Depth
from jsiirv.sums.building import assembled
from jsiirv.sums.given import GivenSum, given_sum
from jsiirv.sums.law import Sum
from jsiirv.sums.left_out import leave_one_out
from jsiirv.sums.listing import listed_sum

__all__ = ["GivenSum", "Table", "add", "given_sum", "leave_one_out", "modulo", "scale", "shift", "tabulate"]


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
    if isinstance(law, Sum):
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

    Two Poisson laws give a Poisson law.
    """
    batch = _input.broadcast_batches(a=a.batch_shape, b=b.batch_shape)
    if isinstance(a, Poisson) and isinstance(b, Poisson):
        return merged(a, b)
    if isinstance(b, Mixture) and not isinstance(a, Mixture):
        a, b = b, a
    if isinstance(a, Mixture):
        other = b[..., None]
        mixed: Mixture = broadcast_batch(a, a.batch_shape, batch)
        return mixed.with_groups(lambda group: add(group, other))
    if isinstance(a, Sum) and isinstance(b, Sum):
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


def modulo(law: Law, modulus: int) -> Table:
    return _modulo(law, _input.as_size("the modulus", modulus, most=_precision.MAX_STRIDE))


@kernel(1)
def _modulo(law: Law, modulus: int) -> Table:
    probs = map_broadcast(
        lambda one: nan_unless(one.member_is_valid(), one.member_residues(modulus)), (law, law.batch_shape)
    )
    return Table(probs, jnp.zeros(law.batch_shape, _precision.int_type()))
