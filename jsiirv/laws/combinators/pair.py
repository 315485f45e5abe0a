"""The sum of two independent laws that cannot both be listed as terms."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._input import nan_unless
from jsiirv._trees import Shape, pytree
from jsiirv.laws.combinators.pair_sum import pair_answers, pair_breadth
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.table import Table, table_size
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.sides import tails_of

# An answer from `listed` is trusted if it is at least exp(this) times the mass that was cut off.
_CLEAR_OF_CUT = 40
# Each pair within a pair multiplies the work by a law's width. With more than this, a doubtful answer is NaN.
_MOST_NESTED = 2


@pytree
class Pair(Law):
    """The law of A + B, for independent A from `first` and B from `second`.

    If their widths are concrete, `listed` is the same sum with its terms cut far out in their tails, which answers
    many times faster. It lacks a mass of `exp(log_cut)`, so only a log near that needs the two laws themselves.
    """

    first: Law
    second: Law
    listed: Law | None = None
    log_cut: Array | None = None

    @property
    def batch_shape(self) -> Shape:
        return self.first.batch_shape

    def _answers(self, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
        """`[sides, queries]`: the mass, or the lower and upper tail."""
        if self.listed is None or self.log_cut is None:
            return pair_answers(self.first, self.second, x, quantity, depth)
        is_mass = quantity == Quantity.MASS
        found = Scaled.stack([self.listed.member_mass(x, depth)] if is_mass else self.listed.member_tails(depth)(x))
        if depth < Depth.LOG:
            return found
        low, high = self.member_ends()
        doubtful = (found.log().min(axis=0) < self.log_cut + _CLEAR_OF_CUT) & (x >= low)
        # No sum over the operands' values could ever show that a value off their lattice is impossible.
        doubtful &= (x <= high) & ~self.listed.member_rules_out(x) if is_mass else x < high
        if _pairs_in(self) > _MOST_NESTED:
            return Scaled(nan_unless(~doubtful, found.mantissa), found.scale)

        def from_operands(_: Array, given: tuple[Law, Law, Array]) -> Array:
            return jnp.stack(pair_answers(*given, quantity, depth))

        asked = jnp.where(doubtful, x, -_precision.largest_value() - 1)
        exact = dynamic_sum(
            from_operands, doubtful.any(), (*_without_lists((self.first, self.second)), asked), is_rare=True
        )
        return Scaled.where(doubtful, Scaled(*exact), found)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        return self._answers(x, Quantity.MASS, depth).take(0)

    def member_tails(self, depth: Depth) -> Tails:
        return functools.partial(tails_of, self._answers, depth)

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        if self.listed is not None:
            return self.listed.member_excesses(x)
        lower, upper = pair_answers(self.first, self.second, x, Quantity.EXCESSES, Depth.FLOAT).value()
        return lower, upper

    def member_support(self) -> tuple[Array, Array]:
        low, high = map(_end_of_sum, self.first.member_ends(), self.second.member_ends(), (-1, 1), strict=True)
        return low, high

    def member_bulk(self) -> tuple[Array, Array]:
        low, high = map(_end_of_sum, self.first.member_bulk(), self.second.member_bulk(), (-1, 1), strict=True)
        return low, high

    def member_moments(self) -> Moments:
        return jax.tree.map(jnp.add, self.first.member_moments(), self.second.member_moments())

    def member_sample(self, key: Array, count: int) -> Array:
        first_key, second_key = jax.random.split(key)
        return self.first.member_sample(first_key, count) + self.second.member_sample(second_key, count)

    def member_opened(self) -> Pair:
        return Pair(self.first.member_opened(), self.second.member_opened())

    def breadth(self) -> int:
        return 1 if self.listed is not None else pair_breadth(self.first, self.second)

    def holds_sum(self) -> bool:
        return True

    def tabulated(self) -> Law:
        return Pair(self.first.tabulated(), self.second.tabulated()) if self.listed is None else self.listed.tabulated()

    def describe(self) -> str:
        return f"{type(self.first).__name__} + {type(self.second).__name__}"

    def table(self, size: int | None = None) -> Table:
        if self.listed is not None:
            return self.listed.table(size) if _input.is_traced(self) else super().table(size)
        size = table_size(self, size)
        of_tables = self.first.table(size) + self.second.table(size)
        if isinstance(of_tables, Pair):
            raise ValueError(
                f"two tables of {size:,} cells are too wide to convolve; use a coarser unit{_precision.x64_remedy()}"
            )
        return of_tables.table(size)


def _end_of_sum(first: Array, second: Array, side: int) -> Array:
    """The lower (`side` -1) or upper (1) end of a sum. The last value that a law may take stands for infinity."""
    largest = _precision.largest_value()
    endless = (side * first == largest) | (side * second == largest) | (side * (as_float(first) + second) > largest)
    return jnp.where(endless, side * largest, jnp.clip(first + second, -largest, largest))


def _is_pair(node: object) -> bool:
    return isinstance(node, Pair)


def _pairs_in(tree: object) -> int:
    pairs = filter(_is_pair, jax.tree.leaves(tree, _is_pair))
    return sum(1 + _pairs_in((pair.first, pair.second)) for pair in pairs)


def _without_lists[T](tree: T) -> T:
    """`tree` with `listed` dropped from every pair in it.

    A query that is too far out for the whole sum's list is seldom within a part's, and each takes seconds to compile.
    """
    return jax.tree.map(
        lambda node: Pair(*_without_lists((node.first, node.second))) if _is_pair(node) else node,
        tree,
        is_leaf=_is_pair,
    )
