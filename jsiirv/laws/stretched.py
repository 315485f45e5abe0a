"""Laws of the form offset + step * T."""

import abc
import dataclasses

import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._pytree import Shape, pytree, static
from jsiirv.kernels.numerics import as_float, difference
from jsiirv.kernels.refinement import Steps
from jsiirv.kernels.runs import count_runs
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.laws.base import Law, Moments, Tails
from jsiirv.laws.queries import between_integers


class Stretched(Law):
    """A subclass answers for T, and this class moves the questions and the answers."""

    offset: Array

    @abc.abstractmethod
    def _step(self) -> Array: ...

    @abc.abstractmethod
    def _inner_mass(self, t: Array, depth: Depth) -> Scaled: ...

    @abc.abstractmethod
    def _inner_tails(self, depth: Depth) -> Tails: ...

    @abc.abstractmethod
    def _inner_excesses(self, t: Array) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _inner_support(self) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _inner_moments(self) -> Moments: ...

    @property
    def batch_shape(self) -> Shape:
        return self.offset.shape

    def _inward(self, x: Array) -> tuple[Array, Array]:
        """The quotient and remainder of x - offset by the step. A quotient beyond every support stops there."""
        step, edge = self._step(), _precision.largest_value() + 1
        (whole, rest), (own_whole, own_rest) = jnp.divmod(x, step), jnp.divmod(self.offset, step)
        far = abs(difference(whole, own_whole)) >= float(edge)
        quotient = jnp.where(far, jnp.where(whole > own_whole, edge, -edge), whole - own_whole - (rest < own_rest))
        return quotient, (rest - own_rest) % step

    def _outward(self, t: Array) -> Array:
        """offset + step * t, held at the last value that a law may take."""
        rough, largest = (as_float(self.offset) + as_float(self._step()) * as_float(t), _precision.largest_value())
        far = (abs(rough) >= float(largest)) | (abs(t) >= largest)
        return jnp.where(far, jnp.where(t > 0, largest, -largest), self.offset + self._step() * t)

    def _mass(self, x: Array, depth: Depth) -> Scaled:
        t, rest = self._inward(x)
        return self._inner_mass(jnp.where(rest == 0, t, -_precision.largest_value() - 1), depth).only(rest == 0)

    def _tails(self, depth: Depth) -> Tails:
        tails = self._inner_tails(depth)
        return lambda x: tails(self._inward(x)[0])

    def _excesses(self, x: Array) -> tuple[Array, Array]:
        (t, rest), step = self._inward(x), as_float(self._step())
        lower, upper = between_integers(self._inner_excesses, t, as_float(rest) / step)
        return step * lower, step * upper

    def _support(self) -> tuple[Array, Array]:
        low, high = self._inner_support()
        return self._outward(low), self._outward(high)

    def _moments(self) -> Moments:
        (anchor, shift, variance), step = self._inner_moments(), as_float(self._step())
        return Moments(self._outward(anchor), step * shift, step**2 * variance)


@pytree
class Affine(Stretched):
    """The law of `offset + factor * X`, for X from `law` and a factor that is not 0."""

    law: Law
    offset: Array
    factor: int = static()

    def _step(self) -> Array:
        return jnp.asarray(abs(self.factor), _precision.int_type())

    def _signed(self, t: Array) -> Array:
        return t if self.factor > 0 else -t

    def _ordered(self, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        return ends if self.factor > 0 else (-ends[1], -ends[0])

    def _inner_mass(self, t: Array, depth: Depth) -> Scaled:
        return self.law._mass(self._signed(t), depth)

    def _inner_tails(self, depth: Depth) -> Tails:
        tails = self.law._tails(depth)
        return tails if self.factor > 0 else lambda t: tails(-t - 1)[::-1]

    def _inner_excesses(self, t: Array) -> tuple[Array, Array]:
        return self.law._excesses(t) if self.factor > 0 else self.law._excesses(-t)[::-1]

    def _inner_support(self) -> tuple[Array, Array]:
        return self._ordered(self.law._support())

    def _inner_moments(self) -> Moments:
        anchor, shift, variance = self.law._moments()
        return Moments(self._signed(anchor), self._signed(shift), variance)

    def _bulk(self) -> tuple[Array, Array]:
        low, high = self._ordered(self.law._bulk())
        return self._outward(low), self._outward(high)

    def _points(self) -> tuple[Array, Array] | None:
        points = self.law._points()
        if points is None:
            return None
        values, masses = self._outward(self._signed(points[0])), points[1]
        if self.factor > 0:
            return values, masses
        # Reversed, a repeated value's mass would be on its last copy and not on its first.
        return count_runs(values, masses)

    def _steps(self) -> Steps | None:
        steps = self.law._steps()
        if steps is None or len(steps.residues) * abs(self.factor) > _precision.MAX_STRIDE:
            return None
        step, stride = self._step(), steps.stride * self._step()
        edges = steps.edges if self.factor > 0 else 1 - steps.edges[::-1]
        quotient, rest = jnp.divmod((jnp.arange(len(steps.residues) * abs(self.factor)) - self.offset) % stride, step)
        residues = jnp.where(rest == 0, steps.residues[self._signed(quotient) % steps.stride], 0)
        return Steps(self._outward(edges), steps.heights[:: 1 if self.factor > 0 else -1], residues, stride)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self._outward(self._signed(self.law._sample(key, shape)))

    def _entropy(self) -> Array:
        return self.law._entropy()

    def _opened(self) -> Law:
        return dataclasses.replace(self, law=self.law._opened())

    def _breadth(self) -> int:
        return self.law._breadth()

    def _holds_sum(self) -> bool:
        return self.law._holds_sum()

    def _tabulated(self) -> Law:
        return dataclasses.replace(self, law=self.law._tabulated())

    def _describe(self) -> str:
        return f"{self.factor} times a {type(self.law).__name__}, shifted"
