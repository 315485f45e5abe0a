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
from jsiirv._input import ArrayLike, Points, nan_unless
from jsiirv._programs import kernel, padded_draws
from jsiirv._trees import Shape, map_batch, pytree, static
from jsiirv.laws.batched import check_possible
from jsiirv.laws.combinators.components import draw_from_chosen
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.law import Law
from jsiirv.numerics.derivatives import is_differentiated
from jsiirv.numerics.floats import as_float, with_value
from jsiirv.numerics.scaled import Scaled
from jsiirv.random import alias
from jsiirv.sums import few_terms
from jsiirv.sums.conditioning import draw_given, leaf_cells
from jsiirv.sums.law import Sum


@pytree
class GivenSum:
    """The n terms of a sum given S = s, or given S >= s, as made by `law.given_sum`.

    Attributes:
        law: the sum, or the mixture of sums.
        s: the total, held as its whole part `s.floor` and its `s.fraction`.
        at_least: whether the condition is S >= s.
        batch_shape: the law's batch axes, broadcast against those of s.

    Example:
        >>> import jsiirv as js
        >>> given = js.poisson_binomial([0.5, 0.25]).given_sum(1)
        >>> print(given.marginals()[:, 1].round(2))
        [0.75 0.25]
    """

    law: Law
    s: Points
    at_least: bool = static()

    @property
    def batch_shape(self) -> Shape:
        """The law's batch axes, broadcast against those of s.

        Example:
            >>> import jsiirv as js
            >>> js.poisson_binomial([0.5, 0.25]).given_sum([0, 1, 2]).batch_shape
            (3,)
        """
        return np.broadcast_shapes(self.law.batch_shape, self.s.floor.shape)

    def __repr__(self) -> str:
        return f"GivenSum({self.law!r}, batch {self.batch_shape})"

    def marginals(self) -> Array:
        """The probability of each listed value of each term, given the condition.

        It costs about as much as one gradient of `logpmf`.

        Returns:
            `[..., n, k]`, in the order in which the terms and their values were given. With `counts`, a row is the
            law of one of its copies. A traced condition of probability 0 gives NaN.

        Example:
            >>> import jsiirv as js
            >>> print(js.poisson_binomial([0.5, 0.25]).given_sum(1).marginals().round(2))
            [[0.25 0.75]
             [0.75 0.25]]
        """
        terms, k = sums_of(self.law)[0].given_shape()
        return _marginals(self, terms, k)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Exact draws of the n terms' values, given the condition.

        A binary tree of partial sums is built once, and each draw shares the total down it, with no rejection.

        Args:
            key: a JAX random key.
            shape: the number or shape of the draws; by default one. Concrete.

        Returns:
            Integers of shape `shape + batch_shape + (n,)`. With `counts`, an entry is the total of a row's copies.

        Raises:
            ValueError: if the number of terms, with all their copies, times the widest term's range is above about
                2**26; or if s lies in a hole or a valley of a sum that is too wide for exact convolution. In the second
                case, traced input gives the least integer.

        Example:
            >>> import jax
            >>> import jsiirv as js
            >>> draws = js.poisson_binomial([0.5, 0.25]).given_sum(1).sample(jax.random.key(0), 3)
            >>> draws.shape, draws.sum(axis=-1).tolist()
            ((3, 2), [1, 1, 1])
        """
        plans = (law.layout.content.plan for law in sums_of(self.law))
        cells = max(0 if plan.listed else leaf_cells(plan) for plan in plans)
        if cells > _precision.max_cells():
            raise ValueError(
                f"a draw needs the number of terms, with all their copies, times the widest term's range to be at "
                f"most {_precision.max_cells():,}, but it is about {cells:,}; use a coarser unit or fewer terms"
            )
        terms, _ = sums_of(self.law)[0].given_shape()
        shape = _input.as_shape(shape)
        _input.check_entries("the sample", *shape, *self.batch_shape, terms)
        key, cost = _input.as_key(key), math.prod(self.batch_shape) * terms
        draws = padded_draws(lambda shape: _draws(key, self, shape, terms), shape, cost, (key, self))
        if _input.is_marked(draws):
            raise ValueError(
                "s lies in a hole or a valley of a sum that is too wide for exact convolution, so no accurate "
                "draw can be made; use a coarser unit"
            )
        return draws


def sums_of(law: Law) -> list[Sum]:
    """The law itself, or a mixture's groups, if they are sums of one size."""
    groups = law.groups if isinstance(law, Mixture) else (law,)
    sums = [group for group in groups if isinstance(group, Sum)]
    if len(sums) < len(groups) or len({group.given_shape() for group in sums}) > 1:
        raise TypeError(
            "this needs a sum, or a mixture of sums that all have the same number of terms and of values; to make a "
            "wide law one of the terms, add its table()"
        )
    return sums


