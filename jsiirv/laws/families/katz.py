"""What the binomial and the negative binomial law share: their tails are incomplete beta integrals."""

import abc

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._input import Numbers
from jsiirv._trees import Shape
from jsiirv.laws.contract import Tails
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.beta import Beta, beta_area
from jsiirv.numerics.floats import as_value, difference, entropy_terms
from jsiirv.numerics.scaled import Depth, Scaled, scaled_product
from jsiirv.numerics.sides import both_excesses, both_tails
from jsiirv.numerics.smooth_sum import smooth_sum

# By Bernstein's inequality, all but 1e-16 of the mass lies within this many standard deviations and this many more
# values of the mean. A positive dispersion lengthens the upper tail by this many times itself.
_DEVIATIONS, _VALUES, _DISPERSIONS = 8.7, 25, 38


def bulk_reach(mean: Numbers, dispersion: Numbers) -> tuple[Numbers, Numbers]:
    """How far the bulk reaches below and above the mean."""
    below = _DEVIATIONS * (mean * (1 + dispersion)) ** 0.5 + _VALUES
    return below, below + _DISPERSIONS * dispersion * (dispersion > 0)


def with_chances(n: Numbers, p: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The checked n and p, and 1 - p: all on the host at full width, or all in the caller's precision."""
    if not _input.is_off_host(n, p):
        return n, p, 1 - p
    with _input.kept_concrete(p):
        q = 1 - p
    # Without the barrier, XLA could compute p afresh for each use, and round it differently.
    return lax.optimization_barrier(tuple(map(_input.on_device, (n, p, q))))


def lost_to_narrowing(n: Numbers, p: Numbers) -> tuple[Numbers, Numbers]:
    """What `with_chances` rounds off n, and off p as the smaller chance gives it. A large mean would show both."""

    def lost(array: Numbers) -> Numbers:
        return array - _input.narrowed(array)

    if not _input.is_off_host(n, p):
        return 0.0, 0.0
    return (
        0.0 if _input.is_off_host(n) else lost(n),
        0.0 if _input.is_off_host(p) else np.where(p > 0.5, -lost(1 - p), lost(p)),
    )


def describe_chance(p: Array, q: Array) -> str:
    """p for a repr, in which it must not pass for 1."""
    shown = f"{float(p):.6g}"
    return f"1 - {float(q):.6g}" if shown == "1" and float(q) else shown


class Katz(Law):
    """A law on 0, 1, ... with the mean `anchor + shift`.

    The family is that of Katz, "Unified Treatment of a Broad Class of Discrete Probability Distributions".

    At an end of its parameter's range it has one sure value, `anchor`. Logs would lose the derivatives of the other
    masses there, so a polynomial gives the answers, and the general formulas work on `member_opened()`.
    """

    anchor: Array
    shift: Array

    @abc.abstractmethod
    def katz(self) -> tuple[Array, Array]:
        """The mean m and the dispersion b, for which log E z**N = -(m / b) log(1 - b (z - 1))."""

    @abc.abstractmethod
    def _last(self) -> Array:
        """The greatest value that the law can take at any p."""

    @abc.abstractmethod
    def _from_sure(self) -> tuple[Array, Array]:
        """`katz()` of the distance from the end of the support that is nearer to the mean."""

    @abc.abstractmethod
    def _log_mass(self, x: Array) -> Array:
        """For x in 0..`_last()`, if no value is sure."""

    @abc.abstractmethod
    def _beta(self, x: Array, power: int) -> tuple[Beta, Array]:
        """The integral that parts the values below x from the rest, and the factor by which its area is multiplied.

        Times x and the mass at x, that product is a tail if `power` is 0, and an expected excess over x if it is 1.
        """

    @property
    def batch_shape(self) -> Shape:
        return self.anchor.shape

    def _is_sure(self) -> Array:
        return self._from_sure()[0] == 0

    def _above_mean(self, x: Array) -> Array:
        return difference(x, self.anchor) - self.shift

    def _needs_polynomial(self, steps: Array) -> Array:
        """Also one step from a nearly sure value, where the second derivative of exp(log) would cancel to noise."""
        mean, dispersion = self._from_sure()
        return self._is_sure() | (steps == 1) & (mean + abs(dispersion) < _precision.epsilon() ** 0.5)

    def _near_sure(self, steps: Array, sums: int) -> Scaled:
        """To second order in the mean distance D from the sure value, its masses summed 0, 1 or 2 times.

        That is P(D = steps), P(D >= steps) or E max(D - steps + 1, 0). The last two need `steps` to be 1 or more.
        """
        mean, dispersion = self._from_sure()
        two = mean * (mean + dispersion) / 2
        answers = [1 - mean + two, mean - (2 - sums) * two, two]
        return Scaled.plain(jnp.select([steps == 0, steps == 1, steps == 2], answers))

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        inside = jnp.clip(x, 0, self._last())
        mass = Scaled.from_log(self.member_opened()._log_mass(inside))
        steps = abs(inside - self.anchor)
        return Scaled.where(self._needs_polynomial(steps), self._near_sure(steps, 0), mass).only(x == inside)

    def _outwards(self, x: Array, power: int) -> tuple[Array, Scaled]:
        """Whether the upper side is the small one, and its answer, as in `_beta`."""
        law, last = self.member_opened(), self._last() - power
        inside = jnp.maximum(jnp.minimum(x, last), 1)
        beta, factor = law._beta(inside, power)
        upper = law._above_mean(inside) > 0 if power else beta.is_past_median()
        found = scaled_product(law._log_mass(inside), beta_area(beta, upper, power), factor, beta.k + 1)

        upper = jnp.where(self._is_sure(), x > self.anchor, (x > last) | (x > 0) & upper)
        steps = jnp.where(upper, x + power, self.anchor + 1 - jnp.maximum(x, 0))
        near_sure = self._near_sure(steps, 1 + power).only((x > 0) & (x <= last + power * ~upper))
        return upper, Scaled.where(self._needs_polynomial(steps), near_sure, found.only((x > 0) & (x <= last)))

    def member_tails(self, depth: Depth) -> Tails:
        return lambda x: both_tails(*self._outwards(x + 1, 0))

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        return both_excesses(self.member_moments(), x, lambda _: self._outwards(x, 1)[1].value())

    def member_moments(self) -> Moments:
        mean, dispersion = self._from_sure()
        return Moments(self.anchor, self.shift, mean * (1 + dispersion))

    def member_entropy(self) -> Array:
        return smooth_sum(lambda x: entropy_terms(self.member_pmf(x)), *self.member_bulk())

    def member_bulk(self) -> tuple[Array, Array]:
        below, above = (as_value(jnp.ceil(reach)) for reach in bulk_reach(*self._from_sure()))
        return jnp.maximum(self.anchor - below, 0), self.anchor + jnp.minimum(above, self._last() - self.anchor)
