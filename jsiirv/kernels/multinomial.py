"""Exact multinomial counts, at a cost that follows the cells and not the sample size.

Independent Poisson counts, given their total, are exactly multinomial. So draw them at a rate a little
below the number of samples still missing, keep them unless they overshoot (a rule that looks at the total
alone), repeat on the remainder, which is far smaller, and draw the final few singly. Rates that are known
beforehand get alias tables, which are many times faster than drawing without.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._pytree import pytree, static
from jsiirv.kernels import alias
from jsiirv.kernels.counts import poisson
from jsiirv.kernels.log_masses import poisson_log_mass
from jsiirv.kernels.numerics import IN_BOUNDS, as_float, bucket, next_power_of_two

# A Poisson round aims this many standard deviations short. One overshoot makes a whole chunk repeat its round, so a
# round without tables, which costs more, takes more care.
_MARGIN, _FREE_MARGIN = 3, 4.5
# For each cell, a round with tables and one without cost about as much as this many single draws.
_TABLED_ROUND, _FREE_ROUND = 1, 10
_MOST_TABLE_ENTRIES = 2**21

_State = tuple[Array, Array, Array]  # Rounds so far, counts, samples still missing.


class Route(NamedTuple):
    """The static choices."""

    first_columns: int  # Of the tables for a first round at the full sample size; 0 for none.
    free_above: int | None  # While more than this is missing, rounds go without tables.
    rungs: tuple[int, ...]  # Remainders that have tables, rising.
    rung_columns: int
    singles: int  # Single draws made at once.


class _Ladder(NamedTuple):
    sizes: Array  # [rungs]: a rung serves when at least this many samples are missing.
    least: Array  # [rungs, cells]: the Poisson count in each table's first column.
    tables: Array  # [rungs * cells, columns]


@pytree
class Multinomial:
    """All that can be worked out once for many draws."""

    probs: Array
    samples: Array
    cell_tables: tuple[Array, ...]
    first: _Ladder | None
    remainders: _Ladder | None
    route: Route = static()


def route(cells: int, samples: int | None, largest_mass: float, draws: float) -> Route:
    """For up to `samples`, or any if that is None. Tables pay only if there are more `draws` than columns."""

    def columns(size: int, tables: int = 1) -> int:
        # The tables reach as far as their words can tell a mass from 0.
        deviations = 6.5 if _precision.is_single() else 9.2
        needed = next_power_of_two(math.ceil(2 * deviations * math.sqrt(size * largest_mass) + deviations**2 / 3))
        return needed if needed * tables <= min(draws, _MOST_TABLE_ENTRIES / cells) else 0

    few, many = _TABLED_ROUND * cells + 64, _FREE_ROUND * cells + 64
    if samples is None:
        return Route(0, many, (), 0, bucket(many // 8))
    usual_remainder = 2 * _MARGIN * math.isqrt(samples)
    first = columns(samples) if samples > cells + usual_remainder else 0
    left = usual_remainder if first or samples > many else samples
    rungs = [
        round(few * 2 ** (step / 2)) for step in range(int(2 * math.log2(left / few)) + 1 if left > 3 * few else 0)
    ]
    while rungs and not columns(rungs[-1], len(rungs)):
        rungs.pop()
    # A ladder's top rung may serve again and again, at a small part of the cost of a free round.
    free_above = max(many, _FREE_ROUND * rungs[-1] // 2) if rungs else many
    free = (left if first else samples) > free_above
    singles = few if rungs else min(left // 3 if first else left, many // 8 if free else many)
    return Route(
        first_columns=first,
        free_above=free_above if free else None,
        rungs=tuple(rungs),
        rung_columns=columns(rungs[-1]) if rungs else 0,
        singles=bucket(singles, coarse_below=64),
    )


def _short_of(missing: Array, margin: float) -> Array:
    return jnp.maximum(as_float(missing) - margin * jnp.sqrt(as_float(missing)), 0)


def _ladder(probs: Array, sizes: Array, columns: int) -> _Ladder:
    rates = (_short_of(sizes, _MARGIN)[:, None] * probs).reshape(-1, 1)
    # The upper tail is the longer one.
    least = jnp.maximum(jnp.floor(rates).astype(sizes.dtype) - (columns // 2 - 6), 0)
    column = jnp.arange(columns)
    masses = jnp.exp(poisson_log_mass(least + column, rates, (least - rates) + column))
    return _Ladder(sizes, least.reshape(len(sizes), -1), jax.vmap(alias.alias_row)(masses))


def prepare(probs: Array, samples: Array, route: Route) -> Multinomial:
    """`probs[cells]` must be finite; they are divided by their sum."""
    probs = lax.stop_gradient(probs / probs.sum())
    first = _ladder(probs, samples[None], route.first_columns) if route.first_columns else None
    remainders = _ladder(probs, jnp.array(route.rungs), route.rung_columns) if route.rungs else None
    return Multinomial(probs, samples, alias.cell_tables(probs), first, remainders, route)


def _from_ladder(ladder: _Ladder, key: Array, missing: Array) -> Array:
    rungs, cells = ladder.least.shape
    rung = jnp.sum(ladder.sizes[1:] <= missing) if rungs > 1 else 0
    return ladder.least[rung] + alias.draw_from_rows(key, ladder.tables, rung * cells + jnp.arange(cells))


def draw(key: Array, law: Multinomial) -> Array:
    """Counts that add to `law.samples`."""

    def poisson_rounds(state: _State, least: Array | int, counts_for: Callable[[Array, Array], Array]) -> _State:
        def one_round(state: _State) -> _State:
            number, counts, missing = state
            more = counts_for(jax.random.fold_in(key, number), missing)
            # Unsigned, because an overshoot may pass the largest integer.
            total = more.astype(_precision.word_type()).sum()
            kept = total <= missing.astype(total.dtype)
            return number + 1, counts + kept * more, missing - kept * total.astype(missing.dtype)

        return lax.while_loop(lambda state: state[2] >= least, one_round, state)

    def single_draws(state: _State) -> _State:
        number, counts, missing = state
        drawn = alias.draw_cells(jax.random.fold_in(key, number), law.cell_tables, (law.route.singles,))
        wanted = (jnp.arange(len(drawn)) < missing).astype(counts.dtype)
        counts = counts.at[drawn].add(wanted, **IN_BOUNDS)
        return number + 1, counts, missing - jnp.minimum(missing, len(drawn))

    state = (jnp.int32(0), jnp.zeros(len(law.probs), law.samples.dtype), law.samples)
    if law.first is not None:
        least = jnp.maximum(law.samples, 2 * _MARGIN**2)  # Below this a round would aim at next to nothing.
        state = poisson_rounds(state, least, functools.partial(_from_ladder, law.first))
    if law.route.free_above is not None:
        many = min(law.route.free_above, _precision.largest_count())
        state = poisson_rounds(
            state, many, lambda key, missing: poisson(key, _short_of(missing, _FREE_MARGIN) * law.probs)
        )
    if law.remainders is not None:
        state = poisson_rounds(state, law.remainders.sizes[0], functools.partial(_from_ladder, law.remainders))
    return lax.while_loop(lambda state: state[2] > 0, single_draws, state)[1]
