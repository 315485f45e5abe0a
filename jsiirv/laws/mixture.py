"""Weighted mixtures of laws."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast, map_in_blocks
from jsiirv._input import ArrayLike
from jsiirv._pytree import Shape, broadcast_batch, map_batch, map_leaves, pytree, swap_batch_axes
from jsiirv._words import counted
from jsiirv.kernels.numerics import nan_unless, over_values
from jsiirv.kernels.refinement import Knots
from jsiirv.kernels.runs import count_runs
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.kernels.streaming import sum_over
from jsiirv.laws.base import Law, Moments, Tails, as_law, check_width, has_nan, weighted_moments
from jsiirv.laws.components import draw_from_chosen
from jsiirv.laws.given import GivenSum, as_given, check_possible
from jsiirv.laws.sums import Sum
from jsiirv.laws.table import Table, indexed

T = TypeVar("T")


@pytree
class Mixture(Law):
    """`choice` picks a component. Each of `groups` holds some of the components on its last batch axis."""

    choice: Table
    groups: tuple[Law, ...]

    @staticmethod
    def of(weights: Array, laws: Sequence[Law]) -> "Mixture":
        """From laws without batch axes."""
        groups = tuple(map_leaves(lambda leaf: leaf[None], law) for law in laws)
        return Mixture(Table(weights, jnp.zeros((), _precision.int_type())), groups)

    @property
    def weights(self) -> Array:
        return self.choice.probs

    @property
    def batch_shape(self) -> Shape:
        return self.choice.batch_shape

    def _of_components(self, function: Callable[[Law], Any]) -> Any:
        parts = [map_broadcast(function, (group, group.batch_shape)) for group in self.groups]
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)

    def _weighted(self, of_components: Scaled) -> Scaled:
        return self.choice._masses().take((slice(None), None)).times(of_components)

    def _breadth(self) -> int:
        return sum(group.batch_shape[-1] * group._breadth() for group in self.groups)

    def _mixed(self, answer: Callable[[Law, Array], T], x: Array) -> T:
        """The weighted sum of the components' answers, which are arrays or `Scaled`, a block of queries at a time."""

        def total(part: Array | Scaled) -> Array | Scaled:
            return (
                self._weighted(part).total()
                if isinstance(part, Scaled)
                else over_values(jnp.add, self.weights[:, None] * part)
            )

        def of_block(x: Array) -> T:
            answers = self._of_components(lambda law: answer(law, x))
            return jax.tree.map(total, answers, is_leaf=lambda node: isinstance(node, Scaled))

        return map_in_blocks(of_block, x, self._breadth())

    def _mass(self, x: Array, depth: Depth) -> Scaled:
        if not depth:
            return Scaled.plain(self._mixed(lambda law, x: law._pmf(x), x))
        return self._mixed(lambda law, x: law._mass(x, depth), x)

    def _tails(self, depth: Depth) -> Tails:
        return functools.partial(self._mixed, lambda law, x: law._tails(depth)(x))

    def _excesses(self, x: Array) -> tuple[Array, Array]:
        return self._mixed(lambda law, x: law._excesses(x), x)

    def _hull(self, ends: tuple[Array, Array], present: Array) -> tuple[Array, Array]:
        largest = _precision.largest_value()
        return ends[0].min(where=present, initial=largest), ends[1].max(where=present, initial=-largest)

    def _support(self) -> tuple[Array, Array]:
        return self._hull(self._of_components(lambda law: law._support()), self.choice._masses().mantissa > 0)

    def _bulk(self) -> tuple[Array, Array]:
        return self._hull(self._of_components(lambda law: law._bulk()), self.weights > 0)

    def _moments(self) -> Moments:
        return weighted_moments(self.weights, self._of_components(lambda law: law._moments()))

    def _points(self) -> tuple[Array, Array] | None:
        parts = [map_batch(lambda law: law._points(), (group, group.batch_shape)) for group in self.groups]
        if any(part is None for part in parts):
            return None
        ends = itertools.accumulate(len(part[0]) for part in parts if part is not None)
        weights = jnp.split(self.weights[:, None], list(ends)[:-1])
        weighted = [
            (part[0], weight * part[1]) for part, weight in zip(parts, weights, strict=True) if part is not None
        ]
        return count_runs(
            *(jnp.concatenate([leaf.reshape(-1) for leaf in leaves]) for leaves in zip(*weighted, strict=True))
        )

    def _knots(self) -> Knots | None:
        # One of each kind is the case that matters: a learnt curve with its atoms.
        if any(group.batch_shape != (1,) for group in self.groups):
            return None
        parts = [map_leaves(lambda leaf: leaf[0], group)._knots() for group in self.groups]
        found = [part for part in parts if part is not None]
        return functools.reduce(Knots.joined, found) if len(found) == len(parts) else None

    def _entropy(self) -> Array:
        if self._points() is not None:
            return super()._entropy()

        def surprise(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
            mass = laws[1]._pmf(x)
            return -jnp.sum(weight * laws[0]._pmf(x) * jnp.log(jnp.where(mass > 0, mass, 1)))

        # Component by component, so that the space between them costs nothing.
        def mean_surprise(part: Law) -> Array:
            points = part._points()
            if points is None:
                return sum_over(surprise, (part, self), *part._bulk())
            return surprise((part, self), points[0], points[1] > 0)

        return jnp.sum(self.weights * self._of_components(mean_surprise))

    def _sample(self, key: Array, shape: Shape) -> Array:
        choice_key, draw_key = jax.random.split(key)
        chosen = self.choice._sample(choice_key, shape)
        return draw_from_chosen(lambda law, key, count: law._sample(key, (count,)), draw_key, self.groups, chosen)

    def _opened(self) -> Law:
        groups = (map_batch(lambda law: law._opened(), (group, group.batch_shape)) for group in self.groups)
        return Mixture(self.choice._opened(), tuple(groups))

    def _holds_sum(self) -> bool:
        return any(group._holds_sum() for group in self.groups)

    def _tabulated(self) -> Law:
        return self._with_groups(lambda group: group._tabulated())

    def _with_groups(self, change: Callable[[Law], Law]) -> "Mixture":
        return dataclasses.replace(self, groups=tuple(map(change, self.groups)))

    def _describe(self) -> str:
        return counted(self.weights.shape[-1], "component")

    def table(self, size: int | None = None) -> Table:
        if size is None and _input.is_traced(self):
            size = self._listed_width()
        return super().table(size)

    def _listed_width(self) -> int | None:
        """The range of a mixture of sums, which does not depend on their probabilities."""
        sums = [group for group in self.groups if isinstance(group, Sum)]
        if len(sums) < len(self.groups):
            return None
        # Traced offsets are taken to be equal. If they are not, the bulk may not fit, and that gives NaN.
        unknown = _input.is_traced([law.offset for law in sums])
        offsets = [np.zeros(1, int) if unknown else np.asarray(law.offset) for law in sums]
        ranges = [int(law.layout.content.span) * int(law.layout.content.step) for law in sums]
        last = max(int(offset.max()) + reach for offset, reach in zip(offsets, ranges, strict=True))
        return check_width(last - min(int(offset.min()) for offset in offsets) + 1)

    def _posterior(self, likelihoods: Scaled) -> Array:
        """`[queries, components]`; NaN where the outcome is impossible."""
        joint, _ = self._weighted(likelihoods).aligned()
        total = joint.sum(axis=0)
        return nan_unless(total > 0, joint / jnp.where(total > 0, total, 1)).T

    def posterior(self, x: ArrayLike) -> Array:
        """The components' weights given the outcome x, on a new last axis. An impossible x is an error."""
        query = _input.as_points("x", x)
        with _input.kept_concrete(self, query):
            result = self._unchecked_at(_posterior, query)
        if not _input.is_traced(result) and has_nan(result):
            check_possible(self, x, "x", at_least=False)
        return result

    def _sums(self) -> tuple[Sum, ...]:
        sums = tuple(group for group in self.groups if isinstance(group, Sum))
        if len(sums) < len(self.groups) or len({law._shape() for law in sums}) > 1:
            raise TypeError("this needs a mixture of sums that all have the same number of terms and of values")
        return sums

    def given_sum(self, s: ArrayLike, *, at_least: bool = False) -> GivenSum:
        """For a mixture of sums: the terms given S = s, or given S >= s."""
        self._sums()
        return as_given(self, s, at_least)

    def leave_one_out(self, terms: ArrayLike | None = None) -> Law:
        """For a mixture of sums: the n mixtures that each lack one term, on a new last batch axis."""
        groups = tuple(law.leave_one_out(terms) for law in self._sums())
        batch, count = self.batch_shape, groups[0].batch_shape[-1]
        choice = map_leaves(lambda leaf: jnp.repeat(jnp.expand_dims(leaf, len(batch)), count, len(batch)), self.choice)
        return Mixture(choice, tuple(swap_batch_axes(group, len(batch)) for group in groups))


def _posterior(law: Mixture, x: _input.Points) -> Array:
    return law._posterior(law._of_components(lambda part: part._mass(x.floor, Depth.LOG).only(x.fraction == 0)))


def stacked(laws: Sequence[Law], batch: Shape) -> tuple[Law, ...]:
    """Laws of one batch shape, with neighbours of one kind stacked on a last batch axis so that they compile once."""

    def kind(law: Law) -> Any:
        return jax.tree.structure(law), [leaf.shape for leaf in jax.tree.leaves(law)]

    with _input.kept_concrete(laws):
        alike = (group for _, group in itertools.groupby(laws, kind))
        return tuple(map_leaves(lambda *leaves: jnp.stack(leaves, axis=len(batch)), *group) for group in alike)


def mixture(weights: ArrayLike, laws: Law | Sequence[Law]) -> Mixture:
    """Mix a list of laws of any kinds, or the last batch axis of one law, with `weights[..., components]`.

    Terms that are independent only given a latent factor are a mixture of sums, one for each value of it.

    >>> import jsiirv as js
    >>> coins = js.mixture([0.5, 0.5], js.poisson_binomial([[0.5, 0.5], [1.0, 1.0]]))
    >>> print(coins.pmf(2), coins.posterior(2))
    0.625 [0.2 0.8]
    """
    masses = _input.as_distributions("weights", weights)
    groups: tuple[Law, ...]
    if isinstance(laws, Law):
        count = laws.batch_shape[-1] if laws.batch_shape else 0
        batch = _input.broadcast_batches(weights=masses.shape[:-1], laws=laws.batch_shape[:-1])
    elif isinstance(laws, Sequence):
        count = len(laws)
        shapes = {f"laws[{index}]": as_law(f"laws[{index}]", law).batch_shape for index, law in enumerate(laws)}
        batch = _input.broadcast_batches(weights=masses.shape[:-1], **shapes)
    else:
        raise TypeError(f"laws must be a list of laws or a batched law, not a {type(laws).__name__}")
    if count != masses.shape[-1]:
        raise ValueError(
            f"weights has {masses.shape[-1]} entries, but laws has {count} components, in a list or on its last "
            "batch axis; give one weight for each"
        )
    if isinstance(laws, Law):
        groups = (broadcast_batch(laws, laws.batch_shape, (*batch, count)),)
    else:
        groups = stacked([broadcast_batch(law, law.batch_shape, batch) for law in laws], batch)
    return Mixture(indexed(masses, batch), groups)
