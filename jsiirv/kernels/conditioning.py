"""Exact draws of the terms given their sum: build a binary tree of partial sums, then share the total down it."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv.kernels import product_tree
from jsiirv.kernels.numerics import as_float, next_power_of_two, safe_log
from jsiirv.kernels.plan import Plan
from jsiirv.kernels.terms import Terms
from jsiirv.kernels.tilting import Tilt, band, tilt_towards, tilted
from jsiirv.kernels.uniform import fine_uniform

# Up to this span, by whether there may be holes, the tree holds whole supports, convolved directly.
_WIDEST_EXACT = {True: 2**15, False: 2**7}

# Each node's log masses [nodes, width], and the value of its first cell. Node i has children i and i + nodes.
Level = tuple[Array, Array]


def leaf_cells(plan: Plan) -> int:
    return next_power_of_two(plan.copies) * (plan.widest + 1)


def _pick(key: Array, logs: Array) -> Array:
    """An index along the last axis, by the race of exponential clocks; never one of log mass -inf."""
    clocks = -jnp.log1p(-jnp.minimum(fine_uniform(key, logs.shape), 1 - _precision.epsilon()))
    return jnp.argmax(logs - logs.max(axis=-1, keepdims=True) - jnp.log(clocks), axis=-1)


def _exact_levels(logs: Array, widest: int) -> list[Level]:
    levels = [logs]
    while len(logs) > 1:
        first, second = jnp.split(logs, 2)
        width = min(2 * logs.shape[1] - 1, widest)
        padded = jnp.pad(second, ((0, 0), (width, width)), constant_values=-jnp.inf)

        def add_cell(cell: Array, total: Array, first: Array = first, padded: Array = padded) -> Array:
            moved = lax.dynamic_slice_in_dim(padded, total.shape[1] - cell, total.shape[1], axis=1)
            return jnp.logaddexp(total, first[:, cell, None] + moved)

        logs = lax.fori_loop(0, logs.shape[1], add_cell, jnp.full((len(first), width), -jnp.inf, logs.dtype))
        levels.append(logs)
    return [(logs, jnp.zeros(len(logs), _precision.int_type())) for logs in levels]


def draw_given(keys: Array, terms: Terms, s: Array, at_least: bool) -> tuple[Array, Array]:
    """For each key, every row's total given S = s, or S >= s; and whether such draws could be made."""
    terms, plan = lax.stop_gradient(terms), terms.layout.plan
    rows = terms.row_of_each_copy()
    # Leaves that pad the tree get a row past the last, which is surely 0.
    rows = jnp.pad(rows, (0, next_power_of_two(len(rows)) - len(rows)), constant_values=terms.layout.rows)
    low, high = terms.support()
    s = jnp.maximum(s, low) if at_least else s
    tilt = tilt_towards(terms, s)
    tilt = Tilt(jnp.maximum(tilt.theta, 0), tilt.spread) if at_least else tilt
    values = jnp.pad(terms.values(), ((0, 0), (0, 1)))[:, rows]
    leaf = (jnp.arange(len(rows)), values)
    empty = jnp.zeros((len(rows), plan.widest + 1), _precision.float_type())
    if plan.extent.span <= _WIDEST_EXACT[plan.holes]:
        logs = jnp.pad(terms.logs() + tilt.theta * as_float(terms.values()), ((0, 0), (0, 1)))[:, rows]
        # A value may be listed twice.
        top = (empty - jnp.inf).at[leaf].max(logs)
        logs = top + safe_log(empty.at[leaf].add(jnp.where(logs > -jnp.inf, jnp.exp(logs - top[leaf]), 0)))
        levels = _exact_levels(logs - logs.max(axis=1, keepdims=True), plan.extent.span + 1)
        trusted = jnp.asarray(True)
    else:
        probs = jnp.pad(tilted(terms, tilt.theta).probs, ((0, 0), (0, 1)), constant_values=1 / len(values))
        windows = product_tree.binary_levels(empty.at[leaf].add(probs[:, rows]), plan)
        levels = [(safe_log(jnp.maximum(masses, 0)), start) for masses, start in windows]
        trusted = band(terms, tilt, s[None], int(at_least), jnp.asarray(True)).accurate[0] if plan.holes else s <= high
    (root,), (start,) = levels[-1]
    beyond = start + jnp.arange(len(root)) - s
    root = jnp.where(beyond >= 0 if at_least else beyond == 0, root - tilt.theta * as_float(beyond), -jnp.inf)

    def one_draw(key: Array) -> Array:
        totals = start + _pick(key, root)[None]
        for depth, (logs, starts) in enumerate(reversed(levels[:-1])):
            (first, second), (first_start, second_start) = jnp.split(logs, 2), jnp.split(starts, 2)
            partner = (totals - first_start - second_start)[:, None] - jnp.arange(logs.shape[1])
            joint = first + jnp.take_along_axis(second, partner, axis=1, mode="clip")
            joint = jnp.where((partner >= 0) & (partner < logs.shape[1]), joint, -jnp.inf)
            share = first_start + _pick(jax.random.fold_in(key, depth), joint)
            totals = jnp.concatenate([share, totals - share])
        return jnp.zeros(terms.layout.rows, totals.dtype).at[rows].add(totals, mode="drop")

    draws = map_batch_in_chunks(one_draw, (keys,), keys.shape)
    return draws, trusted & (root.max() > -jnp.inf) & (s >= low)
