"""The greater of two independent draws."""

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._trees import Shape, pytree
from jsiirv.laws.combinators.monotone import MonotoneImage
from jsiirv.laws.contract import Tails
from jsiirv.laws.forms import FlatPieces, Form, PointMasses, as_lines
from jsiirv.laws.law import Law
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class Maximum(MonotoneImage):
    """The law of max(A, B), for independent A from `first` and B from `second`. Nothing in it is subtracted."""

    first: Law
    second: Law

    @property
    def batch_shape(self) -> Shape:
        return self.first.batch_shape

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        # Either A is x and B is no more, or B is x and A is less.
        first_wins = self.first.member_mass(x, depth).times(self.second.member_tails(depth)(x)[0])
        return first_wins.plus(self.second.member_mass(x, depth).times(self.first.member_tails(depth)(x - 1)[0]))

    def member_tails(self, depth: Depth) -> Tails:
        of_first, of_second = self.first.member_tails(depth), self.second.member_tails(depth)

        def tails(x: Array) -> tuple[Scaled, Scaled]:
            (first_below, first_above), (second_below, second_above) = of_first(x), of_second(x)
            return first_below.times(second_below), first_above.plus(first_below.times(second_above))

        return tails

    def member_support(self) -> tuple[Array, Array]:
        low, high = map(jnp.maximum, self.first.member_ends(), self.second.member_ends(), strict=True)
        return low, high

    def member_bulk(self) -> tuple[Array, Array]:
        low, high = map(jnp.maximum, self.first.member_bulk(), self.second.member_bulk(), strict=True)
        return low, high

    def member_form(self) -> Form | None:
        first, second = self.first.member_form(), self.second.member_form()
        if isinstance(first, PointMasses) and isinstance(second, PointMasses):
            return self._points_on(jnp.sort(jnp.concatenate([first.values, second.values])))
        # Where both laws are flat their tails are linear, and so is a mass times a tail.
        if isinstance(first, PointMasses | FlatPieces) and isinstance(second, PointMasses | FlatPieces):
            lines = as_lines(first).joined(as_lines(second))
            return lines if lines.longest <= _precision.MAX_STRIDE else None
        return None

    def member_values(self) -> Array | None:
        first, second = self.first.member_values(), self.second.member_values()
        return None if first is None or second is None else jnp.sort(jnp.concatenate([first, second]))

    def member_sample(self, key: Array, count: int) -> Array:
        first_key, second_key = jax.random.split(key)
        first, second = self.first.member_sample(first_key, count), self.second.member_sample(second_key, count)
        return _input.nan_unless(jnp.minimum(first, second) != _precision.bad_integer(), jnp.maximum(first, second))

    def listed_range(self) -> tuple[int, int] | None:
        # Both ranges are covered whole, since a traced shift may have moved either.
        first, second = self.first.listed_range(), self.second.listed_range()
        return (min(first[0], second[0]), max(first[1], second[1])) if first and second else None

    def describe(self) -> str:
        return f"{type(self.first).__name__}, {type(self.second).__name__}"
