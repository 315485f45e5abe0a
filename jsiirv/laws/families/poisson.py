"""The Poisson law, and the translated one, which matches a mean exactly and a variance to within 1."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _devices, _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike, Numbers, nan_unless
from jsiirv._trees import Shape, pytree
from jsiirv._xla.fusion import cpu_barrier
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.normal import centred_moments, is_steep
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import as_float, difference, entropy_terms
from jsiirv.numerics.log_masses import log1p_less_linear, poisson_log_mass
from jsiirv.numerics.scaled import Depth, Scaled, scaled_product
from jsiirv.numerics.sides import both_excesses, both_tails
from jsiirv.numerics.smooth_sum import smooth_sum
from jsiirv.random import counts
from jsiirv.random.stream import Stream

# The Gauss-Legendre rule for the tails.
_NODES, _WEIGHTS = map(tuple, np.polynomial.legendre.leggauss(28))
# An integral stops where its integrand has fallen by a factor of exp(_FALL).
_FALL = 40


@pytree
class TranslatedPoisson(Law):
    """`least` plus a Poisson variable of rate `whole + fraction`. `js.translated_poisson` returns one.

    The rate is held in two parts so that a large one stays exact.

    Attributes:
        least: `[...]`, the least possible value.
        whole: `[...]`, the integer part of the rate.
        fraction: `[...]`, the rest of the rate, in 0..1.

    Example:
        >>> import jsiirv as js
        >>> law = js.translated_poisson(10.5, 4)
        >>> print(law.least, law.whole, law.fraction)
        6 4 0.5
    """

    least: Array
    whole: Array
    fraction: Array

    @property
    def batch_shape(self) -> Shape:
        return self.least.shape

    def _rate(self) -> Array:
        return as_float(self.whole) + self.fraction

    def _count(self, x: Array) -> tuple[Array, Array]:
        """The Poisson count at x, or -1 below the support; and how far it is above the rate."""
        most = _precision.largest_value()
        count = jnp.where(difference(x, self.least) < float(most), jnp.maximum(x, self.least - 1) - self.least, most)
        return count, difference(count, self.whole) - self.fraction

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        count, excess = self._count(x)
        mass = Scaled.from_log(poisson_log_mass(count, self._rate(), excess))
        return Scaled.where(self._needs_polynomial(count) & (count > 0), self._near_rate_zero(count, 1), mass)

    def _needs_polynomial(self, events: Array) -> Array:
        """Also for one event at a tiny rate, where the second derivative of exp(log) would cancel to noise."""
        return (self._rate() == 0) | (events == 1) & (self._rate() < _precision.epsilon() ** 0.5)

    def _near_rate_zero(self, events: Array, decay: float) -> Scaled:
        """rate**events / events! * (1 - decay * rate), to second order in the rate.

        At a rate of 0 this is 0, but it has the right first and second derivatives, which the log of a mass loses.
        """
        rate = self._rate()
        return Scaled.plain(jnp.where(events == 1, rate * (1 - decay * rate), jnp.where(events == 2, rate**2 / 2, 0)))

    def _integral(self, count: Array, excess: Array, upper: Array, power: int) -> Scaled:
        """The Poisson mass at `count`, times |t - rate|**power, integrated over rates t below this one or above.

        These are the incomplete gamma integrals for the upper and the lower tail. Taken outwards from the mean,
        the integrand is smooth and falls, so one Gauss-Legendre rule is accurate at every rate and depth.
        """
        rate = jnp.where(self._rate() > 0, self._rate(), 1)
        # Distances are in units of the rate, which keeps them in range however small it is. The integral stops where
        # either the curvature or the slope of the integrand's log has made it negligible.
        by_curvature = jnp.where(
            upper, jnp.minimum(1, 9.5 * lax.rsqrt(as_float(jnp.maximum(count, 1)))), 10 * lax.rsqrt(rate) + 50 / rate
        )
        by_slope = (_FALL + 5 * power) / jnp.maximum(jnp.where(upper, excess, -excess), 1e-12)
        reach = lax.stop_gradient(jnp.where(upper, -1, 1) * jnp.minimum(by_curvature, by_slope))

        def integral(reach: Array, excess: Array, count: Array) -> Array:
            """In units of the mass at the rate itself."""
            change = reach * ((np.array(_NODES) + 1) / 2)
            ratios = jnp.exp(excess * change + count * log1p_less_linear(change))
            return abs(reach) / 2 * jnp.sum(ratios * abs(change) ** power * np.array(_WEIGHTS))

        given = cpu_barrier((reach, excess, as_float(count)))
        area = map_batch_in_chunks(integral, given, count.shape, _devices.working_cells() // len(_NODES))
        total = scaled_product(poisson_log_mass(count, rate, excess), area, *[rate] * (1 + power))
        events = upper * (count + 1 + power)
        return Scaled.where(self._needs_polynomial(events), self._near_rate_zero(events, 0.5), total)

    def member_tails(self, depth: Depth) -> Tails:
        def tails(x: Array) -> tuple[Scaled, Scaled]:
            count, excess = self._count(x)
            upper = (count >= 0) & (excess > -0.5)
            return both_tails(upper, self._integral(count, excess, upper, 0))

        return tails

    def member_tails_are_monotone(self, depth: Depth) -> Array | bool:
        return not depth and is_steep(self._rate())

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        return both_excesses(
            self.member_moments(), x, lambda upper: self._integral(*self._count(x - 1), upper, 1).value()
        )

    def member_support(self) -> tuple[Array, Array]:
        return self.least, jnp.where(self._rate() > 0, _precision.largest_value(), self.least)

    def member_bulk(self) -> tuple[Array, Array]:
        reach = jnp.ceil(8.7 * jnp.sqrt(self._rate()) + 24).astype(self.whole.dtype)
        return self.least + jnp.maximum(self.whole - reach, 0), self.least + self.whole + reach

    def member_moments(self) -> Moments:
        return Moments(self.least + self.whole, self.fraction, self._rate())

    def member_sample(self, key: Array, count: int) -> Array:
        return self.least + counts.poisson(Stream.of(key), self.whole, lax.stop_gradient(self.fraction), (count,))

    def member_opened(self) -> Self:
        return dataclasses.replace(self, fraction=jnp.where(self._rate() == 0, 0.5, self.fraction))

    def describe(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return "mean, variance"
        return f"{int(self.least)} + Poisson({int(self.whole) + round(float(self.fraction), 6):.15g})"


@pytree
class Poisson(TranslatedPoisson):
    """A Poisson variable of rate `whole + fraction`. `js.poisson` returns one, and so does the sum of two.

    Attributes:
        least: `[...]`, always 0.
        whole: `[...]`, the integer part of the rate.
        fraction: `[...]`, the rest of the rate, in 0..1.

    Example:
        >>> import jsiirv as js
        >>> law = js.poisson(1.5) + js.poisson(2.75)
        >>> print(law.whole, law.fraction)
        4 0.25
    """

    def katz(self) -> tuple[Array, Array]:
        """The mean m and the dispersion b, for which log E z**N is the limit of -(m / b) log(1 - b (z - 1)).

        Returns:
            The rate and 0, each of the batch's shape.

        Example:
            >>> import jsiirv as js
            >>> print(*js.poisson(2.5).katz())
            2.5 0.0
        """
        return self._rate(), 0 * self.fraction

    def member_entropy(self) -> Array:
        return smooth_sum(lambda x: entropy_terms(self.member_pmf(x)), *self.member_bulk())

    def describe(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return "rate"
        return f"rate {int(self.whole) + float(f'{float(self.fraction):.6g}'):.15g}"


def _check_rate(name: str, rate: Numbers) -> Numbers:
    largest = _precision.largest_value()
    rule = f"with 10 standard deviations more it must stay below {largest}: use a coarser unit{_precision.x64_remedy()}"
    return _input.check(rate + 10 * abs(rate) ** 0.5 < float(largest), name, rate, rule)


def _of_rate(whole: Numbers, fraction: Numbers, good: Numbers) -> Poisson:
    xp = _input.namespace(whole, fraction, good)
    parts = xp.zeros_like(whole), xp.where(good, whole, 0), nan_unless(good, fraction)
    return Poisson(*map(_input.on_device, parts))


@_input.builder
def poisson(rate: ArrayLike) -> Poisson:
    """The Poisson law: the number of independent rare events, of which `rate` are expected.

    Args:
        rate: `[...]`, the mean, 0 or more. It may be traced.

    Returns:
        A `Poisson`, whose batch shape is that of `rate`.

    Raises:
        ValueError: the rate is negative or missing, the values would not fit the integer type, or the rate is positive
            but too small for the float type.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.poisson(2).pmf(3):.4f}")
        0.1804
    """
    mean = _input.as_floats("rate", rate)
    good = _input.check(mean >= 0, "rate", mean, "it must be 0 or more", gaps=True) & _check_rate("rate", mean)
    _input.check_no_underflow("rate", mean)
    return _of_rate(*_input.as_points("rate", rate), good)


def merged(a: Poisson, b: Poisson) -> Poisson:
    """The sum of two independent Poisson variables, whose batch shapes broadcast."""
    with _input.kept_concrete(a, b):
        rate, fraction = a._rate() + b._rate(), a.fraction + b.fraction
        # A member that is NaN already stays so, and is no fault of this sum.
        good = _check_rate("the sum of the rates", jnp.where(jnp.isnan(rate), 0, rate))
        carry = fraction >= 1
        return _of_rate(a.whole + b.whole + carry, fraction - carry, good)


@_input.builder
def translated_poisson(mean: ArrayLike, variance: ArrayLike) -> TranslatedPoisson:
    """The law of s + Poisson(mean - s), with s = floor(mean - variance).

    Its mean is `mean`, and its variance is at least `variance` and less than `variance + 1`. It changes with `variance`
    only in steps, so its derivative in that is 0.

    Args:
        mean: `[...]`, any real number. It may be traced.
        variance: `[...]`, finite and 0 or more. It may be traced.

    Returns:
        A `TranslatedPoisson`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: the variance is negative or not finite, the values would not fit the integer type, the rate is
            positive but too small for the float type, or the shapes do not broadcast.

    Example:
        >>> import jsiirv as js
        >>> print(js.translated_poisson(10, 4).support()[0])
        6
    """
    centre, shift, _ = centred_moments(mean, variance)
    point, size = _input.as_points("mean", mean), _input.as_points("variance", variance)
    xp, largest = _input.namespace(point, size), _precision.largest_value()
    full_mean, full_variance = _input.as_floats("mean", mean), _input.as_floats("variance", variance)
    lowest, rest = full_mean - full_variance, full_mean % 1
    rule = f"it, and the mean less it, must lie within {largest // 2} of 0{_precision.x64_remedy()}"
    good = _input.check((size.floor < largest // 2) & (lowest > -largest / 2), "variance", size.floor, rule)
    # The fractions are compared before narrowing, which could make them equal and move the floor by 1.
    borrows = rest < full_variance % 1
    whole = xp.where(good, size.floor + borrows, 0)
    if not _input.is_traced(point, size):
        held = (whole > 0) | (rest == 0) | (rest >= np.finfo(_precision.float_type()).tiny)
        _input.check(held, "mean", rest, f"that rate would underflow: make it 0{_precision.x64_remedy()}")
    # A traced fault that `centred_moments` found has made `shift` NaN, and adding 0 times it passes that on.
    fraction = nan_unless(good, point.fraction + 0 * shift if _input.is_traced(shift) else point.fraction)
    return TranslatedPoisson(*(_input.on_device(part, centre.shape) for part in (point.floor - whole, whole, fraction)))
