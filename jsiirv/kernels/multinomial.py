"""Exact multinomial counts, at a cost that follows the cells and not the sample size.

Independent Poisson counts, given their total, are exactly multinomial. So draw them at a rate a little
below the number of samples still missing, keep them unless they overshoot (a rule that looks at the total
alone), repeat on the remainder, which is about the square root of the last, and draw the final few singly.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._pytree import pytree, static
from jsiirv.kernels import alias
from jsiirv.kernels.counts import poisson
from jsiirv.kernels.log_masses import poisson_log_mass
from jsiirv.kernels.numerics import as_float, bucket, next_power_of_two

# A Poisson round aims this many standard deviations short.
_MARGIN = 3
# A round without tables costs about as much as this many single draws for each cell.
_SINGLES_PER_CELL = 16
_MOST_TABLE_ENTRIES = 2**21

_State = tuple[Array, Array, Array]  # Rounds so far, counts, samples still missing.


@pytree
class Multinomial:
    """All that can be worked out once for many draws."""

    probs: Array
    samples: Array
    cell_tables: tuple[Array, ...]
    first_round: tuple[Array, Array] | None  # Each cell's least tabled Poisson count, and its alias row.
    free_rounds: bool = static()  # Whether rounds without tables may be needed.
    singles: int = static()  # Single draws made at once.


def _short_of(missing: Array) -> Array:
    return jnp.maximum(as_float(missing) - _MARGIN * jnp.sqrt(as_float(missing)), 0)


def _few(cells: int) -> int:
    return _SINGLES_PER_CELL * cells + 64


def route(cells: int, samples: int | None, largest_mass: float, draws: float) -> tuple[int, bool, int]:
    """The static choices: columns of the Poisson tables (0 for none), free rounds, singles at once.

    `samples` is None if it is traced. Tables pay only if there are several `draws` for each column.
    """
    if samples is None:
        return 0, True, _few(cells) // 4
    # The tables reach as far as their words can tell a mass from 0.
    deviations = 6.5 if _precision.is_single() else 9.2
    columns = next_power_of_two(math.ceil(2 * deviations * math.sqrt(samples * largest_mass) + deviations**2 / 3))
    usual_remainder = 2 * _MARGIN * math.isqrt(samples)
    worthwhile = samples > cells + usual_remainder and draws >= columns
    if not worthwhile or columns * cells > _MOST_TABLE_ENTRIES:
        columns = 0
    remainder = usual_remainder if columns else samples
    if remainder > _few(cells):
        return columns, True, bucket(_few(cells) // 8, coarse_below=64)
    return columns, False, bucket(remainder // 3 if columns else remainder, coarse_below=64)


def prepare(probs: Array, samples: Array, choices: tuple[int, bool, int]) -> Multinomial:
    """`probs[cells]` must be finite; they are divided by their sum."""
    columns, free_rounds, singles = choices
    probs = lax.stop_gradient(probs / probs.sum())
    first_round = None
    if columns:
        rates = (_short_of(samples) * probs)[:, None]
        # The upper tail is the longer one.
        least = jnp.maximum(jnp.floor(rates).astype(samples.dtype) - (columns // 2 - 6), 0)
        count = least + jnp.arange(columns)
        masses = jnp.exp(poisson_log_mass(count, rates, (least - rates) + jnp.arange(columns)))
        first_round = least[:, 0], jax.vmap(alias.alias_row)(masses)
    return Multinomial(probs, samples, alias.cell_tables(probs), first_round, free_rounds, singles)


def draw(key: Array, law: Multinomial) -> Array:
    """Counts that add to `law.samples`."""
    cells = len(law.probs)

    def poisson_round(counts_for: Callable[[Array, Array], Array]) -> Callable[[_State], _State]:
        def one_round(state: _State) -> _State:
            number, counts, missing = state
            more = counts_for(jax.random.fold_in(key, number), missing)
            # Unsigned, because an overshoot may pass the largest integer.
            total = more.astype(_precision.word_type()).sum()
            kept = total <= missing.astype(total.dtype)
            return number + 1, counts + kept * more, missing - kept * total.astype(missing.dtype)

        return one_round

    def single_draws(state: _State) -> _State:
        number, counts, missing = state
        drawn = alias.draw_cells(jax.random.fold_in(key, number), law.cell_tables, (law.singles,))
        wanted = (jnp.arange(law.singles) < missing).astype(counts.dtype)
        counts = counts.at[drawn].add(wanted, mode="promise_in_bounds", wrap_negative_indices=False)
        return number + 1, counts, missing - jnp.minimum(missing, law.singles)

    state = (jnp.int32(0), jnp.zeros(cells, law.samples.dtype), law.samples)
    if law.first_round is not None:
        least, tables = law.first_round
        tabled = poisson_round(lambda key, _: least + alias.draw_from_rows(key, tables, jnp.arange(cells)))
        state = lax.while_loop(lambda state: state[2] == law.samples, tabled, state)
    if law.free_rounds:
        free = poisson_round(lambda key, missing: poisson(key, _short_of(missing) * law.probs))
        state = lax.while_loop(lambda state: state[2] > _few(cells), free, state)
    return lax.while_loop(lambda state: state[2] > 0, single_draws, state)[1]
