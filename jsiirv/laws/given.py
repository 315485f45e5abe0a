"""The terms of a sum, or of a mixture of sums, given the total."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._input import ArrayLike, Points
from jsiirv._programs import kernel
from jsiirv._pytree import Shape, for_kernel, pytree, static
from jsiirv.kernels import alias
from jsiirv.kernels.conditioning import draw_given, leaf_cells
from jsiirv.kernels.derivatives import is_differentiated
from jsiirv.kernels.numerics import as_float, nan_unless, with_value
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.laws.base import Law, padded_draws
from jsiirv.laws.components import draw_from_chosen
from jsiirv.laws.sums import Sum


@pytree
class GivenSum:
    """The n terms of `law` given S = s, or S >= s. The batch axes are the law's, broadcast against s."""

    law: Law
    s: Points
    at_least: bool = static()

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.law.batch_shape, self.s.floor.shape)

    def __repr__(self) -> str:
        return f"GivenSum({self.law!r}, batch {self.batch_shape})"

    def marginals(self) -> Array:
        """`[..., n, k]`: the probability of each listed value of each term. With `counts`, of one copy of the row.

        It costs about as much as one gradient of `logpmf`.
        """
        terms, k = _sums(self.law)[0]._shape()
        return _marginals(for_kernel(self), terms, k)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Exact draws of the n values, of shape `shape + batch_shape + (n,)`. With `counts`, each row's total."""
        cells = max(leaf_cells(law.layout.content.plan) for law in _sums(self.law))
        if cells > _precision.max_cells():
            raise ValueError(
                f"a draw needs the number of terms, with all their copies, times the widest term's range to be at "
                f"most {_precision.max_cells():,}, but it is about {cells:,}; use a coarser unit or fewer terms"
            )
        terms, _ = _sums(self.law)[0]._shape()
        shape = _input.as_shape(shape)
        _input.check_entries("the sample", *shape, *self.batch_shape, terms)
        key, cost = _input.as_key(key), math.prod(self.batch_shape) * terms
        draws = padded_draws(lambda shape: _draws(key, for_kernel(self), shape, terms), shape, cost, (key, self))
        if not _input.is_traced(draws) and (np.asarray(draws) == _precision.bad_integer()).any():
            raise ValueError(
                "s lies in a hole or a valley of a sum that is too wide for exact convolution, so no accurate "
                "draw can be made; use a coarser unit"
            )
        return draws


def check_possible(law: Law, s: ArrayLike, name: str, *, at_least: bool) -> None:
    """Refuse a concrete condition of probability 0."""
    if not _input.is_traced(law, s):
        given = _input.as_numbers(name, s)
        with _input.kept_concrete(law, s):
            logs = law._at(_log_evidence, _input.as_points(name, given), at_least=bool(at_least))
        _input.check(np.asarray(logs) > -np.inf, name, given, "it has probability 0, so nothing can be said given it")


def as_given(law: Law, s: ArrayLike, at_least: bool) -> GivenSum:
    check_possible(law, s, "s", at_least=at_least)
    given = GivenSum(law, _input.as_points("s", s), bool(at_least))
    _input.broadcast_batches(**{"the law": law.batch_shape, "s": given.s.floor.shape})
    return given


def _sums(law: Any) -> tuple[Sum, ...]:
    return (law,) if isinstance(law, Sum) else law.groups


def _evidence(law: Law, s: Points, at_least: bool) -> Scaled:
    """The probability of the condition."""
    if at_least:
        return law._tails(Depth.LOG)(s.floor - (s.fraction <= 0))[1].only(s.fraction < jnp.inf)
    return law._mass(s.floor, Depth.LOG).only(s.fraction == 0)


def _log_evidence(law: Law, s: Points, at_least: bool) -> Array:
    return _evidence(law, s, at_least).log()


