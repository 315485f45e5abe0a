"""Exact draws of the terms given their sum: build a binary tree of partial sums, then share the total down it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._chunks import fold, map_in_chunks
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.indexing import add_up_in_rows, rank, tally
from jsiirv._xla.running import rising_total
from jsiirv.numerics.bands import Tilt
from jsiirv.numerics.floats import as_float, safe_log
from jsiirv.numerics.scaled import Quantity
from jsiirv.random.stream import Stream
from jsiirv.sums import product_tree
from jsiirv.sums.plan import Plan
from jsiirv.sums.terms import Terms
from jsiirv.sums.tilting import TiltableSum

# Up to this span, the tree holds whole supports, convolved directly. A sum with holes needs that more.
_WIDEST_EXACT, _WIDEST_EXACT_WITH_HOLES = 2**7, 2**15
# The most weights that one level works out in advance, for every total that its nodes could have.
_MOST_TABLED = 2**22


class _Level(NamedTuple):
    """One level of the tree. Node i has the children i and i + nodes on the level below."""

    logs: Array  # [nodes, width]: the log masses.
    starts: Array  # [nodes]: the value of each node's first cell.


def leaf_cells(plan: Plan) -> int:
    """The size of the tree's lowest level."""
    return next_power_of_two(plan.copies) * (plan.widest + 1)


def _running_weights(logs: Array) -> Array:
    """Running sums of the masses along the last axis, for `_pick`. They never rise at a mass of 0, even by rounding."""
    weights = jnp.moveaxis(jnp.exp(logs - logs.max(axis=-1, keepdims=True)), -1, 0)
    return jnp.moveaxis(rising_total(weights), 0, -1)


def _pick(stream: Stream, running: Array, row: Array) -> Array:
    """Draw a cell from each of these rows of running weights."""
    level = stream.filling(row.shape).uniform() * running[row, -1]
    return rank(running, level, inclusive=False, row=row).astype(jnp.int32)


def _splitter(logs: Array, draws: int) -> Callable[[Stream, Array], Array]:
    """From each pair of nodes' total, counted from their first cells, to a draw of the first node's cell."""
    (first, second), (nodes, width) = jnp.split(logs, 2), (len(logs) // 2, logs.shape[1])
    backwards = jnp.pad(second[:, ::-1], ((0, 0), (width - 1, width - 1)), constant_values=-jnp.inf)

    def running_given(totals: Array) -> Array:
        partners = jax.vmap(functools.partial(lax.dynamic_slice_in_dim, slice_size=width))
        return _running_weights(first + partners(backwards, 2 * width - 2 - totals))

    if 2 * width > draws or nodes * 2 * width**2 > _MOST_TABLED:
        return lambda stream, totals: _pick(stream, running_given(totals), jnp.arange(nodes))
    # With more draws than possible totals, each total's weights are worked out once.
    every = jnp.broadcast_to(jnp.arange(2 * width - 1)[:, None], (2 * width - 1, nodes))
    running = jax.vmap(running_given)(every).reshape(-1, width)
    return lambda stream, totals: _pick(stream, running, jnp.clip(totals, 0, 2 * width - 2) * nodes + jnp.arange(nodes))


def _exact_levels(logs: Array, widest: int) -> list[_Level]:
    """From the leaves up, by direct convolution of log masses. No node is wider than `widest`."""
    levels = [logs]
    while len(logs) > 1:
        first, second = jnp.split(logs, 2)
        width = min(2 * logs.shape[1] - 1, widest)
        padded = jnp.pad(second, ((0, 0), (width, width)), constant_values=-jnp.inf)

        def of_cell(cell: Array, first: Array = first, padded: Array = padded, width: int = width) -> Array:
            return first[:, cell, None] + lax.dynamic_slice_in_dim(padded, width - cell, width, axis=1)

        logs = fold(of_cell, logs.shape[1], jnp.full((len(first), width), -jnp.inf, logs.dtype), logs=True)
        levels.append(logs)
    return [_Level(logs, jnp.zeros(len(logs), _precision.int_type())) for logs in levels]


def draw_given(key: Array, count: int, terms: Terms, s: Array, at_least: bool) -> tuple[Array, Array]:
    """For `count` draws, every row's total given S = s, or S >= s; and whether such draws could be made."""
    terms, plan = TiltableSum(*lax.stop_gradient(terms)), terms.layout.plan
    rows = terms.row_of_each_copy()
    # Leaves that pad the tree get a row past the last, which is surely 0.
    rows = jnp.pad(rows, (0, next_power_of_two(len(rows)) - len(rows)), constant_values=terms.layout.rows)
    low, high = terms.support()
    s = jnp.maximum(s, low) if at_least else s
    tilt = terms.tilt_towards(s)
    tilt = Tilt(jnp.maximum(tilt.theta, 0), tilt.spread) if at_least else tilt
    values = jnp.pad(terms.values(), ((0, 0), (0, 1)))[:, rows]
    by_value = functools.partial(add_up_in_rows, values, cells=plan.widest + 1)
    if plan.extent.span <= (_WIDEST_EXACT_WITH_HOLES if plan.holes else _WIDEST_EXACT):
        logs = jnp.pad(terms.logs() + tilt.theta * as_float(terms.values()), ((0, 0), (0, 1)))[:, rows]
        # A term may list a value twice, and then its masses must be added.
        leaf = (jnp.arange(len(rows)), values)
        top = jnp.full((len(rows), plan.widest + 1), -jnp.inf, logs.dtype).at[leaf].max(logs)
        logs = top + safe_log(by_value(jnp.where(logs > -jnp.inf, jnp.exp(logs - top[leaf]), 0)))
        levels = _exact_levels(logs - logs.max(axis=1, keepdims=True), plan.extent.span + 1)
        trusted = jnp.asarray(True)
    else:
        probs = jnp.pad(terms.tilted(tilt.theta).probs, ((0, 0), (0, 1)), constant_values=1 / len(values))
        windows = product_tree.binary_levels(by_value(probs[:, rows]), plan)
        levels = [_Level(safe_log(jnp.maximum(masses, 0)), start) for masses, start in windows]
        quantity = Quantity.TAILS if at_least else Quantity.MASS
        trusted = terms.band(tilt, s[None], quantity, jnp.asarray(True)).accurate[0] if plan.holes else s <= high
    (root,), (start,) = levels[-1]
    beyond = start + jnp.arange(len(root)) - s
    root = jnp.where(beyond >= 0 if at_least else beyond == 0, root - tilt.theta * as_float(beyond), -jnp.inf)

    stream, running = Stream.of(key), _running_weights(root[None])
    # The limit on `leaf_cells` keeps every total within 32 bits, which halves the memory that the draws pass through.
    splits = [(_splitter(logs, count), jnp.split(starts.astype(jnp.int32), 2)) for logs, starts in levels[-2::-1]]

    def one_draw(number: Array) -> Array:
        own = stream.at(number)
        totals = start.astype(jnp.int32) + _pick(own.at(0), running, jnp.zeros(1, int))
        for depth, (split, (first_start, second_start)) in enumerate(splits, 1):
            share = first_start + split(own.at(depth), totals - first_start - second_start)
            totals = jnp.concatenate([share, totals - share])
        return totals if terms.layout.counts is None else tally(rows, totals, terms.layout.rows + 1)

    draws = map_in_chunks(one_draw, count)[:, : terms.layout.rows].astype(start.dtype)
    return draws, trusted & (root.max() > -jnp.inf) & (s >= low)
