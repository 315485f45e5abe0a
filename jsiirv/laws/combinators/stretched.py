"""Laws of the form offset + step * T."""

import abc

import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._trees import Shape
from jsiirv.laws.contract import Tails
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.laws.queries import between_integers
from jsiirv.numerics.floats import as_float, difference
from jsiirv.numerics.scaled import Depth, Scaled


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

    def inward(self, x: Array) -> tuple[Array, Array]:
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

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        t, rest = self.inward(x)
        return self._inner_mass(jnp.where(rest == 0, t, -_precision.largest_value() - 1), depth).only(rest == 0)

    def member_tails(self, depth: Depth) -> Tails:
        tails = self._inner_tails(depth)
        return lambda x: tails(self.inward(x)[0])

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        (t, rest), step = self.inward(x), as_float(self._step())
        lower, upper = between_integers(self._inner_excesses, t, as_float(rest) / step)
        return step * lower, step * upper

    def member_support(self) -> tuple[Array, Array]:
        low, high = self._inner_support()
        return self._outward(low), self._outward(high)

    def member_moments(self) -> Moments:
        (anchor, shift, variance), step = self._inner_moments(), as_float(self._step())
        return Moments(self._outward(anchor), step * shift, step**2 * variance)
