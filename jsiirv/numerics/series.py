"""Sums that go on until the rest is negligible, for many queries at once, with derivatives."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._chunks import block_for, map_in_blocks
from jsiirv._input import nan_unless
from jsiirv._xla.running import running_max
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.scaled import Scaled

# How many values a sum may pass in one direction.
MOST_REACH = 2**22
# Queries that share a loop, which runs as long as the hardest of them needs. An accelerator has room for more, and
# waits for the host in every pass.
_BLOCK, _BLOCK_ON_ACCELERATOR = 16, 2**14


class Step(NamedTuple):
    """What one step adds to the sums `[sides, queries]`."""

    terms: Scaled
    rest: Scaled  # An estimate of all the later terms.
    log_error: Array  # Of a bound on that estimate's error, for each query.


class Series(Protocol):
    """The static half of a sum. Its numbers are in `given`, which is any pytree."""

    @property
    def sides(self) -> int: ...

    @property
    def most_steps(self) -> int: ...

    def step(self, given: Any, number: Array, wanted: Array) -> Step:
        """Only the queries that are `wanted` need be right."""

    def is_short(self, log_error: Array, sums: Scaled) -> Array:
        """Which queries need another step."""

    def steps_for_slopes(self, given: Any, sums: Scaled, steps: Array) -> Array:
        """How many steps the derivatives need, where the sums themselves took `steps`."""


def is_significant(log_error: Array, sums: Scaled, floor: Array | float, *, strict: bool = False) -> Array:
    """Whether an error is over a rounding of the least sum, or of exp(floor). If `strict`, over its square."""
    return log_error > jnp.maximum(sums.log().min(axis=0), floor) + (1 + strict) * math.log(_precision.epsilon())


def sum_series(series: Series, given_at: Callable[[Array], Any], x: Array, breadth: int) -> Scaled:
    """`[sides, queries]`: the sums with the numbers `given_at(x)`. NaN where too long.

    Each query takes `breadth` entries of scratch memory.
    """

    def of_block(x: Array) -> Scaled:
        mantissa, (scale, _) = _summed(series, given_at(x), abs(x) <= _precision.largest_value())
        return Scaled(mantissa, lax.stop_gradient(scale))

    # Queries are padded with copies of the last. A copy asks about a value outside every support, which takes one step.
    is_new = jnp.pad(x[1:] != x[:-1], (1, 0), constant_values=True)
    block = min(block_for(breadth), _BLOCK if _devices.on_cpu() else _BLOCK_ON_ACCELERATOR)
    found = map_in_blocks(of_block, jnp.where(is_new, x, -_precision.largest_value() - 1), block)
    return found.take((slice(None), running_max(jnp.where(is_new, jnp.arange(len(x)), 0))))


class _Progress(NamedTuple):
    number: Array  # Of the next step.
    terms: Scaled  # All so far.
    sums: Scaled  # With the estimate of the rest.
    steps: Array  # How many each query has taken, as floats.
    wanted: Array  # Whether it needs another.


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _summed(series: Series, given: Any, may_go_on: Array) -> tuple[Array, tuple[Array, Array]]:
    """The mantissas; then their scales, and how many steps they took."""

    def add_step(state: _Progress) -> _Progress:
        step = series.step(given, state.number, state.wanted)
        terms = state.terms.plus(step.terms)
        sums = Scaled.where(state.wanted, terms.plus(step.rest), state.sums)
        wanted = state.wanted & may_go_on & series.is_short(step.log_error, sums)
        return _Progress(state.number + 1, terms, sums, state.steps + state.wanted, wanted)

    zeros = Scaled.plain(jnp.zeros((series.sides, len(may_go_on))))
    first = _Progress(jnp.zeros((), int), zeros, zeros, zeros.mantissa[0], jnp.ones_like(may_go_on))
    end = lax.while_loop(lambda state: state.wanted.any() & (state.number < series.most_steps), add_step, first)
    return nan_unless(~end.wanted, end.sums.mantissa), (end.sums.scale, end.steps)


@_summed.defjvp
@_devices.in_own_settings
def _summed_jvp(series: Series, primals: Any, tangents: Any) -> Any:
    # The search for the number of steps has no derivative. Once that is known, the answer is a plain sum.
    given, may_go_on = primals
    mantissa, found = _summed(series, given, may_go_on)
    fixed, sums, taken = lax.stop_gradient((given, Scaled(mantissa, found[0]), found[1].astype(int)))
    steps = jnp.where(may_go_on, series.steps_for_slopes(fixed, sums, taken), taken)

    def of_step(number: Array, operands: tuple[Any, Array, Array]) -> Array:
        given, steps, scale = operands
        terms, rest, _ = series.step(given, number, number < steps)
        return jnp.where(
            number < steps, terms.on_scale(scale) + jnp.where(number == steps - 1, rest.on_scale(scale), 0), 0
        )

    slope = jax.jvp(
        lambda given: dynamic_sum(of_step, steps.max(), (given, steps, sums.scale)), (given,), tangents[:1]
    )[1]
    finished = (steps < series.most_steps) & ~jnp.isnan(sums.mantissa)
    return (mantissa, found), (nan_unless(finished, slope), jax.tree.map(jnp.zeros_like, found))
