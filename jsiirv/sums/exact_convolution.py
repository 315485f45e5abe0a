"""Term-by-term convolution with an exponent for each cell: slow, but accurate in every cell.

It only adds and multiplies non-negative numbers, so it is right in holes and valleys, where no tilt helps.

Numbers come in and go out as `Scaled`. In between they are `Binary`, whose exponents are whole powers of two, so that
the rescaling after each of many terms rounds nothing. Only this module and `exact_derivative` use that form.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.reducing import MOST_UNROLLED_VALUES, over_values
from jsiirv._xla.running import running_total
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.scaled import Quantity, Scaled
from jsiirv.sums.convolution import direct_levels
from jsiirv.sums.plan import WIDE_TERM
from jsiirv.sums.terms import Terms

# The exponent of a cell that no values of the terms can reach.
_UNREACHED = -1e30
# A probability of 0 has derivatives. They are scaled as if it were this small.
_EXPONENT_OF_ZERO = -20.0
# A plain law is held at this multiple, so that the parts of a mass near the least float are not flushed to 0.
_HEADROOM = 2.0**30
# Up to this many cells, a tree of direct products is used in place of a loop over the terms.
WIDEST_SHORT_SUM = 257


class Binary(NamedTuple):
    """The numbers `mantissa * 2**exponent`.

    If `exponent` and `size` are None they are plain floats, which are faster but underflow.
    """

    mantissa: Array
    exponent: Any = None
    # The mantissa without derivatives; or for a 0, the size that its derivatives have, which sets its exponent.
    size: Any = None

    @staticmethod
    def of(masses: Scaled) -> Binary:
        scale = lax.stop_gradient(masses.scale)
        whole = jnp.round(scale / math.log(2))
        mantissa = masses.mantissa * jnp.exp(jnp.clip(scale - whole * math.log(2), -1, 1))
        lowered = as_float(jnp.where(mantissa == 0, _EXPONENT_OF_ZERO, 0))
        size = jnp.where(mantissa == 0, 1, lax.stop_gradient(mantissa))
        return _normalised(mantissa * _power_of_two(-lowered), whole + lowered, size)

    @staticmethod
    def surely_zero(cells: int, *, plain: bool = False) -> Binary:
        """The law of a sum of no terms."""
        first = jnp.arange(cells) == 0
        if plain:
            return Binary(as_float(first) * _HEADROOM)
        return Binary(as_float(first), as_float(jnp.where(first, 0, _UNREACHED)), as_float(first))

    @staticmethod
    def signed(mantissa: Array, exponent: Array) -> Binary:
        """For derivatives, which may be negative."""
        return _normalised(mantissa, exponent, jnp.where(mantissa == 0, 1, abs(lax.stop_gradient(mantissa))))

    def take(self, index: Any) -> Binary:
        return jax.tree.map(lambda leaf: leaf[index], self)

    def plus(self, other: Binary) -> Binary:
        return mixed(
            jax.tree.map(lambda *pair: jnp.stack(pair), self, other), Binary(jnp.ones(2), jnp.zeros(2), jnp.ones(2))
        )

    def over(self, exponent: Array) -> Array:
        """The numbers divided by `2**exponent`, as floats. They are scaled in two steps, so that they can overflow."""
        half = jnp.floor((self.exponent - exponent) / 2)
        return lax.optimization_barrier(self.mantissa * _power_of_two(half)) * _power_of_two(
            self.exponent - exponent - half
        )

    def scaled(self) -> Scaled:
        if self.exponent is None:
            return Scaled.plain(self.mantissa / _HEADROOM)
        # A moderate exponent goes into the mantissa, where it is exact.
        moderate = jnp.where(self.exponent > _EXPONENT_OF_ZERO, self.exponent, 0)
        scale = jnp.where(self.exponent > _UNREACHED / 2, (self.exponent - moderate) * math.log(2), 0)
        return Scaled(self.mantissa * _power_of_two(moderate), scale)


def _power_of_two(exponent: Array) -> Array:
    """Exact, from the float's bits; 0 below the least normal number."""
    kind = jnp.finfo(_precision.float_type())
    biased = jnp.clip(exponent + (kind.maxexp - 1), 0, 2 * kind.maxexp - 2)
    # More processors have a vector instruction to convert floats to 32-bit integers than to 64-bit ones.
    biased = biased.astype(jnp.int32).astype(_precision.int_type())
    return lax.bitcast_convert_type(biased << kind.nmant, kind.dtype)


