"""A sum of a few terms with any weights, from lists of its outcomes.

The terms are split in two. A query adds, over the outcomes of the first part, an answer from the sorted outcomes of the
second. So 26 terms of two values cost 8,192 searches a query, however wide their range.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv._chunks import block_for, map_in_blocks, map_in_chunks
from jsiirv._xla.indexing import rank
from jsiirv._xla.running import rising_total
from jsiirv.laws.families.atoms import Atoms
from jsiirv.numerics.runs import total_runs
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.random.stream import Stream
from jsiirv.sums.terms import Terms


class _Outcomes(NamedTuple):
    values: Array
    masses: Scaled


def _rows(terms: Terms) -> Array:
    return terms.row_of_each_copy()[: terms.layout.plan.listed]


def _outcomes(terms: Terms, rows: Array) -> _Outcomes:
    """Of these rows' sum. Written in base k, an outcome's number gives the rows' columns, the last row's last."""
    mantissas, scales = terms.masses()
    # With mantissas of 1, no product underflows.
    size = lax.stop_gradient(jnp.where(mantissas > 0, mantissas, 1))
    parts = terms.values().T[rows], (mantissas / size).T[rows], (scales + jnp.log(size)).T[rows]
    values, mantissa, scale = jnp.zeros(1, parts[0].dtype), jnp.ones(1), jnp.zeros(1)
    for own_values, own_mantissas, own_scales in zip(*parts, strict=True):
        values, mantissa, scale = (
            jnp.ravel(part)
            for part in (values[:, None] + own_values, mantissa[:, None] * own_mantissas, scale[:, None] + own_scales)
        )
    return _Outcomes(values, Scaled(mantissa, scale))


def _as_atoms(outcomes: _Outcomes) -> Atoms:
    order = jnp.argsort(outcomes.values)
    masses = total_runs(outcomes.values[order], outcomes.masses.take(order))
    return Atoms(outcomes.values[order], masses.value(), masses)


def all_outcomes(terms: Terms) -> tuple[Array, Array]:
    """Values, in no order and with repeats, and their masses as plain floats."""
    values, masses = _outcomes(terms, _rows(terms))
    return values, masses.value()


def answer(terms: Terms, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    """`[2, queries]`: the lower and upper side."""
    rows, k = _rows(terms), len(terms.mantissas)
    # The more queries there are, the more terms it pays to sort.
    split = max(int(len(rows) - math.log(len(x), k)) // 2, 0)
    first, second = _outcomes(terms, rows[:split]), _as_atoms(_outcomes(terms, rows[split:]))
    tails = second.member_tails(Depth.LOG) if quantity == Quantity.TAILS else None

    def of_block(x: Array) -> Scaled:
        rest = (x - first.values[:, None]).ravel()
        if quantity == Quantity.MASS:
            sides = [second.member_mass(rest, Depth.LOG)] * 2
        else:
            sides = list(tails(rest) if tails else map(Scaled.plain, second.member_excesses(rest)))
        weights = first.masses.take((slice(None), None))
        return Scaled.stack([weights.times(side.reshape(-1, len(x))).total() for side in sides])

    return map_in_blocks(of_block, jnp.clip(x, -1, terms.layout.span + 1), block_for(4 * len(first.values)))


def _pick(stream: Stream, logs: Array) -> Array:
    """A place, drawn with these log weights."""
    weights = jnp.exp(logs - logs.max())
    running = rising_total(weights)
    return rank(running, stream.uniform() * running[-1], inclusive=False)


def draw(key: Array, count: int, terms: Terms) -> Array:
    """Draws of the sum, term by term."""
    stream, rows = Stream.of(key), _rows(terms)

    def add_term(total: Array, term: tuple[Array, Array, Array]) -> tuple[Array, None]:
        number, logs, values = term
        return total + values[_pick(stream.at(number).filling((count,)), logs)], None

    given = jnp.arange(len(rows)), terms.logs().T[rows], terms.values().T[rows]
    return lax.scan(add_term, jnp.zeros(count, given[2].dtype), given)[0]


def draw_given(key: Array, count: int, terms: Terms, s: Array, at_least: bool) -> tuple[Array, Array]:
    """As `conditioning.draw_given`."""
    terms, stream = lax.stop_gradient(terms), Stream.of(key)
    rows, k = _rows(terms), len(terms.mantissas)
    first, second = (_outcomes(terms, part) for part in (rows[: len(rows) // 2], rows[len(rows) // 2 :]))
    rest, law = s - first.values, _as_atoms(second)
    given = law.member_tails(Depth.LOG)(rest - 1)[1] if at_least else law.member_mass(rest, Depth.LOG)
    logs, second_logs = first.masses.log() + given.log(), second.masses.log()

    def partner(number: Array, own: Array) -> Array:
        fits = second.values >= rest[own] if at_least else second.values == rest[own]
        return _pick(stream.at(1).at(number), jnp.where(fits, second_logs, -jnp.inf))

    firsts = _pick(stream.at(0).filling((count,)), logs)
    outcome = firsts * len(second_logs) + map_in_chunks(lambda number: partner(number, firsts[number]), count)
    columns = outcome[:, None] // k ** np.arange(len(rows))[::-1] % k
    totals = jax.vmap(lambda own: jnp.zeros(terms.layout.rows, own.dtype).at[rows].add(own))
    return totals(terms.values()[columns, rows]), logs.max() > -jnp.inf
