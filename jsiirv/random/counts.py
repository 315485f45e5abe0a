"""Poisson and fair binomial draws of any size, exact to a rounding. JAX's own are not, above all in float32.

Both laws are closed under sums. So the variance is written in base 64, and each digit's share is drawn from an alias
table that serves every caller. A high digit's law is too wide to table, and only every K-th value of it is kept. By
Poisson's summation formula, adding lower digits of variance v restores the law to within exp(-2 pi**2 v / K**2).
Each digit but the highest is 128 or more, which makes v about 2 K**2, and that error 1e-16.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _devices, _input, _precision
from jsiirv._xla.fusion import cpu_barrier, repeat_while
from jsiirv._xla.running import running_total
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.log_masses import binomial_log_mass, poisson_log_mass
from jsiirv.random import alias
from jsiirv.random.stream import Stream

# The base is 2**6. A digit lies in 0..191, so that each but the highest can be 128 or more.
_BASE_BITS, _LEAST_LOW_DIGIT, _DIGITS = 6, 128, 192
# A table's columns reach 8.7 standard deviations below the mean, and 9.8 above, where a Poisson tail is the longer.
_COLUMNS, _MEAN_COLUMN = 256, 120
# A rate below 1 passes this count with a probability below 1e-17.
_MOST_EVENTS = 18

# The log mass at a distance from the mean, given the variance.
_Family = Callable[[Array, Array], Array]


class _Digits(NamedTuple):
    place: Array  # Of the next digit, counted from the lowest.
    rest: Array  # The variance that is left, in units of that place.
    total: Array  # Of the draws for the lower digits.


def _of_poisson(variance: Array, excess: Array) -> Array:
    return poisson_log_mass(variance + excess, variance, excess)


def _of_fair_coins(variance: Array, excess: Array) -> Array:
    return binomial_log_mass(2 * variance + excess, 4 * variance, (2 * variance, 2 * variance), excess)


def _excess(place: Array, digit: Array, column: Array) -> Array:
    """How far above the mean a column's value is. A small digit has a narrow law, and needs a finer grid."""
    return jnp.maximum((1 << place * (_BASE_BITS // 2)) >> (digit < _DIGITS // 4), 1) * (column - _MEAN_COLUMN)


@functools.partial(jax.jit, static_argnums=0)
def _tables_of_place(family: _Family, place: Array) -> Array:
    digit = jnp.arange(_DIGITS)[:, None]
    variance = as_float(digit) * as_float(1 << place * _BASE_BITS)
    return jax.vmap(alias.alias_row)(jnp.exp(family(variance, as_float(_excess(place, digit, jnp.arange(_COLUMNS))))))


def _places(variance: int) -> int:
    """The most digits in a variance up to this. The highest digit takes seven bits."""
    return max(variance.bit_length() - 2, 0) // _BASE_BITS + 1


@functools.cache
def _tables(family: _Family, places: int) -> np.ndarray:
    with _input.kept_concrete(), _devices.off_the_mesh():
        return np.concatenate([_tables_of_place(family, place) for place in range(places)])


def _from_mean(family: _Family, stream: Stream, cell: Array, variance: Array, most: int | None = None) -> Array:
    """Draws less their means, for whole variances up to `most`. `cell` numbers their random bits."""
    tables = jnp.asarray(_tables(family, _places(_precision.largest_count())))

    def add_digit(state: _Digits) -> _Digits:
        place, rest, total = state
        digit = jnp.where(rest < _DIGITS, rest, _LEAST_LOW_DIGIT + (rest & 2**_BASE_BITS - 1))
        column = alias.draw_from_rows(stream.at(place).at(cell), tables, place * _DIGITS + digit)
        return _Digits(place + 1, (rest - digit) >> _BASE_BITS, total + _excess(place, digit, column))

    zero = jnp.zeros((), variance.dtype)
    lowest = add_digit(_Digits(zero, variance, zero))
    return repeat_while(
        lambda state: state.rest > 0, add_digit, lowest, _places(most or _precision.largest_count()) - 1
    ).total


def _rare_events(uniform: Array, rate: Array) -> Array:
    """For rates below 1, by inversion of the upper tail, which is summed from its far end."""
    terms = (rate**count * (1 / math.factorial(count)) for count in range(_MOST_EVENTS, 0, -1))
    tails = list(itertools.accumulate(terms))
    # The barriers keep this float work apart from the integer work round it. In one kernel it runs at half the speed.
    level = cpu_barrier(uniform) * (1 + tails[-1])
    return cpu_barrier(jnp.asarray(sum((level < tail).astype(_precision.int_type()) for tail in tails)))


@functools.partial(jax.jit, static_argnums=(3, 4))
def poisson(stream: Stream, whole: Array, fraction: Array, shape: tuple[int, ...], most: int | None = None) -> Array:
    """Draws at the rates `whole + fraction`, up to `most`, which broadcast to `shape`. The fractions lie in 0..1."""
    return poisson_at(stream, jnp.arange(math.prod(shape)).reshape(shape), whole, fraction, most)


def poisson_at(stream: Stream, cell: Array, whole: Array, fraction: Array, most: int | None = None) -> Array:
    """As `poisson`, but only the draws that have these numbers in the stream."""
    rare = _rare_events(stream.at(0).at(cell).uniform(), fraction).astype(whole.dtype)
    return whole + _from_mean(_of_poisson, stream.at(1), cell, whole, most) + rare


@jax.jit
def halve(key: Array, counts: Array) -> Array:
    """Keep each of the counted samples with probability 1/2. Empty cells do not affect the draws."""
    stream, cell, fours = Stream.of(key), running_total((counts > 0).astype(jnp.int32)), jnp.maximum(counts, 0) >> 2
    odd_coins = stream.at(0).at(cell).words().astype(counts.dtype) & (1 << (counts & 3)) - 1
    return 2 * fours + _from_mean(_of_fair_coins, stream.at(1), cell, fours) + lax.population_count(odd_coins)
