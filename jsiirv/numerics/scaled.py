"""Probabilities too small for a float, held so that even a probability of 0 keeps its derivatives."""

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.numerics.floats import safe_log

_SMALL = 2.0**-20


class Depth(enum.IntEnum):
    """How small an answer must still be accurate. Below that it may be given as 0."""

    FLOAT = 0  # Until the float type underflows.
    LEVEL = 1  # As small as the level of a quantile can be: until a float64 underflows.
    LOG = 2  # However small.

    def floor(self) -> float:
        """As a log."""
        return (math.log(jnp.finfo(_precision.float_type()).tiny), -760.0, -math.inf)[self]


class Quantity(enum.IntEnum):
    """What is asked at a point. The number is how many times the masses must be summed to give it."""

    MASS = 0
    TAILS = 1
    EXCESSES = 2


def bounded_exp(x: Array) -> Array:
    """exp, held below infinity, so that a mass of 0 times it is still 0."""
    return jnp.exp(jnp.minimum(x, math.floor(math.log(jnp.finfo(_precision.float_type()).max))))


@jax.custom_jvp
def _log(mantissa: Array) -> Array:
    return jnp.log(mantissa)


@_log.defjvp
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The derivatives of a tiny mantissa's log would overflow on the way.
    slope = jax.jvp(lambda mantissa: safe_log(Scaled.plain(mantissa).balanced().mantissa), primals, tangents)[1]
    return _log(*primals), slope


class Scaled(NamedTuple):
    """The number `mantissa * exp(scale)`. The mantissa carries every derivative; a log would lose them at 0."""

    mantissa: Array
    scale: Array

    @staticmethod
    def plain(value: Array) -> "Scaled":
        return Scaled(value, jnp.zeros_like(value))

    @staticmethod
    def from_log(log: Array) -> "Scaled":
        finite = jnp.where(log == -jnp.inf, 0, log)
        scale = lax.stop_gradient(finite)
        return Scaled(jnp.where(log == -jnp.inf, 0, jnp.exp(finite - scale)), scale)

    @staticmethod
    def where(condition: Array, a: "Scaled", b: "Scaled") -> "Scaled":
        return Scaled(jnp.where(condition, a.mantissa, b.mantissa), jnp.where(condition, a.scale, b.scale))

    @staticmethod
    def stack(parts: Sequence["Scaled"]) -> "Scaled":
        """Along a new first axis. They broadcast."""
        return Scaled(*(jnp.stack(jnp.broadcast_arrays(*leaves)) for leaves in zip(*parts, strict=True)))

    def reshape(self, *shape: int) -> "Scaled":
        return Scaled(self.mantissa.reshape(shape), self.scale.reshape(shape))

    def value(self) -> Array:
        return self.mantissa * bounded_exp(lax.stop_gradient(self.scale))

    def log(self) -> Array:
        return _log(self.mantissa) + lax.stop_gradient(self.scale)

    def balanced(self) -> "Scaled":
        """The same number with a mantissa that may be multiplied or inverted without underflow."""
        small = lax.stop_gradient(jnp.where((self.mantissa > 0) & (self.mantissa < _SMALL), self.mantissa, 1))
        return Scaled(self.mantissa * (1 / small), self.scale + jnp.log(small))

    def times(self, other: "Scaled") -> "Scaled":
        a, b = self.balanced(), other.balanced()
        return Scaled(a.mantissa * b.mantissa, a.scale + b.scale)

    def plus(self, other: "Scaled") -> "Scaled":
        return Scaled.stack([self, other]).total()

    def running_total(self) -> "Scaled":
        """The sums up to each entry of a vector. Each pass doubles how far back they reach."""
        place = jnp.arange(len(self.mantissa))

        def double(sums: Scaled, reach: Array) -> tuple[Scaled, None]:
            return sums.plus(sums.take(jnp.maximum(place - reach, 0)).only(place >= reach)), None

        return lax.scan(double, self, 2 ** jnp.arange((len(place) - 1).bit_length()))[0]

    def total(self) -> "Scaled":
        """The sum along the first axis."""
        mantissas, scale = self.aligned()
        return Scaled(mantissas.sum(axis=0), scale)

    def aligned(self) -> tuple[Array, Array]:
        """Mantissas on one scale along the first axis, and that scale."""
        present, scales = self.mantissa != 0, lax.stop_gradient(self.scale)
        common = scales.max(axis=0, where=present | ~present.any(axis=0), initial=-jnp.inf)
        return self.on_scale(common), common

    def on_scale(self, scale: Array) -> Array:
        """The mantissa that this number has on that scale."""
        return self.mantissa * bounded_exp(lax.stop_gradient(self.scale - scale))

    def take(self, index: Any) -> "Scaled":
        return Scaled(self.mantissa[index], self.scale[index])

    def only(self, kept: Array) -> "Scaled":
        """0 where not `kept`."""
        return Scaled(jnp.where(kept, self.mantissa, 0), jnp.where(kept, self.scale, 0))