def given_sum(law: Law, s: ArrayLike, at_least: bool) -> GivenSum:
    sums_of(law)  # Refuses any other kind of law.
    check_possible(law, s, "s", at_least=at_least)
    given = GivenSum(law, _input.as_points("s", s), bool(at_least))
    _input.broadcast_batches(**{"the law": law.batch_shape, "s": given.s.floor.shape})
    return given


def _boosted(law: Sum, boost: Array, at_least: bool) -> dict[str, Array]:
    """The fields that change if each probability is multiplied by its boost."""
    terms = law.terms()
    # The whole of each mass moves into its scale. With mantissas of 1, no tilt can magnify the noise in their
    # derivatives.
    mantissas, scales = _input.split_logs(terms.masses().log())
    # A log would lose the derivative at a probability of 0. Keeping it may need exact convolution, so it is kept only
    # if the marginals themselves are being differentiated.
    kept = terms.could_rise() & (is_differentiated(law.mantissas) > 0)
    mantissas, scales = Scaled.where(kept, terms.masses(), Scaled(mantissas, scales))
    # A tail may be found as 1 less the other, which holds only for rows that add to 1.
    boost = boost / (1 + jnp.sum(terms.probs() * (boost - 1), axis=0)) if at_least else boost
    return {"mantissas": mantissas * boost, "scales": scales}


@kernel(1, 2)
def _marginals(given: GivenSum, terms: int, k: int) -> Array:
    def shares(law: Sum, slopes: Array, weight: Array) -> Array:
        # Raising one value's mass raises the evidence in proportion to that value's share of it.
        probs, counts = law.terms().probs(), law.terms().counts()
        found = slopes / as_float(jnp.maximum(counts, 1)) + weight * probs * (given.at_least | (counts == 0))
        return found[:k, :terms].T

    def one(law: Law, s: Points) -> Array:
        mixed = law if isinstance(law, Mixture) else Mixture.of(jnp.ones(1), [law])
        groups: Any = mixed.groups

        def evidence(boosts: list[Array]) -> tuple[Array, Array]:
            change = functools.partial(_boosted, at_least=given.at_least)
            parts = (
                dataclasses.replace(group, **map_batch(change, (group, group.batch_shape), (boost, group.batch_shape)))
                for group, boost in zip(groups, boosts, strict=True)
            )
            boosted, query = Mixture(mixed.choice, tuple(parts)), jax.tree.map(jnp.atleast_1d, s)
            found = boosted.evidence_by_component(query, given.at_least)
            total = mixed.choice.cell_masses().times(found.take((slice(None), 0))).total()
            return total.log(), boosted.weights_given(found)[0]

        slopes, weights = jax.grad(evidence, has_aux=True)([jnp.ones_like(part.mantissas) for part in groups])
        parts = list(zip(mixed.groups, slopes, mixed.by_group(weights), strict=True))
        found = mixed.of_components(lambda own: shares(*own), parts).sum(axis=0)
        found = with_value(jnp.maximum(found, 0), found)
        return nan_unless(law.member_is_valid(), found / found.sum(axis=1, keepdims=True))

    return map_broadcast(one, (given.law, given.law.batch_shape), (given.s, given.s.floor.shape))


@kernel(2, 3)
def _draws(key: Array, given: GivenSum, shape: Shape, terms: int) -> Array:
    count, batch = math.prod(shape), given.batch_shape

    def of_sum(s: Points, law: Any, key: Array, count: int) -> Array:
        layout = law.terms().layout
        t, rest = law.inward(s.floor + (given.at_least & (s.fraction > 0)))
        draw = few_terms.draw_given if layout.plan.listed else draw_given
        totals, good = draw(key, count, law.terms(), t + (rest > 0), given.at_least)
        good &= ~jnp.isnan(s.fraction) if given.at_least else (rest == 0) & (s.fraction == 0)
        values = layout.step * totals + (0 if layout.least is None else law.terms().counts() * layout.least)
        return nan_unless(good, values[:, :terms])

    def one(law: Sum | Mixture, s: Points, key: Array) -> Array:
        choice_key, draw_key = jax.random.split(key)
        if isinstance(law, Sum):
            return nan_unless(law.member_is_valid(), of_sum(s, law, draw_key, count))
        query = jax.tree.map(jnp.atleast_1d, s)
        weights = law.weights_given(law.evidence_by_component(query, given.at_least))[0]
        chosen = alias.sample_cells(choice_key, weights, count)
        draws = draw_from_chosen(functools.partial(of_sum, s), draw_key, law.groups, chosen)
        return nan_unless(law.member_is_valid() & (weights.sum() > 0), draws)

    arguments = (
        (given.law, given.law.batch_shape),
        (given.s, given.s.floor.shape),
        (jax.random.split(key, batch), batch),
    )
    return jnp.moveaxis(map_broadcast(one, *arguments), -2, 0).reshape(*shape, *batch, terms)
