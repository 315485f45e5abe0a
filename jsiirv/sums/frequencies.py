"""Answers near the mean of a sum of narrow terms, from its characteristic function at a few frequencies.

The period follows the sum's own variance. The function is then negligible at all but some twenty frequencies, and as
many near each fraction of a turn if the sum nearly lies on a lattice. Each is a product of one factor for each term. So
there is no table and no transform, and the gradient is one more pass over the terms.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import lookup, rank
from jsiirv._xla.reducing import over_values
from jsiirv._xla.running import running_total
from jsiirv.numerics.bands import SLACK
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.inversion import Complex, centred_angle, summed_outwards, times_less_one, wave, wave_less_one
from jsiirv.numerics.scaled import Quantity
from jsiirv.sums.terms import Terms

# Periods are multiples of this, so that no frequency is a simple fraction of a turn, at which a factor might be 0.
_PERIOD_UNIT = 16
# The log is taken of each product of at most this many factors, since a longer one would gather too many roundings.
_LONGEST_RUN = 256
# A CPU multiplies this many factors in one step.
_TOGETHER = 8
# The error of the sum over frequencies, in roundings of the sum of its terms' sizes.
_ROUNDINGS = 4
# For many points, a period serves those within this many standard deviations of the mean.
_WIDE_ROOM = 5


def _nats() -> float:
    """Minus the log of what may be left out."""
    return 17.0 if _precision.is_single() else 31.0


def _block() -> int:
    """Frequencies that are taken together. For a sum without holes, so many always reach what may be left out."""
    return 16 if _precision.is_single() else 24


class Inverted(NamedTuple):
    answers: Array  # A tail or an excess lacks its `wrapped_part`.
    noise: Array
    peak: Array  # A bound on any answer.
    period: Array


class _Sum(NamedTuple):
    probs: Array  # [values, rows], on 0, 1, 2 and so on. These alone carry derivatives.
    # Entry [d - 1, i] is row i's mass d steps above its mode plus, or less, its mass d steps below.
    even: Array
    odd: Array
    counts: Array | None


class _Question(NamedTuple):
    points: Array  # Counted from the sum of the modes.
    period: Array
    theta: Array
    upper: Array
    drift: Array  # The sum of the distances from the rows' modes to their means, on which the phases' errors depend.


def by_frequencies(terms: Terms, modes: Array, y: Array, theta: Array, quantity: Quantity, upper: Array) -> Inverted:
    """`modes[rows]` are the rows' likeliest values, as floats, and y is counted from their sum."""
    plan, probs, fixed = terms.layout.plan, terms.by_value(), lax.stop_gradient(terms)
    masses, distances = cpu_barrier(lax.stop_gradient(probs)), as_float(jnp.arange(1, len(probs)))[:, None]
    above, below = (
        functools.reduce(
            jnp.add, (jnp.where(modes + side * distances == value, mass, 0) for value, mass in enumerate(masses))
        )
        for side in (1, -1)
    )
    even, odd = cpu_barrier((above + below, above - below))
    shifts, squares = over_values(jnp.add, odd * distances), over_values(jnp.add, even * distances**2)
    shift, variance, drift = map(terms.total, (shifts, abs(squares - shifts**2), abs(shifts)))
    longest, period = _periods(fixed, variance, len(y) > 1)
    # With more queries than cells that any of them could be answered at, each such cell is worked out once.
    first = jnp.round(jnp.nan_to_num(shift)).astype(y.dtype) - longest
    points = first + jnp.arange(2 * longest) if len(y) > 2 * longest else y
    question = _Question(points, period, theta, upper, drift)
    given = _Sum(probs, even, odd, as_float(terms.counts()) if plan.repeats else None), question
    size, blocks = min(_block(), longest // 2), None
    if plan.holes and size < longest // 2:
        blocks = running_total(_blocks_that_matter(fixed, period, -(-longest // (2 * size))).astype(jnp.int32))
    found = (_for_one_point if len(y) == 1 else _for_points)(size, quantity, blocks, *given)
    answers, (peak, rounding) = found[:-2], lax.stop_gradient(found[-2:])
    answers = answers if points is y else lookup(answers, y - first)
    # What lies a period from y adds to its answer. Bernstein's and Hoeffding's inequalities bound that.
    gap = jnp.maximum(as_float(period) - abs(as_float(y) - shift), 0)
    nats = gap**2 * jnp.maximum(1 / (2 * variance + 2 / 3 * plan.widest * gap + 1e-9), 2 / plan.extent.squares)
    wrapped = jnp.where((period > terms.layout.span) & (gap > 0), 0, jnp.exp(-nats))
    return Inverted(answers, _precision.epsilon() * rounding + peak * wrapped, peak, period)


def _over_blocks(of_block: Callable[..., Array], blocks: Array | None, *given: object) -> Array:
    """Add up over the blocks at which this running total rises, or take the first block alone."""
    if blocks is None:
        return of_block(0, *given)
    return dynamic_sum(
        lambda number, own: of_block(rank(own[0], number, inclusive=True), *own[1:]), blocks[-1], (blocks, *given)
    )


def _for_points(size: int, quantity: Quantity, blocks: Array | None, terms: _Sum, question: _Question) -> Array:
    return _over_blocks(functools.partial(_of_block, size, quantity), blocks, terms, question)


_for_one_point = jax.custom_jvp(_for_points, nondiff_argnums=(0, 1))


@_for_one_point.defjvp
@_devices.in_own_settings
def _for_one_point_jvp(size: int, quantity: Quantity, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # One answer's whole gradient is found beside it, so that no block is worked out twice.
    def with_gradient(block: Array | int, terms: _Sum, question: _Question) -> Array:
        found, pull = jax.vjp(
            lambda probs: _of_block(size, quantity, block, terms._replace(probs=probs), question), terms.probs
        )
        return jnp.append(pull(jnp.zeros_like(found).at[0].set(1))[0], found)

    changes = tangents[1].probs
    slopes, found = jnp.split(_over_blocks(with_gradient, *primals), [changes.size])
    return found, jnp.sum(slopes.reshape(changes.shape) * changes) * (jnp.arange(len(found)) == 0)


def _periods(terms: Terms, variance: Array, is_wide: bool) -> tuple[int, Array]:
    """A bound on the period, and the period. If it `is_wide`, it serves points far from the mean too."""
    plan, nats = terms.layout.plan, _nats()
    lean = nats * plan.widest / 3
    by_variance = lean + jnp.sqrt(lean**2 + 2 * nats * variance)
    by_range = math.sqrt(nats * plan.extent.squares / 2)
    # In standard deviations. Without holes, `_block` frequencies reach far enough only up to a bounded period.
    room = _WIDE_ROOM if is_wide and plan.holes else SLACK
    wanted = jnp.minimum(by_variance, by_range) + room * jnp.sqrt(variance) + 0.5
    if not plan.holes:
        highest = jnp.arccos(jnp.maximum(1 - nats / jnp.maximum(variance, 1), -1))
        wanted = jnp.maximum(wanted, 2 * jnp.pi * _block() / highest - _PERIOD_UNIT + 1)
    most = min(
        by_range + (_WIDE_ROOM if is_wide else SLACK) * math.sqrt(plan.extent.squares) / 2 + 1, plan.extent.span + 1
    )
    units = math.ceil(most / _PERIOD_UNIT)
    period = jnp.clip(jnp.ceil(jnp.nan_to_num(wanted) / _PERIOD_UNIT), 1, units).astype(_precision.int_type())
    return _PERIOD_UNIT * units, _PERIOD_UNIT * period


def _blocks_that_matter(terms: Terms, period: Array, blocks: int) -> Array:
    halves, length = as_float(2 * jnp.arange(blocks * _block()) + 1), cpu_barrier(as_float(period))
    logs = jnp.where(halves < length, terms.log_bound_on_transform(halves * (jnp.pi / length)), -jnp.inf)
    return logs.reshape(blocks, -1).max(axis=1) > -_nats()


def _of_block(size: int, quantity: Quantity, block: Array | int, terms: _Sum, question: _Question) -> Array:
    """This block's share of each answer, then of `Inverted.peak`, and then of the noise, in roundings."""
    points, period, theta, upper, drift = question
    first, places = 2 * size * block, as_float(2 * np.arange(size) + 1)
    halves, length = cpu_barrier((as_float(first) + places, as_float(period)))
    waves = cpu_barrier(
        wave_less_one(centred_angle(as_float(np.arange(1, len(terms.probs)))[:, None] * halves, length))
    )
    step = Complex(waves.real[0], waves.imag[0])
    weights = jnp.where(halves < length, 2 / length, 0)
    found = summed_outwards(_transform(terms, waves), step, theta, quantity, upper)
    found = Complex(found.real * weights, found.imag * weights)
    points = (points + period) % (2 * period) - period
    start = 0 if isinstance(block, int) else _product_modulo(points % (2 * period), first, 2 * period)
    start, points = cpu_barrier((as_float(start), as_float(points)))
    turns = wave(centred_angle(start + points * places[:, None], length))
    answers = jnp.sum(found.real[:, None] * turns.real + found.imag[:, None] * turns.imag, axis=0)
    # Near a fraction of a turn, a phase is as large as at the same distance from 0.
    phases = drift * jnp.min(abs(waves.imag) - waves.real, axis=0)
    sizes = jnp.stack([found.size().sum(), jnp.sum(found.size() * (_ROUNDINGS + phases))])
    return jnp.concatenate([answers, sizes])


def _product_modulo(a: Array, b: Array | int, modulus: Array) -> Array:
    """For a and b below a modulus of up to 2**19, even in 32 bits."""
    a, b, modulus = (jnp.asarray(part).astype(_precision.word_type()) for part in (a, b, modulus))
    return ((a * (b >> 12) % modulus << 12) + a * (b & 4095)) % modulus


def _factors_less_one(even: Array, odd: Array, waves: Complex) -> Complex:
    """From `[distances, ...]` and `[distances, ...]`, which broadcast."""
    return Complex(
        *(
            functools.reduce(jnp.add, map(jnp.multiply, *pair, strict=True))
            for pair in zip((even, odd), waves, strict=True)
        )
    )


@jax.custom_jvp
def _transform(terms: _Sum, waves: Complex) -> Complex:
    """The characteristic function, where `waves[d - 1]` are exp(i d w) - 1 at its frequencies w."""
    _, even, odd, counts = terms
    if counts is not None:
        logs = cpu_barrier(_factors_less_one(even[..., None], odd[..., None], waves)).log1p()
        logs = Complex(*(part * counts[:, None] for part in cpu_barrier(logs)))
        return Complex(*(part.sum(axis=0) for part in logs)).exp()
    runs = -(-even.shape[1] // _LONGEST_RUN)
    padding = ((0, 0), (0, -even.shape[1] % (runs * _TOGETHER)))
    even, odd = (jnp.pad(part, padding).reshape(len(part), runs, -1, 1) for part in (even, odd))
    found = lax.platform_dependent(even, odd, waves, cpu=_product_in_steps, default=_product_at_once)
    if runs == 1:
        return Complex(1 + found.real[0], found.imag[0])
    return Complex(*(part.sum(axis=0) for part in found.log1p())).exp()


def _product_in_steps(even: Array, odd: Array, waves: Complex) -> Complex:
    def multiply(step: Array, product: Complex) -> Complex:
        rows = [lax.dynamic_slice_in_dim(part, step * _TOGETHER, _TOGETHER, axis=2) for part in (even, odd)]
        factors = [_factors_less_one(rows[0][:, :, row], rows[1][:, :, row], waves) for row in range(_TOGETHER)]
        return lax.optimization_barrier(times_less_one(product, functools.reduce(times_less_one, factors)))

    zeros = jnp.zeros((even.shape[1], waves.real.shape[1]), even.dtype)
    return lax.fori_loop(0, even.shape[2] // _TOGETHER, multiply, Complex(zeros, zeros))


def _product_at_once(even: Array, odd: Array, waves: Complex) -> Complex:
    zero = jnp.zeros((), even.dtype)
    return lax.reduce(_factors_less_one(even, odd, waves), Complex(zero, zero), times_less_one, (1,))


@_transform.defjvp
@_devices.in_own_settings
def _transform_jvp(primals: tuple[_Sum, Complex], tangents: tuple[_Sum, Complex]) -> tuple[Complex, Complex]:
    # A product changes by itself times the sum of its factors' relative changes. Such a change is that of the factor,
    # times its conjugate, over its squared modulus.
    (probs, _, _, counts), waves = primals
    changes, widest = tangents[0].probs * (1 if counts is None else counts), len(probs) - 1
    real, imaginary = _factors_less_one(probs[1:], probs[1:], Complex(waves.real[..., None], waves.imag[..., None]))
    inverse = 1 / jnp.maximum((real + over_values(jnp.add, probs)) ** 2 + imaginary**2, _precision.epsilon() ** 2)
    # Row `widest + d` pairs each change with the mass that lies d values below it.
    pairs = sum(jnp.pad(changes * mass, ((widest - value, value), (0, 0))) for value, mass in enumerate(probs))
    sums = jnp.matmul(pairs, cpu_barrier(inverse).T, precision="highest")
    turns = jnp.stack(
        [
            jnp.concatenate([part[::-1] * sign, 0 * part[:1], part]) + one
            for part, sign, one in ((waves.real, 1, 1), (waves.imag, -1, 0))
        ]
    )
    found = _transform(*primals)
    return found, found.times(Complex(*jnp.sum(turns * sums, axis=1)))
