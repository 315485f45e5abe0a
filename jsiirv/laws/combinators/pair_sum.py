"""The answers of a sum A + B from those of A and B, to relative accuracy, whatever their widths.

P(A + B = x) is the sum over y of P(A = y) P(B = x - y), and tails and expected excesses are alike. The sum starts at
the likeliest y and grows outwards. What it lacks beyond the last y on each side is at most a tail of A times a tail
of B, so it can stop as soon as both products are negligible.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import difference, held_difference
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.series import MOST_REACH, Step, is_significant, sum_series

# Values of y on each side in one step. A law that holds a sum has a high price for each call, so it gets more at once.
_STEP, _STEP_WITH_SUM = 32, 512
_LEAST_REACH = 2**15


class _Given(NamedTuple):
    a: Law
    b: Law
    x: Array
    start: Array  # The first value of y for each query.


def pair_answers(a: Law, b: Law, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    """`[sides, queries]`: the mass, or the lower and upper tail or excess. NaN where the sum would grow too far."""
    # An operand that is itself a costly law is not followed as far, so that a hopeless query is soon given up.
    reach = max(MOST_REACH // max(a.breadth(), b.breadth()), _LEAST_REACH)
    series = _PairSeries(quantity, depth, _step(a, b), reach // _step(a, b))
    return sum_series(
        series, lambda x: _Given(a, b, x, _likeliest(*lax.stop_gradient((a, b)), x)), x, pair_breadth(a, b)
    )


def _step(a: Law, b: Law) -> int:
    return _STEP_WITH_SUM if a.holds_sum() or b.holds_sum() else _STEP


def pair_breadth(a: Law, b: Law) -> int:
    """The entries of scratch memory that one query takes."""
    return 2 * _step(a, b) * (a.breadth() + b.breadth())


def _likeliest(a: Law, b: Law, x: Array) -> Array:
    """The value of A given the sum, as if both were normal. A poor guess costs only time."""
    of_a, of_b, limit = a.member_moments(), b.member_moments(), _precision.largest_value() - 2 * MOST_REACH
    excess = difference(x, of_a.anchor + of_b.anchor) - of_a.shift - of_b.shift

    def value_of(own: Moments) -> Array:
        moved = jnp.nan_to_num(own.shift + excess * (own.variance / (of_a.variance + of_b.variance)))
        return held_difference(own.anchor, -jnp.clip(jnp.round(moved), -limit / 2, limit / 2).astype(x.dtype))

    # The guess is made for the law of smaller variance, whose distance from its mean has the smaller rounding error.
    y = jnp.where(of_a.variance <= of_b.variance, value_of(of_a), held_difference(x, value_of(of_b)))
    low, high = b.member_ends()
    y = jnp.clip(y, held_difference(x, high), held_difference(x, low))
    return jnp.clip(jnp.clip(y, *a.member_ends()), -limit, limit)


def _tails_at(law: Law, x: Array, depth: Depth) -> Scaled:
    """`[2, *x.shape]`."""
    return Scaled.stack(law.member_tails(depth)(x.reshape(-1))).reshape(2, *x.shape)


def _beyond(a: Law, ends: Array, depth: Depth) -> Scaled:
    """The mass of A up to the first of `ends[2, queries]`, and from the second on."""
    return _tails_at(a, ends - jnp.arange(2)[:, None], depth).take((jnp.arange(2), jnp.arange(2)))


def _facing(x: Array, ends: Array) -> Array:
    """Where B's upper tail bounds the terms beyond the lower end, and where its lower tail bounds the others."""
    return held_difference(x, ends) - jnp.array([[1], [0]])


def _log_error(beyond: Scaled, facing_tails: Scaled) -> Array:
    """The log of a bound on the terms not yet summed: on the worse side, A's mass beyond times B's facing tail."""
    return jnp.max(beyond.log() + facing_tails.take((1 - jnp.arange(2), jnp.arange(2))).log(), axis=0)


class _PairSeries(NamedTuple):
    quantity: Quantity
    depth: Depth
    width: int  # Of a step, on each side.
    most_steps: int

    @property
    def sides(self) -> int:
        return 1 if self.quantity == Quantity.MASS else 2

    def ends_after(self, start: Array, steps: Array) -> Array:
        """The next value of y below those of the first `steps`, and the next one above."""
        return jnp.stack([start - 1 - steps * self.width, start + steps * self.width])

    def step(self, given: _Given, number: Array, wanted: Array) -> Step:
        (a, b, x, start), depth = given, self.depth
        outwards, ends = number * self.width + jnp.arange(self.width)[:, None], self.ends_after(start, number + 1)
        y = jnp.concatenate([start - 1 - outwards, start + outwards, ends])
        # A finished query asks about a value outside every support, which costs a law nothing.
        y, z, facing = (
            jnp.where(wanted, asked, -_precision.largest_value() - 1)
            for asked in (y, held_difference(x, y), _facing(x, ends))
        )
        masses, beyond = a.member_mass(y[:-2].reshape(-1), depth).reshape(-1, 1, len(x)), _beyond(a, y[-2:], depth)
        tails = _tails_at(b, jnp.concatenate([z, facing]) if self.quantity == Quantity.TAILS else facing, depth)
        facing_tails = tails.take((slice(None), slice(-2, None)))
        if self.quantity == Quantity.MASS:
            answers = b.member_mass(z.reshape(-1), depth).reshape(1, *z.shape)
        elif self.quantity == Quantity.TAILS:
            answers = tails.take((slice(None), slice(-2)))
        else:
            answers = Scaled.plain(jnp.stack(b.member_excesses(z.reshape(-1)))).reshape(2, *z.shape)
        answers = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), answers)
        terms = masses.times(answers.take(slice(-2))).total()
        # A's mass beyond each end is counted as if it lay there. That is right where B's answer has stopped changing.
        rest = beyond.take((slice(None), None)).times(answers.take(slice(-2, None))).total()
        if self.quantity == Quantity.EXCESSES:
            (lower, upper), slopes = a.member_excesses(y[-2:].reshape(-1)), facing_tails.value()
            rest = rest.plus(Scaled.plain(jnp.stack([lower[: len(x)] * slopes[0, 0], upper[len(x) :] * slopes[1, 1]])))
        return Step(terms, rest.only(jnp.asarray(self.sides == 2)), _log_error(beyond, facing_tails))

    def is_short(self, log_error: Array, sums: Scaled) -> Array:
        # The bound is on a probability, and an excess may be many times one.
        return is_significant(log_error, sums, self.depth.floor(), strict=self.quantity == Quantity.EXCESSES)

    def steps_for_slopes(self, given: _Given, sums: Scaled, steps: Array) -> Array:
        """A mass of 0 can have a derivative, so the sum must also reach the values that could gain mass."""
        a, b = given.a.member_opened(), given.b.member_opened()
        floor = jnp.where(sums.mantissa.min(axis=0) > 0, self.depth.floor(), Depth.FLOAT.floor())

        def grow(state: tuple[Array, Array]) -> tuple[Array, Array]:
            steps, _ = state
            ends = self.ends_after(given.start, steps)
            error = _log_error(_beyond(a, ends, self.depth), _tails_at(b, _facing(given.x, ends), self.depth))
            short = is_significant(error, sums, floor, strict=True) & (steps < self.most_steps)
            return jnp.where(short, jnp.minimum(steps + steps // 4 + 1, self.most_steps), steps), short.any()

        return lax.while_loop(lambda state: state[1], grow, (steps, jnp.asarray(True)))[0]