def _normalised(mantissa: Array, exponent: Array, size: Array) -> Binary:
    """The same numbers, with each positive size brought between 1 and 2."""
    kind = jnp.finfo(_precision.float_type())
    bits = lax.bitcast_convert_type(size, _precision.int_type())
    own = as_float(jnp.where(size > 0, (bits >> kind.nmant).astype(jnp.int32) - (kind.maxexp - 1), 0))
    return Binary(mantissa * _power_of_two(-own), exponent + own, size * _power_of_two(-own))


def mixed(laws: Binary, weights: Binary) -> Binary:
    """The sum of `laws[k, cells]` with `weights[k]`."""
    mantissas = laws.mantissa * weights.mantissa[:, None]
    if laws.exponent is None:
        return Binary(over_values(jnp.add, mantissas))
    exponents, sizes = laws.exponent + weights.exponent[:, None], laws.size * weights.size[:, None]
    # A part that is 0 has no say in the common exponent, unless every part is 0.
    counted = (mantissas != 0) | ~over_values(jnp.logical_or, mantissas != 0)
    # Without the barriers, XLA would do all of this again for each of the three results.
    common = lax.optimization_barrier(over_values(jnp.maximum, jnp.where(counted, exponents, -jnp.inf)))
    factors = _power_of_two(jnp.minimum(exponents - common, jnp.finfo(mantissas.dtype).maxexp // 2))
    factors = lax.optimization_barrier(factors)
    size = lax.optimization_barrier(over_values(jnp.add, jnp.where(counted, sizes * factors, 0)))
    return _normalised(over_values(jnp.add, mantissas * factors), common, size)


def shifted(law: Binary, shifts: Array) -> Binary:
    """A copy of `law` moved up by each of `shifts`."""
    cells = len(law.mantissa)
    firsts = cells - jnp.minimum(shifts, cells)

    def copies(array: Array, fill: float) -> Array:
        padded = jnp.concatenate([jnp.full_like(array, fill), array])
        if len(shifts) <= MOST_UNROLLED_VALUES:
            return jnp.stack([lax.dynamic_slice_in_dim(padded, first, cells) for first in firsts])
        return jax.vmap(lambda first: lax.dynamic_slice_in_dim(padded, first, cells))(firsts)

    if law.exponent is None:
        return Binary(copies(law.mantissa, 0))
    return Binary(copies(law.mantissa, 0), copies(law.exponent, _UNREACHED), copies(law.size, 0))


def with_term(law: Binary, masses: Binary, values: Array | None) -> Binary:
    """`law` with one term added. A wide one is taken a few values at a time, which bounds the memory."""
    values = jnp.arange(len(masses.mantissa)) if values is None else values

    def part(masses: Binary, values: Array) -> Binary:
        return mixed(shifted(law, values), masses)

    if len(values) <= WIDE_TERM:
        return part(masses, values)
    head = len(values) % WIDE_TERM or WIDE_TERM

    @jax.checkpoint
    def add_part(total: Binary, more: tuple[Binary, Array]) -> tuple[Binary, None]:
        return total.plus(part(*more)), None

    first = part(*jax.tree.map(lambda leaf: leaf[:head], (masses, values)))
    return lax.scan(add_part, first, jax.tree.map(lambda leaf: leaf[head:].reshape(-1, WIDE_TERM), (masses, values)))[0]


def as_runs[T](terms: T) -> T:
    """Arrays `[n, k]` as runs of about sqrt(n) rows, so that a gradient keeps that many states and not all n."""
    rows = len(jax.tree.leaves(terms)[0])
    run = math.gcd(rows, 1 << (rows.bit_length() // 2))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, run, leaf.shape[-1]), terms)


def in_runs[T, U](step: Callable[[T, U], tuple[T, None]], state: T, terms: U) -> T:
    """The last state of `lax.scan`, in little memory under reverse mode."""
    return lax.scan(
        jax.checkpoint(lambda state, run: lax.scan(jax.checkpoint(step), state, run)), state, as_runs(terms)
    )[0]


def add_terms(law: Binary, masses: Binary, values: Array | None) -> Binary:
    """Add the terms `masses[n, k]` on `values[n, k]` to `law[cells]`. What passes the last cell is lost.

    None stands for the values 0..k-1, whose shifts the compiler then knows.
    """
    return in_runs(lambda law, term: (with_term(law, *term), None), law, (masses, values))


def _short_sum(probs: Array) -> Array:
    """The plain law of the terms `probs[k, n]` on 0..k-1, with headroom, by a tree of direct products."""
    return direct_levels(probs.T * _HEADROOM, scale=1 / _HEADROOM)[0]


def _of_one_query(probs: Array, places: Array, quantity: Quantity) -> Scaled:
    """The last product of a tree is half of its work, and one query needs only one cell of it."""
    first, second = (_short_sum(half) for half in (probs[:, : probs.shape[1] // 2], probs[:, probs.shape[1] // 2 :]))
    reach, cells = len(first) - 1, len(first) + len(second) - 1

    def read(own: Array, other: Array, cell: Array) -> Array:
        if quantity == Quantity.TAILS:
            other = jnp.pad(jnp.pad(running_total(other), (0, reach + 1), mode="edge"), (reach + 1, 0))
        else:
            other = jnp.pad(other, (reach + 1, reach + 1))
            other = other if quantity == Quantity.MASS else running_total(running_total(other))
        return jnp.sum(own * lax.dynamic_slice_in_dim(other, jnp.clip(cell, -1, cells) + 1, reach + 1))

    lower = read(first[::-1], second, places[0, 0])
    upper = lower if quantity == Quantity.MASS else read(first, second[::-1], places[1, 0])
    return Scaled.plain(jnp.stack([lower, upper])[:, None] * _HEADROOM**-2)


def _running_sums(law: Binary) -> Binary:
    """The sums up to each cell: a product of the terms 1 + z**(2**i)."""
    if law.exponent is None:
        return Binary(running_total(law.mantissa))
    reaches = 2 ** jnp.arange(max(len(law.mantissa) - 1, 1).bit_length())
    ones = jnp.ones((len(reaches), 2), law.mantissa.dtype)
    return add_terms(law, Binary(ones, 0 * ones, ones), reaches[:, None] * jnp.arange(2))


def summed(sides: Binary, quantity: Quantity) -> Binary:
    """The running sums of each row: not taken for masses, taken once for tails, and twice for excesses."""
    for _ in range(quantity):
        sides = jax.vmap(_running_sums)(sides)
    return sides


def both_sides(law: Binary, quantity: Quantity) -> Binary:
    """`[2, cells]`: the law from its first cell and from its last, summed into that quantity."""
    return summed(jax.tree.map(lambda leaf: jnp.stack([leaf, leaf[::-1]]), law), quantity)


def each_copy(terms: Terms, masses: Binary, values: Array | None) -> tuple[Binary, Array | None]:
    """From masses and values `[k, rows]` to `[n, k]`, in which each row occurs as often as its count."""
    rows = terms.row_of_each_copy()
    return jax.tree.map(lambda leaf: leaf.T[rows], (masses, values))


def read_sides(sides: Binary, places: Array, quantity: Quantity) -> Scaled:
    """`[2, queries]`: the result of `both_sides` at `places[2, queries]`, and 0 outside it.

    A mass has no sides, so it is read at `places[0]` and given twice.
    """

    def read(side: Binary, cell: Array) -> Scaled:
        last = len(side.mantissa) - 1
        return side.scaled().take(jnp.clip(cell, 0, last)).only((cell >= 0) & (cell <= last))

    if quantity == Quantity.MASS:
        return Scaled.stack([read(sides.take(0), places[0])] * 2)
    return jax.vmap(read)(sides, places)


def in_floats(terms: Terms, values: Array | None, cells: int, places: Array, quantity: Quantity) -> Scaled:
    """Convolve the terms on `values[k, rows]`, up to this many cells, and `read_sides`. Small answers underflow."""
    if values is None and terms.layout.counts is None and cells <= WIDEST_SHORT_SUM:
        if places.shape[1] == 1 and terms.layout.rows > 1:
            return _of_one_query(terms.probs(), places, quantity)
        law = Binary(_short_sum(terms.probs()))
    else:
        law = add_terms(Binary.surely_zero(cells, plain=True), *each_copy(terms, Binary(terms.probs()), values))
    return read_sides(both_sides(law, quantity), places, quantity)