def _by_component(law: Any, of_sum: Any) -> tuple[Array, Array]:
    """The components' weights given the condition, and their results. `of_sum` gives evidence and a result."""
    if isinstance(law, Sum):
        evidence, result = of_sum(law)
        return nan_unless(evidence.mantissa > 0, jnp.ones(1)), result[None]
    evidence, results = law._of_components(of_sum)
    return law._posterior(evidence)[0], results


@kernel(1, 2)
def _marginals(given: GivenSum, terms: int, k: int) -> Array:
    def of_sum(law: Sum, s: Points) -> tuple[Scaled, Array]:
        probs = law._terms().probs()
        # With mantissas of 1, no tilt can magnify the noise in their derivatives.
        mantissas, scales = _input.split_logs(law._terms().masses().log())
        # A log would lose the derivative at a probability of 0. Keeping it may take the slow route, so it is kept
        # only if the marginals themselves are being differentiated.
        kept = law._terms().could_rise() & (is_differentiated(law.mantissas) > 0)
        mantissas, scales = Scaled.where(kept, law._terms().masses(), Scaled(mantissas, scales))

        def evidence(boost: Array) -> tuple[Array, Scaled]:
            # Raising one value's mass raises the evidence in proportion to that value's share of it.
            # A tail may be found as 1 less the other, which holds only for rows that add to 1.
            boost = boost / (1 + jnp.sum(probs * (boost - 1), axis=0)) if given.at_least else boost
            found = _evidence(dataclasses.replace(law, mantissas=mantissas * boost, scales=scales), s, given.at_least)
            return found.log()[0], found

        slopes, found = jax.grad(evidence, has_aux=True)(jnp.ones_like(probs))
        counts = law._terms().counts()
        shares = slopes / as_float(jnp.maximum(counts, 1)) + probs * (given.at_least | (counts == 0))
        shares = with_value(jnp.maximum(shares, 0), shares)[:k, :terms]
        # A component that cannot give s has no weight, and must pass on no NaN.
        return found, (shares / jnp.where(found.mantissa > 0, shares.sum(axis=0), 1)).T

    def one(law: Law, s: Points) -> Array:
        weights, shares = _by_component(law, lambda part: of_sum(part, jax.tree.map(jnp.atleast_1d, s)))
        return nan_unless(law._valid(), jnp.sum(weights[:, None, None] * shares, axis=0))

    return map_broadcast(one, (given.law, given.law.batch_shape), (given.s, given.s.floor.shape))


@kernel(2, 3)
def _draws(key: Array, given: GivenSum, shape: Shape, terms: int) -> Array:
    count, batch = math.prod(shape), given.batch_shape

    def of_sum(s: Points, law: Any, key: Array, count: int) -> Array:
        layout = law.layout.content
        t, rest = law._inward(s.floor + (given.at_least & (s.fraction > 0)))
        totals, good = draw_given(key, count, law._terms(), t + (rest > 0), given.at_least)
        good &= ~jnp.isnan(s.fraction) if given.at_least else (rest == 0) & (s.fraction == 0)
        values = layout.step * totals + (0 if layout.least is None else law._terms().counts() * layout.least)
        return nan_unless(good, values[:, :terms])

    def one(law: Any, s: Points, key: Array) -> Array:
        choice_key, draw_key = jax.random.split(key)
        if isinstance(law, Sum):
            return nan_unless(law._valid(), of_sum(s, law, draw_key, count))
        query = jax.tree.map(jnp.atleast_1d, s)
        weights = law._posterior(law._of_components(lambda part: _evidence(part, query, given.at_least)))[0]
        chosen = alias.sample_cells(choice_key, weights, count)
        draws = draw_from_chosen(functools.partial(of_sum, s), draw_key, law.groups, chosen)
        return nan_unless(law._valid() & (weights.sum() > 0), draws)

    arguments = (
        (given.law, given.law.batch_shape),
        (given.s, given.s.floor.shape),
        (jax.random.split(key, batch), batch),
    )
    return jnp.moveaxis(map_broadcast(one, *arguments), -2, 0).reshape(*shape, *batch, terms)
