"""One compound law as arrays, with its moments, its tilts, and its characteristic function on a grid."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._trees import pytree, static
from jsiirv._xla.fourier import irfft, rfft
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.reducing import over_values
from jsiirv._xla.running import running_total
from jsiirv.compounds import low_frequencies
from jsiirv.compounds.counts import KatzCounts, ListedCounts, Transform, tilted_masses
from jsiirv.numerics.bands import Band, Tilt, Trial, find_tilt, stands_clear, tolerance
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float, as_value, difference, with_value
from jsiirv.numerics.inversion import Complex, summed_outwards, wave, wave_less_one, wrapped_part
from jsiirv.numerics.scaled import Quantity, Scaled

# Chernoff's bound is tried at these multiples of the tilt that would be best for a normal law.
_TRIED_TILTS = 2.0 ** np.array([0, -0.4, -0.9, -1.4, -2, -2.7, -3.5, -4.5, -6, -8, -11, -16])
# The exponential of this fits a float32.
_LARGEST_EXPONENT = 80
# The noise in an answer is taken to be within this many of its standard deviations.
_DEVIATIONS = 8
# The least tilt for an excess moves the mean by this many standard deviations.
_LEAN = 1.5
# A query is refused if its tilted law is wider than this, or takes more passes. Either takes about ten seconds.
_LONGEST_PERIOD, _MOST_PASSES = 2**28, 2**16
# In nats, more than a law can lie below Chernoff's bound at its tilted mean, even by way of its rarest claims.
_VAST = 2000
# A claim of 0 is given at least this log probability. It keeps the tilts finite, and is far below any float.
_LEAST_LOG = -(2.0**100)


@pytree
class Process:
    """In each part, a number of claims from `counts`, each `least + j` with probability `claims[part, j]`.

    The claims' range includes 0. This has what `numerics.bands` asks of a law. Methods that a query calls many times
    are jitted, so that they are traced once.
    """

    counts: KatzCounts | ListedCounts
    claims: Scaled
    low: Array  # With `high`, the ends of the total's support.
    high: Array
    least: int = static()
    cells: int = static()  # The length of each transform, a power of two. Any gives the same answers.

    is_log_concave = False

    def values(self) -> Array:
        return self.least + jnp.arange(self.claims.mantissa.shape[1])

    def _mean_and_variance(self) -> tuple[Array, Array]:
        probs, values = self.claims.value(), self.values()
        means = jnp.sum(probs * values, axis=1)
        variances = jnp.sum(probs * (values - means[:, None]) ** 2, axis=1)
        return jnp.sum(self.counts.mean * means), jnp.sum(
            self.counts.mean * variances + self.counts.variance() * means**2
        )

    def moments(self) -> tuple[Array, Array, Array]:
        mean, variance = self._mean_and_variance()
        anchor = as_value(jnp.round(jnp.nan_to_num(lax.stop_gradient(mean))))
        return anchor, mean - as_float(anchor), variance

    def support(self) -> tuple[Array, Array]:
        return self.low, self.high

    def could_reach(self, y: Array) -> Array:
        return (abs(y) <= _precision.largest_value()) & ((y >= 0) | (self.least < 0))

    def claim_ends(self) -> tuple[Array, Array]:
        """The least and the greatest claim other than 0."""
        possible, values = (self.claims.mantissa > 0).any(axis=0) & (self.values() != 0), self.values()
        return values.min(where=possible, initial=len(values)), values.max(where=possible, initial=-len(values))

    def rules_out(self, y: Array) -> Array:
        smallest, largest = self.claim_ends()
        return ((y > 0) & (y < smallest)) | ((y < 0) & (y > largest))

    @jax.jit
    def tilted(self, theta: Array) -> tuple[Array, Self]:
        """log E exp(theta S), or inf; and the tilted law."""
        rates, probs = tilted_masses(self.claims, theta * as_float(self.values())[None])
        logs, counts = self.counts.tilted(rates)
        return logs.sum(), type(self)(counts, Scaled.plain(probs), self.low, self.high, self.least, self.cells)

    def _active(self) -> Array:
        """The probability that a claim is not 0."""
        return jnp.sum(self.claims.value() * (self.values() != 0), axis=1)

    @jax.jit
    def log_atom(self) -> Array:
        """The log of the probability that no claim is other than 0."""
        active, zero = self._active(), self.claims.take((slice(None), -self.least))
        # Where the log of a claim of 0 is no guide to its derivative, that of a nearby float is.
        is_rare, plain = active < 0.5, zero.value() + 2 * jnp.finfo(active.dtype).tiny
        logs = with_value(jnp.maximum(zero.log(), _LEAST_LOG), jnp.log(plain))
        return self.counts.tilted(jnp.where(is_rare, jnp.log1p(-jnp.where(is_rare, active, 0)), logs))[0].sum()

    @jax.jit
    def reach(self) -> tuple[Array, Array]:
        """Floats between which lies all but a negligible share of the mass outside the atom, by Chernoff's bound."""
        law, nats = lax.stop_gradient(self), math.log(2 / _precision.NEGLIGIBLE_MASS)
        rest = jnp.maximum(-jnp.expm1(law.log_atom()), jnp.finfo(_precision.float_type()).tiny)
        tilts = _TRIED_TILTS * np.array([[-1], [1]]) * jnp.sqrt(2 * nats / (law._mean_and_variance()[1] / rest + 0.01))
        tilts, probs, values = cpu_barrier((tilts, law.claims.value(), as_float(law.values())))
        # A claim's mean of exp(tilt * value) may be too large, which only loosens the bound, but never too small.
        gains = jnp.expm1(jnp.minimum(tilts[..., None] * values, _LARGEST_EXPONENT))
        gains = jnp.matmul(gains, probs.T, precision="highest")
        rates = jnp.log1p(jnp.maximum(gains, -1) + 8 * _precision.epsilon() * (gains < -0.5))
        logs = jax.vmap(jax.vmap(lambda rate: law.counts.tilted(rate)[0].sum()))(rates)
        farthest = jnp.stack(law.claim_ends())[:, None]
        logs = jnp.where(tilts * farthest > _LARGEST_EXPONENT, jnp.inf, logs)
        ends = jnp.nan_to_num((logs + nats - jnp.log(rest)) / abs(tilts), nan=jnp.inf).min(axis=1)
        return jnp.maximum(jnp.floor(-ends[0]), as_float(law.low)), jnp.minimum(jnp.ceil(ends[1]), as_float(law.high))

    def aim(self, y: Array, quantity: Quantity, upper: Array) -> Array:
        """With no tilt, an excess is the difference of two numbers as large as the period. So it gets a small one."""
        if quantity != Quantity.EXCESSES:
            return y
        mean, variance = self._mean_and_variance()
        room = jnp.where(upper, as_float(self.high) - mean, mean - as_float(self.low)) / 2
        least = as_value(jnp.round(mean + jnp.where(upper, 1, -1) * jnp.minimum(_LEAN * jnp.sqrt(variance), room)))
        return jnp.where(upper, jnp.maximum(y, least), jnp.minimum(y, least))

    @jax.jit
    def tilt_towards(self, target: Array) -> Tilt:
        """The atom is left out, since with few claims it would stay nearly all of any tilted law."""
        law = lax.stop_gradient(self)
        smallest, largest = law.claim_ends()
        low = jnp.where(smallest > 0, jnp.maximum(law.low, smallest), law.low)
        high = jnp.where(largest < 0, jnp.minimum(law.high, largest), law.high)
        wanted = jnp.clip(as_float(target), as_float(low) + 0.25, as_float(high) - 0.25)
        # Newton's method works on the log of the distance from an end, if there is one, which is nearly linear.
        is_rising, is_falling = smallest > 0, largest < 0
        end = as_float(jnp.where(is_rising, low, high))

        def trial(theta: Array) -> Trial:
            log, tilted = law.tilted(theta)
            (mean, variance), log_atom = tilted._mean_and_variance(), tilted.log_atom()
            rest = -jnp.expm1(log_atom)
            mean, variance = mean / rest, jnp.maximum(variance / rest - jnp.exp(log_atom) * (mean / rest) ** 2, 0)
            by_log = jnp.log((wanted - end) / (mean - end)) * (mean - end)
            step = jnp.where(is_rising | is_falling, by_log, wanted - mean) / variance
            # A tilt at which the law diverges, overflows or vanishes is too large.
            is_usable = jnp.isfinite(log) & jnp.isfinite(variance) & (rest > 0)
            return Trial(jnp.where(is_usable, mean - wanted, theta * 1e9), jnp.where(is_usable, variance, 0), step)

        logs = law.claims.log()
        limit = 2 * _precision.int_type().itemsize * 8 - jnp.min(jnp.where(logs > -jnp.inf, logs, 0))
        return find_tilt(trial, limit, (low >= high) | ~(law.log_atom() < 0))

    def _rows(self) -> Array:
        """`[2, parts, claims]`: the masses other than at 0, and the tails that lead away from 0.

        The transform less 1 is that of the first less its total, or that of the second times exp(i w) - 1. The second
        keeps its digits where w is small, and there a large number of claims magnifies any error.
        """
        probs, values = self.claims.value(), self.values()
        above = jnp.pad(running_total(probs[:, 1:].T, reverse=True).T, ((0, 0), (0, 1)))
        tails = jnp.where(values < 0, -running_total(probs.T).T, above) if self.least else above
        return jnp.stack([probs * (values != 0), tails])

    def _transformed(self, rows: Array, size: int) -> Array:
        """Of rows whose entries stand for the claims' values."""
        before = self.least % size
        rows = jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(before, -(before + rows.shape[-1]) % size)])
        return rfft(over_values(jnp.add, jnp.moveaxis(rows.reshape(*rows.shape[:-1], -1, size), -2, 0)), size)

    def _transform(self, rows: Array, spectra: Complex, step: Complex) -> Transform:
        """From the transforms of `rows`, at frequencies whose `wave_less_one` is `step`."""
        active, sizes = self._active(), lax.stop_gradient(abs(rows).sum(axis=-1))[..., None]
        less_one, error = Complex(spectra.real[0] - active[:, None], spectra.imag[0]), sizes[0]
        if len(rows) > 1:
            by_tails, own_error = Complex(spectra.real[1], spectra.imag[1]).times(step), step.size() * sizes[1]
            less_one = Complex(*(jnp.where(own_error < error, *pair) for pair in zip(by_tails, less_one, strict=True)))
            error = jnp.minimum(own_error, error)
        return self.counts.transform(cpu_barrier(less_one), error, self.log_atom(), active)

    def highest_frequency(self) -> Array:
        """In turns. Past it the characteristic function is negligible, and so is the atom, which is its mean."""
        return low_frequencies.highest_frequency(self.counts, self.claims.value())

    def cyclic(self, size: int, is_many: bool, frequencies: int | None) -> tuple[Array, Array]:
        """The masses outside the atom modulo `size`, and the error of each frequency that is used, in roundings."""
        rows = self._rows()[: 1 + is_many]
        if frequencies is None:
            whole = self._transformed(rows, size)
            spectra = Complex(whole.real, -whole.imag)
        else:
            spectra = cpu_barrier(low_frequencies.transformed(rows, self.least, size, frequencies))
        places = jnp.arange(spectra.real.shape[-1], dtype=jnp.int32)
        step = wave_less_one(places.astype(rows.dtype) * (2 * math.pi / size))
        value, roundings = cpu_barrier(self._transform(rows, spectra, step))
        return irfft(jnp.pad(lax.complex(value.real, -value.imag), (0, size // 2 + 1 - len(places)))), roundings

    def band(self, tilt: Tilt, y: Array, quantity: Quantity, upper: Array) -> Band:
        theta = tilt.theta
        log, law = self.tilted(theta)
        (first, last), factor = law.reach(), Scaled.from_log(log)
        # The period is a power of two, so that a product of integers that overflows is still right modulo it.
        # With no claims at all, the derivatives are those of one or two, and the period has room for them.
        log_atom, wanted = self.log_atom(), jnp.nan_to_num(last - first + 1)
        longest = min(_LONGEST_PERIOD, 2 * self.cells * _MOST_PASSES)
        wanted = jnp.clip(wanted, jnp.where(log_atom < 0, 2, 8) * self.cells, longest)
        scale = factor.scale - theta * as_float(y)
        # So far out, Chernoff's bound has as many digits of the log as are promised, unless y could be in a hole.
        is_vast = (-scale * tolerance() > _VAST) & (first <= as_float(y)) & (as_float(y) <= last)
        possible = (self.claims.mantissa > 0).any(axis=0) | (self.values() == 0)
        is_vast &= (possible[1:] & possible[:-1]).any() | (quantity != Quantity.MASS)
        doublings = jnp.ceil(jnp.log2(wanted) - 1e-4)
        period, fits = jnp.left_shift(1, doublings.astype(y.dtype)), (last - first < longest) & ~is_vast.any()
        found = dynamic_sum(
            lambda number, given: _of_pass(number, quantity, *given),
            fits * (period // (2 * self.cells)),
            (law, law._rows(), y, period, theta, upper),
        )
        peak, total, squares = lax.stop_gradient(found[-3:])
        # Most of the errors at different frequencies are independent, and add as squares.
        roundings = jnp.minimum(total, _DEVIATIONS * jnp.sqrt(squares) + total / _DEVIATIONS**2)
        rest, outwards = found[:-3] * factor.mantissa, jnp.where(upper, 1, -1)
        if quantity != Quantity.MASS:
            total = -jnp.expm1(log_atom)
            moment = outwards * (self._mean_and_variance()[0] - total * as_float(y))
            rest += wrapped_part(total, moment, period, theta, quantity, scale)
        is_near = (as_float(y) + period > last) & (as_float(y) - period < first)
        rest *= is_near & ((log_atom < 0) | (abs(y) < period // 2))
        inwards = -outwards * difference(y, jnp.zeros_like(y))
        of_atom = [y == 0, inwards >= 0, jnp.maximum(inwards + 1, 0)][quantity]
        atom = Scaled.from_log(jnp.where(log_atom < _LEAST_LOG / 2, -jnp.inf, log_atom))
        atom = Scaled(atom.mantissa * of_atom, jnp.where(of_atom > 0, atom.scale, _precision.SCALE_OF_ZERO))
        # The atom can be far above the tilted law, which is then no guide to the scale.
        common = jnp.maximum(scale, lax.stop_gradient(atom.log()))
        answers = Scaled(Scaled(rest, scale).on_scale(common) + atom.on_scale(common), common)
        noise = _precision.epsilon() * roundings + peak * jnp.where(is_near, _precision.NEGLIGIBLE_MASS, 1)
        accurate = fits & stands_clear(answers, noise * jnp.exp(scale - common), quantity)
        answers = Scaled.where(is_vast, Scaled(factor.mantissa, scale), answers)
        return Band(answers, accurate | is_vast, jnp.ones_like(accurate))


def _of_pass(
    number: Array, quantity: Quantity, law: Process, rows: Array, y: Array, period: Array, theta: Array, upper: Array
) -> Array:
    """The share in each answer, in a bound on them all, and in their noise, of one grid of frequencies.

    The grid is that of a transform of `cells`, moved by (2 * number + 1) pi / period. So a transform of a fixed length
    serves a period of any length, in as many passes as it takes.
    """
    cells, word = law.cells, _precision.word_type()

    def turned(values: Array) -> Array:
        halves = (values.astype(word) * (2 * number + 1).astype(word) + period.astype(word)) & (2 * period - 1).astype(
            word
        )
        return as_float(halves.astype(period.dtype) - period) * (jnp.pi / as_float(period))

    turns = cpu_barrier(wave(cpu_barrier(turned(law.values()))))
    real, imaginary = law._transformed(jnp.stack([rows * turns.real, rows * turns.imag]), cells)
    # The positive frequencies, and then the negative ones.
    spectra = Complex(
        jnp.concatenate([real.real + imaginary.imag, real.real - imaginary.imag], axis=-1),
        jnp.concatenate([imaginary.real - real.imag, imaginary.real + real.imag], axis=-1),
    )
    places = as_float(jnp.arange(cells // 2 + 1))
    step = wave_less_one(jnp.append(places, -places) * (2 * math.pi / cells) + turned(jnp.ones((), y.dtype)))
    value, roundings = law._transform(rows, cpu_barrier(spectra), step)
    found = summed_outwards(value, step, theta, quantity, upper)
    plus, minus = jnp.split(lax.complex(*cpu_barrier(found)), 2)
    sums = irfft(jnp.stack([plus.conj() + minus, 1j * (plus.conj() - minus)]))[:, y % cells]
    answers = sum(map(jnp.multiply, sums, wave(turned(y)), strict=True)) * (cells / as_float(period))
    gain = summed_outwards(
        Complex(jnp.ones_like(roundings), jnp.zeros_like(roundings)), step, theta, quantity, upper
    ).size()
    sizes, errors = found.size() * (2 / as_float(period)), gain * roundings * (2 / as_float(period))
    return jnp.append(answers, jnp.stack([sizes.sum(), errors.sum(), jnp.sum(errors**2)]))
