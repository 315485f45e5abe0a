"""Weighted mixtures of laws."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._chunks import block_for, map_batch_in_chunks, map_broadcast, map_in_blocks
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import Shape, broadcast_batch, map_batch, map_leaves, pytree
from jsiirv._words import counted
from jsiirv._xla.dividing import is_zero, share
from jsiirv._xla.reducing import MOST_UNROLLED_VALUES, over_values
from jsiirv.laws.batched import answers, check_possible
from jsiirv.laws.combinators.components import draw_from_chosen
from jsiirv.laws.combinators.refining import needing_refinement, refined, roughly, tables_if
from jsiirv.laws.contract import Tails, points_of
from jsiirv.laws.families.cells import Cells
from jsiirv.laws.families.table import Table, indexed
from jsiirv.laws.forms import Form, LinearPieces, PointMasses, as_lines
from jsiirv.laws.law import Law, as_law
from jsiirv.laws.moments import Moments, weighted_moments
from jsiirv.laws.queries import evidence, evidence_from
from jsiirv.numerics.derivatives import is_differentiated
from jsiirv.numerics.runs import count_runs
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.streaming import sum_over


@pytree
class Mixture(Law):
    """A law that picks one of its components at random, and draws from that. `js.mixture` returns one.

    Attributes:
        weights: `[..., components]`, the probability of each component.
        choice: the law of the component's number, as a `Table`.
        groups: a tuple of laws, each of which holds some of the components on its last batch axis, in order.

    Example:
        >>> import jsiirv as js
        >>> coins = js.mixture([0.5, 0.5], js.table([[0.75, 0.25], [0, 1]]))
        >>> coins
        Mixture(2 components)
    """

    choice: Table
    groups: tuple[Law, ...]

    @staticmethod
    def of(weights: Array, laws: Sequence[Law]) -> Mixture:
        """From laws without batch axes."""
        groups = tuple(map_leaves(lambda leaf: leaf[None], law) for law in laws)
        return Mixture(Table(weights, jnp.zeros((), _precision.int_type())), groups)

    @property
    def weights(self) -> Array:
        """The probability of each component, `[..., components]`.

        Example:
            >>> import jsiirv as js
            >>> coins = js.mixture([0.5, 0.5], js.table([[0.75, 0.25], [0, 1]]))
            >>> print(coins.weights)
            [0.5 0.5]
        """
        return self.choice.probs

    @property
    def batch_shape(self) -> Shape:
        return self.choice.batch_shape

    def of_components[T](self, function: Callable[[Any], T], groups: Sequence[Any] | None = None) -> T:
        # For one member of a batch: each array of the result has the components on its first axis.
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *self._for_groups(function, groups))

    def _for_groups[T](self, function: Callable[[Any], T], groups: Sequence[Any] | None = None) -> list[T]:
        given = zip(groups or self.groups, self.groups, strict=True)
        return [map_broadcast(function, (own, group.batch_shape)) for own, group in given]

    def _weighted(self, of_components: Scaled) -> Scaled:
        return self.choice.cell_masses().take((slice(None), None)).times(of_components)

    def _mixed[T](self, answer: Callable[[Any, Array], T], x: Array, groups: Sequence[Any] | None = None) -> T:
        """The weighted sum of the components' answers, which are arrays or `Scaled`, a block of queries at a time.

        `groups` may hold pytrees that stand for the components.
        """

        def total(part: Array | Scaled) -> Array | Scaled:
            if isinstance(part, Scaled):
                return self._weighted(part).total()
            if len(part) > MOST_UNROLLED_VALUES:
                return jnp.matmul(self.weights, part, precision="highest")
            return over_values(jnp.add, self.weights[:, None] * part)

        def of_block(x: Array) -> T:
            found = self.of_components(lambda law: answer(law, x), groups)
            return jax.tree.map(total, found, is_leaf=lambda node: isinstance(node, Scaled))

        # Each block repeats the work that its queries share. Laws that are a few numbers have none.
        are_formulas = not self.may_refuse() and all(leaf.ndim <= 1 for leaf in jax.tree.leaves(self.groups))
        return map_in_blocks(of_block, x, block_for(self.breadth(), in_cache=are_formulas))

    def member_prepared(self) -> Mixture:
        # A component of negligible weight gets no table, unless the derivative in that weight is its answer.
        wanted = (lax.stop_gradient(self.weights) > _precision.NEGLIGIBLE_MASS) | (is_differentiated(self.weights) > 0)
        tables = [
            map_batch_in_chunks(tables_if, (group, own), group.batch_shape)
            for group, own in zip(self.groups, self.by_group(wanted), strict=True)
        ]
        return _WithTables(self.choice, self.groups, tuple(tables)) if all(tables) else self

    def by_group(self, of_components: Array) -> list[Array]:
        # The first axis, split among the groups.
        return jnp.split(of_components, list(itertools.accumulate(group.batch_shape[0] for group in self.groups))[:-1])

    def _refined(self, quantity: Quantity, depth: Depth) -> Callable[[Array], Scaled] | None:
        """The sides `[components, 2, queries]` as a function of x, if every component has `member_rough`."""
        if not isinstance(law := self.member_prepared(), _WithTables):
            return None
        given = list(zip(self.groups, law.tables, strict=True))

        def sides(x: Array) -> Scaled:
            answers, errors = self.of_components(lambda own: roughly(own[0], own[1], x, quantity), given)
            parts = map(self.by_group, (answers, needing_refinement(self.weights, answers, errors)))
            return self.of_components(
                lambda own: refined(own[0], own[1], own[2], x, quantity, depth),
                list(zip(self.groups, *parts, strict=True)),
            )

        return sides

    def _total(self, sides: Callable[[Array], Scaled], x: Array) -> tuple[Scaled, Scaled]:
        def of_block(x: Array) -> tuple[Scaled, Scaled]:
            found = sides(x)
            lower, upper = (self._weighted(found.take((slice(None), side))).total() for side in range(2))
            return lower, upper

        return map_in_blocks(of_block, x, block_for(self.breadth()))

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        if sides := self._refined(Quantity.MASS, depth):
            return self._total(sides, x)[0]
        if not depth:
            return Scaled.plain(self._mixed(lambda law, x: law.member_pmf(x), x))
        return self._mixed(lambda law, x: law.member_mass(x, depth), x)

    def member_tails(self, depth: Depth) -> Tails:
        if sides := self._refined(Quantity.TAILS, depth):
            return functools.partial(self._total, sides)
        # The tails of a table are a pytree that holds its running sums, so that a search takes them only once.
        ready = [
            map_broadcast(lambda law: law.member_tails(depth), (group, group.batch_shape))
            if isinstance(group, Cells)
            else group
            for group in self.groups
        ]

        def tails(own: Any, x: Array) -> tuple[Scaled, Scaled]:
            return own.member_tails(depth)(x) if isinstance(own, Law) else own(x)

        def in_floats(x: Array) -> tuple[Scaled, Scaled]:
            lower, upper = self._mixed(lambda own, x: [side.value() for side in tails(own, x)], x, ready)
            return Scaled.plain(lower), Scaled.plain(upper)

        return functools.partial(self._mixed, tails, groups=ready) if depth else in_floats

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        if sides := self._refined(Quantity.EXCESSES, Depth.FLOAT):
            lower, upper = self._total(sides, x)
            return lower.value(), upper.value()
        return self._mixed(lambda law, x: law.member_excesses(x), x)

    def evidence_by_component(self, s: _input.Points, at_least: bool) -> Scaled:
        # `[components, queries]`, as accurate as their weighted sum needs.
        if sides := self._refined(Quantity.TAILS if at_least else Quantity.MASS, Depth.LOG):
            return evidence_from(lambda x: sides(x).take((slice(None), 1)), s, at_least)
        return self.of_components(lambda part: evidence(part, s, at_least))

    def _hull(self, ends: tuple[Array, Array], present: Array) -> tuple[Array, Array]:
        largest = _precision.largest_value()
        return ends[0].min(where=present, initial=largest), ends[1].max(where=present, initial=-largest)

    def member_support(self) -> tuple[Array, Array]:
        return self._hull(self.of_components(lambda law: law.member_ends()), self.choice.cell_masses().mantissa > 0)

    def member_bulk(self) -> tuple[Array, Array]:
        return self._hull(self.of_components(lambda law: law.member_bulk()), self.weights > 0)

    def member_moments(self) -> Moments:
        return weighted_moments(self.weights, self.of_components(lambda law: law.member_moments()))

    def member_form(self) -> Form | None:
        found = [map_batch(points_of, (group, group.batch_shape)) for group in self.groups]
        if len(points := [form for form in found if form]) == len(found):
            ends = list(itertools.accumulate(len(form.values) for form in points))
            weights = jnp.split(self.weights[:, None], ends[:-1])
            values = jnp.concatenate([form.values.reshape(-1) for form in points])
            masses = [(weight * form.masses).reshape(-1) for form, weight in zip(points, weights, strict=True)]
            return PointMasses(*count_runs(values, jnp.concatenate(masses)))
        # Pieces are joined only if each group has one component, as in a learnt curve with its atoms.
        if any(group.batch_shape != (1,) for group in self.groups):
            return None
        own = [map_leaves(lambda leaf: leaf[0], group).member_form() for group in self.groups]
        return functools.reduce(LinearPieces.joined, [as_lines(form) for form in own if form]) if all(own) else None

    def member_residues(self, modulus: int) -> Array:
        return jnp.sum(self.weights[:, None] * self.of_components(lambda part: part.member_residues(modulus)), axis=0)

    def member_entropy(self) -> Array:
        if points_of(self):
            return super().member_entropy()

        def surprise(laws: tuple[Law, Law], x: Array, weight: Array) -> Array:
            mass = laws[1].member_pmf(x)
            return -jnp.sum(weight * laws[0].member_pmf(x) * jnp.log(jnp.where(is_zero(mass), 1, mass)))

        # The entropy is the mean of -log pmf. Taking it over each component's own bulk skips the gaps between them.
        def mean_surprise(part: Law) -> Array:
            points = points_of(part)
            if points is None:
                return sum_over(surprise, (part, self), *part.member_bulk())
            return surprise((part, self), points.values, points.masses > 0)

        return jnp.sum(self.weights * self.of_components(mean_surprise))

    def member_sample(self, key: Array, count: int) -> Array:
        choice_key, draw_key = jax.random.split(key)
        chosen = self.choice.member_sample(choice_key, count)
        return draw_from_chosen(lambda law, key, count: law.member_sample(key, count), draw_key, self.groups, chosen)

    def with_groups(self, change: Callable[[Law], Law]) -> Mixture:
        return Mixture(self.choice, tuple(map(change, self.groups)))

    def describe(self) -> str:
        return counted(self.weights.shape[-1], "component")

    def listed_range(self) -> tuple[int, int] | None:
        ranges = [found for group in self.groups if (found := group.listed_range())]
        return (min(ranges)[0], max(last for _, last in ranges)) if len(ranges) == len(self.groups) else None

    def weights_given(self, likelihoods: Scaled) -> Array:
        # Bayes' rule, from `[components, queries]` to `[queries, components]`. An impossible outcome gives NaN.
        joint, _ = self._weighted(likelihoods).aligned()
        total = joint.sum(axis=0)
        return nan_unless(total > 0, share(joint, jnp.where(total > 0, total, 1))).T

    def posterior(self, x: ArrayLike) -> Array:
        """The components' weights given the outcome x, on a new last axis. An impossible x is an error.

        Args:
            x: outcomes, of any shape that broadcasts against `batch_shape`.

        Returns:
            `[..., components]`, where the leading axes are those of `x` and the batch, broadcast.

        Raises:
            ValueError: `x` is NaN or has probability 0, or the shapes do not broadcast.

        Example:
            >>> import jsiirv as js
            >>> coins = js.mixture([0.5, 0.5], js.table([[0.75, 0.25], [0, 1]]))
            >>> print(coins.posterior(1).round(3))
            [0.2 0.8]
        """
        query = _input.as_points("x", x)
        with _input.kept_concrete(self, query):
            result = answers(self, _posterior, query)
        if _input.is_concrete_nan(result):
            check_possible(self, x, "x", at_least=False)
        return result


@pytree
class _WithTables(Mixture):
    """One member of a batch, with `member_rough` of each group."""

    tables: tuple[Any, ...]

    def member_prepared(self) -> Mixture:
        return self

    def tabulated(self) -> Mixture:
        return Mixture(self.choice, tuple(masses for masses, _ in self.tables))


def _posterior(law: Mixture, x: _input.Points) -> Array:
    return law.weights_given(law.evidence_by_component(x, False))


def stacked(laws: Sequence[Law], batch: Shape) -> tuple[Law, ...]:
    """Laws of one batch shape, with neighbours of one kind stacked on a last batch axis so that they compile once."""

    def kind(law: Law) -> object:
        return jax.tree.structure(law), [np.shape(leaf) for leaf in jax.tree.leaves(law)]

    with _input.kept_concrete(laws):
        alike = (group for _, group in itertools.groupby(laws, kind))
        return tuple(map_leaves(lambda *leaves: _stack(leaves, len(batch)), *group) for group in alike)


@kernel(1)
def _stack(arrays: tuple[Array, ...], axis: int) -> Array:
    return jnp.stack(arrays, axis)


@_input.builder
def mixture(weights: ArrayLike, laws: Law | Sequence[Law]) -> Mixture:
    """Mix a list of laws of any kinds, or the last batch axis of one law, with `weights[..., components]`.

    Terms that are independent only given a latent factor are a mixture of sums, one for each value of it.

    Args:
        weights: `[..., components]`, which may be traced. They must add to 1 within 1e-3, and are divided by their sum.
        laws: a list with one law for each weight, or one law of batch shape `[..., components]`.

    Returns:
        A `Mixture`, whose batch shape is that of the weights and the components, broadcast.

    Raises:
        ValueError: the weights are not a distribution, there is not one for each component, or the batch shapes do not
            broadcast.
        TypeError: `laws` is neither a law nor a list of laws.

    Example:
        >>> import jsiirv as js
        >>> coins = js.mixture([0.5, 0.5], js.table([[0.75, 0.25], [0, 1]]))
        >>> print(coins.pmf(1))
        0.625
    """
    masses = _input.as_distributions("weights", weights)
    if isinstance(laws, Law):
        laws = laws.as_one_batch()
        count = laws.batch_shape[-1] if laws.batch_shape else 0
        batch = _input.broadcast_batches(weights=masses.shape[:-1], laws=laws.batch_shape[:-1])
    elif isinstance(laws, Sequence):
        count, laws = len(laws), [as_law(f"laws[{index}]", law) for index, law in enumerate(laws)]
        shapes = {f"laws[{index}]": law.batch_shape for index, law in enumerate(laws)}
        batch = _input.broadcast_batches(weights=masses.shape[:-1], **shapes)
    else:
        raise TypeError(f"laws must be a list of laws or a batched law, not a {type(laws).__name__}")
    if count != masses.shape[-1]:
        raise ValueError(
            f"weights has {masses.shape[-1]} entries, but laws has {count} components, in a list or on its last "
            "batch axis; give one weight for each"
        )
    if isinstance(laws, Law):
        return Mixture(indexed(masses, batch), (broadcast_batch(laws, laws.batch_shape, (*batch, count)),))
    groups = stacked([broadcast_batch(law, law.batch_shape, batch) for law in laws], batch)
    return Mixture(indexed(masses, batch), groups)
