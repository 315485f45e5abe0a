"""Masses, tails and expected excesses from a tilted law's characteristic function.

The function is summed over the frequencies (2f + 1) pi / period. That gives the sum over all m of (-1)**m times the
answer at y + m * period, discounted by the tilt. With a period wider than the tilted law, only m = 0 counts, and for a
tail also those m that take in the whole law, which have a closed form. No frequency is 0, where a tail has a pole.
This is the lattice form of Davies, "Numerical inversion of a characteristic function".
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.angles import angle, half_angle
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.scaled import Quantity, bounded_exp


class Complex(NamedTuple):
    """XLA vectorises two arrays of floats far better than one of complex numbers."""

    real: Array
    imag: Array

    def times(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def inverse(self) -> Complex:
        """Of a number that is known to within a rounding of 1, so that a smaller one is as good as 0."""
        scale = 1 / jnp.maximum(self.real**2 + self.imag**2, _precision.epsilon() ** 2)
        return Complex(self.real * scale, -self.imag * scale)

    def size(self) -> Array:
        """A bound on the modulus, without derivatives."""
        return lax.stop_gradient(abs(self.real) + abs(self.imag))

    def log1p(self) -> Complex:
        """log(1 + this), to relative accuracy near 0. At -1, it is the log of a rounding."""
        square_less_one, real = self.real * (2 + self.real) + self.imag**2, 1 + self.real
        real += lax.stop_gradient(jnp.where(abs(real) + abs(self.imag) == 0, _precision.epsilon() / 4, 0))
        near = square_less_one > -0.5
        log_square = jnp.where(near, jnp.log1p(jnp.where(near, square_less_one, 0)), jnp.log(real**2 + self.imag**2))
        return Complex(log_square / 2, angle(real, self.imag))

    def exp(self) -> Complex:
        modulus, turn = jnp.exp(self.real), wave(self.imag)
        return Complex(modulus * turn.real, modulus * turn.imag)


def times_less_one(a: Complex, b: Complex) -> Complex:
    """(1 + a) (1 + b) - 1, which keeps the digits of many factors that are all near 1."""
    product = a.times(b)
    return Complex(a.real + b.real + product.real, a.imag + b.imag + product.imag)


def wave_less_one(angles: Array) -> Complex:
    """exp(i angles) - 1, to relative accuracy near 0."""
    sine, cosine = half_angle(angles)
    return Complex(-2 * sine**2, 2 * sine * cosine)


def wave(angles: Array) -> Complex:
    """exp(i angles)."""
    real, imaginary = wave_less_one(angles)
    return Complex(1 + real, imaginary)


def centred_angle(halves: Array, period: Array | int) -> Array:
    """pi * halves / period, less whole turns. They are taken off before anything is rounded."""
    halves, period = as_float(halves), as_float(period)
    return (halves - 2 * period * jnp.round(halves / (2 * period))) * (jnp.pi / period)


def summed_outwards(transform: Complex, step: Complex, theta: Array, quantity: Quantity, upper: Array) -> Complex:
    """From the transform of masses to that of this quantity. `step` is `wave_less_one` of the frequencies."""
    kept = jnp.exp(-abs(theta))
    real, imaginary = -jnp.expm1(-abs(theta)) - kept * step.real, jnp.where(upper, kept, -kept) * step.imag
    square = real**2 + imaginary**2
    for _ in range(quantity):
        transform = transform.times(Complex(real / square, -imaginary / square))
    return transform


def wrapped_part(total: Array, moment: Array, period: Array, theta: Array, quantity: Quantity, scale: Array) -> Array:
    """What the sum over frequencies lacks of a tail or an excess, as a mantissa on this scale.

    `total` is the untilted law's mass, and `moment` its first moment about y, counted outwards.
    """
    period, fall = as_float(period), abs(theta) * as_float(period)
    share = 1 / (1 + jnp.exp(-fall))
    whole = total if quantity == Quantity.TAILS else moment + total * (1 + period * share)
    # If a step inwards by the period does not pass the mean, it takes in only a tail, and that is negligible.
    return jnp.where(moment + total * period >= 0, whole * share * bounded_exp(-fall - scale), 0)
