"""Exact convolution whose first derivatives have exponents of their own.

Left to JAX, the derivative of each cell would share that cell's exponent. But the derivative in a heavy term of
probability 0 can be 1e100 times the cells that it passes through, and would be lost on the way.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv.numerics.linear_map import linear_map
from jsiirv.numerics.scaled import Quantity, Scaled
from jsiirv.sums.exact_convolution import (
    Binary,
    add_terms,
    as_runs,
    both_sides,
    each_copy,
    in_runs,
    mixed,
    read_sides,
    shifted,
    summed,
    with_term,
)
from jsiirv.sums.plan import WIDE_TERM
from jsiirv.sums.terms import Terms

# The masses and values of one term `[k]`, or of many `[n, k]`. None stands for the values 0..k-1.
_Term = tuple[Binary, Array | None]
# The terms' masses and values, and the exponents of the result.
_Given = tuple[Binary, Array | None, Array]
_REVERSED = slice(None, None, -1)


def with_exponents(terms: Terms, values: Array | None, cells: int, places: Array, quantity: Quantity) -> Scaled:
    """As `exact_convolution.in_floats`, but nothing underflows."""
    sides = _convolved(*each_copy(terms, Binary.of(terms.masses()), values), cells, quantity)
    return read_sides(sides, places, quantity)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _convolved(masses: Binary, values: Array | None, cells: int, quantity: Quantity) -> Binary:
    """`both_sides` of the law of the terms `masses[n, k]` on `values[n, k]`, up to this many cells."""
    return both_sides(add_terms(Binary.surely_zero(cells), masses, values), quantity)


@_convolved.defjvp
@_devices.in_own_settings
def _convolved_jvp(cells: int, quantity: Quantity, primals: _Term, tangents: _Term) -> tuple[Binary, Binary]:
    result = _convolved(*primals, cells, quantity)
    forward, backward = functools.partial(_forward, quantity), functools.partial(_backward, quantity)
    slope = linear_map(forward, backward, tangents[0].mantissa, (*primals, lax.stop_gradient(result.exponent)))
    return result, jax.tree.map(jnp.zeros_like, result)._replace(mantissa=slope)


def _forward(quantity: Quantity, changes: Array, given: _Given) -> Array:
    """By the product rule: each term moves the change so far, and its own change moves the law so far."""
    masses, values, exponents = given

    def add_term(
        state: tuple[Binary, Binary], term: tuple[Binary, Binary, Array | None]
    ) -> tuple[tuple[Binary, Binary], None]:
        (law, change), (mass, own_change, listed) = state, term
        return (
            with_term(law, mass, listed),
            with_term(change, mass, listed).plus(with_term(law, own_change, listed)),
        ), None

    law = Binary.surely_zero(exponents.shape[-1])
    start = (law, Binary.signed(0 * law.mantissa, law.exponent))
    _, change = in_runs(add_term, start, (masses, Binary.signed(changes, masses.exponent), values))
    return both_sides(change, quantity).over(exponents)


def _backward(quantity: Quantity, cotangents: Array, given: _Given) -> Array:
    """The cotangents go back through the terms, in reversed cells, and meet the law of the terms before each."""
    masses, values, exponents = given
    # These cells are 0 whatever the probabilities are.
    idle = exponents < _precision.SCALE_OF_ZERO / 2
    sides = Binary.signed(jnp.where(idle, 0, cotangents), jnp.where(idle, exponents, -exponents))
    sides = summed(sides.take((..., _REVERSED)), quantity)

    def forward_keeping(law: Binary, term: _Term) -> tuple[Binary, Binary]:
        return with_term(law, *term), law

    def back_one(pulled: Binary, step: tuple[Binary, _Term]) -> tuple[Binary, Array]:
        before, (mass, listed) = step

        def slope(value: Array) -> Binary:
            return mixed(jax.tree.map(jnp.transpose, shifted(pulled, value[None])), before.take(_REVERSED)).take(0)

        slopes = lax.map(slope, jnp.arange(len(mass.mantissa)) if listed is None else listed, batch_size=WIDE_TERM)
        return with_term(pulled, mass, listed), slopes.over(-mass.exponent)

    @jax.checkpoint
    def back_one_run(pulled: Binary, run: tuple[Binary, _Term]) -> tuple[Binary, Array]:
        first, terms = run
        return lax.scan(back_one, pulled, (lax.scan(forward_keeping, first, terms)[1], terms), reverse=True)

    runs = as_runs((masses, values))
    start = Binary.surely_zero(exponents.shape[-1])
    _, firsts = lax.scan(lambda law, terms: (add_terms(law, *terms), law), start, runs)
    pulled = sides.take(0).plus(sides.take((1, _REVERSED)))
    return lax.scan(back_one_run, pulled, (firsts, runs), reverse=True)[1].reshape(masses.mantissa.shape)
