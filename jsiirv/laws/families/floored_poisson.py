"""A translated Poisson law whose lowest values are raised to a floor."""

import jax.numpy as jnp
from jax import Array

from jsiirv._trees import Shape, pytree
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.poisson import TranslatedPoisson
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import difference
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class FlooredPoisson(Law):
    """The law of max(S, low), with S from `poisson`. `low` lies between the least value of S and its mean."""

    poisson: TranslatedPoisson
    low: Array

    @staticmethod
    def of(poisson: TranslatedPoisson, low: Array) -> FlooredPoisson:
        return FlooredPoisson(poisson, jnp.maximum(low, poisson.least))

    @property
    def batch_shape(self) -> Shape:
        return self.low.shape

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        up_to_low = self.poisson.member_tails(depth)(self.low[None])[0]
        is_heap = (x == self.low) & (self.low > self.poisson.least)
        return Scaled.where(is_heap, up_to_low, self.poisson.member_mass(x, depth)).only(x >= self.low)

    def member_tails(self, depth: Depth) -> Tails:
        tails = self.poisson.member_tails(depth)
        return lambda x: tails(jnp.where(x < self.low, self.poisson.least - 1, x))

    def member_tails_are_monotone(self, depth: Depth) -> Array | bool:
        return self.poisson.member_tails_are_monotone(depth)

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        held = jnp.maximum(x, self.low)
        lower, upper = self.poisson.member_excesses(jnp.append(held, self.low))
        return jnp.where(x > self.low, lower[:-1] - lower[-1], 0), upper[:-1] + difference(held, x)

    def member_support(self) -> tuple[Array, Array]:
        return self.low, self.poisson.member_ends()[1]

    def member_bulk(self) -> tuple[Array, Array]:
        first, last = self.poisson.member_bulk()
        return jnp.maximum(first, self.low), last

    def member_moments(self) -> Moments:
        anchor, shift, rate = self.poisson.member_moments()
        lift = self.poisson.member_excesses(self.low[None])[0][0]
        unmoved = self.poisson.member_tails(Depth.FLOAT)(self.low[None] - 1)[1].value()[0]
        # By Stein's identity for a Poisson count N: E (N - rate) g(N) = rate E (g(N + 1) - g(N)).
        return Moments(anchor, shift + lift, rate * unmoved - lift * (difference(anchor, self.low) + shift + lift))

    def member_sample(self, key: Array, count: int) -> Array:
        return jnp.maximum(self.poisson.member_sample(key, count), self.low)

    def describe(self) -> str:
        return self.poisson.describe()
