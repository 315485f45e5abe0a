"""A law divided by a positive integer, and rounded down."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._chunks import block_for, map_in_blocks
from jsiirv._trees import Shape, pytree, static
from jsiirv.laws import linear_runs
from jsiirv.laws.combinators.monotone import MonotoneImage
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.cells import Cells
from jsiirv.laws.forms import Form, LinearPieces, PointMasses, as_lines
from jsiirv.laws.law import Law
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import difference, held_difference, least_trusted_share
from jsiirv.numerics.runs import total_runs
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.series import MOST_REACH, Step, sum_series

# Up to this divisor, a mass is always found by adding those of the values that round to it.
_MOST_ALWAYS_ADDED = 16
# The masses that one step adds for each query. A law that holds a sum has a high price for each call, so it gets more.
_STEP, _STEP_WITH_SUM = 64, 1024
# Where there are too many masses to add, a difference of tails may be this many times smaller than is usually trusted.
# That still keeps the promised digits if the tails are right to a few roundings.
_LAST_RESORT = 32


@pytree
class Quotient(MonotoneImage):
    """The law of X // divisor, for X from `law` and a divisor above 1."""

    law: Law
    divisor: int = static()

    @property
    def batch_shape(self) -> Shape:
        return self.law.batch_shape

    def _start(self, x: Array) -> Array:
        """The least inner value whose quotient is x or more, held within the values that a law may take."""
        largest = _precision.largest_value()
        most = largest // self.divisor
        return jnp.select([x > most, x < -most], [largest + 1, -largest], x * self.divisor)

    def _divided(self, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        """The last value that a law may take stands for infinity, and so stays."""
        low, high = (jnp.where(abs(end) == _precision.largest_value(), end, end // self.divisor) for end in ends)
        return low, high

    def _atoms(self, points: PointMasses) -> Atoms:
        values = points.values // self.divisor
        masses = total_runs(values, Scaled.plain(points.masses) if points.scaled is None else points.scaled)
        return Atoms(values, masses.value(), masses)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        form = self.law.member_form()
        # The form of a law that is made of others may lack the masses that are too small for a float.
        if isinstance(form, PointMasses) and (not depth or isinstance(self.law, Cells)):
            return self._atoms(form).member_mass(x, depth)
        ends = self._start(x), self._start(x + 1)
        if self.divisor <= _MOST_ALWAYS_ADDED:
            return _added(self.law, *ends, self.divisor, depth)
        if form is None or (runs := linear_runs.run_count(lines := as_lines(form))) > self.divisor:
            return self._by_subtracting(x, depth)
        of_block = jax.vmap(lambda ends: linear_runs.mass_between(self.law, lines, ends[0], ends[1], depth))
        return map_in_blocks(of_block, ends, block_for(2 * runs * self.law.breadth()))

    def _by_subtracting(self, x: Array, depth: Depth) -> Scaled:
        """The difference of two tails on the smaller side; or, where that loses too many digits, a sum of masses."""
        below, above = (side.reshape(2, -1) for side in self.member_tails(depth)(jnp.concatenate([x - 1, x])))
        is_lower = below.take(1).log() <= above.take(0).log()
        (whole, rest), scale = Scaled.where(is_lower, below.take(slice(None, None, -1)), above).balanced().aligned()
        share = least_trusted_share() / (_LAST_RESORT if self.divisor > MOST_REACH else 1)
        is_doubtful = whole - rest < share * whole
        width = min(self.divisor, _STEP_WITH_SUM if self.holds_sum() else _STEP)

        def by_adding(_: Array, given: tuple[Quotient, Array]) -> Array:
            quotient, asked = given
            # A mass of 0 may have a derivative, so the values that could gain mass are added too.
            law, (low, high) = quotient.law, lax.stop_gradient(quotient.law).member_opened().member_ends()

            def given_at(x: Array) -> tuple[Law, Array, Array]:
                return law, jnp.maximum(quotient._start(x), low), jnp.minimum(quotient._start(x + 1), high + 1)

            return jnp.stack(sum_series(_BlockSeries(depth, width), given_at, asked, width * law.breadth()).take(0))

        asked = jnp.where(is_doubtful, x, -_precision.largest_value() - 1)
        added = Scaled(*dynamic_sum(by_adding, is_doubtful.any(), (self, asked), is_rare=True))
        return Scaled.where(is_doubtful, added, Scaled(whole - rest, scale))

    def member_tails(self, depth: Depth) -> Tails:
        tails = self.law.member_tails(depth)
        return lambda x: tails(self._start(x + 1) - 1)

    def member_tails_are_monotone(self, depth: Depth) -> Array | bool:
        return self.law.member_tails_are_monotone(depth)

    def member_support(self) -> tuple[Array, Array]:
        return self._divided(self.law.member_ends())

    def member_bulk(self) -> tuple[Array, Array]:
        return self._divided(self.law.member_bulk())

    def member_form(self) -> Form | None:
        if (form := self.law.member_form()) is None:
            return None
        if isinstance(form, PointMasses):
            return self._atoms(form).member_form()
        # A quotient whose values straddle an edge gets a piece of its own. Between those, the masses stay linear.
        edges, stride, longest = as_lines(form)
        return LinearPieces(jnp.concatenate([edges // self.divisor, edges // self.divisor + 1]), stride, longest)

    def member_values(self) -> Array | None:
        return None if (values := self.law.member_values()) is None else values // self.divisor

    def member_sample(self, key: Array, count: int) -> Array:
        draws = self.law.member_sample(key, count)
        return _input.nan_unless(draws != _precision.bad_integer(), draws // self.divisor)

    def breadth(self) -> int:
        return min(self.divisor, _MOST_ALWAYS_ADDED) * self.law.breadth()

    def listed_range(self) -> tuple[int, int] | None:
        # It is rounded outwards, so that it is wide enough for any traced shift of the inner law.
        ends = self.law.listed_range()
        return ends and (ends[0] // self.divisor, -(-ends[1] // self.divisor))

    def describe(self) -> str:
        return f"a {type(self.law).__name__} // {self.divisor}"


def _added(law: Law, start: Array, stop: Array, most: int, depth: Depth) -> Scaled:
    """The mass of the first `most` values from each `start` that lie below its `stop`."""
    values = start + jnp.arange(most)[:, None]
    # A value outside every support costs a law nothing.
    asked = jnp.where(values < stop, values, -_precision.largest_value() - 1)
    return law.member_mass(asked.reshape(-1), depth).reshape(*values.shape).only(values < stop).total()


class _BlockSeries(NamedTuple):
    """Adds every mass from each start to below its stop."""

    depth: Depth
    width: int  # Of a step.
    sides: int = 1

    @property
    def most_steps(self) -> int:
        return MOST_REACH // self.width + 2

    def step(self, given: tuple[Law, Array, Array], number: Array, wanted: Array) -> Step:
        law, start, stop = given
        start = held_difference(start, -number * self.width)
        terms = _added(law, start, jnp.where(wanted, stop, start), self.width, self.depth).take(None)
        goes_on = difference(stop, start) > self.width
        return Step(terms, terms.only(jnp.asarray(False)), jnp.where(goes_on, jnp.inf, -jnp.inf))

    def is_short(self, log_error: Array, sums: Scaled) -> Array:
        return log_error > -jnp.inf

    def steps_for_slopes(self, given: tuple[Law, Array, Array], sums: Scaled, steps: Array) -> Array:
        return steps
