"""A law whose values are held between two ends."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._trees import Shape, pytree
from jsiirv.laws import summed_tails
from jsiirv.laws.combinators.monotone import MonotoneImage
from jsiirv.laws.contract import Tails
from jsiirv.laws.forms import Form, PointMasses, as_lines
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import difference, least_trusted_share
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class Clipped(MonotoneImage):
    """The law of min(max(X, low), high), for X from `law`. The last value that a law may take stands for no end."""

    law: Law
    low: Array
    high: Array

    @property
    def batch_shape(self) -> Shape:
        return self.low.shape

    def _held(self, x: Array) -> Array:
        return jnp.clip(x, self.low, self.high)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        # What is not needed is asked at a value outside every support, which costs a law nothing.
        outside = -_precision.largest_value() - 1
        at_low, at_high, between = x == self.low, x == self.high, (x > self.low) & (x < self.high)
        below, above = self.member_tails(depth)(
            jnp.stack([jnp.where(at_low.any(), self.low, outside), jnp.where(at_high.any(), self.high - 1, outside)])
        )
        inner = self.law.member_mass(jnp.where(between, x, outside), depth).only(between)
        return Scaled.where(at_low, below.take(0), Scaled.where(at_high, above.take(1), inner))

    def member_tails(self, depth: Depth) -> Tails:
        inner = self.law.member_tails(depth)

        def tails(x: Array) -> tuple[Scaled, Scaled]:
            between = (x >= self.low) & (x < self.high)
            below, above = inner(jnp.where(between, x, -_precision.largest_value() - 1))
            sure = Scaled.plain(jnp.ones(x.shape))
            return (
                Scaled.where(between, below, sure.only(x >= self.high)),
                Scaled.where(between, above, sure.only(x < self.low)),
            )

        return tails

    def member_tails_are_monotone(self, depth: Depth) -> Array | bool:
        return self.law.member_tails_are_monotone(depth)

    def _has_cheap_excesses(self) -> bool:
        """Whether to use the inner law's excesses, which cost the same however wide it is.

        A form is better still. And for a sum they would only add to the time spent compiling.
        """
        return not self.holds_sum() and self._short_form() is None

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        if not self._has_cheap_excesses():
            return super().member_excesses(x)
        held = self._held(x)
        deficits, stop_losses = self.law.member_excesses(jnp.concatenate([held, self.low[None], self.high[None]]))
        lower, lower_is_doubtful = _layer(
            difference(held, self.low), (deficits[:-2], deficits[-2]), (stop_losses[-2], stop_losses[:-2])
        )
        upper, upper_is_doubtful = _layer(
            difference(self.high, held), (stop_losses[:-2], stop_losses[-1]), (deficits[-1], deficits[:-2])
        )
        # Where the subtraction lost too many digits, the tails are added up, over no more of the range than needs it.
        start = jnp.where(lower_is_doubtful.any(), self.low, held.min(where=upper_is_doubtful, initial=self.high))
        stop = jnp.where(upper_is_doubtful.any(), self.high, held.max(where=lower_is_doubtful, initial=self.low))

        def by_adding(_: Array, given: tuple[Clipped, Array]) -> Array:
            return jnp.stack(summed_tails.excesses(given[0], summed_tails.median(given[0]), given[1]))

        is_needed = (lower_is_doubtful | upper_is_doubtful).any()
        added = dynamic_sum(by_adding, is_needed, (Clipped(self.law, start, stop), held))
        return (
            jnp.where(lower_is_doubtful, added[0], lower) + jnp.maximum(difference(x, held), 0),
            jnp.where(upper_is_doubtful, added[1], upper) + jnp.maximum(difference(held, x), 0),
        )

    def member_moments(self) -> Moments:
        if not self._has_cheap_excesses():
            return super().member_moments()
        middle = summed_tails.median(self)
        lower, upper = self.member_excesses(middle[None])
        # If no mass is moved, the variance is the inner law's, and the pass is given a single value to cover.
        below, above = lax.stop_gradient(self.law).member_tails(Depth.FLOAT)(jnp.stack([self.low - 1, self.high]))
        is_endless = (self.low == -_precision.largest_value(), self.high == _precision.largest_value())
        is_unmoved = ((below.value()[0] == 0) | is_endless[0]) & ((above.value()[1] == 0) | is_endless[1])
        is_unmoved &= ~summed_tails.has_derivatives(self.law)
        passed = Clipped(self.law, *(jnp.where(is_unmoved, middle, end) for end in (self.low, self.high)))
        variance = jnp.where(
            is_unmoved,
            lax.stop_gradient(self.law).member_moments().variance,
            summed_tails.moments(passed, middle).variance,
        )
        return Moments(middle, upper[0] - lower[0], variance)

    def member_support(self) -> tuple[Array, Array]:
        low, high = map(self._held, self.law.member_ends())
        return low, high

    def member_bulk(self) -> tuple[Array, Array]:
        low, high = map(self._held, self.law.member_bulk())
        return low, high

    def member_form(self) -> Form | None:
        if (form := self.law.member_form()) is None:
            return None
        if isinstance(form, PointMasses):
            return self._points_on(self._held(form.values))
        lines = as_lines(form)
        # The least value and the greatest get pieces of their own, since they may hold heaps.
        ends = self._held(jnp.stack([lines.edges.min(), lines.edges.max() - 1]))
        return lines._replace(edges=jnp.concatenate([self._held(lines.edges), ends, ends + 1]))

    def member_values(self) -> Array | None:
        return None if (values := self.law.member_values()) is None else self._held(values)

    def member_sample(self, key: Array, count: int) -> Array:
        draws = self.law.member_sample(key, count)
        return _input.nan_unless(draws != _precision.bad_integer(), self._held(draws))

    def listed_range(self) -> tuple[int, int] | None:
        # The two ranges are not intersected, since a traced shift may have moved the inner one.
        ranges = [self.law.listed_range()]
        if not _input.is_traced(self.low, self.high):
            first, last = int(np.asarray(self.low).min()), int(np.asarray(self.high).max())
            ranges.append(None if _precision.largest_value() in (-first, last) else (first, last))
        return min(filter(None, ranges), key=lambda ends: ends[1] - ends[0], default=None)

    def describe(self) -> str:
        inner = f"a {type(self.law).__name__}"
        if not _input.can_show((self.low, self.high), self.batch_shape):
            return inner
        ends = {"at least": int(self.low), "at most": int(self.high)}
        given = [f"{name} {end}" for name, end in ends.items() if abs(end) < _precision.largest_value()]
        return ", ".join([inner, *given])


def _layer(width: Array, same: tuple[Array, Array], opposite: tuple[Array, Array]) -> tuple[Array, Array]:
    """The expected part of a layer that is used, and whether it has lost too many digits.

    That is the difference of the `same` side's excesses at its two ends, and also its width less the difference of the
    `opposite` side's. Whichever subtracts the smaller numbers is taken.
    """
    other_size = jnp.maximum(width, opposite[0])
    used = jnp.where(same[0] <= other_size, same[0] - same[1], width - (opposite[0] - opposite[1]))
    is_doubtful = used < least_trusted_share() * jnp.minimum(same[0], other_size)
    return jnp.where(width > 0, used, 0), is_doubtful & (width > 0)
