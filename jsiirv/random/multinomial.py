"""Exact multinomial counts, at a cost that follows the cells and not the sample size.

Independent Poisson counts, given their total, are exactly multinomial. So draw them at a rate a little
below the number of samples still missing, keep them unless they overshoot (a rule that looks at the total
alone), repeat on the remainder, which is far smaller, and draw the final few singly.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._sizes import bucket, next_power_of_two
from jsiirv._trees import pytree, static
from jsiirv._xla.dividing import normalised
from jsiirv._xla.fusion import any_member, repeat_while
from jsiirv._xla.indexing import tally, tally_onto
from jsiirv.numerics.floats import as_float
from jsiirv.random import alias
from jsiirv.random.counts import poisson
from jsiirv.random.stream import Stream

# A round aims this many standard deviations short, since one overshoot makes a whole chunk of trials repeat it.
_MARGIN = 4
# In a chunk, the largest remainder is about this many standard deviations.
_LARGEST_REMAINDER = _MARGIN + 3
# For each cell, the first round and a later one cost about as much as this many single draws.
_FIRST_COST, _LATER_COST = 3, 5
# And any round costs this many more, however few the cells.
_FIXED_COST = 16


class Route(NamedTuple):
    """How a draw is made. It is fixed at compile time."""

    rounds: int  # The most Poisson rounds.
    singles: int  # Single draws made at once.
    most: int  # A bound on the samples.


class _Round(NamedTuple):
    attempt: Array  # Its number among all of the draw's attempts. It stands still once one is kept.
    is_kept: Array
    counts: Array
    missing: Array  # The samples not yet drawn.


@pytree
class Multinomial:
    """All that can be worked out once for many draws."""

    probs: Array
    samples: Array
    cell_tables: tuple[Array, ...]
    route: Route = static()


def _after_round(left: Any, cells: int, cost: int) -> tuple[Any, Any]:
    """The most samples that a round leaves of so many, and whether it saves more single draws than it costs."""
    after = _LARGEST_REMAINDER * left**0.5
    return after, left - after > cost * cells + _FIXED_COST


def route(cells: int, samples: int | None) -> Route:
    """The cheapest route for up to `samples`, or for any number if that is None."""
    most = samples or _precision.largest_count()
    rounds, left = 0, float(most)
    while (found := _after_round(left, cells, _LATER_COST if rounds else _FIRST_COST))[1]:
        rounds, left = rounds + 1, found[0]
    singles = bucket(int(left) // 4 if rounds else most, coarse_below=64)
    return Route(rounds, singles, next_power_of_two(most + 1) - 1)


def prepare(probs: Array, samples: Array, route: Route) -> Multinomial:
    """`probs[cells]` must be finite; they are divided by their sum."""
    probs = lax.stop_gradient(normalised(probs))
    return Multinomial(probs, samples, alias.cell_tables(probs), route)


def draw(key: Array, law: Multinomial) -> Array:
    """Counts that add to `law.samples`."""
    # Twice as many short integers fit a vector register, where some processors cannot multiply long ones at all.
    kind = jnp.int32 if law.route.most < 2**30 else law.samples.dtype
    stream, cells, samples = Stream.of(key), len(law.probs), law.samples.astype(kind)

    def poisson_round(before: _Round, pays: Array, is_shared: bool = False) -> _Round:
        # With fewer samples than this, the margin would leave next to none to draw.
        wanted = as_float(before.missing * (pays & (before.missing > 2 * _MARGIN**2)))

        def attempt(state: _Round) -> _Round:
            rates, number = (wanted - _MARGIN * jnp.sqrt(wanted)) * law.probs, state.attempt + ~state.is_kept
            # Without a barrier, XLA could compute a rate twice, and round it differently for its whole part and its
            # fraction. XLA also lifts the work on the rates out of the loop, and stores every step of it. That pays
            # only if all trials share them, so other rates are tied to the attempt's number.
            rates = lax.optimization_barrier((rates,) if is_shared else (rates, number))[0]
            whole = jnp.floor(rates)
            more = poisson(stream.at(number), whole.astype(kind), rates - whole, (cells,), law.route.most)
            # Unsigned, because an overshoot may pass the largest integer.
            total = more.sum(dtype=f"u{more.dtype.name}")
            is_kept = total <= before.missing.astype(total.dtype)
            return _Round(number, is_kept, before.counts + more, before.missing - total.astype(kind))

        return repeat_while(lambda state: ~state.is_kept, attempt, before._replace(is_kept=jnp.asarray(False)))

    def single_draws(state: tuple[Array, Array]) -> tuple[Array, Array]:
        counts, missing = state
        number = missing - jnp.arange(law.route.singles, dtype=kind)
        drawn = alias.draw_cells(stream.at(0), law.cell_tables, number)
        ones = (number > 0).astype(jnp.int32)
        # Adding in place saves a pass over the counts, but scattering 64-bit ones would cost more than that.
        counts = tally_onto(counts, drawn, ones) if kind == ones.dtype else counts + tally(drawn, ones, cells)
        return counts, missing - len(number)

    # A route also serves smaller samples than it was made for, and those skip the rounds that would not pay.
    def later_round(_: Array, given: tuple[_Round, Array]) -> tuple[_Round, Array]:
        left, pays = _after_round(given[1], cells, _LATER_COST)
        return lax.cond(any_member(pays), poisson_round, lambda same, _: same, given[0], pays), left

    state = _Round(jnp.int32(0), jnp.asarray(False), jnp.zeros(cells, kind), samples)
    left, pays = _after_round(as_float(samples), cells, _FIRST_COST)
    if law.route.rounds > 0:
        # Every trial has the same rates at first, so that `vmap` shares the work on them.
        state = poisson_round(state, pays, is_shared=True)
    if law.route.rounds > 1:
        state = lax.fori_loop(1, law.route.rounds, later_round, (state, left))[0]
    counts, _ = repeat_while(lambda state: state[1] > 0, single_draws, (state.counts, state.missing))
    return counts.astype(law.samples.dtype)
