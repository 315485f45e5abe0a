"""The sum of two independent laws that cannot both be listed as terms."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._pytree import Shape, pytree
from jsiirv.kernels.dynamic_sum import dynamic_sum
from jsiirv.kernels.numerics import as_float, nan_unless
from jsiirv.kernels.pair_sum import pair_answers, pair_breadth
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.laws.base import Law, Moments, Tails
from jsiirv.laws.table import Table

# An answer stands if it is at least exp(this) times the mass that was cut off.
_CLEAR_OF_CUT = 40
# Each pair within a pair multiplies the work by a law's width.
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

    def _answers(self, x: Array, order: int, depth: Depth) -> Scaled:
        """`[sides, queries]`: the mass (order 0), or the lower and upper tail (order 1)."""
        if self.listed is None or self.log_cut is None:
            return pair_answers(self.first, self.second, x, order, depth)
        sides = self.listed._tails(depth)(x) if order else (self.listed._mass(x, depth),)
        found = jax.tree.map(lambda *leaves: jnp.stack(leaves), *sides)
        if depth < Depth.LOG:
            return found
        low, high = self._support()
        doubtful = (found.log().min(axis=0) < self.log_cut + _CLEAR_OF_CUT) & (x >= low) & (x <= high - order)
        if _pairs_in(self) > _MOST_NESTED:
            return Scaled(nan_unless(~doubtful, found.mantissa), found.scale)

        def from_operands(_: Array, given: tuple[Law, Law, Array]) -> Array:
            return jnp.stack(pair_answers(*given, order, depth))

        asked = jnp.where(doubtful, x, -_precision.largest_value() - 1)
        exact = dynamic_sum(from_operands, doubtful.any(), (*_without_lists((self.first, self.second)), asked))
        return Scaled.where(doubtful, Scaled(*exact), found)

    def _mass(self, x: Array, depth: Depth) -> Scaled:
        return self._answers(x, 0, depth).take(0)

    def _tails(self, depth: Depth) -> Tails:
        def tails(x: Array) -> tuple[Scaled, Scaled]:
            both = self._answers(x, 1, depth)
            return both.take(0), both.take(1)

        return tails

    def _excesses(self, x: Array) -> tuple[Array, Array]:
        if self.listed is not None:
            return self.listed._excesses(x)
        lower, upper = pair_answers(self.first, self.second, x, 2, Depth.FLOAT).value()
        return lower, upper

    def _support(self) -> tuple[Array, Array]:
        low, high = map(_end_of_sum, self.first._support(), self.second._support(), (-1, 1))
        return low, high

    def _bulk(self) -> tuple[Array, Array]:
        low, high = map(_end_of_sum, self.first._bulk(), self.second._bulk(), (-1, 1))
        return low, high

    def _moments(self) -> Moments:
        return jax.tree.map(jnp.add, self.first._moments(), self.second._moments())

    def _sample(self, key: Array, shape: Shape) -> Array:
        first_key, second_key = jax.random.split(key)
        return self.first._sample(first_key, shape) + self.second._sample(second_key, shape)

    def _opened(self) -> Law:
        return Pair(self.first._opened(), self.second._opened())

    def _breadth(self) -> int:
        return 1 if self.listed is not None else pair_breadth(self.first, self.second)

    def _holds_sum(self) -> bool:
        return True

    def _tabulated(self) -> Law:
        return (
            Pair(self.first._tabulated(), self.second._tabulated()) if self.listed is None else self.listed._tabulated()
        )

    def _describe(self) -> str:
        return f"{type(self.first).__name__} + {type(self.second).__name__}"

    def table(self, size: int | None = None) -> Table:
        if self.listed is not None:
            return super().table(size)
        size = self._table_size(size)
        of_tables = self.first.table(size) + self.second.table(size)
        if isinstance(of_tables, Pair):
            raise ValueError(
                f"two tables of {size:,} cells are too wide to convolve; use a coarser unit{_precision.x64_remedy()}"
            )
        return of_tables.table(size)

    def given_sum(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this needs a sum whose terms can all be listed; add the wide law's table() in its place")

    leave_one_out = given_sum


def _end_of_sum(first: Array, second: Array, side: int) -> Array:
    """The last value that a law may take stands for no end at all."""
    largest = _precision.largest_value()
    endless = (side * first == largest) | (side * second == largest) | (side * (as_float(first) + second) > largest)
    return jnp.where(endless, side * largest, jnp.clip(first + second, -largest, largest))


def _is_pair(node: Any) -> bool:
    return isinstance(node, Pair)


def _pairs_in(tree: Any) -> int:
    pairs = filter(_is_pair, jax.tree.leaves(tree, _is_pair))
    return sum(1 + _pairs_in((pair.first, pair.second)) for pair in pairs)


def _without_lists(tree: Any) -> Any:
    """Beyond the cut of the whole sum, those of its parts would seldom answer, and each takes seconds to compile."""
    return jax.tree.map(
        lambda node: Pair(*_without_lists((node.first, node.second))) if _is_pair(node) else node,
        tree,
        is_leaf=_is_pair,
    )
