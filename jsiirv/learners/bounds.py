"""Keeping a smooth fit to the values that can occur.

Learners cut their result last. That only moves mass from impossible values to possible ones, so it cannot raise
the error in total variation.
"""

import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._pytree import Shape, pytree
from jsiirv.histogram import Histogram
from jsiirv.kernels.numerics import difference
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.laws.base import Law, Moments, Tails
from jsiirv.laws.poisson import TranslatedPoisson


def possible_range(data: Histogram, low: int | None, high: int | None) -> tuple[Array, Array]:
    """The least and greatest value that a fit may take. Without `low`, data with no negative value are counts."""
    largest, signed = _precision.largest_value(), jnp.any((data.values < 0) & (data.counts > 0))
    least = jnp.where(signed, -largest, 0) if low is None else low
    return jnp.asarray(least, data.values.dtype), jnp.asarray(largest if high is None else high, data.values.dtype)


@pytree
class FlooredPoisson(Law):
    """The law of max(S, low), with S from `poisson`. `low` lies between the least value of S and its mean."""

    poisson: TranslatedPoisson
    low: Array

    @staticmethod
    def of(poisson: TranslatedPoisson, low: Array) -> "FlooredPoisson":
        return FlooredPoisson(poisson, jnp.maximum(low, poisson.least))

    @property
    def batch_shape(self) -> Shape:
        return self.low.shape

    def _mass(self, x: Array, depth: Depth) -> Scaled:
        up_to_low = self.poisson._tails(depth)(self.low[None])[0]
        is_heap = (x == self.low) & (self.low > self.poisson.least)
        return Scaled.where(is_heap, up_to_low, self.poisson._mass(x, depth)).only(x >= self.low)

    def _tails(self, depth: Depth) -> Tails:
        tails = self.poisson._tails(depth)
        return lambda x: tails(jnp.where(x < self.low, self.poisson.least - 1, x))

    def _steady(self, depth: Depth) -> Array | bool:
        return self.poisson._steady(depth)

    def _excesses(self, x: Array) -> tuple[Array, Array]:
        held = jnp.maximum(x, self.low)
        lower, upper = self.poisson._excesses(jnp.append(held, self.low))
        return jnp.where(x > self.low, lower[:-1] - lower[-1], 0), upper[:-1] + difference(held, x)

    def _support(self) -> tuple[Array, Array]:
        return self.low, self.poisson._support()[1]

    def _bulk(self) -> tuple[Array, Array]:
        first, last = self.poisson._bulk()
        return jnp.maximum(first, self.low), last

    def _moments(self) -> Moments:
        anchor, shift, rate = self.poisson._moments()
        lift = self.poisson._excesses(self.low[None])[0][0]
        unmoved = self.poisson._tails(Depth.FLOAT)(self.low[None] - 1)[1].value()[0]
        # By Stein's identity for a Poisson count N: E (N - rate) g(N) = rate E (g(N + 1) - g(N)).
        return Moments(anchor, shift + lift, rate * unmoved - lift * (difference(anchor, self.low) + shift + lift))

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.maximum(self.poisson._sample(key, shape), self.low)

    def _describe(self) -> str:
        return self.poisson._describe()
