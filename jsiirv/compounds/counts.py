"""The number of claims, as far as a compound law needs it: its generating function G, near 1 and under a tilt.

Each array has a first axis of parts, whose totals are independent and are added.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._trees import pytree, static
from jsiirv.numerics.floats import safe_log, with_value
from jsiirv.numerics.inversion import Complex, wave_less_one
from jsiirv.numerics.scaled import Scaled, bounded_exp

# Below this, log(1 + x) / x is a series with the second number of terms, which has the right derivatives at 0.
_SMALL, _ORDERS = 0.01, 8
# The error of a transform, in roundings of its modulus.
ROUNDINGS = 4


class Transform(NamedTuple):
    """Of the total, without its atom at 0 from there being no claim other than 0."""

    value: Complex
    roundings: Array  # A bound on its error.


def _log1p_over(x: Complex) -> Complex:
    """log(1 + x) / x."""
    is_small, series = x.size() < _SMALL, Complex(jnp.zeros_like(x.real), jnp.zeros_like(x.real))
    small = Complex(*(jnp.where(is_small, part, 0) for part in x))
    for order in range(_ORDERS, 0, -1):
        series = series.times(small)
        series = Complex(1 / order - series.real, -series.imag)
    large = Complex(jnp.where(is_small, 1, x.real), x.imag)
    quotient = large.log1p().times(large.inverse())
    return Complex(*(jnp.where(is_small, *pair) for pair in zip(series, quotient, strict=True)))


@pytree
class KatzCounts:
    """Poisson, binomial and negative binomial counts: log G(z) = -(mean / b) log(1 - b (z - 1))."""

    mean: Array
    dispersion: Array  # b in the formula.
    ratio: Array  # 1 + b, the variance over the mean, which is held apart so that it keeps its digits near 0.
    is_poisson: bool = static()

    def variance(self) -> Array:
        return self.mean * self.ratio

    def tilted(self, rate: Array) -> tuple[Array, KatzCounts]:
        """log G(exp(rate)), or inf if that diverges; and the law with masses in proportion to P(n) exp(rate n)."""
        rise, b = jnp.where(rate < 1, jnp.expm1(jnp.minimum(rate, 1)), bounded_exp(rate) - 1), self.dispersion
        if self.is_poisson:
            return self.mean * rise, KatzCounts(self.mean * bounded_exp(rate), b, self.ratio, True)
        # 1 - b * rise is exp(top) times `rest`, in which nothing overflows.
        top = lax.stop_gradient(jnp.maximum(safe_log(abs(b)) + rate, safe_log(self.ratio)))
        grown, kept = bounded_exp(rate - top), self.ratio * bounded_exp(-top)
        converges, is_near = kept > b * grown, abs(b * rise) < 0.5
        rest, near = jnp.where(converges, kept - b * grown, 1), jnp.where(is_near, rise, 0)
        far = -self.mean / jnp.where(is_near, 1, b) * (top + jnp.log(rest))
        log = jnp.where(is_near, self.mean * near * _log1p_over(Complex(-b * near, 0 * near)).real, far)
        return jnp.where(converges, log, jnp.inf), KatzCounts(
            self.mean * grown / rest, b * grown / rest, kept / rest, False
        )

    def transform(self, less_one: Complex, roundings: Array, log_atom: Array, active: Array) -> Transform:
        """From each part's claim's transform less 1, `[parts, frequencies]`, and its error."""
        logs = Complex(*(self.mean[:, None] * part for part in less_one))
        if not self.is_poisson:
            change = Complex(*(-self.dispersion[:, None] * part for part in less_one))
            logs = logs.times(_log1p_over(change))
            roundings = roundings / jnp.maximum(Complex(1 + change.real, change.imag).size(), 0.25)
        real, phase = (functools.reduce(jnp.add, part) for part in logs)
        turn, modulus = wave_less_one(phase), jnp.exp(real)
        # With few claims the atom is nearly all, and the difference is taken first.
        atom, is_rare = jnp.exp(log_atom), log_atom > -1
        rest = jnp.where(is_rare, atom * jnp.expm1(jnp.where(is_rare, real - log_atom, 0)), modulus - atom)
        error = functools.reduce(jnp.add, self.mean[:, None] * roundings)
        value = Complex(rest + modulus * turn.real, modulus * turn.imag)
        return Transform(value, lax.stop_gradient(modulus * (error + ROUNDINGS * ~is_rare)) + value.size())


@pytree
class ListedCounts:
    """One part, whose count is n with probability `masses[n]`."""

    masses: Scaled

    @property
    def mean(self) -> Array:
        return jnp.sum(self.masses.value() * jnp.arange(len(self.masses.mantissa)))[None]

    def variance(self) -> Array:
        return jnp.sum(self.masses.value() * (jnp.arange(len(self.masses.mantissa)) - self.mean) ** 2)[None]

    def tilted(self, rate: Array) -> tuple[Array, ListedCounts]:
        """As for `KatzCounts`."""
        (mantissas, scales), exponents = self.masses, rate * jnp.arange(len(self.masses.mantissa))
        log, probs = tilted_masses(Scaled(mantissas[None], scales[None]), exponents[None])
        return log, ListedCounts(Scaled.plain(probs[0]))

    def transform(self, less_one: Complex, roundings: Array, log_atom: Array, active: Array) -> Transform:
        """As for `KatzCounts`. `active` is the probability that a claim is not 0."""
        # The atom is G at 1 - active, which is worked out beside the others.
        z = Complex(1 + jnp.append(less_one.real[0], -active), jnp.append(less_one.imag[0], 0))

        @jax.checkpoint
        def horner(inner: Complex, mass: Array) -> tuple[Complex, None]:
            return Complex(inner.real + mass, inner.imag).times(z), None

        real, imaginary = lax.scan(horner, Complex(0 * z.real, 0 * z.real), self.masses.value()[1:], reverse=True)[0]
        value = Complex(real[:-1] - real[-1], imaginary[:-1])
        most = value.size() + lax.stop_gradient(real[-1]) + _precision.epsilon()
        return Transform(value, most * (ROUNDINGS + lax.stop_gradient(self.mean) * (1 + roundings[0])))


def tilted_masses(masses: Scaled, exponents: Array) -> tuple[Array, Array]:
    """For each row, the log of the mean of exp(exponents), to relative accuracy; and the reweighted masses."""
    # Without the barrier, XLA might work the exponents out twice with different roundings, which a vast one magnifies.
    exponents = lax.optimization_barrier(exponents)
    logs = lax.stop_gradient(masses.log() + exponents)
    top = logs.max(axis=-1, keepdims=True)
    weights = masses.mantissa * bounded_exp(lax.stop_gradient(masses.scale) + exponents - top)
    norm = weights.sum(axis=-1)
    rough, probs = top[:, 0] + jnp.log(norm), masses.value()
    gain = jnp.where(exponents < 1, probs * jnp.expm1(jnp.minimum(exponents, 1)), bounded_exp(logs) - probs).sum(
        axis=-1
    )
    is_near = abs(gain) < 0.5
    return with_value(jnp.where(is_near, jnp.log1p(jnp.where(is_near, gain, 0)), rough), rough), weights / norm[:, None]
