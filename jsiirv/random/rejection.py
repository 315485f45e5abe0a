"""Binomial and negative binomial draws of any size, exact to a rounding, from Poisson draws and rejection.

Proposals are numbered, and the draws are those that are accepted, in order. So more draws extend fewer, and the work
follows the mean number of proposals that a draw needs, and not the greatest.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jsiirv import _precision
from jsiirv._xla.fusion import cpu_barrier, repeat_while
from jsiirv._xla.running import running_total
from jsiirv.numerics.floats import as_float, difference
from jsiirv.numerics.log_masses import log1p_less_linear, poisson_log_mass
from jsiirv.random.counts import poisson, poisson_at
from jsiirv.random.stream import Stream

# A round makes half as many proposals as there are draws, and this many more, so that few draws need few rounds.
_SPARE_PROPOSALS = 2


class _Progress(NamedTuple):
    proposed: Array
    accepted: Array
    draws: Array


def _first_accepted(stream: Stream, propose: Callable[[Array], tuple[Array, Array]], empty: Array) -> Array:
    """Fill `empty` with draws. `propose` gives the proposals with some numbers, and the logs of their chances."""
    count = len(empty)
    size = count // 2 + _SPARE_PROPOSALS

    def add_round(state: _Progress) -> _Progress:
        number = state.proposed + jnp.arange(size)
        values, log_chance = propose(number)
        # A chance of NaN accepts, so that the loop ends for an invalid law too.
        is_kept = ~(jnp.log(stream.at(number).uniform()) > log_chance)
        total = state.accepted + running_total(is_kept.astype(number.dtype))
        draws = state.draws.at[jnp.where(is_kept, total - 1, count)].set(values, mode="drop")
        return _Progress(state.proposed + size, jnp.minimum(total[-1], count), draws)

    zero = jnp.zeros((), _precision.int_type())
    return repeat_while(lambda state: state.accepted < count, add_round, _Progress(zero, zero, empty)).draws


def _whole_and_fraction(anchor: Array, shift: Array) -> tuple[Array, Array]:
    return anchor + jnp.floor(shift).astype(anchor.dtype), shift - jnp.floor(shift)


def binomial(stream: Stream, trials: Array, anchor: Array, shift: Array, count: int) -> Array:
    """Draws with the mean `anchor + shift`, which is at most half of `trials`.

    Poisson counts of successes and of failures are binomial given their total. So the successes are proposed, and are
    accepted in proportion to the chance that the failures make up the total. At least 60% are.
    """
    whole, fraction = _whole_and_fraction(anchor, shift)

    def log_chance(successes: Array) -> Array:
        failures = difference(trials, whole) - fraction
        return poisson_log_mass(trials - successes, failures, fraction - difference(successes, whole))

    def propose(number: Array) -> tuple[Array, Array]:
        successes = cpu_barrier(poisson_at(stream.at(0), number, whole, fraction))
        return successes, log_chance(successes) - log_chance(whole + (fraction > 0))

    return _first_accepted(stream.at(1), propose, jnp.zeros(count, trials.dtype))


def _gamma_root(stream: Stream, scale: Array, count: int) -> Array:
    """Draws y for which `scale * (1 + y)**3` has the gamma law of shape `scale + 1/3`, which is 1 or more.

    This is Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables". Unlike the gamma variable itself,
    y keeps its digits however large the shape is.
    """

    def propose(number: Array) -> tuple[Array, Array]:
        size = ndtri(cpu_barrier(stream.at(0).at(number).uniform() / 2))
        normal = cpu_barrier(jnp.where(stream.at(1).at(number).words() & 1, size, -size))
        y = normal / (3 * jnp.sqrt(scale))
        log_chance = normal**2 / 2 + scale * (3 * log1p_less_linear(y) - y**2 * (3 + y))
        return y, jnp.where(y <= -1, -jnp.inf, log_chance)

    return _first_accepted(stream.at(2), propose, jnp.zeros(count))


def negative_binomial(stream: Stream, successes: Array, odds: Array, anchor: Array, shift: Array, count: int) -> Array:
    """Poisson draws whose rates are gamma variables of shape `successes`, scale `odds` and mean `anchor + shift`."""
    is_small = successes < 1
    scale = successes + is_small - 1 / 3
    y = _gamma_root(stream.at(0), scale, count)
    # A gamma variable of shape below 1 is one of a shape greater by 1, times a power of a uniform variable.
    shrink = jnp.exp(jnp.log1p(-stream.at(1).filling((count,)).uniform()) / successes)
    rate = odds * scale * (1 + y) ** 3 * jnp.where(is_small, shrink, 1)
    # A rate near the mean is measured from it, so that rounding moves it only by a small part of its spread.
    is_near = ~is_small & (rate > as_float(anchor) / 2)
    rest = jnp.where(is_near, shift + odds * (scale * y * (3 + y * (3 + y)) - 1 / 3), rate)
    # Without a barrier, XLA could compute a rate twice, and round it differently for its two parts.
    whole, fraction = _whole_and_fraction(anchor * is_near, lax.optimization_barrier(jnp.nan_to_num(rest)))
    return poisson(stream.at(2), jnp.clip(whole, 0, _precision.largest_value()), fraction * (whole >= 0), (count,))
